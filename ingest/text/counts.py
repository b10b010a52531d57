"""Exact unigram, bigram and trigram counts."""

from functools import partial

from ingest.text.corpus import find_corpus
from store.cost import Cost
from store.database import with_memory_limit
from store.folder import Folder
from store.kinds import Kind
from store.options import CorpusOptions
from store.run import Run
from store.work import Shard, Work, ensure

TABLES = ("unigram_counts", "bigram_counts", "trigram_counts")
MEGABYTES = 125

COUNT = Kind("count")


def count_corpus(store: Folder, options: CorpusOptions) -> Run:
    return count(store, find_corpus(store, options.corpus), preparing=False)


def count(store: Folder, corpus: Run, preparing: bool = True) -> Run:
    """Count the corpus's n-grams.

    When `preparing` for another job, a count of under a minute runs even in a dry run, because
    later estimates need it.
    """

    def build(work: Work) -> None:
        work.map("count", partial(_count, store, corpus), TABLES)

    tokens = corpus.facts["tokens"]
    cost = Cost(tokens, bytes=6 * tokens, seconds=tokens / 1e6)
    short = preparing and cost.seconds < 60
    return ensure(store, COUNT, {}, {"corpus": corpus}, build, cost=None if short else cost)


def _count(store: Folder, corpus: Run, shard: Shard, table: str) -> None:
    query = f"count_{table.removesuffix('_counts')}s"
    with_memory_limit(
        store, [corpus], MEGABYTES, lambda database: shard.table(table, database.query(query))
    )
