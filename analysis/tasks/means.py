"""The mean of a signal or a component over a task, and the edits that put it in their place.

The first token that a model reads has activations unlike any other, so it has a mean of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import polars as pl

from analysis.signals.signal import Signal
from analysis.signals.values import Level, mean_levels, set_level
from analysis.tasks.prompts import Prompts
from ingest.model.engine.batches import Batch, Positions
from ingest.model.engine.edits import Edit
from ingest.model.language_model import Model

MEAN_PROMPTS = 1000


@dataclass(frozen=True)
class Mean:
    first: np.ndarray | None
    """None where that token is the same in all prompts, as a BOS token is, or is not edited."""
    rest: np.ndarray | None


def sample_for_means(rows: pl.DataFrame) -> pl.DataFrame:
    """All the rows of a small task, and evenly spaced ones of a large one."""
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(len(rows), MEAN_PROMPTS)).astype(int))]


def task_means(
    model: Model, prompts: Prompts, levels: Sequence[Level], where: Positions
) -> list[Mean]:
    """Over the positions `where`."""
    passages = prompts.passages
    batch = Batch(passages, np.arange(len(passages)), model.bos)
    by_role = []
    for positions in (at_first_token(where), past_first_token(where)):
        lines, columns = np.nonzero(batch.mask(positions) & (batch.positions >= 0))
        rows = {"row_passages": lines, "row_positions": batch.positions[lines, columns]}
        means = mean_levels(model, replace(passages, **rows), levels) if len(lines) else None
        by_role.append(
            [None] * len(levels) if means is None else [m.astype(np.float32) for m in means]
        )
    return [Mean(*pair) for pair in zip(*by_role, strict=True)]


def set_to_mean(
    signal: Signal, mean: Mean, where: Positions, instead: np.ndarray | None = None
) -> list[Edit]:
    """`instead` is as in `set_level`."""
    parts = ((mean.first, at_first_token(where)), (mean.rest, past_first_token(where)))
    return [set_level(signal, value, at, instead) for value, at in parts if value is not None]


@lru_cache(maxsize=1024)
def at_first_token(where: Positions) -> Positions:
    return lambda batch: batch.mask(where) & (batch.steps == 0)


@lru_cache(maxsize=1024)
def past_first_token(where: Positions) -> Positions:
    return lambda batch: batch.mask(where) & (batch.steps > 0)
