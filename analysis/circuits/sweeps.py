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
from analysis.interventions.edits import Ablation, NamedEdit, swapping_prompts
from analysis.interventions.graph import Graph
from analysis.interventions.means import Mean, means_at, sample_of
from analysis.interventions.measuring import INTACT, Condition, measured
from analysis.interventions.metrics import Metric, prompts_for
from analysis.interventions.paths import PathPatch, Receiver, SubspaceEdge
from analysis.interventions.setting import Goal
from analysis.signals.signal import Folds, Signal
from analysis.signals.units import Units
from analysis.tasks.documents import Prompts, Role
from analysis.tasks.task import Task
from ingest.activations.positions import Positions
from ingest.model.device import room_for
from ingest.model.engine import batches

Cell = tuple[int, int]
"""The number of a place, and the number of a part."""


@dataclass(frozen=True)
class Sweep:
    """Patches each part at each place in turn. Its results are [prompt, place, part]."""

    task: Task
    metric: Metric
    method: str
    parts: Sequence[Parts]
    places: Sequence[Place]
    role: Role = "prompt"
    """Which text is run. The patched parts are taken from the other one."""
    steps: int = 1
    given: Sequence[NamedEdit] = ()
    """Edits under which both texts are read throughout."""
    blocks: int = 1
    """How many neighbouring blocks are patched together."""
    receivers: tuple[Receiver, ...] = ()
    """For path patching, the only inputs or the subspace that a patch may reach."""
    through_mlps: bool = False
    means: Mapping[Positions, Mapping[Units, Mean]] = field(default_factory=dict)
    """What parts are set to if the task has no counterfactuals."""
    to: str = "mean"
    """For one prompt, which has no mean, what they are set to instead."""

    @property
    def is_patched(self) -> bool:
        """Whether parts are taken from the other text, and not set to their means or only read."""
        return self.task.has_counterfactuals and self.method != "direct"

    @property
    def is_cross_fitted(self) -> bool:
        """Whether a part, a receiver or a given edit has a version for each fold."""
        named = [*(family.named for family in self.parts), *self.receivers, *self.given]
        return any(part.is_cross_fitted for part in named if isinstance(part, Signal | NamedEdit))

    def without(self, folds: Folds) -> "Sweep":
        """Return the sweep with the directions that were fitted without these folds."""
        return replace(
            self,
            parts=[
                Parts.of(family.named.without(folds)) if family.named else family
                for family in self.parts
            ],
            receivers=tuple(
                receiver.without(folds) if isinstance(receiver, Signal) else receiver
                for receiver in self.receivers
            ),
            given=[edit.without(folds) for edit in self.given],
        )

    @cached_property
    def components(self) -> pl.DataFrame:
        """A row for each part, with the columns component, kind and depth."""
        signals = (family.signal(index) for family in self.parts for index in range(family.count))
        rows: list[tuple] = [(signal.name, signal.kind, signal.site.depth) for signal in signals]
        if self.method == "direct":
            rows += [(name, "rest", None) for name in direct_names(self.parts)]
        return pl.DataFrame(rows, {"component": str, "kind": str, "depth": int}, orient="row")

    def with_means(self, task: Task) -> "Sweep":
        """Measure over the whole `task` any means that the sweep needs, and return it with them."""
        if self.is_patched or self.method == "direct":
            return self
        config = task.model_config
        # One fit stands for all folds here, since only the mean of the activations is wanted.
        sample = self.without((0, 0))._under_given(sample_of(task))
        firsts = Ablation(tuple(_sender(family.signal(0)) for family in self.parts), "mean")
        units = [*dict.fromkeys(firsts.units(config))]
        places = dict.fromkeys(place.mean_at for place in self.places)
        return replace(
            self, means={at: means_at(config.load(), sample, at, units) for at in places}
        )

    def has_place(self, rows: pl.DataFrame) -> np.ndarray:
        """Return a mask [prompt, place] of the places that each prompt has."""
        is_paired = self.is_patched and not self.task.is_own_counterfactual
        return np.stack([place.is_in(rows, self.role, is_paired) for place in self.places], axis=1)

    def effects(self, rows: pl.DataFrame) -> Iterator[tuple[np.ndarray, ...]]:
        """Compute every part's effect on these rows, some rows at a time.

        Yields:
            The indices of some rows, their effects [prompt, place, part], and their gaps [prompt].
            A gap is what a share is divided by. It is the change from swapping the whole prompt, or
            for direct effects the margin itself.
        """
        if self.method == "exact":
            cells = [*np.ndindex(len(self.places), len(self.components))]
            effects, gaps = self.exact(rows, cells)  # type: ignore[arg-type]
            yield np.arange(len(rows)), effects.reshape(len(rows), len(self.places), -1), gaps
            return
        prompts = self._prompts(rows)
        estimator = Estimator.of(prompts, self.metric, self.method, self.steps)
        model = estimator.model
        if self.method == "direct":
            readouts = [direct_effects(model, prompts, self.parts), estimator.metric]
        else:
            goals = [Goal.of_ablation(self._ablation((), place), prompts) for place in self.places]
            readouts = [estimator.of_parts(prompts, self.parts, goals)]
            if self.is_patched:
                readouts.append(estimator.gaps())
        waiting = list[tuple]()
        room = room_for(model.device, 1)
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
        """Patch each of these cells exactly.

        Returns:
            The effects [prompt, cell], and the gaps [prompt]. The gaps are 0 without
            counterfactuals.
        """
        prompts = self._prompts(rows)
        config = self.task.model_config
        touched = self._is_touched(prompts)[:, [place for place, _ in cells]]
        needed = [
            cell for cell, anywhere in zip(cells, touched.sum(0) > 0, strict=True) if anywhere
        ]
        edits = [self._edit(*cell) for cell in needed]
        swaps = [swapping_prompts(config, prompts.with_text)] if self.is_patched else []
        conditions = [INTACT, *(Condition("patch", (edit,)) for edit in (*edits, *swaps))]
        (values,) = measured(config, prompts, conditions, [self.metric])
        changes = (values[1:] - values[0]).astype(float)
        effects = np.zeros(touched.shape)
        effects[:, touched.any(0)] = changes[: len(edits)].T
        return effects * touched, changes[-1] if swaps else np.zeros(len(rows))

    def _prompts(self, rows: pl.DataFrame) -> Prompts:
        is_paired = self.is_patched or any(edit.reads_counterfactual for edit in self.given)
        return self._under_given(prompts_for(self.task, rows, [self.metric], self.role, is_paired))

    def _under_given(self, prompts: Prompts) -> Prompts:
        """Put the prompts under the given edits.

        The other texts get only the edits that do not read the counterfactual, since the rest would
        change nothing there.
        """
        plain, other = [e for e in self.given if not e.reads_counterfactual], prompts.other
        others = engine_edits(other.config, other, plain) if other else []
        prompts.read_under(engine_edits(prompts.config, prompts, self.given), others)
        return prompts

    def _is_touched(self, prompts: Prompts) -> np.ndarray:
        """Return a mask [prompt, place] that is false where a patch would change nothing."""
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
        means = self.means[place.mean_at] if self.to == "mean" else _NO_MEANS
        return Ablation(tuple(signals), self.to, means, at=place.at)

    def _edit(self, place: int, part: int) -> NamedEdit:
        """Build the edit that patches one part at one place, with any neighbours or receivers."""
        number = int(self._starts.searchsorted(part, "right")) - 1
        family = self.parts[number]
        signals = [family.signal(int(part - self._starts[number]))]
        if self.blocks > 1:
            first = family.site.depth - self.blocks // 2
            near = [
                other for other in self.parts if first <= other.site.depth < first + self.blocks
            ]
            signals = [other.signal(0) for other in near if other.kind == family.kind]
        ablation = self._ablation([*map(_sender, signals)], self.places[place])
        receivers = self.receivers
        if isinstance(family.named, SubspaceEdge):
            receivers = (family.named.receiver,)
        if not receivers:
            return ablation
        graph = Graph.of(self.task.model_config)
        return PathPatch(ablation, graph, receivers, self.through_mlps, at=ablation.at)

    @cached_property
    def _starts(self) -> np.ndarray:
        """For each family, the number of its first part among all the sweep's parts."""
        return np.cumsum([0, *(family.count for family in self.parts)])


_NO_MEANS: Mapping[Units, Mean] = {}


def _sender(signal: Signal) -> Signal:
    """Return what is ablated in order to patch a part: the part itself, or its subspace."""
    return signal.sender if isinstance(signal, SubspaceEdge) else signal


def _on_host(results: list[tuple[np.ndarray, Tensor, Tensor]]) -> tuple[np.ndarray, ...]:
    """Join the results of several batches, and bring them to the host in one transfer each."""
    members, *on_device = zip(*results, strict=True)
    return np.concatenate(members), *(torch.cat(parts).cpu().numpy() for parts in on_device)
