"""Tokenize a stream of documents in batches, and store their sequences."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ingest.model.checkpoint import context_of
from ingest.text.document_tables import Tokenized, write_documents, write_spans, write_words
from ingest.text.documents import Document
from ingest.text.options import IngestOptions
from ingest.text.splits import split_of
from ingest.text.task_checks import count_doubts, require_no_doubt
from ingest.text.tasks import TokenizedItem, task_rows, tokenize_items
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.escaping import printable
from store.files import atomic_write
from store.work import Shard, Work

SHARD_CHARACTERS = 8_000_000
_FAULT = "Of the first"
"""Among a task's counts, the start of the key that says why no row of a shard can be scored."""
_TOTALS = ("documents", "sequences", "tokens", "skipped_short", "words_without_token")


def tokenize_documents(
    work: Work,
    documents: Iterable[Document],
    root: Path,
    vocabulary: Vocabulary,
    options: IngestOptions,
) -> list[dict[str, Any]]:
    """Store all but the sequences, which wait for `number_sequences`. Gives each shard's sizes."""
    tokenize = partial(_tokenize, work.scratch, root, vocabulary, options)
    parts = work.map("tokenize", tokenize, _batches(islice(documents, options.max_documents)))
    work.facts |= {key: sum(part[key] for part in parts) for key in _TOTALS}
    work.facts["longest"] = max((part["longest"] for part in parts), default=0)
    if options.answer:
        counts = sum((Counter(part["task"]) for part in parts), Counter[str]())
        work.facts["left_out"] = counts["left_out"]
        require_no_doubt(counts, options)
        if counts["left_out"] and not counts["scored"]:
            fault = next(key for key in counts if key.startswith(_FAULT))
            raise UserError(f"No prompt can be scored. {printable(fault)}")
    return parts


def number_sequences(work: Work, parts: list[dict[str, Any]]) -> None:
    starts = np.cumsum([0] + [part["sequences"] for part in parts]).tolist()
    files = [work.scratch / part["file"] for part in parts]
    work.map("number", _number, list(zip(files, starts[:-1], strict=True)))


def _batches(documents: Iterable[Document]) -> Iterator[tuple[int, list[Document]]]:
    """Documents in batches of bounded size, each with the number of its first document."""
    first, size = 0, 0
    batch: list[Document] = []
    for document in documents:
        batch.append(document)
        size += len(document.content) + len(document.fields) + 100 * (1 + len(document.words or ()))
        if size >= SHARD_CHARACTERS:
            yield first, batch
            first, size, batch = first + len(batch), 0, []
    if batch:
        yield first, batch


def _tokenize(
    scratch: Path,
    root: Path,
    vocabulary: Vocabulary,
    options: IngestOptions,
    shard: Shard,
    batch: tuple[int, list[Document]],
) -> dict[str, Any]:
    first, documents = batch
    contents: list = [document.content for document in documents]
    numbers = [n if d.number is None else d.number for n, d in enumerate(documents, first)]
    splitting, of_task = None, Counter[str]()
    if options.answer:
        encoded, splitting, of_task = _tokenize_task(shard, numbers, documents, vocabulary, options)
    elif options.tokens_column or options.chat_template:
        encoded = contents
    else:
        encoded = vocabulary.encode(contents, bool(options.special_tokens))
    if not options.answer:
        write_spans(shard, numbers, [[document.spans] for document in documents])
    rows, pieces, described, short = [], [], [], 0
    for number, document, ids, identity in zip(
        numbers, documents, encoded, splitting or encoded, strict=True
    ):
        tokens = np.array(ids, dtype=np.int32)
        if document.split_by is not None:
            identity = [*document.split_by.to_bytes(8, "little")]
        split = split_of(tokens if identity is ids else np.array(identity))
        for start in range(0, 1 if options.cut == "head" else len(tokens), options.longest):
            piece = tokens[start : start + options.longest]
            if len(piece) < options.min_length:
                short += 1
                continue
            rows.append((number, start, document.path.name, document.subset, split))
            pieces.append(piece)
        if rows and rows[-1][0] == number:
            described.append(Tokenized(number, document, split, len(tokens)))
    write_documents(shard, described, root, options.longest)
    if chats := [
        (n, *d.conversation) for n, d in zip(numbers, documents, strict=True) if d.conversation
    ]:
        shard.table(
            "conversations", pl.DataFrame(chats, ["document", "turns", "tools"], orient="row")
        )
    lost = write_words(shard, described, vocabulary)
    schema = {"document": int, "start": int, "source": str, "subset": str, "split": str}
    frame = pl.DataFrame(rows, schema, orient="row").with_columns(
        tokens=pl.Series(pieces, dtype=pl.List(pl.Int32))
    )
    with atomic_write(scratch / f"{shard.name}.arrow") as temporary:
        temporary.write_bytes(frame.write_ipc(None, compression="lz4").getbuffer())
    return {
        "file": f"{shard.name}.arrow",
        "documents": frame["document"].n_unique(),
        "sequences": len(frame),
        "tokens": sum(map(len, pieces)),
        "longest": max(map(len, pieces), default=0),
        "skipped_short": short,
        "words_without_token": lost,
        "task": of_task,
    }


def _tokenize_task(
    shard: Shard,
    numbers: list[int],
    documents: list[Document],
    vocabulary: Vocabulary,
    options: IngestOptions,
) -> tuple[list[list[int]], list[list[int]], Counter[str]]:
    """Store the task's rows. Gives each document's tokens, those that decide its split, and counts.

    A prompt and its counterfactual decide together, so that a mutual pair shares a split.
    """
    items = [document.item for document in documents if document.item]
    try:
        tokenized = tokenize_items(items, vocabulary, options)
    except ValueError as problem:
        raise UserError(f"A prompt of {documents[0].path} is no chat: {problem}.") from problem
    context = context_of(vocabulary.name)
    tokenized = [
        _fitted(*pair, context, options) for pair in zip(documents, tokenized, strict=True)
    ]
    encoded = [row.prompt or row.answers[0] for row in tokenized]
    shard.table("task_items", task_rows(numbers, items, tokenized))
    write_spans(shard, numbers, [row.spans for row in tokenized])
    pairs = [
        sorted([ids, row.counterfactual or []]) for ids, row in zip(encoded, tokenized, strict=True)
    ]
    counts = count_doubts(items, vocabulary, options)
    counts["left_out"] = sum(row.reason is not None for row in tokenized)
    counts["scored"] = len(tokenized) - counts["left_out"]
    if not counts["scored"]:
        first = tokenized[0]
        answer = "" if first.at_fault is None else f" The answer at fault is {first.at_fault!r}."
        counts[f"{_FAULT}, {first.reason}.{answer} Mend the file, or try another --separator."] = 1
    return encoded, [first + second for first, second in pairs], counts


def _fitted(
    document: Document, row: TokenizedItem, context: int, options: IngestOptions
) -> TokenizedItem:
    """The row, if the model and a sequence can hold it. Under --skip-bad, it is else left out."""
    length, place = (
        len(row.prompt or row.answers[0]),
        f"{document.path}, record {document.record + 1}",
    )
    longest_answer = max(map(len, [*row.answers, *row.foils]), default=1)
    read = max(len(row.prompt), len(row.counterfactual or ())) + longest_answer - 1
    if read > context:
        reason = f"it has {read:,} tokens with its answer, and the model reads at most {context:,}"
        if not options.skip_bad:
            raise UserError(f"{place}: {reason}. Shorten it, or pass --skip-bad to leave it out.")
        kept = min(context, options.longest)
        answers = [ids[:kept] for ids in row.answers]
        return replace(row, prompt=row.prompt[:kept], answers=answers, reason=reason, spans=[])
    if length > options.longest:
        raise UserError(
            f"{place}: its prompt has {length:,} tokens, and is never cut. Raise --length, up to "
            f"the model's {context:,}."
        )
    return row


def _number(shard: Shard, part: tuple[Path, int]) -> None:
    """Number the sequences, which takes the sizes of all earlier shards."""
    frame = pl.read_ipc(part[0].read_bytes())
    shard.table("sequences", frame.with_columns(sequence=pl.int_range(pl.len()) + part[1]))
