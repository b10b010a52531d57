"""A prompt that the user types, as a corpus of one document that exists only in memory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from ingest.text import spans
from ingest.text.chats import Turns, before_answer, rendered, turn_spans, turns_of
from ingest.text.options import IngestOptions, PromptOptions
from ingest.text.spans import TokenSpan
from ingest.text.task_checks import count_doubts
from ingest.text.tasks import Item, TokenizedItem, tokenize_items
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.progress import say_once
from store.run import Run

log = logging.getLogger("residb")

_IDS = pl.List(pl.Int32)
_ITEM = {"prompt": _IDS, "counterfactual": _IDS, "answers": pl.List(_IDS), "foils": pl.List(_IDS)}
_SPAN = {"document": int, "side": str, **TokenSpan.__annotations__}


@dataclass(frozen=True)
class TypedPrompt(Run):
    """It has the tables of a task's corpus that edits and positions read, and no name."""

    item: TokenizedItem = field(kw_only=True)
    beside: Run | None = field(kw_only=True)
    """A stored corpus that goes with its model, if there is one."""

    __hash__ = Run.__hash__

    @classmethod
    def of(cls, item: TokenizedItem, beside: Run | None) -> Self:
        spec = {"answer": item.answers, "foil": item.foils, "counterfactual": item.counterfactual}
        unstored = dict.fromkeys(("inputs", "defines", "pins", "facts", "files", "versions"))
        rest: dict = {name: {} for name in unstored} | {"created_at": "", "chosen_at": ""}
        return cls(
            Path(), "", "ingest", 1, spec, **rest, supporting=False, item=item, beside=beside
        )

    @property
    def rows(self) -> pl.DataFrame:
        """Its one row, with the columns of a task's rows."""
        numbers = dict.fromkeys(("sequence", "document", "cluster", "fold"), pl.Int64)
        row = {name: [getattr(self.item, name)] for name in _ITEM} | {name: [0] for name in numbers}
        return pl.DataFrame(row, _ITEM | numbers)

    def scan(self, table: str) -> pl.LazyFrame:
        if table == "spans":
            sides = zip(("prompt", "counterfactual"), self.item.spans, strict=False)
            rows = [(0, side, *span) for side, spans in sides for span in spans]
            return pl.LazyFrame(rows, _SPAN, orient="row")
        if table in ("sequences", "task_items"):
            return self.rows.lazy().with_columns(tokens="prompt", start=0)
        return super().scan(table)


def read_prompt(
    vocabulary: Vocabulary,
    how: PromptOptions,
    prompt: str,
    counterfactual: str | None = None,
    answers: Sequence[str] = (),
    foils: Sequence[str] = (),
) -> TokenizedItem:
    """Tokenize a typed prompt. With an answer it is cut as a task's is, and else read whole."""
    texts = [
        text.encode(errors="replace").decode()
        for text in (prompt, counterfactual)
        if text is not None
    ]
    if not all((*texts, *answers, *foils)):
        raise UserError("The text is empty. Give some.")
    is_special = how.chat_template or how.special_tokens
    if not is_special and any(map(vocabulary.spells_special_token, texts)):
        say_once("The text spells a special token. --special-tokens would read it as one.")
    try:
        if answers:
            other = texts[1] if texts[1:] else None
            item = _as_a_task(vocabulary, how, Item(texts[0], other, [*answers], [*foils]))
        else:
            item = _whole(vocabulary, how, texts)
    except ValueError as problem:
        raise UserError(f"The text cannot be a user's turn: {problem}.") from problem
    if not item.prompt or item.counterfactual == []:
        raise UserError("The text has no token. Give some.")
    return item


def _as_a_task(vocabulary: Vocabulary, how: PromptOptions, item: Item) -> TokenizedItem:
    options = IngestOptions(chat_template=how.chat_template, special_tokens=how.special_tokens)
    (tokenized,) = tokenize_items([item], vocabulary, options)
    spaced = " " + str(tokenized.at_fault or item.answers[0])
    lacks_a_space = count_doubts([item], vocabulary, options)["joined"]
    if tokenized.reason:
        advice = f" Did you mean {spaced!r}?" * bool(lacks_a_space)
        raise UserError(
            f"{tokenized.at_fault!r} cannot be scored, since {tokenized.reason}.{advice}"
        )
    if lacks_a_space:
        log.warning("The answer follows the prompt with no space. Did you mean %r?", spaced)
    return tokenized


def _whole(vocabulary: Vocabulary, how: PromptOptions, texts: list[str]) -> TokenizedItem:
    def render(turns: Turns) -> str:
        if turns[-1]["role"] == "assistant":
            return before_answer(turns, vocabulary.name)
        return rendered(turns, vocabulary.name, reply=True)

    places: list[list[spans.Span]] = [[], []]
    if how.chat_template:
        chats = [turns_of(text) or [{"role": "user", "content": text}] for text in texts]
        texts = [*map(render, chats)]
        places = [turn_spans(turns, render, text) for turns, text in zip(chats, texts, strict=True)]
    encodings = vocabulary.encodings(texts, how.chat_template or how.special_tokens)
    changed = spans.changed(*texts) if texts[1:] else ([], [])
    found = [
        spans.in_tokens(text, [end for _, end in encoding.offsets], named, turns)
        for text, encoding, named, turns in zip(texts, encodings, changed, places, strict=False)
    ]
    other = encodings[1].ids if texts[1:] else None
    return TokenizedItem(encodings[0].ids, other, [], [], None, found)
