"""Records as documents: which column is the text, and what makes a record bad."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ingest.options import IngestOptions
from ingest.records import MAX_CHARACTERS, column, read_records
from store.errors import UserError


@dataclass(frozen=True)
class Document:
    content: str | list[int]
    subset: str | None
    source: str


class _BadRecordError(Exception):
    pass


def read_documents(
    path: Path, options: IngestOptions, vocabulary_size: int, skipped: Counter[str]
) -> Iterator[Document]:
    """Stream a file's documents, counting in `skipped` those that are empty or bad."""
    name = options.tokens_column or options.text_column
    for place, record in read_records(path, options.encoding):
        try:
            if isinstance(record, str):
                raise _BadRecordError(record)
            name = name or _text_column(record, path)
            key = column(record, name)
            if key is None:
                raise _BadRecordError(f"it has no {name!r}, only {', '.join(record) or 'nothing'}")
            value = record[key]
            if value in (None, "", []):
                skipped["empty"] += 1
                continue
            content = _ids(value, vocabulary_size) if options.tokens_column else _text(value)
        except _BadRecordError as problem:
            if not options.skip_bad:
                raise UserError(
                    f"{path}, {place}: {problem}. Mend it, or pass --skip-bad."
                ) from problem
            skipped["bad"] += 1
            continue
        if len(content) > MAX_CHARACTERS:
            raise UserError(f"{path}, {place}: over {MAX_CHARACTERS:,} characters. Split it.")
        yield Document(content, _subset(record), path.name)


def _text_column(record: dict[str, Any], path: Path) -> str:
    if column(record, "text"):
        return "text"
    candidates = [key for key, value in record.items() if isinstance(value, str)]
    # A lone CSV header such as "id;text" is several columns under another delimiter.
    if len(candidates) == 1 and candidates[0].strip().replace(" ", "_").isidentifier():
        return candidates[0]
    raise UserError(
        f"{path} has no column named text, only {', '.join(map(repr, record)) or 'none'}. "
        "Choose one with --text-column or --tokens-column."
    )


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise _BadRecordError(f"its text is of type {type(value).__name__}, not a string")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise _BadRecordError("its text holds half a surrogate pair") from error
    return value


def _ids(value: Any, vocabulary_size: int) -> list[int]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise _BadRecordError("its tokens are not a list of ids") from error
    if not isinstance(value, list) or any(type(token) is not int for token in value):
        raise _BadRecordError("its tokens are not a list of ids")
    for token in value:
        if not 0 <= token < vocabulary_size:
            raise _BadRecordError(
                f"token id {token} is outside the vocabulary (0 to {vocabulary_size - 1})"
            )
    return value


def _subset(record: dict[str, Any]) -> str | None:
    meta = record.get(column(record, "meta") or "")
    fields = record | meta if isinstance(meta, dict) else record
    key = column(fields, "pile_set_name") or column(fields, "subset")
    return None if key is None or fields[key] in (None, "") else str(fields[key])
