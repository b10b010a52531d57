"""Path patching: a sender's changed output reaches only some receivers (Wang et al., 2023)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from analysis.interventions.edits import Ablation, Edit
from analysis.interventions.graph import Graph
from analysis.tasks.documents import Documents
from ingest.model.engine.batches import from_first
from ingest.model.sites import HEAD_INPUTS, Part, Site

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine import edits as engine
    from ingest.model.engine.windows import Cells
    from ingest.model.language_model import Model


def receivers_after(graph: Graph, sender: Site, receivers: tuple[int, ...]) -> list[int]:
    """Keep the receivers that come late enough to read what is written at a site."""
    if sender.is_residual:
        written = 1 + sender.depth * (graph.heads + 1)
    else:
        is_attention = sender.part in (Part.HEADS, Part.ATTENTION)
        written = graph.writers_at(
            Site(sender.block, Part.HEADS if is_attention else Part.MLP)
        ).stop
    return [target for target in receivers if graph.reader_of(target).sources >= written]


@dataclass(frozen=True, eq=False)
class PathPatch(Edit):
    """Ablate one component, but let only some receivers see the change.

    Each receiver reads the intact residual, plus the change that the ablation makes to the sender's
    output. So no receiver sees what that change does by way of another receiver. Nothing before the
    receivers changes, and the model runs only from the first of them on.
    """

    sender: Ablation
    """The ablation of one component, whose change is sent."""
    graph: Graph
    receivers: tuple[int, ...]
    """The indices in `graph.targets` of the inputs that get the change."""
    through_mlps: bool
    """Whether the MLPs between pass the change on, while all other heads stay as they were."""

    @property
    def reads_counterfactual(self) -> bool:
        return self.sender.reads_counterfactual

    def engine_edits(self, model: Model, documents: Documents) -> list[engine.Edit]:
        from analysis.interventions.setting import Goal, setting
        from ingest.model.engine import edits as engine

        (signal,), graph = self.sender.signals, self.graph
        site = signal.site.all_heads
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
                own = cells.intact(site)
                moved = model.writing.moved(site, own, change(own, cells))
                mask = cells.window.mask(where)
                cells.notes[key] = first_mlp, moved if mask is None else moved * mask
            reached, moved = cells.notes[key]
            for block in range(reached, before if self.through_mlps else 0):
                x, usual = (cells.intact(Site(block, part)) for part in (Part.MLP_INPUT, Part.MLP))
                moved = moved + model.unhooked_mlp(block, x + moved) - usual
                cells.notes[key] = block + 1, moved
            return moved

        def receiving(target: int) -> engine.Edit:
            """Make the edit that gives one receiver its shifted input."""
            reader = graph.reader_of(target)
            head = target - reader.targets.start if reader.site.part in HEAD_INPUTS else None
            read = reader.site if head is None else Site(reader.site.block, Part.INPUT)
            between = range(first_mlp, reader.site.depth) if self.through_mlps else ()
            mlps = [Site(block, part) for block in between for part in (Part.MLP_INPUT, Part.MLP)]
            return engine.Edit(
                Site(reader.site.block, reader.site.part, head),
                lambda _, cells: cells.intact(read) + shift(cells, reader.site.depth),
                onward,
                (site,) if self.reads_counterfactual else (),
                is_pointwise=True,
                intact_sites=(site, read, *mlps),
                partners=(goal.partners,) if goal.partners else (),
            )

        return [*map(receiving, receivers_after(graph, site, self.receivers))]
