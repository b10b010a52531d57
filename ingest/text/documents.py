"""Records as documents: their text or token ids, and what makes a record bad."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any

import xxhash

from ingest.text.answers import whole_text
from ingest.text.cells import as_list, is_abridged
from ingest.text.chats import Turns, as_text, rendered, templated, turn_spans, turns_of
from ingest.text.columns import MASK, Choice
from ingest.text.marking import Marked, from_template, with_named_spans
from ingest.text.nesting import cell_of, column, lifted
from ingest.text.options import IngestOptions
from ingest.text.records import MAX_CHARACTERS, is_typed, read_records
from ingest.text.spans import TokenSpan, in_tokens
from ingest.text.tasks import Item, read_item
from ingest.text.vocabulary import Vocabulary
from ingest.text.words import WORDS, Word, from_lists
from store.errors import UserError
from store.export import to_jsonable


@dataclass(frozen=True)
class Document:
    content: str | list[int]
    subset: str | None
    text_hash: int
    path: Path
    record: int
    """Its row in the file, from 0."""
    fields: str
    """Its other columns, as JSON."""
    words: list[Word] | None
    item: Item | None = None
    """Its answers, if it is a task's prompt."""
    number: int | None = None
    """Its number in the corpus, if that is not simply the next."""
    split_by: int | None = None
    """A hash that decides its split in place of its tokens, so that a record's texts share one."""
    spans: Sequence[TokenSpan] = ()
    """Unless it is a task's prompt, whose spans come from its `item`."""
    conversation: tuple[str, str] | None = None
    """Its turns and its tools as JSON, if it went through a chat template and is no prompt."""


def text_hash(text: str) -> int:
    """Equal for copies of a text, under any tokenizer."""
    return xxhash.xxh3_64_intdigest(text.encode())


class DocumentReader:
    """Streams files as documents, and counts the records that it leaves out."""

    def __init__(self, options: IngestOptions, vocabulary: Vocabulary) -> None:
        self.options, self.vocabulary = options, vocabulary
        self.skipped: Counter[str] = Counter(empty=0, bad=0)
        self.first_fault: str | None = None

    def read(self, path: Path, choice: Choice) -> Iterator[Document]:
        nested = [name for name in self.options.named_columns if "." in name]
        for number, (place, record) in enumerate(read_records(path, self.options)):
            try:
                if isinstance(record, str):
                    raise ValueError(record)
                record = lifted(record, nested)
                if self.options.reply:
                    record = _with_replies(record, choice)
                if self.options.words_column:
                    record = _with_words(record, choice.names[0], choice.word_labels)
                documents = [
                    self._document(record, choice, name, path, number) for name in choice.names
                ]
            except ValueError as problem:
                fault = f"{path}, {place}: {problem}"
                if not self.options.skip_bad:
                    raise UserError(f"{fault}. Mend it, or pass --skip-bad.") from problem
                self.skipped["bad"] += 1
                self.first_fault = self.first_fault or fault
                continue
            for document in documents:
                if document is None:
                    self.skipped["empty"] += 1
                elif len(document.content) + len(document.fields) > MAX_CHARACTERS + len("{}"):
                    raise UserError(
                        f"{path}, {place}: over {MAX_CHARACTERS:,} characters. Split it."
                    )
                elif choice.others:
                    yield replace(document, split_by=min(d.text_hash for d in documents if d))
                else:
                    yield document

    def _document(
        self, record: dict[str, Any], choice: Choice, name: str, path: Path, number: int
    ) -> Document | None:
        """That of one of the record's columns of text, unless it is empty."""
        is_blank = all(value in (None, "") for value in record.values())
        if is_blank and (self.options.answer or self.options.template):
            return None
        item, marked = self._item(record, name, path), None
        content: str | list[int]
        if item:
            content = _text_of(item)
        elif self.options.template:
            marked = from_template(record, self.options.template, self.options)
            content = _text(marked.text)
        else:
            content, turns = self._content(record, name)
            marked = Marked(content, turns) if isinstance(content, str) else None
        if not content:
            return None
        identity, spans = text_hash(str(content)), list[TokenSpan]()
        if marked:
            marked = with_named_spans(record, marked, self.options.span_columns, self.options)
            content, spans = self._as_read(marked, record.get("tools"))
        used: set[str | None] = {WORDS, MASK}
        if not (self.options.no_prompt or self.options.template):
            used |= {column(record, text) for text in choice.names}
        fields = {k: v for k, v in record.items() if k not in used and not isinstance(v, bytes)}
        if choice.others:
            fields["text_column" if column(fields, "column") else "column"] = name
        listed, words = json.dumps(to_jsonable(fields)), record.get(WORDS)
        about = _subset(record), identity, path, number, listed
        conversation = None
        if marked and self.options.chat_template:
            turns = marked.turns or [{"role": "user", "content": marked.text}]
            conversation = (
                json.dumps(to_jsonable(turns)),
                json.dumps(to_jsonable(record.get("tools"))),
            )
        return Document(content, *about, words, item, spans=spans, conversation=conversation)

    def _as_read(self, marked: Marked, tools: Any) -> tuple[str | list[int], list[TokenSpan]]:
        """The text, or under --chat-template its tokens; and its spans."""
        model, text, named = self.vocabulary.name, marked.text, marked.spans
        content: str | list[int] = text
        if self.options.chat_template:
            turns = marked.turns or [{"role": "user", "content": text}]
            render = partial(rendered, model=model, tools=tools)
            content, text = templated(turns, model, tools), render(turns)
            places = turn_spans(turns, render, text)
            named = marked.within(text, places)
        else:
            places = turn_spans(marked.turns or [], as_text, text)
        if not (named or places):
            return content, []
        special = bool(self.options.chat_template or self.options.special_tokens)
        return content, in_tokens(text, self.vocabulary.token_ends(text, special), named, places)

    def _item(self, record: dict[str, Any], name: str, path: Path) -> Item | None:
        """Under --skip-bad a faulty row stays a document, so that a view can say what is wrong."""
        if not self.options.answer:
            return None
        options = self.options
        item = read_item(record, name, options, self.vocabulary.size, is_typed(path, options))
        if item.fault and not (self.options.skip_bad and _text_of(item)):
            raise ValueError(item.fault)
        return item

    def _content(self, record: dict[str, Any], name: str) -> tuple[str | list[int], Turns | None]:
        """Its text or token ids, and its turns if it is a conversation."""
        if (key := column(record, name)) is None:
            raise ValueError(f"it has no {name!r}, only {', '.join(record) or 'nothing'}")
        value = record[key]
        if value in (None, "", []):
            return "", None
        if self.options.tokens_column:
            return self._ids(value, record.get(column(record, MASK) or MASK)), None
        turns = turns_of(value)
        return _text(as_text(turns) if turns else value), turns

    def _ids(self, value: Any, mask: Any) -> list[int]:
        ids = _integers(value, "its tokens are not a list of ids")
        if mask not in (None, ""):
            kept = _integers(mask, f"its {MASK} is not a list of 0 and 1")
            if len(kept) != len(ids):
                raise ValueError(f"it has {len(ids)} tokens, and an {MASK} of {len(kept)}")
            ids = [token for token, real in zip(ids, kept, strict=True) if real]
        if self.options.pad_token is not None:
            for _ in ("start", "end"):
                ids = list(dropwhile(lambda token: token == self.options.pad_token, ids))[::-1]
        size = self.vocabulary.size
        if ids and not 0 <= min(ids) <= max(ids) < size:
            token = next(token for token in ids if not 0 <= token < size)
            raise ValueError(f"token id {token} is outside the vocabulary (0 to {size - 1})")
        return ids


def _text_of(item: Item) -> str:
    """A task's document is its prompt, or with no prompt its first answer."""
    return _text(item.prompt.rstrip(" ") or str(next(iter(item.answers), "")))


def _with_replies(record: dict[str, Any], choice: Choice) -> dict[str, Any]:
    """The record without its request, and with each reply as a conversation that starts with it."""
    if all(value in (None, "") for value in record.values()):
        return record
    if (asked := cell_of(record, choice.request)) in (None, "", []):
        raise ValueError(f"its {choice.request!r} is empty")
    turns = turns_of(asked) or [{"role": "user", "content": _text(asked)}]
    rest = {k: v for k, v in record.items() if k != column(record, str(choice.request))}
    for name in choice.names:
        if said := cell_of(record, name):
            replies = turns_of(said) or [{"role": "assistant", "content": _text(said)}]
            is_whole = replies[: len(turns)] == turns  # as sets of preferences often save them
            rest[str(column(record, name))] = replies if is_whole else turns + replies
    return rest


def _with_words(record: dict[str, Any], name: str, labels: tuple[str, ...]) -> dict[str, Any]:
    """The record with its list of words as a text, and its lists of labels as `Word`s."""
    if (key := column(record, name)) is None or record[key] in (None, ""):
        return record
    _refuse_abridged(*(record.get(listed) for listed in (key, *labels)))
    if (texts := as_list(record[key])) is None:
        raise ValueError(f"its {name!r} is not a list of words")
    text, words = from_lists(texts, {label: record.get(label) for label in labels})
    return {k: v for k, v in record.items() if k not in labels} | {key: text, WORDS: words}


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"its text is of type {type(value).__name__}, not a string")
    return whole_text(value, "text")


def _integers(value: Any, complaint: str) -> list[int]:
    if (items := as_list(value)) is None or not set(map(type, items)) <= {int, bool}:
        _refuse_abridged(value)
        raise ValueError(complaint)
    return items


def _refuse_abridged(*cells: Any) -> None:
    if any(map(is_abridged, cells)):
        raise ValueError(
            "NumPy shortened its list with '...', so save the table as Parquet instead"
        )


def _subset(record: dict[str, Any]) -> str | None:
    meta = record.get(column(record, "meta") or "")
    fields = record | meta if isinstance(meta, dict) else record
    key = column(fields, "pile_set_name") or column(fields, "subset")
    return None if key is None or fields[key] in (None, "") else str(fields[key])
