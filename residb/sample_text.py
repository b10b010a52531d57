"""English prose that every Python has, with which the demo needs no data."""

import ast
import re
import sysconfig
import tokenize
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from pydoc_data.topics import topics

import polars as pl

SHORTEST = 300
"""Characters of a document."""
_LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "lib2to3"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_SENTENCES = re.compile(r"[A-Z](?:(?!>>>|--|==|\||\n ).)*[.:]", re.DOTALL)
"""A paragraph that is no code, table or list."""


def library_prose(characters: int) -> pl.DataFrame:
    """About so much text, from the language's reference and the standard library's docstrings."""
    documents: dict[str, None] = {}
    for text in chain(topics.values(), _docstrings()):
        paragraphs = filter(_SENTENCES.fullmatch, text.split("\n\n"))
        prose = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
        if len(prose) >= SHORTEST and prose not in documents:
            documents[prose] = None
            characters -= len(prose)
        if characters <= 0:
            break
    return pl.DataFrame({"text": [*documents]})


def _docstrings() -> Iterator[str]:
    root = Path(sysconfig.get_path("stdlib"))
    folders = [path for path in root.iterdir() if path.is_dir() and path.name not in _LEFT_OUT]
    for path in sorted(path for folder in (root, *folders) for path in folder.glob("*.py")):
        with tokenize.open(path) as source:
            nodes = ast.walk(ast.parse(source.read()))
        yield from (
            ast.get_docstring(node) or "" for node in nodes if isinstance(node, _DOCUMENTED)
        )
