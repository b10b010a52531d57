"""A document's words with their labels, from CoNLL-U or from lists, and the tokens they end at."""

import ast
import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import IO, Any

import conllu
from conllu.exceptions import ParseException

WORDS = "\0words"
"""The key under which a record holds its list of `Word`s. No file has a column of this name."""
CONLLU_LABELS = ("upos", "xpos", "deprel")


@dataclass(frozen=True)
class Word:
    text: str
    end: int | None
    """The offset in the document's text just past it. None if it is not spelled there."""
    labels: dict[str, Any]


def read_conllu(file: IO[str]) -> Iterator[tuple[str, dict[str, Any] | str]]:
    """Each sentence as a record of its text, its words and its comments, such as sent_id."""
    lines: list[str] = []
    document: dict[str, str] = {}
    for number, line in enumerate(chain(file, [""]), 1):
        if line.strip():
            lines.append(line.lstrip("\ufeff"))
        elif lines:
            place = f"line {number - len(lines)}"
            try:
                if any(row[0] != "#" and row.count("\t") != 9 for row in lines):
                    raise ParseException("a word's line does not have 10 columns between tabs")
                (sentence,) = conllu.parse("".join(lines))
            except ParseException as error:
                yield place, f"its sentence is not CoNLL-U ({error})"
            else:
                comments = {key.replace(" ", "_"): text for key, text in sentence.metadata.items()}
                document |= {key: comments[key] for key in comments.keys() & {"newdoc_id"}}
                yield place, document | comments | _text_and_words(sentence)
            lines = []


def _text_and_words(sentence: conllu.TokenList) -> dict[str, Any]:
    """The text is spelled from the surface tokens, of which one such as "didn't" is two words.

    An empty node is no word. Nor are the parts of "du" spelled in it, so they have no `end`.
    """
    words = [word for word in sentence if isinstance(word["id"], int)]
    ranges = {t["id"][0]: t for t in sentence if isinstance(t["id"], tuple) and t["id"][1] == "-"}
    text, space, found = "", "", list[Word]()
    while len(found) < len(words):
        first = words[len(found)]
        token = ranges.get(first["id"], first)
        size = 1 if token is first else token["id"][2] - token["id"][0] + 1
        parts = words[len(found) : len(found) + size]
        spelled = "".join(part["form"] for part in parts) == token["form"]
        end = len(text + space)
        for part in parts:
            end += len(part["form"])
            labels = {key: None if part[key] == "_" else part[key] for key in CONLLU_LABELS}
            found.append(Word(part["form"], end if spelled else None, labels))
        text += space + token["form"]
        space = "" if (token["misc"] or {}).get("SpaceAfter") == "No" else " "
    return {"text": text, WORDS: found}


def as_list(value: Any) -> list | None:
    """A cell's list of plain values. A CSV cell holds one as JSON or as Python prints it."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, SyntaxError, RecursionError):
            value = _literal(value)
    plain = isinstance(value, list) and not any(isinstance(item, list | dict) for item in value)
    return value if plain else None


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        # NumPy prints no commas, and Python would join its texts into one.
        return None if re.search(r"""[^,\[ ]['"]\s+['"]""", text) else ast.literal_eval(text)


def from_lists(texts: list, columns: dict[str, Any]) -> tuple[str, list[Word]]:
    """The words joined by spaces, each labelled by its item of every column."""
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("its words are not all texts")
    lists = {name: as_list(value) for name, value in columns.items() if value not in (None, "")}
    for name, items in lists.items():
        if items is None or len(items) != len(texts):
            raise ValueError(f"it has {len(texts)} words, and {len(items or [])} items of {name!r}")
    ends = accumulate(len(text) + 1 for text in texts)
    return " ".join(texts), [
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
