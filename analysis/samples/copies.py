"""Find the documents that are the same text, or nearly so, within a corpus and across corpora."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ingest.text.corpus import read_sequences
from ingest.text.kinship import kinship, tokens_hash
from ingest.text.vocabulary import Vocabulary
from store.run import Run


@dataclass(frozen=True, eq=False)
class Texts:
    """Some documents of a corpus."""

    corpus: Run
    rows: pl.DataFrame
    """The columns `document` and `sequence`, with a row or more for each sequence that is read."""
    described_by: Run | None = None
    """The run that has the table `documents`, if the corpus itself lacks it."""

    @classmethod
    def of(cls, corpus: Run, documents: pl.Series) -> "Texts":
        """Take all the sequences of these documents."""
        listed = corpus.scan("sequences").select("document", "sequence")
        return cls(corpus, listed.filter(pl.col("document").is_in(documents.implode())).collect())


def copies_of(parts: Sequence[Texts]) -> list[pl.Series]:
    """Give each row of each part a number that it shares with all copies of its document.

    Documents are copies if their texts are equal or nearly so, if they start with the same
    sequence, or if they share a later one of full length. So are those that `kinship` links.
    Sequences are compared as far as every corpus reads.

    The number is the least hash of the copies' texts.
    """
    from analysis.methods.components import least_linked
    from analysis.methods.near_copies import near_copies

    corpora = [part.corpus.id for part in parts]
    length = min(part.corpus.spec["length"] for part in parts)
    hashes, links, heads = [], [], []
    for part in parts:
        documents = (part.described_by or part.corpus).read("documents")
        # A corpus of games has no hashes, so its documents are told apart by their numbers.
        number = pl.col("document").cast(pl.UInt64) + (corpora.index(part.corpus.id) << 48)
        rows = part.rows.select("document", "sequence")
        rows = rows.join(
            documents["document", "text_hash"], "document", "left", maintain_order="left"
        )
        rows = rows.with_columns(pl.coalesce("text_hash", number))
        hashes.append(rows["text_hash"])
        read = rows.unique(maintain_order=True)
        links += _links_of_sequences(part.corpus, read, length)
        links += read.join(kinship(part.corpus, documents), "document")["text_hash", "link"].rows()
        heads += _first_sequences(part.corpus, read)
    if heads:
        own_hashes, texts = zip(*heads, strict=True)
        links += zip(own_hashes, near_copies(texts).tolist(), strict=True)
    if not links:
        return hashes
    keys, shared = np.array(links, np.uint64).T
    least = pl.DataFrame({"old": keys, "new": least_linked(keys, shared)}).unique()
    return [column.replace(least["old"], least["new"]) for column in hashes]


def _links_of_sequences(corpus: Run, rows: pl.DataFrame, length: int) -> list[tuple[int, int]]:
    """Pair each document's hash with those of its first sequence and of its later full ones."""
    if rows.is_empty():
        return []
    starts = corpus.scan("sequences").select("sequence", "start").collect()
    tokens = read_sequences(corpus, rows["sequence"])
    return [
        (text, tokens_hash(tokens[sequence][:length]))
        for sequence, text, start in rows.join(starts, "sequence")[
            "sequence", "text_hash", "start"
        ].rows()
        if start == 0 or len(tokens[sequence]) >= length
    ]


def _first_sequences(corpus: Run, rows: pl.DataFrame) -> list[tuple[int, str]]:
    """Pair each document's hash with the text of its first sequence."""
    documents = rows.select("document", "text_hash").unique().lazy()
    heads = corpus.scan("sequences").filter(start=0).join(documents, "document")
    chosen = heads.select("text_hash", "tokens").collect()
    tokenizer = Vocabulary(corpus.spec["model"]).tokenizer
    texts = tokenizer.decode_batch(chosen["tokens"].to_list(), skip_special_tokens=False)
    return [*zip(chosen["text_hash"], texts, strict=True)]
