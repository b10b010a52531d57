"""Patch a shard of a task, and sum the effects so that memory does not grow with the prompts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.circuits import methods
from analysis.circuits.methods import Estimator, Place
from analysis.circuits.parts import Parts
from analysis.methods.cluster_sums import cluster_sums, ratio_with_interval
from analysis.signals.signal import Signal
from analysis.tasks.means import Mean, sample_for_means, task_means
from analysis.tasks.prompts import Prompts, Role
from analysis.tasks.task import Task
from ingest.model.device import room_for
from store.files import write_arrays
from store.work import SCRATCH, Shard

LEAST_GAP = 1e-3
"""Nats."""
NO_GAP = "the counterfactual's margin does not differ from the prompt's"


@dataclass(frozen=True)
class Sweep:
    """One method, over some parts at some places. Its results are [prompt, place, part]."""

    task: Task
    method: str
    role: Role
    steps: int
    parts: Sequence[Parts]
    places: Sequence[Place]
    part_means: dict[Parts, Mean] | None = None

    @property
    def is_patched(self) -> bool:
        return self.task.has_counterfactuals and self.method != "direct"

    def signals(self) -> Iterator[Signal]:
        return (family.signal(index) for family in self.parts for index in range(family.count))

    @cached_property
    def components(self) -> pl.DataFrame:
        """component, kind and depth, for each part."""
        rows: list[tuple] = [
            (signal.name, signal.kind, signal.site.depth) for signal in self.signals()
        ]
        if self.method == "direct":
            rows += [(name, "rest", None) for name in methods.direct_names(self.parts)]
        return pl.DataFrame(rows, {"component": str, "kind": str, "depth": int}, orient="row")

    def effects(self, rows: pl.DataFrame) -> Iterator[tuple[np.ndarray, ...]]:
        """Some indices into the rows, with their effects [prompt, place, part] and their gaps.

        A gap is what shares are of: the change from swapping the whole prompt, or for direct
        effects the margin itself.
        """
        if self.method == "exact":
            cells = [*np.ndindex(len(self.places), sum(family.count for family in self.parts))]
            effects = self.exact(rows, cells).reshape(len(rows), len(self.places), -1)
            yield np.arange(len(rows)), effects, self.exact_gaps(rows)
            return
        model, prompts = self.task.model_config.load(), Prompts(rows, self.role, self.is_patched)
        steps = self.steps if self.method == "integrated" else None
        if self.method == "direct":
            readouts = [methods.direct_effects(model, prompts, self.parts), prompts.margins(model)]
        else:
            estimator = Estimator(self.parts, self.places, steps, self.part_means)
            readouts = [estimator.readout(model, prompts)]
            readouts += [prompts.gaps(model, is_edited=bool(steps))] * self.is_patched
        conditions = methods.gradient_conditions(model, steps)
        waiting, room = [], room_for(model.device, 1)
        for batch, (estimates, *gaps) in model.run(prompts.passages, conditions, readouts):
            gap = gaps[0][0] if gaps else estimates.new_zeros(len(batch))
            waiting.append((batch.members, estimates.mean(0), gap))
            if sum(part.numel() for _, part, _ in waiting) >= room:
                yield _on_host(waiting)
                waiting = []
        if waiting:
            yield _on_host(waiting)

    def exact(self, rows: pl.DataFrame, cells: Sequence[tuple[int, int]]) -> np.ndarray:
        """[prompt, cell], for pairs of a place's and a part's number."""
        model, prompts = self.task.model_config.load(), Prompts(rows, self.role, self.is_patched)
        starts = np.cumsum([0, *(family.count for family in self.parts)])
        patches, means = [], {}
        for place, part in cells:
            number = int(starts.searchsorted(part, "right")) - 1
            family, index = self.parts[number], int(part - starts[number])
            patches.append((signal := family.signal(index), self.places[place]))
            if self.part_means is not None:
                means[signal] = _mean_of(family, index, self.part_means[family])
        return methods.exact_effects(model, prompts, patches, None if self.is_patched else means)

    def has_place(self, rows: pl.DataFrame) -> np.ndarray:
        """[prompt, place]: whether the prompt is long enough."""
        lengths = rows[self.role].list.len().to_numpy()
        return lengths[:, None] >= np.array([place or 0 for place in self.places])

    def exact_gaps(self, rows: pl.DataFrame) -> np.ndarray:
        """[prompt]: the change from swapping the whole prompt, or 0 with no counterfactual."""
        if not self.is_patched:
            return np.zeros(len(rows))
        model, prompts = self.task.model_config.load(), Prompts(rows, self.role, patched=True)
        swap = methods.towards_counterfactual(model, 1)
        (margins,) = model.collect(prompts.passages, [[], [swap]], [prompts.margins(model)])
        return (margins[1] - margins[0]).double().numpy()


def _on_host(batches: list[tuple[np.ndarray, Tensor, Tensor]]) -> tuple[np.ndarray, ...]:
    members, *on_device = zip(*batches, strict=True)
    return np.concatenate(members), *(torch.cat(parts).cpu().numpy() for parts in on_device)


def means_of_parts(task: Task, parts: Sequence[Parts]) -> dict[Parts, Mean]:
    levels = [(family.site, lambda x, _, family=family: family.coordinates(x)) for family in parts]
    prompts, everywhere = Prompts(sample_for_means(task.rows)), methods.positions_at(None, False)
    return dict(
        zip(parts, task_means(task.model_config.load(), prompts, levels, everywhere), strict=True)
    )


def _mean_of(family: Parts, index: int, mean: Mean) -> Mean:
    def share(values: np.ndarray | None) -> np.ndarray | None:
        if values is None:
            return None
        if family.sae:
            return values[index:] if index == family.sae.latents else values[index : index + 1]
        return values.reshape(family.count, -1)[index]

    return Mean(share(mean.first), share(mean.rest))


def sweep_shard(sweep: Sweep, kept: np.ndarray, shard: Shard, rows: pl.DataFrame) -> str:
    """Sum all effects, and store each prompt's for the cells `kept` [cell, 2]. Gives a file's
    name."""
    clusters = np.unique(rows["cluster"], return_inverse=True)[1]
    summed, of_kept, gaps = None, np.zeros((len(rows), len(kept))), np.zeros(len(rows))
    for members, effects, of_members in sweep.effects(rows):
        gaps[members] = of_members
        if summed is None:
            summed = np.zeros((clusters.max() + 1, *effects.shape[1:]))
        for cluster, of_prompt in zip(clusters[members], effects, strict=True):
            summed[cluster] += of_prompt
        of_kept[members] = effects[:, kept[:, 0], kept[:, 1]]
    assert summed is not None
    if len(kept):
        shard.table("patch_documents", _document_rows(sweep, sweep.method, kept, rows, of_kept))
    return _save_sums(shard, rows, summed, sweep.has_place(rows), gaps)


def check_shard(
    sweep: Sweep, cells: np.ndarray, unkept: np.ndarray, shard: Shard, rows: pl.DataFrame
) -> str:
    """Patch some cells exactly. Of those in `unkept`, also store each prompt's estimate."""
    exact = sweep.exact(rows, cells.tolist())
    tables = [_document_rows(sweep, "exact", cells, rows, exact)]
    if len(unkept) and sweep.method != "exact":
        estimates = np.zeros((len(rows), len(unkept)))
        for members, effects, _ in sweep.effects(rows):
            estimates[members] = effects[:, unkept[:, 0], unkept[:, 1]]
        tables.append(_document_rows(sweep, sweep.method, unkept, rows, estimates))
    shard.table("patch_documents", pl.concat(tables))
    members = np.unique(rows["cluster"].to_numpy())[:, None] == rows["cluster"].to_numpy()
    has_place = sweep.has_place(rows)[:, cells[:, 0]]
    return _save_sums(shard, rows, (members @ exact)[..., None], has_place, sweep.exact_gaps(rows))


def _document_rows(
    sweep: Sweep, method: str, cells: np.ndarray, rows: pl.DataFrame, effects: np.ndarray
) -> pl.DataFrame:
    """Rows of `patch_documents`, from effects [prompt, cell]."""
    prompt, cell = np.nonzero(sweep.has_place(rows)[:, cells[:, 0]])
    places = pl.Series(sweep.places, dtype=pl.Int64).gather(cells[cell, 0])
    names = sweep.components["component"].gather(cells[cell, 1])
    return rows[prompt].select(
        "document",
        "sequence",
        component=names,
        method=pl.lit(method),
        from_end=places,
        position=pl.col(sweep.role).list.len() - places,
        effect=effects[prompt, cell],
    )


def _save_sums(
    shard: Shard, rows: pl.DataFrame, summed: np.ndarray, has_place: np.ndarray, gaps: np.ndarray
) -> str:
    members = (np.unique(rows["cluster"].to_numpy())[:, None] == rows["cluster"].to_numpy()) * 1.0
    sums = cluster_sums(summed, members @ has_place, members @ (has_place * gaps[:, None]))
    write_arrays(shard.folder / SCRATCH / f"{shard.name}.npz", **sums)
    return f"{shard.name}.npz"


def summarised(files: Iterable[Path], has_gaps: bool) -> pl.DataFrame:
    """The numbers of `patch_effects` for each place and part, from all shards' sums."""
    sums: dict[str, np.ndarray] = {}
    for path in files:
        with np.load(path) as part:
            sums = {key: part[key] + sums.get(key, 0) for key in part}
    gap, low, high = ratio_with_interval(sums, "g", "n")
    no_gap = (np.abs(gap) < LEAST_GAP) | ((low < 0) & (high > 0))
    shares = [np.where(no_gap, np.nan, x) for x in ratio_with_interval(sums, "e", "g")]
    names = ("effect", "low", "high", "share", "share_low", "share_high", "n", "no_gap")
    columns = np.broadcast_arrays(*ratio_with_interval(sums, "e", "n"), *shares, sums["n"], no_gap)
    table = pl.DataFrame({name: x.ravel() for name, x in zip(names, columns, strict=True)})
    reason = pl.when("no_gap").then(pl.lit(NO_GAP if has_gaps else None, pl.String))
    return table.fill_nan(None).with_columns(reason=reason).drop("no_gap")
