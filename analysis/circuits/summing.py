"""Run a sweep shard by shard, and sum its effects so that memory does not grow with the prompts.

In this file, a *cell* is a pair of numbers, which name a place and a part.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import stdtrit

from analysis.circuits.sweeps import Sweep
from analysis.interventions.measuring import write_effects
from analysis.methods.checks import to_check
from analysis.methods.cluster_sums import cluster_sums, ratio_with_interval
from analysis.tasks.task import SHARD_PROMPTS, Task
from store.files import write_arrays
from store.work import SCRATCH, Shard, Work

SHARD_EFFECTS = 2**24
"""The most effects in one shard, which are its prompts times the places times the parts."""
EXACT_SHARD_PROMPTS = 64
LEAST_GAP = 1e-3
"""A mean gap that is smaller than this counts as none, and then no shares are given."""
NO_GAP = "the metric on the counterfactual does not differ from that on the prompt"
_OF_MANY = ("neuron", "latent")
_ENDS = ("low", "high", "share_low", "share_high")


def sweep_and_check(work: Work, task: Task, sweep: Sweep, check: int, seed: int) -> None:
    """Run a sweep over a task, and store each part's mean effect.

    Each prompt's own effects are stored too, except those of neurons and latents, which are too
    many. If the effects are estimates, the `check` strongest are also patched exactly, and so are
    as many others, which are drawn with `seed`.
    """
    components = sweep.components
    places = _places(sweep)
    listed = places.join(components, how="cross", maintain_order="left_right")
    cells = np.indices((len(places), len(components))).reshape(2, -1).T
    is_named = sweep.parts[0].named is not None
    is_many = listed["kind"].is_in(() if is_named else _OF_MANY).to_numpy()
    most = EXACT_SHARD_PROMPTS if sweep.method == "exact" else SHARD_PROMPTS
    size = int(np.clip(SHARD_EFFECTS // len(listed), 1, most))
    shards = _shards(task, sweep, size)
    job = _Job(sweep, sweep.has_place(task.rows).sum(0))

    def summarised(names: list[str]) -> pl.DataFrame:
        return _summarised((work.scratch / name for name in names), sweep.is_patched)

    def with_fit(stage: str, step: Callable, size: int) -> pl.DataFrame:
        """Run a step of the job on all shards, and let its intervals include any fit."""
        table = summarised(work.map(stage, partial(step, job), _shards(task, sweep, size)))
        if task.is_in_sample:
            return table.with_columns(pl.lit(None, pl.Float64).alias(end) for end in _ENDS)
        replicates = []
        for fold in task.rows["fold"].unique().sort() if sweep.is_cross_fitted else ():
            if len(rest := task.rows.filter(pl.col("fold") != fold)):
                refit = partial(step, _Job(sweep, sweep.has_place(rest).sum(0), fold))
                parts = _shards(replace(task, rows=rest), sweep, size)
                replicates.append(summarised(work.map(f"{stage}-without-{fold}", refit, parts)))
        return _widened(table, replicates) if replicates else table

    effects = listed.hstack(with_fit("patch", partial(_sweep_shard, cells[~is_many]), size))
    tables = [effects.with_columns(method=pl.lit(sweep.method), checked=pl.lit(None, pl.String))]
    is_estimate = sweep.method not in ("exact", "direct")
    candidates = np.arange(len(listed)) if is_estimate else np.flatnonzero(is_many)
    chosen, reasons = to_check(effects["effect"].to_numpy(), candidates, check, seed)
    if len(chosen) and sweep.method == "direct":
        work.map("strongest", partial(_sweep_shard, cells[chosen], job), shards)
    elif len(chosen):
        checking = partial(_check_shard, cells[chosen], cells[chosen[is_many[chosen]]])
        exact = with_fit("check", checking, EXACT_SHARD_PROMPTS)
        if is_estimate:
            checked = listed[chosen].hstack(exact)
            tables.append(checked.with_columns(method=pl.lit("exact"), checked=pl.Series(reasons)))
    work.once("effects", lambda shard: shard.table("patch_effects", pl.concat(tables)))
    work.facts["reason"] = effects["reason"].drop_nulls().first()


def _shards(task: Task, sweep: Sweep, size: int) -> list[pl.DataFrame]:
    """Cut a task into shards. If the sweep is cross-fitted, each lies within one fold."""
    parts = task.rows.partition_by("fold") if sweep.is_cross_fitted else [task.rows]
    return [shard for rows in parts for shard in replace(task, rows=rows).shards(size)]


def _widened(table: pl.DataFrame, replicates: list[pl.DataFrame]) -> pl.DataFrame:
    """Widen intervals to at least those of a jackknife over the folds, as `change_by` does."""
    count = len(replicates)
    for value, low, high in (("effect", *_ENDS[:2]), ("share", *_ENDS[2:])):
        spread = np.std([replicate[value].to_numpy() for replicate in replicates], axis=0)
        reach = np.nan_to_num(stdtrit(count - 1, 0.975) * spread * np.sqrt(count - 1))
        ends = {
            low: np.minimum(table[low], table[value] - reach),
            high: np.maximum(table[high], table[value] + reach),
        }
        table = table.with_columns(
            pl.Series(name, end).fill_nan(None) for name, end in ends.items()
        )
    return table


def _places(sweep: Sweep) -> pl.DataFrame:
    """Describe each place of a sweep by the columns that the views have for it."""
    rows = [
        (place.from_end, place.span, n if place.span else None)
        for n, place in enumerate(sweep.places)
    ]
    return pl.DataFrame(rows, {"from_end": int, "span": str, "span_order": int}, orient="row")


@dataclass(frozen=True)
class _Job:
    """What a sweep needs on each shard."""

    sweep: Sweep
    totals: np.ndarray
    """[place]: the number of prompts in the whole task that have the place."""
    left_out: int | None = None
    """In a replicate of the jackknife, the fold that is neither fitted on nor scored. A replicate
    stores no prompt's effects."""

    def sweep_for(self, rows: pl.DataFrame) -> Sweep:
        """Return the sweep in the form that may be made on the rows of one shard."""
        if not self.sweep.is_cross_fitted:
            return self.sweep
        fold = rows["fold"][0]
        return self.sweep.without((fold, fold if self.left_out is None else self.left_out))


def _sweep_shard(kept: np.ndarray, job: _Job, shard: Shard, rows: pl.DataFrame) -> str:
    """Sum all the effects on a shard, and store each prompt's effects for the cells `kept`.

    It returns the name of the file of sums.
    """
    sweep = job.sweep_for(rows)
    clusters = np.unique(rows["cluster"], return_inverse=True)[1]
    summed = np.zeros((clusters.max() + 1, len(sweep.places), len(sweep.components)))
    of_kept = np.zeros((len(rows), len(kept)))
    gaps = np.zeros(len(rows))
    has_place = sweep.has_place(rows)
    for members, effects, of_members in sweep.effects(rows):
        gaps[members] = of_members
        of_kept[members] = effects[:, kept[:, 0], kept[:, 1]]
        for member, of_prompt in zip(members, effects, strict=True):
            summed[clusters[member]] += of_prompt * has_place[member, :, None]
    if len(kept) and job.left_out is None:
        write_effects(shard, _document_rows(sweep, sweep.method, kept, rows, of_kept))
    return _save_sums(shard, rows, summed, has_place, job.totals, gaps)


def _check_shard(
    cells: np.ndarray, unkept: np.ndarray, job: _Job, shard: Shard, rows: pl.DataFrame
) -> str:
    """Patch some cells exactly on a shard, store each prompt's effects, and sum them likewise.

    `unkept` are those cells whose estimates were not stored for each prompt. They are stored now.
    """
    sweep = job.sweep_for(rows)
    exact, gaps = sweep.exact(rows, cells.tolist())
    if job.left_out is None:
        tables = [_document_rows(sweep, "exact", cells, rows, exact)]
        if len(unkept) and sweep.method != "exact":
            estimates = np.zeros((len(rows), len(unkept)))
            for members, effects, _ in sweep.effects(rows):
                estimates[members] = effects[:, unkept[:, 0], unkept[:, 1]]
            tables.append(_document_rows(sweep, sweep.method, unkept, rows, estimates))
        write_effects(shard, pl.concat(tables))
    has_place = sweep.has_place(rows)[:, cells[:, 0]]
    summed = (_membership(rows) @ (exact * has_place))[..., None]
    return _save_sums(shard, rows, summed, has_place, job.totals[cells[:, 0]], gaps)


def _document_rows(
    sweep: Sweep, method: str, cells: np.ndarray, rows: pl.DataFrame, effects: np.ndarray
) -> pl.DataFrame:
    """Turn effects [prompt, cell] into rows of the table `effects`."""
    prompt, cell = np.nonzero(sweep.has_place(rows)[:, cells[:, 0]])
    places = _places(sweep)[cells[cell, 0]]
    return (
        rows[prompt]
        .select(
            "document",
            "sequence",
            *places,
            component=sweep.components["component"].gather(cells[cell, 1]),
            method=pl.lit(method),
            position=pl.col(sweep.role).list.len() - places["from_end"],
            change=effects[prompt, cell].astype(np.float32),
        )
        .with_columns(
            condition="component", control=pl.lit("none"), draw=0, metric=pl.lit(sweep.metric.name)
        )
    )


def _membership(rows: pl.DataFrame) -> np.ndarray:
    """Return a matrix [cluster, prompt] that is 1 where the prompt is in the cluster."""
    clusters = rows["cluster"].to_numpy()
    return (np.unique(clusters)[:, None] == clusters).astype(float)


def _save_sums(
    shard: Shard,
    rows: pl.DataFrame,
    summed: np.ndarray,
    has_place: np.ndarray,
    totals: np.ndarray,
    gaps: np.ndarray,
) -> str:
    """Save the sums from which means and intervals follow, and return the file's name."""
    members = _membership(rows)
    sums = cluster_sums(summed, members @ has_place, members @ (has_place * gaps[:, None]), totals)
    write_arrays(shard.folder / SCRATCH / f"{shard.name}.npz", **sums)
    return f"{shard.name}.npz"


def _summarised(files: Iterable[Path], has_gaps: bool) -> pl.DataFrame:
    """Add up all shards' sums, and compute each cell's effect and share with their intervals."""
    sums: dict[str, np.ndarray] = {}
    for path in files:
        with np.load(path) as part:
            sums = {key: part[key] + sums.get(key, 0) for key in part}
    gap, low, high = ratio_with_interval(sums, "g", "n")
    no_gap = (np.abs(gap) < LEAST_GAP) | ((low < 0) & (high > 0))
    shares = [np.where(no_gap, np.nan, x) for x in ratio_with_interval(sums, "e", "g")]
    names = ("effect", "low", "high", "share", "share_low", "share_high", "n", "groups", "no_gap")
    effects = ratio_with_interval(sums, "e", "n")
    columns = np.broadcast_arrays(*effects, *shares, sums["n"], sums["clusters"], no_gap)
    table = pl.DataFrame({name: x.ravel() for name, x in zip(names, columns, strict=True)})
    reason = pl.when("no_gap").then(pl.lit(NO_GAP if has_gaps else None, pl.String))
    return table.fill_nan(None).with_columns(reason=reason).drop("no_gap")
