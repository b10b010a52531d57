"""Exact unigram, bigram and trigram counts."""

from functools import partial

from store.database import connect
from store.folder import Folder
from store.run import Run
from store.work import Shard, ensure

TABLES = ("unigram_counts", "bigram_counts", "trigram_counts")


def count(store: Folder, corpus: Run) -> Run:
    job = partial(_count, store, corpus)
    return ensure(store, "count", {}, {"corpus": corpus}, lambda w: w.map("count", job, TABLES))


def _count(store: Folder, corpus: Run, shard: Shard, table: str) -> None:
    with connect(store, corpus) as database:
        shard.table(table, database.query(f"count_{table.removesuffix('_counts')}s"))
