"""Run a sweep shard by shard, and sum its effects so that memory does not grow with the prompts.

In this file, a *cell* is a pair of numbers, which name a place and a part.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from analysis.circuits.sweeps import Sweep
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
    shards = task.shards(int(np.clip(SHARD_EFFECTS // len(listed), 1, most)))
    job = _Job(sweep, sweep.has_place(task.rows).sum(0))

    def summarised(names: list[str]) -> pl.DataFrame:
        return _summarised((work.scratch / name for name in names), sweep.is_patched)

    effects = listed.hstack(
        summarised(work.map("patch", partial(job.sweep_shard, cells[~is_many]), shards))
    )
    tables = [effects.with_columns(method=pl.lit(sweep.method), checked=pl.lit(None, pl.String))]
    is_estimate = sweep.method not in ("exact", "direct")
    candidates = np.arange(len(listed)) if is_estimate else np.flatnonzero(is_many)
    chosen, reasons = to_check(effects["effect"].to_numpy(), candidates, check, seed)
    if len(chosen) and sweep.method == "direct":
        work.map("strongest", partial(job.sweep_shard, cells[chosen]), shards)
    elif len(chosen):
        checking = partial(job.check_shard, cells[chosen], cells[chosen[is_many[chosen]]])
        exact = summarised(work.map("check", checking, task.shards(EXACT_SHARD_PROMPTS)))
        if is_estimate:
            checked = listed[chosen].hstack(exact)
            tables.append(checked.with_columns(method=pl.lit("exact"), checked=pl.Series(reasons)))
    work.once("effects", lambda shard: shard.table("patch_effects", pl.concat(tables)))
    work.facts["reason"] = effects["reason"].drop_nulls().first()


def to_check(
    effects: np.ndarray, candidates: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, list[str]]:
    """Choose which estimates to check by exact patching.

    They are the `count` strongest of the candidates, and `count` others at random. Candidates whose
    estimate is exactly 0 are drawn only if there are too few others.

    Returns:
        Their indices in `effects`, and for each the word "strongest" or "random".
    """
    by_strength = candidates[np.argsort(-np.abs(effects[candidates]), kind="stable")]
    strongest = by_strength[:count]
    rest = np.random.default_rng(seed).permutation(by_strength[count:])
    randoms = rest[np.argsort(effects[rest] == 0, kind="stable")][:count]
    reasons = ["strongest"] * len(strongest) + ["random"] * len(randoms)
    return np.concatenate([strongest, randoms]), reasons


def _places(sweep: Sweep) -> pl.DataFrame:
    """Describe each place of a sweep by the columns that the views have for it."""
    rows = [(own.from_end, own.span, n if own.span else None) for n, own in enumerate(sweep.places)]
    return pl.DataFrame(rows, {"from_end": int, "span": str, "span_order": int}, orient="row")


@dataclass(frozen=True)
class _Job:
    """The work that a sweep does on each shard. Each method returns the name of a file of sums."""

    sweep: Sweep
    totals: np.ndarray
    """[place]: the number of prompts in the whole task that have the place."""

    def sweep_shard(self, kept: np.ndarray, shard: Shard, rows: pl.DataFrame) -> str:
        """Sum all the effects on a shard, and store each prompt's effects for the cells `kept`."""
        sweep = self.sweep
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
        if len(kept):
            shard.table("patch_documents", self._document_rows(sweep.method, kept, rows, of_kept))
        return _save_sums(shard, rows, summed, has_place, self.totals, gaps)

    def check_shard(
        self, cells: np.ndarray, unkept: np.ndarray, shard: Shard, rows: pl.DataFrame
    ) -> str:
        """Patch some cells exactly on a shard, and store each prompt's effects.

        `unkept` are those cells whose estimates were not stored for each prompt. They are stored
        now.
        """
        sweep = self.sweep
        exact, gaps = sweep.exact(rows, cells.tolist())
        tables = [self._document_rows("exact", cells, rows, exact)]
        if len(unkept) and sweep.method != "exact":
            estimates = np.zeros((len(rows), len(unkept)))
            for members, effects, _ in sweep.effects(rows):
                estimates[members] = effects[:, unkept[:, 0], unkept[:, 1]]
            tables.append(self._document_rows(sweep.method, unkept, rows, estimates))
        shard.table("patch_documents", pl.concat(tables))
        has_place = sweep.has_place(rows)[:, cells[:, 0]]
        summed = (_membership(rows) @ (exact * has_place))[..., None]
        return _save_sums(shard, rows, summed, has_place, self.totals[cells[:, 0]], gaps)

    def _document_rows(
        self, method: str, cells: np.ndarray, rows: pl.DataFrame, effects: np.ndarray
    ) -> pl.DataFrame:
        """Turn effects [prompt, cell] into rows of the table `patch_documents`."""
        prompt, cell = np.nonzero(self.sweep.has_place(rows)[:, cells[:, 0]])
        places = _places(self.sweep)[cells[cell, 0]]
        return rows[prompt].select(
            "document",
            "sequence",
            *places,
            component=self.sweep.components["component"].gather(cells[cell, 1]),
            method=pl.lit(method),
            position=pl.col(self.sweep.role).list.len() - places["from_end"],
            effect=effects[prompt, cell],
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
