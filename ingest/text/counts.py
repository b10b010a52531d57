"""Exact unigram, bigram and trigram counts."""

from functools import partial

import polars as pl

from ingest.text.corpus import find_corpus
from store.cost import Cost
from store.database import with_memory_limit
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.options import CorpusOptions
from store.run import Run
from store.work import Shard, Work, ensure

TABLES = ("unigram_counts", "bigram_counts", "trigram_counts")
MEGABYTES = 125
MOST_TOKENS = 2**21

COUNT = Kind("count")


def count_corpus(store: Folder, options: CorpusOptions) -> Run:
    return count(store, find_corpus(store, options.corpus), preparing=False)


def count(store: Folder, corpus: Run, preparing: bool = True) -> Run:
    """Count the corpus's n-grams.

    When `preparing` for another job, a count of under a minute runs even in a dry run, because
    later estimates need it.
    """

    def build(work: Work) -> None:
        if len(corpus.read("tokens")) > MOST_TOKENS:
            raise UserError(
                f"N-grams are counted for vocabularies of up to {MOST_TOKENS:,} tokens."
            )
        work.map("count", partial(_count, store, corpus), TABLES)

    tokens = corpus.facts["tokens"]
    cost = Cost(tokens, bytes=6 * tokens, seconds=tokens / 1e6)
    short = preparing and cost.seconds < 60
    return ensure(store, COUNT, {}, {"corpus": corpus}, build, cost=None if short else cost)


def _count(store: Folder, corpus: Run, shard: Shard, table: str) -> None:
    lengths = corpus.scan("sequences").select(pl.col("tokens").list.len().cast(pl.Int64))
    starts = (pl.col("tokens") - TABLES.index(table)).clip(0).sum()
    query = f"count_{table.removesuffix('_counts')}s"
    total = lengths.select(starts).collect(engine="streaming").item()
    with_memory_limit(
        store,
        [corpus],
        MEGABYTES,
        lambda database: shard.table(table, database.query(query, total=total)),
    )
