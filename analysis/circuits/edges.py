"""Estimate every edge's effect from one backward pass, and run a model with some edges patched."""

import numpy as np
import torch
from torch import Tensor

from analysis.circuits.graph import Graph, Reader
from analysis.tasks.prompts import Prompts
from ingest.model.engine.batches import differing
from ingest.model.engine.edits import Condition, Edit
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from ingest.model.sites import Part, Site
from ingest.model.writing import Writing

WEIGHT = 3
"""Each head has three copies of the residual, so a batch takes far more memory than usual."""


def _moved(writing: Writing, site: Site, x: Tensor, cells: Cells) -> Tensor:
    """[line, column, writer, d_model]: the counterfactual's writes at a site, less those of x."""
    other = cells.counterfactual(site)
    if site.part == Part.HEADS:
        return writing.head_differences(site, x, other)
    return (other - x)[:, :, None]


def edge_effects(model: Model, prompts: Prompts, graph: Graph) -> Readout:
    """[target, source], summed over the prompts: the source's change · the target's gradient."""
    writing, sites = model.writing, graph.writing_sites
    reading_sites = [reader.site for reader in graph.readers]

    def reduce(reading: Reading) -> Tensor:
        cells, window = reading.cells, reading.cells.window
        inside = reading.put(np.flatnonzero(window.of(reading.batch.mask(differing)) & window.real))
        changes = [
            _moved(writing, site, cells.intact(site), cells).flatten(0, 1)[inside] for site in sites
        ]
        moved = torch.cat(changes, dim=1)
        effects = moved.new_zeros(len(reading.conditions), *graph.exists.shape)
        for reader in graph.readers:
            gradients = (
                reading.gradient(reader.site)
                .flatten(1, 2)[:, inside]
                .unflatten(2, (-1, moved.shape[2]))
            )
            for of_copy, gradient in zip(effects, gradients, strict=True):
                of_copy[reader.targets, : reader.sources] = (
                    gradient @ moved[:, : reader.sources].mT
                ).sum(0)
        return effects

    return Readout(
        [],
        reduce,
        "batch",
        cell_sites=reading_sites,
        where=differing,
        gradient_of=prompts.margins(model),
        counterfactual_sites=sites,
        intact_sites=sites,
        weight=WEIGHT,
    )


def with_edges_patched(model: Model, graph: Graph, patched: np.ndarray) -> Condition:
    """Along each edge that is `patched` [edge], its target gets the counterfactual's write."""
    writing, weights = model.writing, np.zeros(graph.exists.shape, np.float32)
    weights[graph.exists] = patched

    def noting(site: Site) -> Edit:
        def note(x: Tensor, cells: Cells) -> Tensor:
            if "moved" not in cells.notes:
                shape = (*x.shape[:2], len(weights.T), model.checkpoint.d_model)
                cells.notes["moved"] = x.new_empty(shape)
            cells.notes["moved"][:, :, graph.writers_at(site)] = _moved(writing, site, x, cells)
            return x

        return Edit(site, note, differing, (site,))

    def reading(reader: Reader) -> Edit:
        def change(x: Tensor, cells: Cells) -> Tensor:
            chosen = cells.constant(weights)[reader.targets, : reader.sources]
            with torch.autocast(x.device.type, enabled=False):
                return x + (chosen @ cells.notes["moved"][:, :, : reader.sources]).flatten(2)

        return Edit(reader.site, change, differing)

    return [*map(noting, graph.writing_sites), *map(reading, graph.readers)]


def with_nodes_patched(graph: Graph, patched: np.ndarray) -> Condition:
    """Each head and MLP that is `patched` [node] gives the counterfactual's output."""

    def patching(site: Site, chosen: np.ndarray) -> Edit:
        def change(x: Tensor, cells: Cells) -> Tensor:
            mask = cells.constant(chosen).repeat_interleave(x.shape[-1] // len(chosen))
            return torch.where(mask, cells.counterfactual(site), x)

        return Edit(site, change, differing, (site,))

    with_embedding = np.append(False, patched)
    by_site = {site: with_embedding[graph.writers_at(site)] for site in graph.writing_sites[1:]}
    return [patching(site, chosen) for site, chosen in by_site.items() if chosen.any()]
