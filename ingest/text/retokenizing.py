"""Tokenize a stored corpus again for another model, and run a command for several models."""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path, PurePath
from typing import Any, TypeVar

import polars as pl

from ingest.model.checkpoint import canonical, locate
from ingest.model.in_memory import was_in_memory
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus, read_sequences
from ingest.text.document_tables import documents_of
from ingest.text.documents import Document
from ingest.text.ingestion import INGEST
from ingest.text.options import IngestOptions
from ingest.text.spans import Span, TokenSpan, in_tokens
from ingest.text.tasks import Item
from ingest.text.tokenization import number_sequences, tokenize_documents
from ingest.text.vocabulary import Vocabulary
from ingest.text.words import Word
from store.errors import UserError
from store.folder import Folder
from store.progress import say_once
from store.run import Run
from store.work import Work, ensure

Options = TypeVar("Options", bound=ModelOptions)
DOCUMENTS_AT_A_TIME = 2000
_ROOT = Path("sources").absolute()
"""Stands for the folder of the files that the corpus first came from."""


def for_each_model(
    command: Callable[[Folder, Options], pl.DataFrame],
) -> Callable[[Folder, Options], pl.DataFrame]:
    """A command whose --model takes a list, and models with another tokenizer than the corpus's."""

    def run(store: Folder, options: Options) -> pl.DataFrame:
        typed = options.model or ""
        if not typed or Path(typed).expanduser().is_dir():
            models = [options.model]
        else:
            models = list(dict.fromkeys(filter(None, map(str.strip, typed.split(",")))))
        if not models:
            raise UserError(f"--model {typed!r} names no model. Name one, or leave it out.")
        if len(models) == 1:
            return command(store, _fitted(store, replace(options, model=models[0])))
        # All are located first, so that a slip in the last costs no work.
        names = [name if was_in_memory(name) else locate(name).name for name in map(str, models)]
        tables = [command(store, _fitted(store, replace(options, model=name))) for name in names]
        named = [
            t.select(pl.lit(n).alias("model"), pl.all()) for n, t in zip(names, tables, strict=True)
        ]
        return pl.concat(named, how="diagonal_relaxed")

    return run


def _fitted(store: Folder, options: Options) -> Options:
    """The options with the corpus that has their model's tokens. Typed text needs none."""
    if not options.model or getattr(options, "text", None) or getattr(options, "test_on", None):
        return options
    corpus = corpus_for(
        store, find_corpus(store, options.corpus, options.needs_task), options.model
    )
    return replace(options, corpus=corpus.corpus)


def corpus_for(store: Folder, corpus: Run, model: str | None) -> Run:
    """The corpus, or its documents under the model's tokenizer, as the corpus NAME@MODEL."""
    if not model or corpus.spec.get("game") or was_in_memory(model):
        return corpus
    vocabulary = Vocabulary(canonical(model))
    if vocabulary.fingerprint == corpus.spec["tokenizer"]:
        return corpus
    spec = corpus.spec
    if spec.get("answer_ids") or (spec.get("chat_template") and not spec.get("answer")):
        raise UserError(
            f"{vocabulary.name} has another tokenizer, and corpus {corpus.corpus!r} holds no plain "
            "text to tokenize again. Ingest its files with that --model and a new --corpus."
        )
    name = _name_for(store, corpus, vocabulary.name)
    say_once(f"{vocabulary.name} has another tokenizer, so it reads the corpus {name!r}.")
    options = replace(options_of(corpus), tokens_column=None, pad_token=None, min_length=1)
    if options.answer and options.special_tokens is None:  # the first tokenizer saw plain text
        options = replace(options, special_tokens=options.chat_template)
    if options.answer:  # a prompt is never cut, and may now have more tokens
        options = replace(options, length=max(options.longest, locate(vocabulary.name).context))

    def build(work: Work) -> None:
        documents = _stored_documents(corpus, documents_of(store, corpus), vocabulary)
        number_sequences(work, tokenize_documents(work, documents, _ROOT, vocabulary, options))
        work.once("vocabulary", lambda shard: shard.table("tokens", vocabulary.table()))
        work.facts |= {
            key: corpus.facts.get(key) for key in ("skipped_empty", "skipped_bad", "column")
        }

    new = {"corpus": name, "model": vocabulary.name, "tokenizer": vocabulary.fingerprint}
    spec = spec | new | {"original": corpus.id, "tokens_column": None, "length": options.longest}
    return ensure(
        store, INGEST, spec, {}, build, {f"corpus:{name}": INGEST.definition_digest(spec)}
    )


def options_of(corpus: Run) -> IngestOptions:
    """Rebuild the options that a corpus was ingested with."""
    spec = corpus.spec
    saved: dict[str, Any] = {f.name: spec[f.name] for f in fields(IngestOptions) if f.name in spec}
    saved["template"] = spec.get("text_template")
    return IngestOptions(**saved)


def _name_for(store: Folder, corpus: Run, model: str) -> str:
    """CORPUS@MODEL, with as much of the model's path as tells it from the store's other models."""
    owners = {run.corpus: run.spec["model"] for run in store.current("ingest")}
    parts = PurePath(model).parts
    names = [f"{corpus.corpus}@{'/'.join(parts[-size:])}" for size in range(1, len(parts) + 1)]
    of_model = [name for name in names if owners.get(name) == model]
    return (of_model or [name for name in names if name not in owners] or names[::-1])[0]


def _stored_documents(corpus: Run, described: Run, vocabulary: Vocabulary) -> Iterator[Document]:
    """Each keeps its number and its hash, and so its folds."""
    tokenizer = Vocabulary(corpus.spec["model"]).tokenizer
    sequences = corpus.scan("sequences").select("document", "sequence", "subset").collect()
    documents = described.read("documents").sort("document")
    shared = pl.col("text_hash").min().over("source", "record")
    has_kin = pl.struct("source", "record").is_duplicated()
    for part in documents.with_columns(split_by=pl.when(has_kin).then(shared)).iter_slices(
        DOCUMENTS_AT_A_TIME
    ):
        inside = pl.col("document").is_between(part["document"][0], part["document"][-1])
        pieces = sequences.filter(inside).sort("sequence").partition_by("document", as_dict=True)
        tokens = read_sequences(corpus, sequences.filter(inside)["sequence"])
        items = dict(
            corpus.scan("task_items").filter(inside).select("document", "given").collect().rows()
        )
        words = described.scan("words").filter(inside).sort("word").collect()
        words_of = words.partition_by("document", as_dict=True)
        spans_of = (
            corpus.scan("spans").filter(inside).collect().partition_by("document", as_dict=True)
        )
        for row in part.iter_rows(named=True):
            of_document = pieces[(number := row["document"],)]
            ids = [
                token for sequence in of_document["sequence"] for token in tokens[sequence].tolist()
            ]
            text = tokenizer.decode(ids, skip_special_tokens=False)
            yield Document(
                *(
                    text,
                    of_document["subset"][0],
                    row["text_hash"],
                    _ROOT / row["source"],
                    row["record"],
                ),
                row["fields"],
                [*_words_in(text, words_of[number,])] if (number,) in words_of else None,
                Item(**json.loads(items[number])) if number in items else None,
                number,
                row["split_by"],
                _spans_in(text, spans_of[number,], vocabulary) if (number,) in spans_of else (),
            )


def _spans_in(text: str, stored: pl.DataFrame, vocabulary: Vocabulary) -> list[TokenSpan]:
    """The stored spans in the new tokens. A task's are made anew from its rows instead."""
    by_kind: dict[str, list[Span]] = {"named": [], "turn": [], "between": []}
    for name, span_text, start, kind in stored["span", "text", "first_character", "kind"].rows():
        by_kind[kind].append(Span(name, start, start + len(span_text)))
    return in_tokens(text, vocabulary.token_ends(text), by_kind["named"], by_kind["turn"])


def _words_in(text: str, words: pl.DataFrame) -> Iterator[Word]:
    end = 0
    for word, labels in words["text", "labels"].rows():
        start = text.find(word, end)
        # Only spaces lie between words, but for the parts of a token such as "du".
        spelled = start >= 0 and len(text[end:start].strip()) <= 4
        end = start + len(word) if spelled else end
        yield Word(word, end if spelled else None, json.loads(labels))
