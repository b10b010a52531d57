"""Path patching: a sender's changed output reaches only some receivers (Wang et al., 2023).

Either end of a path may be a direction or a subspace of the residual stream. Paths into one show
which parts write it, and paths out of one show which parts read it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from analysis.interventions.edits import Ablation, NamedEdit
from analysis.interventions.graph import Graph
from analysis.signals.signal import Direction, Folds, Signal, Subspace
from analysis.tasks.documents import Documents
from ingest.model.engine.batches import from_first
from ingest.model.sites import HEAD_INPUTS, Part, Site
from store.files import json_digest

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine import edits as engine
    from ingest.model.engine.windows import Cells
    from ingest.model.language_model import Model


Receiver = int | Signal
"""An index in `Graph.targets`, or a direction or subspace of the residual stream."""


@dataclass(frozen=True)
class SubspaceEdge(Signal):
    """What one later input reads of a direction or subspace. The edge's site is that input."""

    kind = "edge"
    sender: Signal
    receiver: int
    """The input's index in `Graph.targets`."""

    @cached_property
    def meaning(self) -> str:
        return json_digest([self.sender.meaning, self.receiver])

    @property
    def is_cross_fitted(self) -> bool:
        return self.sender.is_cross_fitted

    def without(self, folds: Folds) -> Self:
        return replace(self, sender=self.sender.without(folds))


def is_in_residual(signal: Signal) -> bool:
    """Whether it is a direction or a subspace of the residual stream."""
    return isinstance(signal, Direction | Subspace) and signal.site.is_residual


def receivers_after(graph: Graph, sender: Site, receivers: Iterable[Receiver]) -> list[Receiver]:
    """Keep the receivers that come late enough to read what is written at a site."""
    if sender.is_residual:
        written = graph.writers_before(sender.depth)
    else:
        part = Part.HEADS if sender.part in (Part.HEADS, Part.ATTENTION) else Part.MLP
        written = graph.writers_at(Site(sender.block, part)).stop

    def writers_read(receiver: Receiver) -> int:
        if isinstance(receiver, Signal):
            return graph.writers_before(receiver.site.depth)
        return graph.reader_of(receiver).sources

    return [receiver for receiver in receivers if writers_read(receiver) >= written]


@dataclass(frozen=True, eq=False)
class PathPatch(NamedEdit):
    """Ablate one component, but let only some receivers see the change.

    Each receiver reads the intact residual, plus the change that the ablation makes to the sender's
    output. So no receiver sees what that change does by way of another receiver. Nothing before the
    receivers changes, and the model runs only from the first of them on.
    """

    sender: Ablation
    """The ablation of one component, whose change is sent."""
    graph: Graph
    receivers: tuple[Receiver, ...]
    """The inputs that get the change, or else one subspace, which gets its own part of it."""
    through_mlps: bool
    """Whether the MLPs between pass the change on, while all other heads stay as they were."""

    @property
    def reads_counterfactual(self) -> bool:
        return self.sender.reads_counterfactual

    def engine_edits(self, model: Model, documents: Documents) -> list[engine.Edit]:
        import torch

        from analysis.interventions.setting import Goal, orthonormal, rows_of, setting
        from ingest.model.engine import edits as engine

        (signal,), graph = self.sender.signals, self.graph
        site, units = signal.site.all_heads, signal.units
        where = documents.where(self.sender.at)
        onward = from_first(where)
        goal = Goal.of_ablation(self.sender, documents)
        change = setting([(signal, goal)], model.site_widths([site.name])[site.name], model.heads)
        is_mlp = site.part in (Part.MLP, Part.NEURONS)
        skips_own_mlp = is_mlp or (graph.parallel_mlp and not site.is_residual)
        first_mlp = site.depth + 1 if skips_own_mlp else site.depth

        def shift(cells: Cells, before: int) -> Tensor:
            """Compute how far the residual [line, column, d_model] has moved before a block's MLP.

            The result is kept, so that the next receiver goes on from that block.
            """
            key = self, cells.window
            if key not in cells.notes:
                intact = cells.intact(site)
                given = cells.presenting(units.reads, cells.intact(units.reads))
                moved = model.writing.moved(site, intact, change(intact, given))
                mask = cells.window.mask(where)
                cells.notes[key] = first_mlp, moved if mask is None else moved * mask
            reached, moved = cells.notes[key]
            for block in range(reached, before if self.through_mlps else 0):
                x, usual = (cells.intact(Site(block, part)) for part in (Part.MLP_INPUT, Part.MLP))
                moved = moved + model.unhooked_mlp(block, x + moved) - usual
                cells.notes[key] = block + 1, moved
            return moved

        def edit_at(target: Site, received: engine.Change, *read: Site) -> engine.Edit:
            between = range(first_mlp, target.depth) if self.through_mlps else ()
            mlps = [Site(block, part) for block in between for part in (Part.MLP_INPUT, Part.MLP)]
            return engine.Edit(
                target,
                received,
                onward,
                units.sites if self.reads_counterfactual else (),
                is_pointwise=True,
                intact_sites=(*units.sites, *read, *mlps),
                partners=(goal.partners,) if goal.partners else (),
            )

        def into_input(target: int) -> engine.Edit:
            """Make the edit that gives one head, MLP or the logits its shifted input."""
            reader = graph.reader_of(target)
            head = target - reader.targets.start if reader.site.part in HEAD_INPUTS else None
            read = reader.site if head is None else Site(reader.site.block, Part.INPUT)
            return edit_at(
                Site(reader.site.block, reader.site.part, head),
                lambda _, cells: cells.intact(read) + shift(cells, reader.site.depth),
                read,
            )

        def into_subspace(subspace: Signal) -> engine.Edit:
            """Make the edit that adds to the residual the part of the shift in a subspace."""
            basis = orthonormal(rows_of(subspace, model.checkpoint.d_model))

            def received(x: Tensor, cells: Cells) -> Tensor:
                rows, moved = cells.constant(basis), shift(cells, subspace.site.depth)
                with torch.autocast(x.device.type, enabled=False):
                    return x + moved.float() @ rows.T @ rows

            return edit_at(subspace.site, received)

        return [
            into_subspace(receiver) if isinstance(receiver, Signal) else into_input(receiver)
            for receiver in receivers_after(graph, site, self.receivers)
        ]
