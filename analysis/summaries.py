"""The rows that a job prints when it ends: the file of its kind in `sql/summaries`."""

import polars as pl

from store import catalog
from store.database import connect
from store.folder import Folder
from store.run import Run


def summary(store: Folder, *runs: Run, name: str | None = None) -> pl.DataFrame:
    """Sum up runs from their own rows, whatever else the store holds."""
    with connect(store, *runs) as database:
        database.set({"asked": [run.id for run in runs]})
        return database.sql(catalog.text(f"summaries/{name or runs[0].kind}")).pl()
