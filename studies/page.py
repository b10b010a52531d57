"""What the studies share: their data, their stores, and the pages that they write to.

SOURCE names the folder of Pile shards, with the folders labelled/, tasks/ and games/ beside it,
or the folder that holds all four. The stores lie in STORES, and a repeated study resumes from
them.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

import residb
from residb import Store

ROOT = Path(__file__).parents[1]
CLAIMS, FIGURES = ROOT / "docs/results.md", ROOT / "docs/figures"
PAGES = sorted(ROOT.glob("docs/studies/*.md"))
STORES = Path(os.environ.get("STORES", ROOT / "results"))
_SOURCE = Path(os.environ.get("SOURCE", "pile"))
PILE = _SOURCE / "pile" if (_SOURCE / "pile").is_dir() else _SOURCE
DATA = PILE.parent
SMALL, LARGE = "EleutherAI/pythia-70m-deduped", "EleutherAI/pythia-410m-deduped"
GPT2 = "openai-community/gpt2"
NEAR = 0.1


def open_store(name: str) -> Store:
    return residb.open(STORES / name)


def heads(model: str, name: str = "head") -> Store:
    """A store with the first 600 tokens of every document."""
    store = open_store(f"{name}-{model.split('-')[1]}")
    store.ingest(PILE, cut="head", model=model)
    return store


def latest(store: Store, kind: str) -> str:
    """The id of the run of this kind that was asked for last."""
    return store.sql("SELECT arg_max(run, precedence) FROM runs WHERE kind = ?", [kind]).item()


def query(store: Store, name: str, run: str | None = None, **params: Any) -> pl.DataFrame:
    """The answer of tables/NAME.sql, perhaps for one run alone."""
    text = (ROOT / f"studies/tables/{name}.sql").read_text("utf-8")
    return store.sql(text, params or None, run=run)


def table(name: str, *parts: Store | pl.DataFrame) -> None:
    """Replace the table below a page's mark `<!-- table: NAME -->`.

    A store stands for its answer to tables/NAME.sql.
    """
    frames = [part if isinstance(part, pl.DataFrame) else query(part, name) for part in parts]
    if any(frame.is_empty() for frame in frames):
        raise SystemExit(f"A store has no rows for the table {name}.")
    rows = pl.concat(frames, how="vertical_relaxed")
    lines = [rows.columns, ["---"] * rows.width, *rows.iter_rows()]
    _replace(rf"(?<=<!-- table: {name} -->\n)(\|.*\n)*", "".join(map(_line, lines)))


def claim(start: str, ours: str, reproduced: bool, criterion: str | None = None) -> None:
    """Fill in the row of the table of claims that starts with these words."""
    (head,) = re.findall(rf"(?m)^\| {re.escape(start)}[^|]*\|[^|]*", CLAIMS.read_text("utf-8"))
    cells = [ours, *filter(None, [criterion]), "reproduced" if reproduced else "differs"]
    _replace(rf"{re.escape(head)}.*\n", head + _line(cells))


def claim_near(start: str, ours: Any, published: Sequence[float]) -> None:
    """For a claim that is some figures, such as shares or scores."""
    near = all(abs(a - b) <= NEAR for a, b in zip(ours, published, strict=True))
    claim(start, listed(ours), near, f"Each is within {NEAR}")


def listed(values: Any, form: str = ".2f") -> str:
    return ", ".join(format(value, form) for value in values)


def _line(cells: Any) -> str:
    def cell(value: Any) -> str:
        text = "" if value is None else format(value, {float: ".3f", int: ","}.get(type(value), ""))
        return (
            re.sub(r"(?<![\w-])-(?=\d)", "−", re.sub(r"-(?=0\.0+\b)", "", text))
            .replace("\n", "\\n")
            .replace("|", "\\|")
        )

    return f"| {' | '.join(map(cell, cells))} |\n"


def _replace(pattern: str, text: str) -> None:
    for path in (CLAIMS, *PAGES):
        page, count = re.subn(pattern, lambda _: text, path.read_text("utf-8"), count=1)
        if count:
            path.write_text(page, "utf-8")
            return
    raise SystemExit(f"No page has a place that matches {pattern}")
