"""A document's words with their labels, and the tokens they end at."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ingest.text.cells import as_list

WORDS = "\0words"
"""The key under which a record holds its list of `Word`s. No file has a column of this name."""


@dataclass(frozen=True)
class Word:
    text: str
    end: int | None
    """The offset in the document's text just past it. None if it is not spelled there."""
    labels: dict[str, Any]


def from_lists(texts: list, columns: dict[str, Any]) -> tuple[str, list[Word]]:
    """The words joined by spaces, each labelled by its item of every column."""
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("its words are not all texts")
    lists = {name: as_list(value) for name, value in columns.items() if value not in (None, "")}
    for name, items in lists.items():
        if items is None or len(items) != len(texts):
            raise ValueError(f"it has {len(texts)} words, and {len(items or [])} items of {name!r}")
    ends = accumulate(len(text) + bool(text) for text in texts)
    return " ".join(filter(None, texts)), [
        Word(
            text,
            end - 1 if text else None,
            {name: items[n] for name, items in lists.items() if items},
        )
        for n, (text, end) in enumerate(zip(texts, ends, strict=True))
    ]


def last_tokens(words: list[Word], token_starts: list[int]) -> list[int | None]:
    """Each word's last token, from where each token starts in the text.

    Of several words that end in one token, only the last gets it.
    """
    last = [None if w.end is None else bisect_left(token_starts, w.end) - 1 for w in words]
    owner = {token: number for number, token in enumerate(last)}
    return [token if owner[token] == number else None for number, token in enumerate(last)]
