"""Read a row's answers and foils: as texts, as token ids, or as one of several choices."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from string import ascii_uppercase
from typing import Any

from ingest.text.cells import as_list
from ingest.text.nesting import cell_of, leaves
from ingest.text.options import IngestOptions
from store.errors import UserError

Answer = str | list[int]
"""A text, or token ids."""
READINGS = {
    "text": "the choice's text",
    "letter": "a letter",
    "index": "an index from 0",
    "number": "a number from 1",
    "label": "one of the row's own labels",
}
"""The ways in which an answer may name one of the choices."""
_LABELS = re.compile(r"(?i)(.*[._ ])?(label|letter|key|id)s?")


def read_answers(
    record: dict[str, Any], options: IngestOptions, size: int, is_typed: bool
) -> tuple[list[Answer], list[Answer]]:
    """A row's answers and its foils.

    Args:
        record: The row.
        options: With --choices, `answer_as` must be settled.
        size: That of the vocabulary.
        is_typed: Whether the file can hold lists, so that a string is always one text.

    Raises:
        ValueError: With what is wrong with the row.
    """
    given = cell_of(record, options.answer)
    if options.choices:
        choices = _choices(record, options, is_typed)
        if (index := _chosen(record, given, choices, str(options.answer_as))) is None:
            reading = READINGS[str(options.answer_as)]
            raise ValueError(f"its answer {given!r} names none of its choices as {reading}")
        right = choices[index]
        others = [
            n for n, choice in enumerate(choices) if choice.strip() not in ("", right.strip())
        ]
        if options.score_letters:
            if len(choices) > len(ascii_uppercase):
                raise ValueError("it has more choices than there are letters")
            choices = [*ascii_uppercase]
        right, wrong = choices[index], [choices[number] for number in others]
        return _members([right], "answer", options, size), _members(wrong, "foil", options, size)
    answers = _members(_listed(given, "answer", options, is_typed), "answer", options, size)
    if not options.foil:
        return answers, []
    listed = _listed(cell_of(record, options.foil), "foil", options, is_typed)
    foils = _members(listed, "foil", options, size)
    if shared := [answer for answer in answers if answer in foils]:
        raise ValueError(f"its answer {shared[0]!r} is also its foil")
    return answers, foils


def _listed(value: Any, role: str, options: IngestOptions, is_typed: bool) -> list:
    if options.answer_ids and isinstance(value, str):
        try:
            value = json.loads(value or "null")
        except ValueError:
            raise ValueError(f"its {role} {value[:40]!r} is no token id") from None
    listed = value if isinstance(value, list) else None if is_typed else as_list(value)
    return [value] if listed is None else listed


def _members(listed: list, role: str, options: IngestOptions, size: int) -> list[Answer]:
    """Each member once."""
    if not listed or any(member in (None, "", []) for member in listed):
        raise ValueError(f"its {role} is empty")
    if options.answer_ids:
        return [[*ids] for ids in dict.fromkeys(_ids(member, role, size) for member in listed)]
    texts = [_text(member, role) for member in listed]
    if options.whole_numbers:
        texts = [text.removesuffix(".0") if is_whole_float(text) else text for text in texts]
    return [*dict.fromkeys(texts)]


def is_whole_float(answer: Answer) -> bool:
    """Whether it is written like 5.0."""
    if not (isinstance(answer, str) and answer.endswith(".0")):
        return False
    return answer[:-2].strip().removeprefix("-").isdecimal()


def _ids(member: Any, role: str, size: int) -> tuple[int, ...]:
    ids = member if isinstance(member, list) else [member]
    if not all(type(token) in (int, float) and token % 1 == 0 for token in ids):
        raise ValueError(f"its {role} {member!r} is no token id")
    if outside := [token for token in ids if not 0 <= token < size]:
        raise ValueError(f"its {role} {outside[0]} is outside the vocabulary (0 to {size - 1})")
    return tuple(map(int, ids))


def _text(member: Any, role: str) -> str:
    if isinstance(member, list | dict):
        raise ValueError(f"its {role} is a {type(member).__name__} inside a list, not a text")
    return whole_text(member if isinstance(member, str) else json.dumps(member, default=str), role)


def whole_text(text: str, role: str) -> str:
    """The same text, if it can be encoded."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"its {role} holds half a surrogate pair") from error
    return text


def _choices(record: dict[str, Any], options: IngestOptions, is_typed: bool) -> list[str]:
    """In their order. An empty cell keeps its place."""
    cells = [cell_of(record, column) for column in options.choices]
    if len(cells) == 1:
        cells = _listed(cells[0], "choices", options, is_typed)
    return ["" if cell is None else _text(cell, "choice") for cell in cells]


def _chosen(record: dict[str, Any], answer: Any, choices: list[str], reading: str) -> int | None:
    """The index of the choice that the answer names, if it is read in this way."""
    text = str(answer).strip()
    if reading == "text":
        named = [choice.strip() for choice in choices]
    elif reading == "label":
        named = _own_labels(record, len(choices))
    elif reading == "letter":
        text, named = text.strip("().").upper(), [*ascii_uppercase[: len(choices)]]
    else:
        first = int(reading == "number")
        text, named = text.removesuffix(".0"), [str(first + n) for n in range(len(choices))]
    return named.index(text) if text in named and choices[named.index(text)].strip() else None


def _own_labels(record: dict[str, Any], count: int) -> list[str]:
    """Find the labels that a row lists for its choices, as in `choices.label`."""
    for name, value in leaves(record):
        labels = as_list(value) if _LABELS.fullmatch(name) else None
        if labels and len({*labels}) == count and all(isinstance(label, str) for label in labels):
            return [label.strip() for label in labels]
    return []


def reading_of(records: Iterable[tuple[dict[str, Any], bool]], options: IngestOptions) -> str:
    """How the answers name their choices: in the way that fits the most rows, if only one does.

    Each record comes with whether its file is typed.
    """
    outcomes: Counter[tuple[int | None, ...]] = Counter()
    for record, is_typed in records:
        try:
            choices = _choices(record, options, is_typed)
        except ValueError:  # reading the row itself will say so
            continue
        answer = cell_of(record, options.answer)
        outcomes[tuple(_chosen(record, answer, choices, reading) for reading in READINGS)] += 1
    names, ways = [*READINGS], range(len(READINGS))
    fits = [sum(n for row, n in outcomes.items() if row[way] is not None) for way in ways]
    best, *rivals = [way for way in ways if fits[way] == max(fits)]
    for rival in rivals:
        if any(row[rival] != row[best] for row in outcomes):
            raise UserError(
                f"The column {options.answer!r} could be {READINGS[names[best]]} or "
                f"{READINGS[names[rival]]}. Give --answer-as {names[best]} or "
                f"--answer-as {names[rival]}."
            )
    return names[best]
