"""Each prompt's effects of patching: exactly, from gradients, or directly on the margin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from analysis.circuits.parts import Parts
from analysis.signals.signal import Signal
from analysis.signals.values import set_level
from analysis.tasks.means import Mean, set_to_mean
from analysis.tasks.prompts import Prompts
from ingest.model.engine import batches
from ingest.model.engine.edits import Condition, Edit
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from ingest.model.sites import Part, Site

Place = int | None
"""Counts from the prompt's end, where 1 is its last token. 0 stands for all the answers' tokens,
and None for every position at once."""


@lru_cache(maxsize=1024)
def positions_at(place: Place, patched: bool) -> batches.Positions:
    """Where a patch can change anything. `patched` says that there is a counterfactual."""

    def where(batch: batches.Batch) -> np.ndarray:
        mask = batch.mask(batches.differing) if patched else batch.positions >= 0
        from_end = (batch.prompt_lengths[:, None] - batch.positions).clip(0)
        return mask if place is None else mask & (from_end == place)

    return where


def exact_effects(
    model: Model,
    prompts: Prompts,
    patches: Sequence[tuple[Signal, Place]],
    means: dict[Signal, Mean] | None,
) -> np.ndarray:
    """[prompt, patch]. With `means`, a part is set to its mean, and not to the counterfactual's."""
    whole = batches.Batch(prompts.passages, np.arange(len(prompts.passages)), model.bos)
    wheres = [positions_at(place, means is None) for _, place in patches]
    touched = np.stack([whole.mask(where).any(1) for where in wheres], axis=1)
    conditions = [
        [set_level(signal, None, where)]
        if means is None
        else set_to_mean(signal, means[signal], where)
        for (signal, _), where, anywhere in zip(patches, wheres, touched.T, strict=True)
        if anywhere.any()
    ]
    (margins,) = model.collect(prompts.passages, [[], *conditions], [prompts.margins(model)])
    effects = np.zeros(touched.shape)
    effects[:, touched.any(0)] = (margins[1:] - margins[0]).T.numpy()
    return effects * touched


def towards_counterfactual(model: Model, share: float) -> Edit:
    """Move the embedding this share of the way to the counterfactual's."""
    site = model.checkpoint.site(0)

    def change(x: Tensor, cells: Cells) -> Tensor:
        return x.lerp(cells.counterfactual(site), share)

    return Edit(site, change, batches.differing, (site,))


def gradient_conditions(model: Model, steps: int | None) -> list[Condition]:
    """The intact model, or the midpoints of so many steps towards the counterfactual."""
    if not steps:
        return [[]]
    return [[towards_counterfactual(model, (step + 0.5) / steps)] for step in range(steps)]


@dataclass(frozen=True)
class Estimator:
    """(other activation − own) · the margin's gradient, for all parts from one backward pass."""

    parts: Sequence[Parts]
    places: Sequence[Place]
    steps: int | None
    means: dict[Parts, Mean] | None
    """Of each family's `coordinates`, if the task has no counterfactual."""

    def readout(self, model: Model, prompts: Prompts) -> Readout:
        """[passage, place, part], under each of `gradient_conditions`."""
        sites = list(dict.fromkeys(parts.site for parts in self.parts))
        count = sum(parts.count for parts in self.parts)
        return Readout(
            [],
            self._reduce,
            "passage",
            cell_sites=sites,
            where=positions_at(None, self.means is None),
            gradient_of=prompts.margins(model),
            counterfactual_sites=sites if self.means is None else (),
            intact_sites=sites if self.steps else (),
            weight=max(1, count / 50_000),
        )

    def _reduce(self, reading: Reading) -> Tensor:
        window, batch, patched = reading.cells.window, reading.batch, self.means is None
        masks = [
            window.of(batch.mask(positions_at(place, patched))) & window.real
            for place in self.places
        ]
        weights = reading.put(np.stack(masks, axis=1).astype(np.float32))
        by_part = []
        for parts in self.parts:
            own = (
                reading.cells.intact(parts.site)
                if self.steps
                else reading.everywhere(parts.site)[0]
            )
            moved = self._goal(parts, reading) - parts.coordinates(own)
            by_part.append(weights @ parts.effects(moved, reading.gradient(parts.site), own))
        by_line = torch.cat(by_part, dim=-1)
        summed = by_line.new_zeros(len(by_line), len(batch), *by_line.shape[2:])
        return summed.index_add_(1, reading.put(window.lines), by_line)

    def _goal(self, parts: Parts, reading: Reading) -> Tensor:
        cells = reading.cells
        if self.means is None:
            return parts.coordinates(cells.counterfactual(parts.site))
        mean = self.means[parts]
        present = [cells.constant(value) for value in (mean.first, mean.rest) if value is not None]
        first, rest = present[0], present[-1]
        return torch.where(
            reading.put(cells.window.of(reading.batch.steps)[..., None] == 0), first, rest
        )


def direct_names(parts: Sequence[Parts]) -> list[str]:
    """What `direct_effects` gives after the parts themselves, so that all sum to the margin."""
    listed = {family.kind for family in parts}
    names = ["embedding", "final biases", "softmax"] if listed - {"residual", "latents"} else []
    names += ["attention biases"] * ("heads" in listed and "attention" not in listed)
    return names + ["mlp biases"] * ("neurons" in listed and "mlps" not in listed)


def direct_effects(model: Model, prompts: Prompts, parts: Sequence[Parts]) -> Readout:
    """[passage, 1, part], and then those of `direct_names`."""
    writing, extras, first = model.writing, direct_names(parts), model.checkpoint.site(0)
    outputs = {Part.HEADS: Part.ATTENTION, Part.NEURONS: Part.MLP}

    def output_of(family: Parts) -> Site:
        return replace(family.site, part=outputs.get(family.site.part, family.site.part))  # type: ignore[call-overload]

    def reduce(reading: Reading) -> Tensor:
        batch, (final,) = reading.batch, reading.at(model.final)
        steps, logprobs = prompts.steps(batch), prompts.member_logprobs(model, reading)[0][0]
        # Each member of a list counts by its share of the list's probability.
        signs = reading.put(np.array([[1], [-1]], np.float32))
        weights = (logprobs.softmax(-1).nan_to_num() * signs).flatten()[reading.put(steps.slots)]
        rows, lines = reading.put(steps.rows), reading.put(batch.row_lines)
        directions, constants = writing.toward_logits(
            final[rows], reading.put(steps.tokens)[:, None]
        )
        toward = torch.zeros_like(final).index_add_(0, rows, directions[:, 0] * weights[:, None])
        constant = final.new_zeros(len(final)).index_add_(0, rows, constants[:, 0] * weights)

        def of_whole(site: Site) -> Tensor:
            return (reading.at(site)[0] * toward).sum(1)

        columns = []
        extra = {"embedding": of_whole(first), "final biases": constant}
        extra |= dict.fromkeys(("attention biases", "mlp biases"), 0 * constant)
        extra["softmax"] = -of_whole(model.final) - constant
        for family in parts:
            x = reading.at(family.site)[0]
            pulled = writing.pulled_back(family.site, x, toward)
            columns.append(family.effects(family.coordinates(x), pulled, x))
            if name := {"heads": "attention biases", "neurons": "mlp biases"}.get(family.kind):
                extra[name] = extra[name] + of_whole(output_of(family)) - columns[-1].sum(1)
        by_row = torch.cat([*columns, *(extra[name][:, None] for name in extras)], dim=1)
        by_line = by_row.new_zeros(len(batch), by_row.shape[1]).index_add_(0, lines, by_row)
        if "softmax" in extras:
            sides = logprobs.logsumexp(-1)
            margin = sides[:, 0] - sides[:, 1] if prompts.has_foils else sides[:, 0]
            by_line[:, extras.index("softmax") - len(extras)] += margin
        return by_line[None, :, None]

    sites = [site for family in parts for site in (family.site, output_of(family))]
    return Readout([first, model.final, *sites], reduce, "passage")
