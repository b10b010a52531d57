"""Tokenize files of documents into a stored corpus of sequences."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ingest.model.checkpoint import canonical
from ingest.text.chats import chat_tokenizer
from ingest.text.columns import Choice, choose_column
from ingest.text.corpus import default_model
from ingest.text.document_tables import Tokenized, write_documents, write_words
from ingest.text.documents import Document, DocumentReader
from ingest.text.files import COMPRESSED, find_files, suffix_of
from ingest.text.options import IngestOptions
from ingest.text.records import COLUMN_FILES, FORMATS, class_names_in, format_of, is_spaced
from ingest.text.splits import split_of
from ingest.text.tasks import task_rows, tokenize_items
from ingest.text.vocabulary import Vocabulary
from store.cost import Cost
from store.errors import UserError
from store.escaping import printable
from store.files import atomic_write, file_digest, json_digest
from store.folder import Folder
from store.kinds import Correction, Kind, Spec
from store.run import Run
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

SHARD_CHARACTERS = 8_000_000
_CHAT_COLUMNS = {"messages", "conversations", "conversation"}
_ONCE_MISREAD = {".tsv", ".tab", ".jl", ".jsonlines", ".ldjson", ".conllu"}


def _suffixes(spec: Spec) -> set[str]:
    return {suffix_of(Path(name)) for name, _ in spec["sources"]}


def _may_be_misread(spec: Spec) -> bool:
    half_games = spec.get("game") == "chess" and spec["skip_bad"]
    return bool(spec["tokens_column"] or _suffixes(spec) & _ONCE_MISREAD or half_games)


INGEST = Kind(
    "ingest",
    (
        Correction(
            "padding, TSV quotes, .jl files and broken games could be misread", _may_be_misread
        ),
        Correction(
            "chats lost their tool calls and reasoning, and could hold the day's date",
            lambda spec: (
                bool(spec.get("chat_template"))
                or bool(_CHAT_COLUMNS & {*spec.get("columns", ()), spec["text_column"]})
            ),
        ),
        Correction(
            "a file with a word on each line was read as one text",
            lambda spec: not spec.get("input_format") and bool(_suffixes(spec) & {*COLUMN_FILES}),
        ),
    ),
    options=IngestOptions,
    saved_if_set=(
        "input_format",
        "no_header",
        "skip_lines",
        "quotes",
        "chat_template",
        "pad_token",
        "words_column",
        *("answer", "foil", "counterfactual", "answer_ids", "no_prompt", "separator"),
    ),
)
DOCUMENTS = Kind("documents")
"""The fields and words of a corpus that was stored without some of them."""


def ingest_text(store: Folder, options: IngestOptions) -> list[Run]:
    """Returns the corpus, and the run that has its documents, which is usually the same."""
    paths = find_files(options.sources, FORMATS)
    vocabulary = Vocabulary(canonical(options.model) if options.model else default_model(store))
    columns = {path: choose_column(path, options, vocabulary.special_tokens) for path in paths}
    found: dict[str, Any] = {}
    if guessed := sorted({str(choice.name) for choice in columns.values() if choice.guessed}):
        found["columns"] = guessed
    if options.chat_template:
        found["template"] = json_digest(chat_tokenizer(vocabulary.name).chat_template)
    if named := _class_names(paths, options):
        found["class_names"] = named
    if any(is_spaced(path, options) for path in paths):
        found["spaced_delimiters"] = True
    write = partial(_write_text, columns=columns, vocabulary=vocabulary, options=options)
    corpus = store_corpus(store, options, paths, vocabulary, write, **found)
    documents = corpus
    is_treebank = any(format_of(path, options) == "conllu" for path in paths)
    lacks_features = is_treebank and not corpus.facts.get("word_features")
    if lacks_features or not corpus.paths("documents"):
        build = partial(write, with_sequences=False)
        documents = ensure(
            store,
            DOCUMENTS,
            {"word_features": True} if is_treebank else {},
            {"corpus": corpus},
            build,
            cost=_cost(paths, options),
        )
    if lost := documents.facts["words_without_token"]:
        log.warning("%d words get no label, since they end in no token of their own.", lost)
    if left_out := corpus.facts.get("left_out"):
        log.warning("%d prompts cannot be scored. The view task_prompts says why.", left_out)
    return [corpus, documents]


def _root_of(paths: Iterable[Path]) -> Path:
    """The folder from which the view `documents` names their sources."""
    return Path(os.path.commonpath([path.absolute().parent for path in paths]))


def _class_names(paths: list[Path], options: IngestOptions) -> list[dict[str, Any]]:
    """The `columns` whose classes have names, once for all the `sources` that agree in them."""
    alike: dict[str, dict[str, Any]] = {}
    root = _root_of(paths)
    for path in paths:
        if columns := class_names_in(path, options):
            entry = alike.setdefault(json_digest(columns), {"columns": columns, "sources": []})
            entry["sources"].append(path.absolute().relative_to(root).as_posix())
    return list(alike.values())


def store_corpus(
    store: Folder,
    options: IngestOptions,
    paths: list[Path],
    vocabulary: Vocabulary,
    write_sequences: Callable[[Work], None],
    **found: Any,
) -> Run:
    """Make the run of a corpus. One of the same name leaves the views, with all results on it."""
    name = options.corpus or _default_name(paths)
    spec = INGEST.spec(
        options,
        corpus=name,
        model=vocabulary.name,
        length=options.longest,
        tokenizer=vocabulary.fingerprint,
        sources=[[path.name, file_digest(path)] for path in paths],
        **found,
    )

    def build(work: Work) -> None:
        write_sequences(work)
        work.once("vocabulary", lambda shard: shard.table("tokens", vocabulary.table()))

    before = {run.corpus: run.id for run in store.current("ingest")}.get(name)
    defines = {f"corpus:{name}": INGEST.definition_digest(spec)}
    run = ensure(store, INGEST, spec, {}, build, defines, cost=_cost(paths, options))
    if before not in (None, run.id):
        log.warning("Corpus %r is replaced. Its old runs leave the views; --run shows them.", name)
    return run


_TOTALS = ("documents", "sequences", "tokens", "skipped_short", "words_without_token")


def _cost(paths: list[Path], options: IngestOptions) -> Cost:
    """A guess from the files' sizes: four bytes of text to a token, and three to a packed byte."""
    packed = COMPRESSED | {".parquet"}
    tokens = sum(p.stat().st_size * (3 if p.suffix.lower() in packed else 1) for p in paths) // 4
    if options.max_documents:
        tokens = min(tokens, options.max_documents * 2000)
    # With --cut head, the share that is kept is not known, so the disk is not checked.
    return Cost(tokens, bytes=4 * tokens * (options.cut == "chunks"), seconds=tokens / 5e5)


def _write_text(
    work: Work,
    columns: dict[Path, Choice],
    vocabulary: Vocabulary,
    options: IngestOptions,
    with_sequences: bool = True,
) -> None:
    reader = DocumentReader(options, vocabulary)
    stream = (d for path, choice in columns.items() for d in reader.read(path, choice))
    parts = tokenize_documents(work, stream, _root_of(columns), vocabulary, options)
    work.facts |= {f"skipped_{reason}": count for reason, count in reader.skipped.items()}
    work.facts["column"] = ", ".join(
        sorted({n for c in columns.values() if c.name for n in c.names})
    )
    work.facts["word_features"] = True
    if not work.facts["sequences"]:
        if work.facts["skipped_short"]:
            cause = f"of at least {options.min_length} tokens. Lower --min-length"
        elif reader.first_fault:
            cause = f"that can be read, such as {reader.first_fault}"
        else:
            cause = f"with text, and {reader.skipped['empty']} empty records. Name other files"
        raise UserError(f"The sources hold no document {cause}.")
    if reader.first_fault:
        log.warning(
            "Skipped %d bad records, the first at %s.",
            reader.skipped["bad"],
            printable(reader.first_fault),
        )
    if with_sequences:
        number_sequences(work, parts)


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
        joined, left_out = (sum(part[key] for part in parts) for key in ("joined", "left_out"))
        work.facts["left_out"] = left_out
        if options.separator is None and 2 * joined > work.facts["documents"]:
            raise UserError(
                f"In {joined:,} rows a letter or digit of the prompt would run into one of the "
                'answer. Give --separator " " to put a space between, or --separator "" for none.'
            )
    return parts


def number_sequences(work: Work, parts: list[dict[str, Any]]) -> None:
    starts = np.cumsum([0] + [part["sequences"] for part in parts]).tolist()
    files = [work.scratch / part["file"] for part in parts]
    work.map("number", _number, list(zip(files, starts[:-1], strict=True)))


def _default_name(paths: list[Path]) -> str:
    if len(paths) == 1:
        return paths[0].name.split(".")[0] or "corpus"
    return Path(os.path.commonpath([path.absolute() for path in paths])).name or "corpus"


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
    splitting, of_task = None, dict[str, int]()
    if options.answer:
        encoded, splitting, of_task = _tokenize_task(shard, numbers, documents, vocabulary, options)
    elif options.tokens_column or options.chat_template:
        encoded = contents
    else:
        encoded = vocabulary.encode(contents)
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
    } | of_task


def _tokenize_task(
    shard: Shard,
    numbers: list[int],
    documents: list[Document],
    vocabulary: Vocabulary,
    options: IngestOptions,
) -> tuple[list[list[int]], list[list[int]], dict[str, int]]:
    """Store the task's rows. Gives each document's tokens, those that decide its split, and counts.

    A prompt and its counterfactual decide together, so that a mutual pair shares a split.
    """
    items = [document.item for document in documents if document.item]
    try:
        tokenized = tokenize_items(items, vocabulary, options)
    except ValueError as problem:
        raise UserError(f"A prompt of {documents[0].path} is no chat: {problem}.") from problem
    encoded = [row.prompt or row.answers[0] for row in tokenized]
    for document, ids in zip(documents, encoded, strict=True):
        if len(ids) > options.longest:
            raise UserError(
                f"{document.path}, record {document.record + 1}: its prompt has {len(ids):,} "
                "tokens, and is never cut. Raise --length, if the model's context allows it."
            )
    shard.table("task_items", task_rows(numbers, items, tokenized))
    splitting = [
        min(ids, row.counterfactual or ids) for ids, row in zip(encoded, tokenized, strict=True)
    ]
    counts = {
        "joined": sum(row.joins_letters for row in tokenized),
        "left_out": sum(row.reason is not None for row in tokenized),
    }
    return encoded, splitting, counts


def _number(shard: Shard, part: tuple[Path, int]) -> None:
    """Number the sequences, which takes the sizes of all earlier shards."""
    frame = pl.read_ipc(part[0].read_bytes())
    shard.table("sequences", frame.with_columns(sequence=pl.int_range(pl.len()) + part[1]))
