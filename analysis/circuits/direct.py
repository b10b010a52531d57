"""Direct effects: what each part adds to the margin itself, with the final norm's scale fixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from analysis.circuits.parts import Parts
from analysis.interventions.answers import Predictions
from analysis.interventions.edits import Ablation
from analysis.interventions.setting import Goal
from analysis.tasks.documents import Prompts
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.language_model import Model
from ingest.model.sites import Part, Site

_REMOVED = Goal(Ablation((), "zero"), None)


def direct_names(parts: Sequence[Parts]) -> list[str]:
    """Name the extra terms that make the direct effects of these parts sum to the margin.

    `direct_effects` gives them after the parts themselves, in this order.
    """
    listed = {family.kind for family in parts}
    names = []
    if listed - {"residual", "latents", "named"}:
        names += ["embedding", "final biases", "softmax"]
    wholes = {family.site.depth for family in parts if family.kind == "attention"}
    if any(family.kind == "heads" and family.site.depth not in wholes for family in parts):
        names.append("attention biases")
    if "neurons" in listed and "mlps" not in listed:
        names.append("mlp biases")
    return names


def direct_effects(model: Model, prompts: Prompts, parts: Sequence[Parts]) -> Readout:
    """Build the readout of what each part adds to each prompt's margin.

    It gives [passage, 1, part], where the middle axis is a sweep's one place. The terms of
    `direct_names` follow the parts.
    """
    writing = model.writing
    extras = direct_names(parts)
    first = model.checkpoint.site(0)
    outputs = {Part.HEADS: Part.ATTENTION, Part.NEURONS: Part.MLP}

    def output_of(family: Parts) -> Site:
        return replace(family.site, part=outputs.get(family.site.part, family.site.part))  # type: ignore[call-overload]

    def reduce(reading: Reading) -> Tensor:
        batch = reading.batch
        (final,) = reading.at(model.final)
        seen = Predictions.of(prompts, reading)
        steps = seen.steps
        logprobs = seen.members[0][0]
        # Each member of a list counts by its share of the list's probability.
        signs = reading.put(np.array([[1], [-1]], np.float32))
        weights = (logprobs.softmax(-1).nan_to_num() * signs).flatten()[reading.put(steps.slots)]
        rows = reading.put(steps.rows)
        lines = reading.put(batch.row_lines)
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
            cells = reading.cells.presenting(family.units.reads, reading.at(family.units.reads)[0])
            columns.append(-family.effects(x, pulled, _REMOVED, cells, model.heads))
            if name := {"heads": "attention biases", "neurons": "mlp biases"}.get(family.kind):
                extra[name] = extra[name] + of_whole(output_of(family)) - columns[-1].sum(1)
        by_row = torch.cat([*columns, *(extra[name][:, None] for name in extras)], dim=1)
        by_line = by_row.new_zeros(len(batch), by_row.shape[1]).index_add_(0, lines, by_row)
        if "softmax" in extras:
            by_line[:, extras.index("softmax") - len(extras)] += seen.contest.margin[0]
        return by_line[None, :, None]

    sites = [site for family in parts for site in (*family.units.sites, output_of(family))]
    return Readout([first, model.final, *sites], reduce, "passage")
