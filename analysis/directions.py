"""Read the directions that a run stored."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from store.run import Run
from store.vectors import VectorTable, to_matrix


def read_directions(
    run: Run, features: Sequence[str] | None = None
) -> tuple[pl.DataFrame, np.ndarray]:
    """A run's directions, or those of `features` in that order: a frame, and [feature, width]."""
    table = VectorTable(run.folder, "directions").read()
    frame, matrix = pl.DataFrame(table.drop_columns("vector")), to_matrix(table["vector"])
    if features is None:
        return frame, matrix
    places = {feature: index for index, feature in enumerate(frame["feature"])}
    order = [places[feature] for feature in features]
    return frame[order], matrix[order]
