"""Ablate edges: a receiver reads the residual as if its senders had written something else."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from analysis.interventions.graph import Graph, Reader
from analysis.interventions.setting import Goal
from analysis.signals.units import Units
from ingest.model.engine import batches
from ingest.model.engine.edits import Edit
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from ingest.model.sites import Part, Site

HEAD_COPIES = 6
"""While one block's heads get their inputs, each has about so many copies of the residual."""


def edge_edits(
    model: Model, graph: Graph, ablated: np.ndarray, goal: Goal, where: batches.Mask
) -> tuple[list[Edit], list[Edit]]:
    """Build the engine edits that ablate some edges.

    An edit at each sender records its *shift*, which is the goal's output less the sender's output
    in this run. An edit at each receiver adds the shifts of its ablated edges to what it reads.

    Args:
        model: The loaded model.
        graph: Its nodes and edges.
        ablated: A mask [target, source] of the edges to ablate.
        goal: Gives the outputs that take the place of the senders' own.
        where: The positions at which the edges are ablated.

    Returns:
        The edits at the receivers, and the edits at the senders.
    """
    writing = model.writing
    senders = np.flatnonzero(ablated.any(0))
    weights = ablated[:, senders].astype(np.float32)
    key = object()
    slots = {
        site: slice(*senders.searchsorted([writers.start, writers.stop]))
        for site in graph.writing_sites
        if ablated[:, (writers := graph.writers_at(site))].any()
    }
    # Behind a norm of their sum, what some heads write depends on the others.
    normed = [site for site in slots if site.part == Part.HEADS and writing.has_output_norm(site)]
    linear = weights.copy()
    for site in normed:
        linear[:, slots[site]] = 0
    linked = {"is_pointwise": True, "shares_notes": True}

    def noting(site: Site) -> Edit:
        """Make the edit that records the shifts of a site's senders, and changes nothing."""
        heads = senders[slots[site]] - graph.writers_at(site).start

        def note(x: Tensor, cells: Cells) -> Tensor:
            if key not in cells.notes:
                cells.notes[key] = x.new_empty(*x.shape[:2], len(senders), model.checkpoint.d_model)
            gap = goal.of(Units(site), x, cells) - x
            if site.part == Part.HEADS:
                shifts = writing.projected_heads(site, gap, cells.constant(heads))
            else:
                shifts = gap[:, :, None]
            cells.notes[key][:, :, slots[site]], cells.notes[key, site] = shifts, x
            return x

        other = (site,) if goal.ablation.reads_counterfactual else ()
        partners = (goal.partners,) if goal.partners else ()
        return Edit(site, note, where, other, partners=partners, **linked)  # type: ignore[arg-type]

    def reading(reader: Reader) -> Edit:
        """Make the edit that adds the recorded shifts to the inputs at one site."""
        count = senders.searchsorted(reader.sources)
        behind_norms = [site for site in normed if weights[reader.targets, slots[site]].any()]

        def change(x: Tensor, cells: Cells) -> Tensor:
            shifts = cells.notes[key]
            with torch.autocast(x.device.type, enabled=False):
                total = cells.constant(linear)[reader.targets, :count] @ shifts[:, :, :count]
                for site in behind_norms:
                    written = (
                        cells.constant(weights)[reader.targets, slots[site]]
                        @ shifts[:, :, slots[site]]
                    )
                    total = total + writing.through_output_norm(
                        site, cells.notes[key, site], written
                    )
            return x + total.flatten(2)

        return Edit(reader.site, change, where, **linked)  # type: ignore[arg-type]

    readers = [reader for reader in graph.readers if ablated[reader.targets].any()]
    receiving, held = [*map(reading, readers)], len(senders) + HEAD_COPIES * model.heads
    receiving[:1] = [replace(edit, held=held * model.checkpoint.d_model) for edit in receiving[:1]]
    return receiving, [*map(noting, slots)]
