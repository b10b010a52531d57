"""The edges among some units on a whole task, as in Marks et al. (2025).

An edge's weight estimates what patching its source does to the metric by way of its target: the
source's change, times the gradient of the target over the paths that pass no other unit, times the
metric's gradient at the target. It is summed over positions.
"""

from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.graphs.cuts import Cut, Linearised, leaves_of, total_gradients
from analysis.graphs.unit_sets import names_of
from analysis.interventions.metrics import Metric
from analysis.signals.units import Units
from analysis.tasks.documents import Prompts
from ingest.model.engine.gradients import gradients_of, targets_at_a_time
from ingest.model.engine.windows import Cells
from ingest.model.sites import Site


def summed_edges(
    prompts: Prompts, metric: Metric, kept: Mapping[Units, np.ndarray]
) -> pl.DataFrame:
    """Sum the edges over some prompts, and give the columns source, target and weight.

    Args:
        prompts: The prompts, with their counterfactuals.
        metric: The metric, which is the target `logits`.
        kept: For every set of units, in the order of the pass, the mask of those whose edges are
            wanted. An error may be a source, but is no target, and so is the embedding.
    """
    linearised = Linearised(prompts, [*kept])
    first = linearised.model.checkpoint.site(0)
    sites = [first, *(site for units in kept for site in units.sites)]
    readout = metric.readout(linearised.model, prompts)
    weights = linearised.run(readout, partial(_of_batch, first, kept), sites).numpy()
    named = [names_of(units, np.flatnonzero(mask).tolist()) for units, mask in kept.items()]
    sources = pl.concat([pl.Series(["embedding"]), *named]).rename("source")
    targets = [name for name in sources[1:] if not name.startswith("error:")]
    rows = pl.DataFrame({"target": [*targets, "logits"]})
    rows = rows.join(sources.to_frame(), how="cross", maintain_order="left_right")
    return rows.select("source", "target", weight=pl.Series(weights.ravel()))


def _of_batch(
    first: Site, kept: Mapping[Units, np.ndarray], cuts: list[Cut], metric: Tensor, cells: Cells
) -> Tensor:
    """Compute the edges [target, source] of one batch."""
    # For each cut: its kept units, how far patching would move those, and how far its whole vector.
    no_units, embedding = cells.window.put(np.zeros(0, int)), cast(Tensor, cuts[0].whole)
    moves: list[tuple[Tensor, Tensor, Tensor | None]] = [
        (no_units, cuts[0].values, cells.counterfactual(first) - embedding)
    ]
    for cut, (units, mask) in zip(cuts[1:], kept.items(), strict=True):
        count, other = len(cut.rows), units.with_error(cells.counterfactual)
        index = cells.window.put(np.flatnonzero(mask[:count]))
        error = other[..., count:] - cast(Tensor, cut.whole) if mask[count:].any() else None
        moves.append((index, (other[..., :count] - cut.values)[..., index], error))
    width = 1 + sum(int(mask.sum()) for mask in kept.values())

    def into(targets: Tensor, level: int) -> Tensor:
        parts, gradients = [], gradients_of(targets, leaves_of(cuts[:level]))
        for cut, (index, moved, whole), gradient in zip(cuts, moves, gradients, strict=False):
            parts.append((cut.toward_units(gradient, index) * moved).sum((1, 2)))
            if whole is not None:
                parts.append(gradient.flatten(1) @ whole.reshape(-1, 1))
        edges = torch.cat(parts, 1)
        return torch.nn.functional.pad(edges, (0, width - edges.shape[1]))

    rows, size = [into(metric, len(cuts))], targets_at_a_time(leaves_of(cuts))
    for level, (gradient,) in total_gradients(cuts, metric):
        chunks = filter(len, moves[level][0].split(size))
        rows[:0] = [into(cuts[level].weighted(n, gradient[..., n]), level) for n in chunks]
    return torch.cat(rows)
