"""A task's rows: prompts with their answers and foils, as texts and then as tokens."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from operator import ne
from typing import Any

import polars as pl

from ingest.text import spans
from ingest.text.answers import Answer, read_answers, whole_text
from ingest.text.chats import as_text, before_answer, turn_spans, turns_of
from ingest.text.marking import Marked, from_template, with_named_spans
from ingest.text.nesting import cell_of
from ingest.text.options import IngestOptions
from ingest.text.spans import Span, TokenSpan
from ingest.text.vocabulary import Vocabulary

CHANGED = "its prompt's tokens change when the answer follows"


@dataclass(frozen=True)
class Item:
    """One row as the user gave it. Under --chat-template, a conversation is kept as JSON."""

    prompt: str
    counterfactual: str | None
    answers: list[Answer]
    foils: list[Answer]
    fault: str | None = None
    spans: Sequence[Sequence[Span]] = field(default_factory=list)
    """Those of the prompt, and of any counterfactual."""
    turns: Sequence[Sequence[Span]] = field(default_factory=list)
    """Likewise, the turns of conversations that were joined as plain text."""

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if self.counterfactual is None else [self.prompt, self.counterfactual]


@dataclass(frozen=True)
class TokenizedItem:
    prompt: list[int]
    counterfactual: list[int] | None
    answers: list[list[int]]
    foils: list[list[int]]
    reason: str | None
    """Why it cannot be scored, if it cannot."""
    spans: list[list[TokenSpan]]
    """Those of the prompt, and of any counterfactual."""
    at_fault: Answer | None = None
    """The answer or foil that the reason is about."""


def read_item(
    record: dict[str, Any], column: str, options: IngestOptions, size: int, is_typed: bool
) -> Item:
    """The row whose prompt is in `column`. One that makes no sense comes back with its `fault`.

    `size` and `is_typed` are as in `read_answers`.
    """
    prompt = Marked("") if options.no_prompt else _marked(cell_of(record, column))
    try:
        if options.template:
            prompt = from_template(record, options.template, options)
        answers, foils = read_answers(record, options, size, is_typed)
        if not (prompt.text.strip() or options.no_prompt):
            raise ValueError("its prompt is empty")
        prompt = with_named_spans(record, prompt, options.span_columns, options)
        sides = [prompt, *_counterfactual(record, prompt, options)]
    except ValueError as problem:
        return Item(_as_given(prompt, options), None, [], [], str(problem))
    texts = [_as_given(side, options) for side in sides]
    turns = [turn_spans(side.turns or [], as_text, side.text) for side in sides]
    other = texts[1] if texts[1:] else None
    return Item(texts[0], other, answers, foils, None, [side.spans for side in sides], turns)


def _marked(value: Any) -> Marked:
    if turns := turns_of(value):
        return Marked(as_text(turns), turns)
    return Marked(value if isinstance(value, str) else "" if value is None else json.dumps(value))


def _as_given(marked: Marked, options: IngestOptions) -> str:
    return json.dumps(marked.turns) if marked.turns and options.chat_template else marked.text


def _counterfactual(record: dict[str, Any], prompt: Marked, options: IngestOptions) -> list[Marked]:
    """The counterfactual with its spans, if the task has one."""
    if options.counterfactual_template:
        other = from_template(record, options.counterfactual_template, options)
    elif options.counterfactual:
        other = _marked(cell_of(record, options.counterfactual))
        found = spans.aligned(prompt.text, prompt.spans, other.text) if prompt.spans else []
        other = Marked(other.text, other.turns, found)
    else:
        return []
    if not whole_text(other.text, "counterfactual").strip():
        raise ValueError("its counterfactual is empty")
    return [with_named_spans(record, other, options.counterfactual_span_columns, options)]


@dataclass(frozen=True)
class Stem:
    """All that the model reads before an answer."""

    text: str
    spaces: str
    """Those that followed `text`. They go with the answer, as tokenizers have it."""
    starts_reply: bool
    named: Sequence[Span]
    turns: Sequence[Span]

    def followed_by(self, answer: str, options: IngestOptions) -> str:
        if self.starts_reply:
            answer = answer.lstrip(" ") or answer
        if (options.separator or "").endswith(" ") and answer[0] == " ":
            return self.text + answer
        return self.text + self.spaces + answer


def stem_of(item: Item, side: int, vocabulary: Vocabulary, options: IngestOptions) -> Stem:
    """That of the prompt, which is side 0, or of the counterfactual."""
    text, separator, starts_reply = item.prompts[side], options.separator or "", False
    named = [Span(*span) for span in item.spans[side]] if item.spans else []
    places = [Span(*span) for span in item.turns[side]] if item.turns else []
    if options.chat_template:
        turns = turns_of(text) or [{"role": "user", "content": text}]
        text = before_answer(turns, vocabulary.name)
        places = turn_spans(turns, lambda stem: before_answer(stem, vocabulary.name), text)
        named = Marked(as_text(turns), turns, named).within(text, places)
        starts_reply = turns[-1]["role"] != "assistant" and not separator.strip(" ")
        separator = "" if starts_reply else separator
    text += "" if separator == " " and text.endswith(" ") else separator
    kept = text if options.answer_ids else text.rstrip(" ")
    return Stem(kept, text[len(kept) :], starts_reply, named, places)


def tokenize_items(
    items: Sequence[Item], vocabulary: Vocabulary, options: IngestOptions
) -> list[TokenizedItem]:
    """Each answer is tokenized together with its prompt, since tokens may span the joint."""
    stems = [
        [stem_of(item, side, vocabulary, options) for side in range(len(item.prompts))]
        for item in items
    ]
    return [_tokenized(*pair, vocabulary, options) for pair in zip(items, stems, strict=True)]


def _tokenized(
    item: Item, stems: list[Stem], vocabulary: Vocabulary, options: IngestOptions
) -> TokenizedItem:
    members = [*item.answers, *item.foils]
    prompts, ends, tails = zip(
        *(_cut_at_joint(stem, members, vocabulary, options) for stem in stems), strict=True
    )
    count, reason = len(item.answers), item.fault
    answers, foils = _distinct(tails[0][:count]), _distinct(tails[0][count:])
    faults = {
        CHANGED: [not ids for ids in tails[0]],
        "its answer has other tokens after the counterfactual": [*map(ne, tails[0], tails[-1])],
        "its answer and its foil have the same tokens": [
            ids in answers and ids in foils for ids in tails[0]
        ],
    }
    at_fault = None
    if found := next((fault for fault in faults if any(faults[fault])), None):
        reason, at_fault = found, members[faults[found].index(True)]
    named = [stem.named for stem in stems]
    if len(stems) == 2 and not (options.template or options.spans):
        named = [*spans.changed(stems[0].text, stems[1].text)]
    in_tokens = [
        spans.in_tokens(stem.text, own_ends, of_stem, stem.turns)
        for stem, own_ends, of_stem in zip(stems, ends, named, strict=True)
    ]
    other = prompts[1] if len(stems) == 2 else None
    return TokenizedItem(prompts[0], other, answers, foils, reason, in_tokens, at_fault)


def _cut_at_joint(
    stem: Stem, members: list[Answer], vocabulary: Vocabulary, options: IngestOptions
) -> tuple[list[int], list[int], list[list[int]]]:
    """The prompt's tokens, the character after each, and the tokens of each answer or foil.

    The prompt has the tokens that it has before the first answer: a blank line, say, is one token
    at the end of a text and two before a word. An answer that merges with it gets no tokens.
    """
    special = bool(options.chat_template or options.special_tokens)
    words = [member for member in members if isinstance(member, str)]
    texts = [stem.text, *(stem.followed_by(word, options) for word in words)]
    alone, *wholes = vocabulary.encodings(texts, special)
    prompt, ends = alone.ids, [end for _, end in alone.offsets]
    if wholes and wholes[0].ids[: len(prompt)] != prompt:
        joined = [end for _, end in wholes[0].offsets if end <= len(stem.text)]
        if joined and joined[-1] == len(stem.text):
            prompt, ends = wholes[0].ids[: len(joined)], joined
    tails = {
        word: ids[len(prompt) :] if ids[: len(prompt)] == prompt else []
        for word, ids in zip(words, (whole.ids for whole in wholes), strict=True)
    }
    return prompt, ends, [tails[m] if isinstance(m, str) else m for m in members]


def _distinct(members: list[list[int]]) -> list[list[int]]:
    """Without those that repeat or extend another, whose probability that one already holds."""
    kept: list[list[int]] = []
    for ids in sorted(members):
        if not (kept and kept[-1] and ids[: len(kept[-1])] == kept[-1]):
            kept.append(ids)
    needed = {*map(tuple, kept)}
    return [[*ids] for ids in dict.fromkeys(map(tuple, members)) if ids in needed]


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
