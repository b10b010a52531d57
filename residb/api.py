"""`Store`: every command as a method, and a store's contents for other libraries."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import numpy as np
import polars as pl

from analysis.experiment.registry import experiments
from residb.methods import Methods
from residb.vectors import vectors
from store.database import attach, select
from store.folder import Folder
from store.options import ScoreThresholds
from store.upkeep import naming_damage


class Store(Methods):
    """A residb store. Keyword arguments are the flags of the command of the same name.

    A method returns the rows that its command prints. A mistake raises `residb.UserError`.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.folder = Folder(path)
        experiments()

    def __repr__(self) -> str:
        return f"residb.open({str(self.folder.path)!r})"

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        run: str | None = None,
        min_positives: int = ScoreThresholds.min_positives,
        min_documents: int = ScoreThresholds.min_documents,
    ) -> pl.DataFrame:
        """Answer a query. With `run`, the views hold that run and what it stands on.

        `min_positives` and `min_documents` decide what scores count.
        """
        settings = ScoreThresholds(
            min_positives=min_positives, min_documents=min_documents
        ).settings
        with naming_damage(self.folder):
            return select(self.folder, query, params, [run] if run else [], settings)

    def attach(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        """Add every view and macro to a DuckDB connection of yours, until it closes.

        They show the runs that are finished now. Attach again to see later ones.
        """
        return attach(self.folder, connection)

    def vectors(self, rows: pl.DataFrame) -> np.ndarray:
        """The float32 vectors [row, width] of rows of the view `directions` or `activations`."""
        with naming_damage(self.folder):
            return vectors(self.folder, rows)

    def charts(self) -> pl.DataFrame:
        """Every named chart, with its view and the question that it answers."""
        from analysis.charts.drawing import list_charts

        return list_charts()
