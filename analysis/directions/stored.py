"""Read the directions that a run stored."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from store.run import Run
from store.vectors import VectorTable


def read_directions(
    run: Run, features: Sequence[str] | None = None
) -> tuple[pl.DataFrame, np.ndarray]:
    """A run's directions, or those of `features` in that order: a frame, and [feature, width]."""
    table, frame, offsets = _index(run)
    order = np.arange(len(frame)) if features is None else np.array([offsets[f] for f in features])
    return frame[order], table.take(order)


def list_directions(run: Run) -> pl.DataFrame:
    """A run's directions without their vectors."""
    return _index(run)[1]


@lru_cache(maxsize=2)
def _index(run: Run) -> tuple[VectorTable, pl.DataFrame, dict[str, int]]:
    table = VectorTable(run.folder, "directions")
    frame = pl.DataFrame(table.read(vectors=False))
    return table, frame, {feature: offset for offset, feature in enumerate(frame["feature"])}
