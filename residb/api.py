"""`Store`: every command as a method, and a store's contents for other libraries."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import polars as pl

from analysis.experiment.registry import experiments
from analysis.signals.monitors import find_monitor
from analysis.signals.own_vectors import put_vectors
from analysis.signals.vector_files import checked_vectors
from ingest.model.checkpoint import canonical
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model
from residb.frames import as_table
from residb.methods import Methods
from residb.vectors import vectors
from store.database import attach
from store.errors import UserError
from store.folder import Folder
from store.history import History
from store.options import ScoreThresholds
from store.own_tables import put_table, require_plain_name
from store.queries import select
from store.upkeep import naming_damage

if TYPE_CHECKING:
    from analysis.methods.monitors import Monitor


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

    def put(self, name: str, value: Any, *, depth: int | None = None) -> None:
        """Keep a table or vectors of your own in the store, in place of any of this name.

        A Polars, pandas or Arrow frame becomes a view, as in `FROM name`. A NumPy array or a tensor
        becomes the direction `vector:name@DEPTH`, or if it is a matrix the subspace that its rows
        span. Give `depth` in order to keep another array for each depth under one name.
        """
        if hasattr(value, "columns") or isinstance(value, Mapping):
            if depth is not None:
                raise UserError("depth is for a vector, and this is a table. Leave it out.")
            put_table(self.folder, name, as_table(value))
            return
        require_plain_name(name)
        if not (depth is None or (isinstance(depth, Integral) and depth >= 0)):
            raise UserError(f"depth takes a whole number from 0, not {depth!r}.")
        vectors = checked_vectors(value, name)
        put_vectors(self.folder, name, vectors, None if depth is None else int(depth))

    def attach(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        """Add every view and macro to a DuckDB connection of yours, until it closes.

        They show the runs that are finished now. Attach again to see later ones.
        """
        return attach(self.folder, connection)

    def vectors(self, rows: pl.DataFrame) -> np.ndarray:
        """The float32 vectors [row, width] of rows of the view `directions` or `activations`."""
        with naming_damage(self.folder):
            return vectors(self.folder, rows)

    def monitor(
        self,
        name: str,
        *,
        model: str | None = None,
        corpus: str | None = None,
        probes: str | None = None,
    ) -> "Monitor":
        """A label's probe, such as label:harmful@12, as a torch module for your own serving code.

        It takes hidden states and an attention mask, and gives each text's score. A score over its
        `threshold` is an alarm. `probes` names the run, if it is not the latest.
        """
        runs = [self.folder.get(probes)] if probes else self.folder.current("labels")
        runs = [run for run in runs if f"label:{run.spec.get('label')}@" in name]
        runs = [r for r in runs if corpus in (None, r.corpus)]
        runs = [r for r in runs if model is None or canonical(str(model)) == r.model]
        if not runs:
            raise UserError(f"The store has no probe {name!r}. Name it as label:LABEL@DEPTH.")
        bos = History(self.folder.runs()).specs[(run := runs[-1]).id]["bos"]
        options = ModelOptions(corpus=run.corpus, model=run.model, bos=bos)
        found, config = find_corpus_and_model(self.folder, options)
        return find_monitor(self.folder, config, found, name, probes)[0]

    def charts(self) -> pl.DataFrame:
        """Every named chart, with its view and the question that it answers."""
        from analysis.charts.drawing import list_charts

        return list_charts()
