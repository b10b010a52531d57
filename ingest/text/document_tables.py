"""Store what a corpus knows of each document beside its tokens: its origin, fields and words."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ingest.text.documents import Document
from ingest.text.spans import TokenSpan
from ingest.text.vocabulary import Vocabulary
from ingest.text.words import last_tokens
from store.errors import UserError
from store.export import to_jsonable
from store.folder import Folder
from store.run import Run
from store.work import Shard


@dataclass(frozen=True)
class Tokenized:
    number: int
    document: Document
    split: str
    length: int
    """Its tokens, before any are cut off."""


def write_documents(shard: Shard, batch: list[Tokenized], root: Path, longest: int) -> None:
    """`root` is the folder that the sources are named from, and `longest` a sequence's limit."""
    sources = {
        path: path.absolute().relative_to(root).as_posix()
        for path in {t.document.path for t in batch}
    }
    rows = [
        (
            t.number,
            sources[d.path],
            d.record,
            t.split,
            d.fields,
            d.text_hash,
            t.length,
            t.length > longest,
        )
        for t in batch
        for d in [t.document]
    ]
    schema = {"document": int, "source": str, "record": int, "split": str, "fields": str}
    shard.table(
        "documents",
        pl.DataFrame(
            rows, schema | {"text_hash": pl.UInt64, "length": int, "cut": bool}, orient="row"
        ),
    )  # type: ignore[arg-type,operator]


def write_spans(
    shard: Shard, numbers: Sequence[int], spans: Sequence[Sequence[Sequence[TokenSpan]]]
) -> None:
    """`spans` has for each document those of its text, and then those of any counterfactual."""
    rows = [
        (number, side, *span)
        for number, sides in zip(numbers, spans, strict=True)
        for side, of_side in zip(("prompt", "counterfactual"), sides, strict=False)
        for span in of_side
    ]
    if rows:
        shard.table(
            "spans", pl.DataFrame(rows, ["document", "side", *TokenSpan._fields], orient="row")
        )


def write_words(shard: Shard, batch: list[Tokenized], vocabulary: Vocabulary) -> int:
    """Returns how many words have no token of their own to carry their labels."""
    worded = [
        (t.number, str(t.document.content), t.document.words) for t in batch if t.document.words
    ]
    starts = vocabulary.token_starts([text for _, text, _ in worded])
    rows = [
        (number, index, word.text, token, json.dumps(to_jsonable(word.labels)))
        for (number, _, words), word_starts in zip(worded, starts, strict=True)
        for index, (word, token) in enumerate(
            zip(words, last_tokens(words, word_starts), strict=True)
        )
    ]
    schema = {"document": int, "word": int, "text": str, "last_token": int, "labels": str}
    frame = pl.DataFrame(rows, schema, orient="row")
    if rows:
        shard.table("words", frame)
    return frame["last_token"].null_count()


def documents_of(store: Folder, corpus: Run) -> Run:
    """The run that has the corpus's tables `documents` and `words`."""
    later = [run for run in store.current("documents") if run.inputs["corpus"] == corpus.id]
    for run in (run for run in (*reversed(later), corpus) if run.paths("documents")):
        return run
    if corpus.spec.get("game"):
        raise UserError("Games have no labels. Probe their boards with `residb probe`.")
    raise UserError(
        f"Corpus {corpus.corpus!r} was stored without its files' other columns. Repeat the "
        "`residb ingest` that made it: that adds them, and keeps its results."
    )
