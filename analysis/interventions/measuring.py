"""Run documents under some conditions and their controls, and read metrics from each run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import polars as pl

from analysis.interventions.edits import Ablation, NamedEdit, Swap
from analysis.interventions.means import MeanSource, means_at, sample_of
from analysis.interventions.metrics import Metric
from analysis.samples.holding_out import FOLDS
from analysis.tasks.documents import Documents
from ingest.activations.positions import Positions
from ingest.model.config import ModelConfig
from store import catalog
from store.work import Shard


@dataclass(frozen=True)
class Condition:
    """A named set of edits that are made together, or one of its controls."""

    name: str
    edits: tuple[NamedEdit, ...] = ()
    control: str = "none"
    """It is none for the result itself, and random for a random control. It is refit for one
    replicate of the jackknife over a probe's or an eraser's fit."""
    draw: int = 0
    """The number of the random control, or of the fold that the replicate leaves out."""

    def with_controls(self, count: int, seed: int, config: ModelConfig) -> list[Condition]:
        """List this condition, then up to `count` random controls, and then any refits."""
        draws = zip(*(edit.controls(count, seed, config) for edit in self.edits), strict=False)
        randoms = [Condition(self.name, edits, "random", n) for n, edits in enumerate(draws)]
        refits = [Condition(self.name, self.edits, "refit", fold) for fold in range(FOLDS)]
        return [self, *randoms, *(refits if self.is_cross_fitted else ())]

    @property
    def is_cross_fitted(self) -> bool:
        return any(edit.is_cross_fitted for edit in self.edits)

    def for_fold(self, fold: int) -> Condition:
        """Return the condition as it is made in the documents of one fold."""
        folds = fold, self.draw if self.control == "refit" else fold
        return replace(self, edits=tuple(edit.without(folds) for edit in self.edits))


INTACT = Condition("intact")


Scored = Sequence[tuple[pl.Series, Sequence[Condition]]]
"""Lists of conditions, each with the sequences that may score them."""


def by_conditions(
    rows: pl.DataFrame, scored: Scored
) -> Iterator[tuple[pl.DataFrame, list[Condition]]]:
    """Divide rows by which conditions they may score, and yield each part with those conditions."""
    may = np.array([rows["sequence"].is_in(sequences.implode()) for sequences, _ in scored], bool)
    may = may.reshape(len(scored), len(rows)).T
    for pattern in {row.tobytes(): row for row in may}.values():
        conditions = [condition for _, listed in compress(scored, pattern) for condition in listed]
        yield rows.filter((may == pattern).all(1)), conditions


def by_fold(
    rows: pl.DataFrame, conditions: Sequence[Condition]
) -> Iterator[tuple[np.ndarray, Sequence[Condition]]]:
    """Yield masks of the rows, each with the conditions in the form that may edit those rows.

    Unless a condition is cross-fitted, there is one mask, which has all the rows.
    """
    if not any(condition.is_cross_fitted for condition in conditions):
        yield np.ones(len(rows), bool), conditions
        return
    for fold in rows["fold"].unique().sort():
        yield (
            (rows["fold"] == fold).to_numpy(),
            [condition.for_fold(fold) for condition in conditions],
        )


def with_means(
    conditions: Sequence[Condition], sample: Documents, config: ModelConfig
) -> list[Condition]:
    """Measure the means that the conditions' ablations need, and return conditions that have them.

    The means are taken over the documents of `sample`, at each ablation's own positions, unless the
    ablation names another corpus.
    """
    needed: dict[tuple[Positions, MeanSource | None], dict] = {}
    for edit in (edit for condition in conditions for edit in condition.edits):
        if isinstance(edit, Ablation) and edit.to == "mean":
            needed.setdefault((edit.at, edit.over), {}).update(dict.fromkeys(edit.units(config)))
    means = {
        (at, over): means_at(
            config.load(),
            sample_of(over.task) if over else sample,
            over.at if over else at,
            [*units],
        )
        for (at, over), units in needed.items()
        if units
    }

    def completed(edit: NamedEdit) -> NamedEdit:
        if not isinstance(edit, Ablation):
            return edit
        return replace(edit, means=means.get((edit.at, edit.over), {}))

    return [
        replace(condition, edits=tuple(map(completed, condition.edits))) for condition in conditions
    ]


def measured(
    config: ModelConfig,
    documents: Documents,
    conditions: Sequence[Condition],
    metrics: Sequence[Metric],
) -> list[np.ndarray]:
    """Run the documents under each condition, and return an array for each metric.

    An array is [condition, row, ...], with the rows of `documents.rows`.
    """
    if not any(condition.is_cross_fitted for condition in conditions):
        return _measured_together(config, documents, conditions, metrics)
    masks, versions = zip(*by_fold(documents.rows, conditions), strict=True)
    parts = [
        _measured_together(config, documents.part(mask), version, metrics)
        for mask, version in zip(masks, versions, strict=True)
    ]
    order = np.argsort(np.concatenate([np.flatnonzero(mask) for mask in masks]))
    return [np.concatenate(values, axis=1)[:, order] for values in zip(*parts, strict=True)]


def _measured_together(
    config: ModelConfig,
    documents: Documents,
    conditions: Sequence[Condition],
    metrics: Sequence[Metric],
) -> list[np.ndarray]:
    from analysis.interventions.applying import engine_edits
    from ingest.model.engine.readouts import of_counterfactual

    config = documents.passages.reader or config
    model, other = config.load(), documents.passages.counterfactuals
    edits = [engine_edits(config, documents, condition.edits) for condition in conditions]
    readouts = [metric.readout(model, documents) for metric in metrics]
    results = model.collect(documents.passages, edits, readouts)
    swaps = [n for n, one in enumerate(conditions) if any(isinstance(e, Swap) for e in one.edits)]
    if swaps and other and other.reader:
        readouts = [of_counterfactual(readout, other.reader.load()) for readout in readouts]
        for values, own in zip(
            results, model.collect(documents.passages, [[]], readouts), strict=True
        ):
            values[swaps] = own
    return [values.numpy() for values in results]


def measure(
    config: ModelConfig,
    documents: Documents,
    conditions: Sequence[Condition],
    metrics: Sequence[Metric],
    keys: Sequence[str],
) -> pl.DataFrame:
    """Run the documents under each condition, and return the metrics as a frame.

    Args:
        config: The model.
        documents: The texts to read.
        conditions: The edits to make, with their means already measured.
        metrics: What to read from each run.
        keys: The columns of `documents.rows` to copy into the frame.

    Returns:
        A row for each condition and each of the documents' rows. Its columns are condition, control
        and draw, then the `keys`, and then each value of each metric. A replicate of the jackknife
        has no rows for the fold that it leaves out.
    """
    columns: dict[str, np.ndarray] = {}
    for metric, values in zip(
        metrics, measured(config, documents, conditions, metrics), strict=True
    ):
        flat = values.reshape(len(conditions) * len(documents.rows), -1)
        columns |= dict(zip(metric.columns or [metric.name], flat.T, strict=True))
    labels = [(condition.name, condition.control, condition.draw) for condition in conditions]
    named = pl.DataFrame(labels, {"condition": str, "control": str, "draw": int}, orient="row")
    rows = named.join(documents.rows.select(keys), how="cross", maintain_order="left_right")
    rows = rows.hstack(pl.DataFrame(columns))
    if "refit" not in named["control"]:
        return rows
    folds = np.tile(documents.rows["fold"], len(conditions))
    return rows.filter((pl.col("control") != "refit") | (pl.col("draw") != folds))


def effects_of(
    config: ModelConfig,
    documents: Documents,
    conditions: Sequence[Condition],
    metrics: Sequence[Metric],
    keys: Sequence[str] = ("document",),
) -> pl.DataFrame:
    """Measure how far each condition moves each metric from the intact model's value.

    The arguments are those of `measure`. The intact model runs in the same pass.

    Returns:
        The rows of `measure` for each metric in turn, with the columns metric, value and change in
        place of one column for each metric.
    """
    numbered = copy(documents)
    numbered.rows = documents.rows.with_columns(_row=pl.int_range(pl.len()))
    rows = measure(config, numbered, [INTACT, *conditions], metrics, [*keys, "_row"])
    intact, edited = rows[: len(documents.rows)], rows[len(documents.rows) :]
    return pl.concat(
        edited.select(
            *("condition", "control", "draw", *keys),
            metric=pl.lit(metric.name),
            value=(values := edited[metric.name].cast(pl.Float64)),
            change=values - intact[metric.name].gather(edited["_row"]),
        )
        for metric in metrics
    )


def write_effects(shard: Shard, rows: pl.DataFrame) -> None:
    """Store rows in the table `effects`, with nulls in the columns that they lack."""
    lacking = set(catalog.schema("effects").names) - {"run", *rows.columns}
    shard.table("effects", rows.with_columns(**dict.fromkeys(lacking)))
