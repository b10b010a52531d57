"""Make the run of a corpus from files of documents."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ingest.model.checkpoint import canonical
from ingest.text.answers import reading_of
from ingest.text.chats import chat_tokenizer
from ingest.text.columns import Choice, choose_column
from ingest.text.corpus import default_model
from ingest.text.documents import DocumentReader
from ingest.text.files import COMPRESSED, find_files, suffix_of
from ingest.text.nesting import lifted
from ingest.text.options import IngestOptions
from ingest.text.records import (
    COLUMN_FILES,
    FORMATS,
    class_names_in,
    format_of,
    is_spaced,
    is_typed,
    read_records,
)
from ingest.text.tokenization import number_sequences, tokenize_documents
from ingest.text.vocabulary import Vocabulary
from store.cost import Cost
from store.errors import UserError
from store.escaping import printable
from store.files import file_digest, json_digest
from store.folder import Folder
from store.kinds import Correction, Kind, Spec
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

_CHAT_COLUMNS = {"messages", "conversations", "conversation"}
_ONCE_MISREAD = {".tsv", ".tab", ".jl", ".jsonlines", ".ldjson", ".conllu"}


def _suffixes(spec: Spec) -> set[str]:
    return {suffix_of(Path(name)) for name, _ in spec["sources"]}


def _may_be_misread(spec: Spec) -> bool:
    half_games = spec.get("game") == "chess" and spec["skip_bad"]
    return bool(spec["tokens_column"] or _suffixes(spec) & _ONCE_MISREAD or half_games)


def _has_chats(spec: Spec) -> bool:
    columns = {*spec.get("columns", ()), spec["text_column"]}
    return bool(spec.get("chat_template") or _CHAT_COLUMNS & columns)


INGEST = Kind(
    "ingest",
    (
        Correction(
            "padding, TSV quotes, .jl files and broken games could be misread", _may_be_misread
        ),
        Correction(
            "chats lost their tool calls and reasoning, and could hold the day's date",
            _has_chats,
        ),
        Correction(
            "a file with a word on each line was read as one text",
            lambda spec: not spec.get("input_format") and bool(_suffixes(spec) & {*COLUMN_FILES}),
        ),
        Correction(
            "answers could be misread or misplaced, and there were no spans",
            lambda spec: bool(spec.get("answer")) or _has_chats(spec),
        ),
        Correction(
            "a CoNLL-2012 file had its document's id read as every word",
            lambda spec: spec.get("input_format") == "conll" and spec["skip_bad"],
        ),
        Correction(
            "a workbook's merged cells, formulas and errors could be misread",
            lambda spec: (
                spec.get("input_format") == "xlsx" or bool(_suffixes(spec) & {".xlsx", ".xlsm"})
            ),
        ),
        Correction(
            "an answer could lack its space, or be a choice's number",
            lambda spec: (
                bool(spec.get("answer"))
                and not spec.get("no_prompt")
                and (spec.get("separator") is None or not (spec.get("foil") or spec.get("choices")))
            ),
        ),
        Correction(
            "its conversations' turns were not kept",
            lambda spec: bool(spec.get("chat_template")) and not spec.get("answer"),
        ),
        Correction("an empty word left two spaces", lambda spec: bool(spec.get("words_column"))),
    ),
    options=IngestOptions,
    unsaved=("template", "sql"),  # the first key holds the digest of a chat template
    saved_if_set=(
        "input_format",
        "no_header",
        "skip_lines",
        "quotes",
        "chat_template",
        "pad_token",
        "words_column",
        *("answer", "foil", "counterfactual", "answer_ids", "no_prompt", "separator"),
        *("choices", "answer_as", "whole_numbers", "special_tokens", "sheet"),
        *("counterfactual_template", "spans", "group_by", "reply", "records", "score_letters"),
    ),
)
DOCUMENTS = Kind("documents")
"""The fields and words of a corpus that was stored without some of them."""


def ingest_text(store: Folder, options: IngestOptions) -> list[Run]:
    """Returns the corpus, and the run that has its documents, which is usually the same."""
    paths = find_files(options.sources, FORMATS)
    vocabulary = Vocabulary(canonical(options.model) if options.model else default_model(store))
    columns = {path: choose_column(path, options, vocabulary.special_tokens) for path in paths}
    if options.choices and not options.answer_as:
        options = replace(options, answer_as=reading_of(_records(paths, options), options))  # type: ignore[arg-type]
    found: dict[str, Any] = {}
    if guessed := sorted({str(choice.name) for choice in columns.values() if choice.guessed}):
        found["columns"] = guessed
    if options.template:
        found["text_template"] = options.template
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


def _records(paths: list[Path], options: IngestOptions) -> Iterator[tuple[dict[str, Any], bool]]:
    """The sound records, each with whether its file is typed."""
    for path in paths:
        for _, record in read_records(path, options):
            if isinstance(record, dict):
                yield lifted(record, options.named_columns), is_typed(path, options)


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


def _cost(paths: list[Path], options: IngestOptions) -> Cost:
    """A guess from the files' sizes: four bytes of text to a token, and three to a packed byte."""
    packed = COMPRESSED | {".parquet"}
    tokens = sum(p.stat().st_size * (3 if p.suffix.lower() in packed else 1) for p in paths) // 4
    if options.max_documents:
        tokens = min(tokens, options.max_documents * 2000)
    # With --cut head, the share that is kept is not known, so the disk is not checked.
    return Cost(tokens, bytes=4 * tokens if options.cut == "chunks" else 0, seconds=tokens / 5e5)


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


def _default_name(paths: list[Path]) -> str:
    if len(paths) == 1:
        return paths[0].name.split(".")[0] or "corpus"
    return Path(os.path.commonpath([path.absolute() for path in paths])).name or "corpus"
