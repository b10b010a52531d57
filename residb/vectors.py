"""Fetch the vectors that rows of the views `directions` and `activations` stand for."""

import numpy as np
import polars as pl

from ingest.activations.capture import stored_activations
from store.errors import UserError
from store.folder import Folder


def vectors(store: Folder, rows: pl.DataFrame) -> np.ndarray:
    """[row, width] in float32, for rows of the view `directions` or `activations`."""
    if rows.is_empty():
        raise UserError("There are no rows, and so no vectors. Loosen the query.")
    if "vector" in rows:
        column = rows["vector"]
        numeric = isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()
        if not numeric or column.has_nulls() or column.explode().has_nulls():
            raise UserError(
                "Each row's vector must be a list of numbers, with no null. Filter the others out."
            )
        parts = [np.array(row, ndmin=2) for row in column.cast(pl.List(pl.Float32))]
        order = list(range(len(rows)))
    elif {"run", "site", "row"} <= set(rows.columns):
        parts, order = [], []
        for (run, site), part in rows.with_row_index("_order").group_by("run", "site"):
            if str(site) not in store.get(str(run)).spec.get("sites", {}):
                raise UserError(f"Run {run} holds no activations at {site}.")
            table = stored_activations(store.get(str(run)), str(site))
            numbers = part["row"]
            if (
                not numbers.dtype.is_integer()
                or numbers.has_nulls()
                or not numbers.is_between(0, table.dataset.count_rows() - 1).all()
            ):
                raise UserError(f"Run {run} has no such row. Select row from activations.")
            parts.append(table.take(part["row"].to_numpy()))
            order += part["_order"].to_list()
    else:
        raise UserError("Select vector from directions, or run, site and row from activations.")
    if len({part.shape[1] for part in parts}) > 1:
        raise UserError("These vectors differ in width. Select one model and site.")
    return np.concatenate(parts, dtype=np.float32)[np.argsort(order)]
