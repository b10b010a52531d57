"""One method of patching over some parts at some places, and its effects on each prompt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.circuits.direct import direct_effects, direct_names
from analysis.circuits.estimates import Estimator
from analysis.circuits.parts import Parts
from analysis.circuits.places import Place
from analysis.interventions.applying import engine_edits
from analysis.interventions.edits import Ablation, Edit, swapping_prompts
from analysis.interventions.graph import Graph
from analysis.interventions.means import Mean, means_at, sample_of
from analysis.interventions.measuring import INTACT, Condition, measured
from analysis.interventions.metrics import Metric, prompts_for
from analysis.interventions.paths import PathPatch
from analysis.interventions.setting import Goal
from analysis.signals.signal import Signal, Units
from analysis.tasks.documents import Prompts, Role
from analysis.tasks.task import Task
from ingest.activations.positions import Positions
from ingest.model.device import room_for
from ingest.model.engine import batches

Cell = tuple[int, int]
"""The numbers of a place and of a part."""


@dataclass(frozen=True)
class Sweep:
    """Patches each part at each place in turn. Its results are [prompt, place, part]."""

    task: Task
    metric: Metric
    method: str
    parts: Sequence[Parts]
    places: Sequence[Place]
    role: Role = "prompt"
    """The text that is run. Its parts are taken from the other."""
    steps: int = 1
    given: Sequence[Edit] = ()
    """Edits under which both texts are read throughout."""
    blocks: int = 1
    """How many neighbouring blocks are patched together."""
    receivers: tuple[int, ...] = ()
    through_mlps: bool = False
    means: Mapping[Positions, Mapping[Units, Mean]] = field(default_factory=dict)
    """What parts are set to if the task has no counterfactuals."""

    @property
    def is_patched(self) -> bool:
        return self.task.has_counterfactuals and self.method != "direct"

    @cached_property
    def components(self) -> pl.DataFrame:
        """component, kind and depth, for each part."""
        signals = (family.signal(index) for family in self.parts for index in range(family.count))
        rows: list[tuple] = [(signal.name, signal.kind, signal.site.depth) for signal in signals]
        if self.method == "direct":
            rows += [(name, "rest", None) for name in direct_names(self.parts)]
        return pl.DataFrame(rows, {"component": str, "kind": str, "depth": int}, orient="row")

    def with_means(self, task: Task) -> "Sweep":
        """The sweep with the means that it needs, over the whole `task`."""
        if self.is_patched or self.method == "direct":
            return self
        config, sample = task.model_config, self._under_given(sample_of(task))
        firsts = Ablation(tuple(family.signal(0) for family in self.parts), "mean")
        units = [*dict.fromkeys(firsts.units(config))]
        places = dict.fromkeys(place.mean_at for place in self.places)
        return replace(
            self, means={at: means_at(config.load(), sample, at, units) for at in places}
        )

    def has_place(self, rows: pl.DataFrame) -> np.ndarray:
        """[prompt, place]"""
        is_paired = self.is_patched and not self.task.noise
        return np.stack([place.is_in(rows, self.role, is_paired) for place in self.places], axis=1)

    def effects(self, rows: pl.DataFrame) -> Iterator[tuple[np.ndarray, ...]]:
        """Some indices into the rows, with their effects [prompt, place, part] and their gaps.

        A gap is what shares are of: the change from swapping the whole prompt, or for direct
        effects the margin itself.
        """
        if self.method == "exact":
            cells = [*np.ndindex(len(self.places), len(self.components))]
            effects, gaps = self.exact(rows, cells)  # type: ignore[arg-type]
            yield np.arange(len(rows)), effects.reshape(len(rows), len(self.places), -1), gaps
            return
        model, prompts = self.task.model_config.load(), self._prompts(rows)
        estimator = Estimator(model, self.metric.readout(model, prompts), self.method, self.steps)
        if self.method == "direct":
            readouts = [direct_effects(model, prompts, self.parts), estimator.metric]
        else:
            goals = [Goal.of_ablation(self._ablation((), place), prompts) for place in self.places]
            readouts = [estimator.of_parts(prompts, self.parts, goals)]
            if self.is_patched:
                readouts.append(estimator.gaps())
        waiting, room = list[tuple](), room_for(model.device, 1)
        for batch, results in model.run(prompts.passages, estimator.conditions, readouts):
            estimates = results[0]
            gap = results[1][0] if len(results) > 1 else estimates.new_zeros(len(batch))
            waiting.append((batch.members, estimates.mean(0), gap))
            if sum(part.numel() for _, part, _ in waiting) >= room:
                yield _on_host(waiting)
                waiting = []
        if waiting:
            yield _on_host(waiting)

    def exact(self, rows: pl.DataFrame, cells: Sequence[Cell]) -> tuple[np.ndarray, np.ndarray]:
        """The effects [prompt, cell], and the gaps [prompt], which are 0 with no counterfactual."""
        prompts, config = self._prompts(rows), self.task.model_config
        touched = self._is_touched(prompts)[:, [place for place, _ in cells]]
        needed = [
            cell for cell, anywhere in zip(cells, touched.sum(0) > 0, strict=True) if anywhere
        ]
        edits = [self._edit(*cell) for cell in needed]
        swaps = [swapping_prompts(config, prompts.with_text)] if self.is_patched else []
        conditions = [INTACT, *(Condition("patch", (edit,)) for edit in (*edits, *swaps))]
        (values,) = measured(config, prompts, conditions, [self.metric])
        changes, effects = (values[1:] - values[0]).astype(float), np.zeros(touched.shape)
        effects[:, touched.any(0)] = changes[: len(edits)].T
        return effects * touched, changes[-1] if swaps else np.zeros(len(rows))

    def _prompts(self, rows: pl.DataFrame) -> Prompts:
        is_paired = self.is_patched or any(edit.reads_counterfactual for edit in self.given)
        return self._under_given(prompts_for(self.task, rows, [self.metric], self.role, is_paired))

    def _under_given(self, prompts: Prompts) -> Prompts:
        """In the counterfactual, an edit that takes from the counterfactual changes nothing."""
        config, plain = (
            self.task.model_config,
            [e for e in self.given if not e.reads_counterfactual],
        )
        others = engine_edits(config, prompts.other, plain) if prompts.other else []
        prompts.read_under(engine_edits(config, prompts, self.given), others)
        return prompts

    def _is_touched(self, prompts: Prompts) -> np.ndarray:
        """[prompt, place]: false where the two runs agree, so that a patch does exactly nothing."""
        batch, columns = prompts.whole_batch, []
        for place in self.places:
            mask = batch.mask(prompts.where(place.at))
            if self.is_patched:
                partners = prompts.partners(place.at) or batches.equally_far_from_end
                mask = mask & (batch.mask(batches.differing) | (partners(batch) != batch.positions))
            columns.append(mask.any(1))
        return np.stack(columns, axis=1)

    def _ablation(self, signals: Sequence[Signal], place: Place) -> Ablation:
        if self.is_patched:
            return Ablation(tuple(signals), "counterfactual", _NO_MEANS, at=place.at)
        return Ablation(tuple(signals), "mean", self.means[place.mean_at], at=place.at)

    def _edit(self, place: int, part: int) -> Edit:
        number = int(self._starts.searchsorted(part, "right")) - 1
        family = self.parts[number]
        signals = [family.signal(int(part - self._starts[number]))]
        if self.blocks > 1:
            first = family.site.depth - self.blocks // 2
            near = [own for own in self.parts if first <= own.site.depth < first + self.blocks]
            signals = [own.signal(0) for own in near if own.kind == family.kind]
        ablation = self._ablation(signals, self.places[place])
        if not self.receivers:
            return ablation
        graph = Graph.of(self.task.model_config)
        return PathPatch(ablation, graph, self.receivers, self.through_mlps, at=ablation.at)

    @cached_property
    def _starts(self) -> np.ndarray:
        """The number of each family's first part."""
        return np.cumsum([0, *(family.count for family in self.parts)])


_NO_MEANS: Mapping[Units, Mean] = {}


def _on_host(results: list[tuple[np.ndarray, Tensor, Tensor]]) -> tuple[np.ndarray, ...]:
    members, *on_device = zip(*results, strict=True)
    return np.concatenate(members), *(torch.cat(parts).cpu().numpy() for parts in on_device)
