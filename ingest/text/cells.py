"""The lists that a CSV cell holds as JSON, or as Python, NumPy or pandas printed them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BARE = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|True|False|None|nan|<NA>"
_ITEM = re.compile(rf"(?:np\.(?:\w+\()?)?({_TEXT}|{_BARE})[)_]?")
_LIST = re.compile(rf"\[\s*+(?:{_ITEM.pattern}(?:[\s,]++|(?=\])))*+\]")
_MISSING = ("nan", "<NA>")


def as_list(value: Any) -> list | None:
    """A cell's list of plain values, or None if it holds anything else."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, SyntaxError, RecursionError):
            value = _parsed(value)
    plain = isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)
    return value if plain else None


def is_abridged(value: Any) -> bool:
    """Whether NumPy left out the middle of a long list as it printed it."""
    return (
        isinstance(value, str)
        and as_list(re.sub(r"\s\.\.\.,?\s", " ", value)) is not None
        and as_list(value) is None
    )


def as_records(text: str) -> Any:
    """A cell's list of objects. NumPy prints no commas between them."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
        return ast.literal_eval(text.replace("}\n {", "}, {"))
    return None


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    if not _LIST.fullmatch(text):
        return None
    return [None if item in _MISSING else ast.literal_eval(item) for item in _ITEM.findall(text)]
