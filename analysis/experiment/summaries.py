"""The rows that a job prints when it ends."""

import logging

import polars as pl

from store import catalog
from store.database import connect
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")


def summary(
    store: Folder, *runs: Run, name: str | None = None, variant: str | None = None
) -> pl.DataFrame:
    """Sum up runs from their own rows, whatever else the store holds.

    The query of a kind that sums up several runs gives each row's `run` itself.
    """
    for run in runs:
        if skipped := run.read("usage_features")["reason"].count():
            log.info("Features left out: %d. The view usage_features says why.", skipped)
    with connect(store, *runs) as database:
        database.set({"asked": [run.id for run in runs], "variant": variant})
        rows = database.sql(catalog.summary(name or runs[0].kind)).pl()
    return rows if "run" in rows else rows.with_columns(run=pl.lit(runs[0].id))
