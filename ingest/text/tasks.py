"""A task's rows: prompts with their answers and foils, as texts and then as tokens."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from ingest.text.cells import as_list
from ingest.text.chats import as_text, rendered, turns_of
from ingest.text.options import IngestOptions
from ingest.text.records import column
from ingest.text.vocabulary import Vocabulary

Answer = str | list[int]
"""A text, or token ids."""
CHANGED = "its prompt's tokens change when the answer follows"


@dataclass(frozen=True)
class Item:
    """One row as the user gave it."""

    prompt: str
    counterfactual: str | None
    answers: list[Answer]
    foils: list[Answer]
    fault: str | None = None


@dataclass(frozen=True)
class TokenizedItem:
    prompt: list[int]
    counterfactual: list[int] | None
    answers: list[list[int]]
    foils: list[list[int]]
    reason: str | None
    """Why it cannot be scored, if it cannot."""
    joins_letters: bool


def read_item(record: dict[str, Any], prompt: Any, options: IngestOptions, size: int) -> Item:
    """`size` is the vocabulary's. A row that makes no sense comes back with its `fault`."""

    def cell(name: str | None) -> Any:
        return record.get(column(record, name) or name) if name else None

    text = "" if options.no_prompt else _prompt_text(prompt, options)
    try:
        answers = _answers(cell(options.answer), "answer", options, size)
        foils = _answers(cell(options.foil), "foil", options, size) if options.foil else []
        if shared := [answer for answer in answers if answer in foils]:
            raise ValueError(f"its answer {shared[0]!r} is also its foil")
        other = (
            _prompt_text(cell(options.counterfactual), options) if options.counterfactual else None
        )
        if other is not None and not other.strip():
            raise ValueError("its counterfactual is empty")
        if not (text.strip() or options.no_prompt):
            raise ValueError("its prompt is empty")
    except ValueError as problem:
        return Item(text, None, [], [], str(problem))
    return Item(text, other, answers, foils)


def _prompt_text(value: Any, options: IngestOptions) -> str:
    if turns := turns_of(value):
        return json.dumps(turns) if options.chat_template else as_text(turns)
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _answers(value: Any, role: str, options: IngestOptions, size: int) -> list[Answer]:
    if options.answer_ids and isinstance(value, str):
        try:
            value = json.loads(value or "null")
        except ValueError:
            raise ValueError(f"its {role} {value[:40]!r} is no token id") from None
    listed = value if isinstance(value, list) else as_list(value)
    members = [value] if listed is None else listed
    if not members or any(member in (None, "", []) for member in members):
        raise ValueError(f"its {role} is empty")
    answers: list[Answer] = []
    for member in members:
        answer = _ids(member, role, size) if options.answer_ids else _text(member, role)
        answers += [answer] * (answer not in answers)
    return answers


def _ids(member: Any, role: str, size: int) -> list[int]:
    ids = member if isinstance(member, list) else [member]
    if not all(type(token) in (int, float) and token % 1 == 0 for token in ids):
        raise ValueError(f"its {role} {member!r} is no token id")
    if outside := [token for token in ids if not 0 <= token < size]:
        raise ValueError(f"its {role} {outside[0]} is outside the vocabulary (0 to {size - 1})")
    return [*map(int, ids)]


def _text(member: Any, role: str) -> str:
    if isinstance(member, list | dict):
        raise ValueError(f"its {role} is a {type(member).__name__} inside a list, not a text")
    return member if isinstance(member, str) else json.dumps(member, default=str)


def tokenize_items(
    items: Sequence[Item], vocabulary: Vocabulary, options: IngestOptions
) -> list[TokenizedItem]:
    """Each answer is tokenized together with its prompt, since tokens may span the joint."""
    stems = [[_stem(text, vocabulary, options) for text in _prompts(item)] for item in items]
    texts = {stem: None for pair in stems for stem, _ in pair}
    for item, pair in zip(items, stems, strict=True):
        words = [answer for answer in (*item.answers, *item.foils) if isinstance(answer, str)]
        texts |= {_joined(*stem, word, options): None for stem in pair for word in words}
    if options.chat_template:
        encoded = {text: vocabulary.encode_with_special_tokens(text) for text in texts}
    else:
        encoded = dict(zip(texts, vocabulary.encode(list(texts)), strict=True))
    return [
        _tokenized(item, pair, encoded, options) for item, pair in zip(items, stems, strict=True)
    ]


def _prompts(item: Item) -> list[str]:
    return [item.prompt] if item.counterfactual is None else [item.prompt, item.counterfactual]


def _stem(prompt: str, vocabulary: Vocabulary, options: IngestOptions) -> tuple[str, str]:
    """The text before the answer, and the spaces at its end, which go with the answer."""
    if options.chat_template:
        turns = turns_of(prompt) or [{"role": "user", "content": prompt}]
        return rendered(turns, vocabulary.name, reply=True), ""
    stem = prompt if options.answer_ids else prompt.rstrip(" ")
    return stem, prompt[len(stem) :]


def _joined(stem: str, spaces: str, answer: str, options: IngestOptions) -> str:
    has_space = bool(spaces) or answer[0] == " "
    separator = "" if options.separator == " " and has_space else options.separator or ""
    return stem + spaces + separator + answer


def _tokenized(
    item: Item, stems: list[tuple[str, str]], encoded: dict[str, list[int]], options: IngestOptions
) -> TokenizedItem:
    def after(stem: tuple[str, str], answer: Answer) -> list[int] | None:
        if not isinstance(answer, str):
            return answer
        start, whole = encoded[stem[0]], encoded[_joined(*stem, answer, options)]
        return whole[len(start) :] if whole[: len(start)] == start else None

    members = [[after(stem, answer) for answer in (*item.answers, *item.foils)] for stem in stems]
    tokens, count, reason = [ids or [] for ids in members[0]], len(item.answers), item.fault
    if not all(members[0]):
        reason = CHANGED
    elif members[-1] != members[0]:
        reason = "its answer has other tokens after the counterfactual"
    elif any(ids in tokens[count:] for ids in tokens[:count]):
        reason = "its answer and its foil have the same tokens"
    first = item.answers[0] if item.answers else ""
    joins = isinstance(first, str) and item.prompt[-1:].isalnum() and first[:1].isalnum()
    prompt, *other = (encoded[stem] for stem, _ in stems)
    answers, foils = (
        [*map(list, dict.fromkeys(map(tuple, part)))] for part in (tokens[:count], tokens[count:])
    )
    joins = joins and not options.chat_template
    return TokenizedItem(prompt, other[0] if other else None, answers, foils, reason, joins)


def task_rows(
    numbers: Sequence[int], items: Sequence[Item], tokenized: Sequence[TokenizedItem]
) -> pl.DataFrame:
    """Rows of the table `task_items`."""
    ids = pl.List(pl.Int32)
    schema = {"prompt": ids, "counterfactual": ids, "answers": pl.List(ids), "foils": pl.List(ids)}
    columns = {name: [getattr(row, name) for row in tokenized] for name in (*schema, "reason")}
    return pl.DataFrame(columns, schema | {"reason": pl.String}).with_columns(  # type: ignore[operator]
        document=pl.Series(numbers), given=pl.Series([json.dumps(asdict(item)) for item in items])
    )
