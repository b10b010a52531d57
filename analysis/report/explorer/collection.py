"""What the explorer's script reads: collections of entries, and snippets of shaded text."""

from collections.abc import Sequence
from functools import cache
from pathlib import PurePath
from typing import Any, NotRequired, TypedDict

import numpy as np
import polars as pl

from analysis.methods.neighbours import nearest_rows, unit
from analysis.report.terms import terms_in
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus, read_sequences
from ingest.text.vocabulary import split_text
from store.escaping import printable
from store.folder import Folder

BEFORE, AFTER, NEIGHBOURS = 8, 3, 6

Snippet = tuple[str, list[int], str, int, tuple[int, int, int]]
"""A note, numbers of pieces of text, a shade from 0 to 9 for each, which piece is marked, and where
that lies: the number of the corpus's name among the pieces, the sequence and the position."""


class View(TypedDict):
    """An entry at one depth or setting."""

    cells: list[float | None]
    weak: bool
    """Whether its score rests on too few rows to count."""
    summary: str
    lists: dict[str, list[Snippet]]
    totals: NotRequired[dict[str, int]]
    """For a list that may be a sample, how many there are in all."""
    near: list[tuple[int, float]]


class Entry(TypedDict):
    name: str
    facts: list[str]
    scores: list[list[Any]]
    """Rows of a place, what was measured there, the value, and its interval."""
    views: dict[str, View]


def collection(
    title: str, owner: tuple, columns: list[str], entries: list[Entry], **texts: str
) -> dict[str, Any]:
    """`owner` is the corpus, or several, and the model. `texts` are the headings scores and near,
    and a note."""
    views = list(dict.fromkeys(name for entry in entries for name in entry["views"]))
    shown = {
        text
        for entry in entries
        for text in (*entry["facts"], *(part for row in entry["scores"] for part in row[:2]))
    }
    terms = terms_in([title, *columns, *views, *shown, *texts.values()])
    corpora = [*map(printable, [owner[0]] if isinstance(owner[0], str) else owner[0])]
    about = f"{', '.join(corpora)}, {printable(PurePath(owner[1]).name)}"
    named = {"title": title, "about": about, "columns": columns, "views": views, "terms": terms}
    named |= {"key": f"{title}: {about}", "corpora": corpora, "model": printable(owner[1])}
    return named | texts | {"entries": entries}


def place(site: str, depth: int) -> str:
    return f"depth {depth}" if Site.of(site).is_residual else site


def rounded(*values: Any) -> list[Any]:
    return [float(f"{v:.3g}") if isinstance(v, float | np.floating) else v for v in values]


def neighbours(vectors: np.ndarray, numbers: Sequence[int]) -> list[list[tuple[int, float]]]:
    """For each vector, the `numbers` of the nearest others, with their cosines."""
    if len(vectors) < 2:
        return [[] for _ in vectors]
    w = unit(vectors)
    return [
        sorted(
            ((numbers[j], round(float(w[i] @ w[j]), 2)) for j in line), key=lambda pair: -pair[1]
        )
        for i, line in enumerate(nearest_rows(w, np.arange(len(w)), NEIGHBOURS))
    ]


class Pieces:
    """Numbers each piece of text once for the whole page."""

    def __init__(self, store: Folder) -> None:
        self.numbers: dict[str, int] = {}
        self._corpus = cache(lambda name: find_corpus(store, name))
        self._bytes = cache(
            lambda name: dict(self._corpus(name).read("tokens")["token", "bytes"].rows())
        )

    def number(self, text: str) -> int:
        return self.numbers.setdefault(printable(text), len(self.numbers))

    def snippets(self, corpus: str, places: pl.DataFrame, before: int = BEFORE) -> list[Snippet]:
        """For rows of sequence, position, note and `shades`.

        Those are shares from 0 to 1 for the tokens from `before` ahead of the position on.
        """
        if places.is_empty():
            return []
        tokens = read_sequences(self._corpus(corpus), places["sequence"].unique())
        spelled = self._bytes(corpus)
        found = []
        for sequence, at, note, shades in places["sequence", "position", "note", "shades"].rows():
            first = max(0, at - before)
            texts = split_text(
                spelled[t] for t in tokens[sequence][first : at + AFTER + 1].tolist()
            )
            digits = (
                round(9 * min(1, max(0, share or 0))) for share in shades[first - at + before :]
            )
            numbers, source = [*map(self.number, texts)], (self.number(corpus), sequence, at)
            found.append((note, numbers, "".join(map(str, digits)), at - first, source))
        return found
