"""Tokenize documents into a corpus of sequences, and find a corpus and its model again."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from ingest.chats import chat_tokenizer
from ingest.checkpoint import DEFAULT_MODEL, Checkpoint, canonical, locate
from ingest.columns import Choice, choose_column
from ingest.documents import Document, DocumentReader
from ingest.files import COMPRESSED, find_files, suffix_of
from ingest.games import corpus as games
from ingest.games.game import ALPHABETS, PREFIX
from ingest.options import READING, IngestOptions, unless_default
from ingest.records import FORMATS
from ingest.splits import split_of
from ingest.vocabulary import Vocabulary
from store.errors import UserError, unknown
from store.execution import Cost
from store.files import file_digest, json_digest
from store.folder import Folder
from store.kinds import Correction, Kind, Spec
from store.run import Run
from store.text import printable
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

SHARD_CHARACTERS = 8_000_000


def _may_be_misread(spec: Spec) -> bool:
    suffixes = {suffix_of(Path(name)) for name, _ in spec["sources"]}
    once_plain = FORMATS.keys() - {
        ".jsonl",
        ".ndjson",
        ".json",
        ".csv",
        ".parquet",
        ".arrow",
        ".feather",
        ".txt",
    }
    half_games = spec.get("game") == "chess" and spec["skip_bad"]
    return bool(spec["tokens_column"] or suffixes & once_plain or half_games)


INGEST = Kind(
    "ingest",
    (
        Correction(
            "padding, TSV quotes, .jl files and broken games could be misread", _may_be_misread
        ),
    ),
)
_NEWER_OPTIONS = (*READING, "chat_template", "pad_token")


def ingest(store: Folder, options: IngestOptions) -> Run:
    """Tokenize the sources. A corpus of the same name gives way, with all results on it."""
    if not (sources := options.sources):
        raise UserError("No source was given. Name files, folders or globs to ingest.")
    if options.game:
        paths, model = find_files(sources, games.FORMATS[options.game]), PREFIX + options.game
    else:
        paths = find_files(sources, FORMATS)
        model = canonical(options.model) if options.model else _only_model(store)
    name = options.corpus or _default_name(paths)
    vocabulary = Vocabulary(model)
    special = vocabulary.special_tokens
    columns = {} if options.game else {p: choose_column(p, options, special) for p in paths}
    spec = {key: value for key, value in asdict(options).items() if key not in _NEWER_OPTIONS}
    spec |= unless_default(options, *_NEWER_OPTIONS)
    if guessed := sorted({str(choice.name) for choice in columns.values() if choice.guessed}):
        spec["columns"] = guessed
    if options.chat_template:
        spec["template"] = json_digest(chat_tokenizer(model).chat_template)
    spec |= {
        "corpus": name,
        "model": model,
        "length": options.longest,
        "tokenizer": vocabulary.fingerprint,
        "sources": [[path.name, file_digest(path)] for path in paths],
    }

    def build(work: Work) -> None:
        if options.game:
            games.write_games(work, paths, options)
        else:
            _write_text(work, columns, vocabulary, options)
        work.once("vocabulary", lambda shard: shard.table("tokens", vocabulary.table()))

    before = {run.corpus: run.id for run in store.current("ingest")}.get(name)
    defines = {f"corpus:{name}": INGEST.meaning(spec)}
    run = ensure(store, INGEST, spec, {}, build, defines, cost=_cost(paths, options))
    if before not in (None, run.id):
        log.warning("Corpus %r is replaced. Its old runs leave the views; --run shows them.", name)
    return run


_TOTALS = ("documents", "sequences", "tokens", "skipped_short")


def _cost(paths: list[Path], options: IngestOptions) -> Cost:
    """A guess from the files' sizes: four bytes of text to a token, and three to a packed byte."""
    packed = COMPRESSED | {".parquet"}
    tokens = sum(p.stat().st_size * (3 if p.suffix.lower() in packed else 1) for p in paths) // 4
    if options.max_documents:
        tokens = min(tokens, options.max_documents * 2000)
    # With --cut head, the share that is kept is not known, so the disk is not checked.
    return Cost(tokens, bytes=4 * tokens * (options.cut == "chunks"), seconds=tokens / 5e5)


def _write_text(
    work: Work, columns: dict[Path, Choice], vocabulary: Vocabulary, options: IngestOptions
) -> None:
    reader = DocumentReader(options, vocabulary)
    stream = (d for path, choice in columns.items() for d in reader.read(path, choice.name))
    tokenize = partial(_tokenize, work.scratch, vocabulary, options)
    parts = work.map("tokenize", tokenize, _batches(islice(stream, options.max_documents)))
    work.facts |= {key: sum(part[key] for part in parts) for key in _TOTALS}
    work.facts |= {f"skipped_{reason}": count for reason, count in reader.skipped.items()}
    work.facts["column"] = ", ".join(sorted({c.name for c in columns.values() if c.name}))
    if not work.facts["sequences"]:
        if work.facts["skipped_short"]:
            cause = f"of at least {options.min_length} tokens. Lower --min-length"
        elif reader.first_fault:
            cause = f"that can be read, such as {reader.first_fault}"
        else:
            cause = f"with text: {reader.skipped['empty']} records are empty. Name other files"
        raise UserError(f"The sources hold no document {cause}.")
    if reader.first_fault:
        log.warning(
            "Skipped %d bad records, the first at %s.",
            reader.skipped["bad"],
            printable(reader.first_fault),
        )
    work.facts["longest"] = max(part["longest"] for part in parts)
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
        size += len(document.content) + 100
        if size >= SHARD_CHARACTERS:
            yield first, batch
            first, size, batch = first + len(batch), 0, []
    if batch:
        yield first, batch


def _tokenize(
    scratch: Path,
    vocabulary: Vocabulary,
    options: IngestOptions,
    shard: Shard,
    batch: tuple[int, list[Document]],
) -> dict[str, int | str]:
    first, documents = batch
    contents: list = [document.content for document in documents]
    encoded = (
        contents if options.tokens_column or options.chat_template else vocabulary.encode(contents)
    )
    rows, pieces, short = [], [], 0
    for number, (document, ids) in enumerate(zip(documents, encoded, strict=True), first):
        tokens = np.array(ids, dtype=np.int32)
        split = split_of(tokens)
        for start in range(0, 1 if options.cut == "head" else len(tokens), options.longest):
            piece = tokens[start : start + options.longest]
            if len(piece) < options.min_length:
                short += 1
                continue
            rows.append((number, start, document.source, document.subset, split))
            pieces.append(piece)
    schema = {"document": int, "start": int, "source": str, "subset": str, "split": str}
    frame = pl.DataFrame(rows, schema, orient="row").with_columns(
        tokens=pl.Series(pieces, dtype=pl.List(pl.Int32))
    )
    frame.write_ipc(scratch / f"{shard.name}.arrow", compression="lz4")
    return {
        "file": f"{shard.name}.arrow",
        "documents": frame["document"].n_unique(),
        "sequences": len(frame),
        "tokens": sum(map(len, pieces)),
        "longest": max(map(len, pieces), default=0),
        "skipped_short": short,
    }


def _number(shard: Shard, part: tuple[Path, int]) -> None:
    """Number the sequences, which takes the sizes of all earlier shards."""
    frame = pl.read_ipc(part[0].read_bytes())
    shard.table("sequences", frame.with_columns(sequence=pl.int_range(pl.len()) + part[1]))


def find_corpus(store: Folder, name: str | None) -> Run:
    corpora = {str(run.corpus): run for run in store.current("ingest")}
    if not corpora:
        raise UserError(
            f"The store at {store.path} has no corpus. "
            "Type `residb ingest SOURCE` to add one, or `residb demo` to try everything."
        )
    if name is None and len(corpora) > 1:
        raise UserError(f"The store has several corpora. Choose --corpus {' or '.join(corpora)}.")
    if name is not None and name not in corpora:
        raise unknown("corpus", name, corpora)
    return corpora[name or next(iter(corpora))]


def find_games(store: Folder, name: str | None) -> Run:
    corpus = find_corpus(store, name)
    if not corpus.spec.get("game"):
        raise UserError(f"Corpus {corpus.corpus!r} holds no games. Ingest some with --game.")
    return corpus


def find_model(store: Folder, corpus: Run, name: str | None) -> Checkpoint:
    """The model named, or the only one that this corpus has met, if it fits the corpus."""
    game = corpus.spec.get("game")
    if name is None:
        used = {run.model for run in store.current() if run.corpus == corpus.corpus and run.model}
        if game and not used:
            raise UserError(f"Name a model of {game} with --model. `residb train` makes one.")
        name = _only(used if game else used | {corpus.spec["model"]})
    name = canonical(name)
    if not game and Vocabulary(name).fingerprint != corpus.spec["tokenizer"]:
        raise UserError(
            f"{name} has another tokenizer than {corpus.spec['model']}, for which corpus "
            f"{corpus.corpus!r} was tokenized. Ingest it again with --model and a new --corpus."
        )
    checkpoint = locate(name)
    if game and checkpoint.vocabulary != len(ALPHABETS[game]):
        raise UserError(
            f"{name} has {checkpoint.vocabulary} tokens, and a model of {game} has "
            f"{len(ALPHABETS[game])}. Name another, or make one with `residb train`."
        )
    if corpus.facts["longest"] > checkpoint.context:
        raise UserError(
            f"{name} reads at most {checkpoint.context} tokens, and corpus {corpus.corpus!r} has "
            f"sequences of {corpus.facts['longest']}. Ingest it with a lower --length."
        )
    return checkpoint


def _only_model(store: Folder) -> str:
    texts = [run for run in store.current("ingest") if not run.spec.get("game")]
    return _only({run.spec["model"] for run in texts} or {DEFAULT_MODEL})


def _only(models: set[str]) -> str:
    if len(models) > 1:
        raise UserError(
            f"The store has several models. Choose --model {' or '.join(sorted(models))}."
        )
    return next(iter(models))


def read_sequences(corpus: Run, sequences: pl.Series) -> dict[int, np.ndarray]:
    """The tokens of these sequences."""
    wanted = pl.col("sequence").is_between(sequences.min(), sequences.max())  # type: ignore[arg-type]
    frame = corpus.scan("sequences").filter(wanted & pl.col("sequence").is_in(sequences.implode()))
    found = frame.select("sequence", "tokens").collect()
    return {s: t.to_numpy() for s, t in zip(found["sequence"], found["tokens"], strict=True)}
