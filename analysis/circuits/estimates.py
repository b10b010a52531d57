"""Estimate the effects of patching many parts from one backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from analysis.circuits.parts import Parts
from analysis.interventions.edges import HEAD_COPIES
from analysis.interventions.graph import Graph, Reader
from analysis.interventions.metrics import Metric
from analysis.interventions.setting import Goal
from analysis.tasks.documents import Prompts
from ingest.model.engine import batches
from ingest.model.engine.edits import Edit, EditList
from ingest.model.engine.readouts import Reading, Readout, of_counterfactual
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from ingest.model.sites import HEAD_INPUTS, HEAD_VECTORS, Part, Site

PIECES, FEWEST_CELLS = 8, 16
"""A batch's cells get their edges in so many pieces, since each needs every writer's output."""


@dataclass(frozen=True)
class Estimator:
    """Builds the conditions and readouts that estimate the effects of patching.

    A part's estimated effect is the change that patching would make to its activations, times the
    metric's gradient there. The three methods differ in which gradient they take.
    """

    model: Model
    metric: Readout
    method: str
    """It is attribution, relevance or integrated."""
    steps: int
    """The number of gradients that the method integrated averages."""
    other: Model | None = None
    """The model that reads the counterfactuals, if it is another."""

    @classmethod
    def of(cls, prompts: Prompts, metric: Metric, method: str, steps: int) -> "Estimator":
        model = prompts.config.load()
        other = prompts.other.config.load() if prompts.other and prompts.task.versus else None
        return cls(model, metric.readout(model, prompts), method, steps, other)

    @property
    def conditions(self) -> list[EditList]:
        """The conditions under which gradients are taken. The caller averages over them.

        For integrated, they are the midpoints of `steps` equal steps from the prompt's embeddings
        to the counterfactual's. Two models may have the same embeddings, so between them the
        residual takes those steps at every depth. The other methods use only the intact model.
        """
        if self.method != "integrated":
            return [[]]
        shares = [(n + 0.5) / self.steps for n in range(self.steps)]
        if self.other is None:
            return [[self._towards_counterfactual(share)] for share in shares]
        depths = range(self.model.checkpoint.n_layers + 1)
        return [[self._between_models(depth, share) for depth in depths] for share in shares]

    def _between_models(self, depth: int, share: float) -> Edit:
        """Make the edit that puts the residual between the two models', and lets gradients pass."""
        site = self.model.checkpoint.site(depth)

        def change(x: Tensor, cells: Cells) -> Tensor:
            return x + (cells.intact(site).lerp(cells.counterfactual(site), share) - x).detach()

        return Edit(
            site, change, batches.differing, (site,), is_pointwise=True, intact_sites=(site,)
        )

    def _towards_counterfactual(self, share: float) -> Edit:
        """Make the edit that moves the embeddings this share of the way to the counterfactual's."""
        site = self.model.checkpoint.site(0)

        def change(x: Tensor, cells: Cells) -> Tensor:
            return x.lerp(cells.counterfactual(site), share)

        return Edit(site, change, batches.differing, (site,), is_pointwise=True)

    def _with_gradient(self, readout: Readout) -> Readout:
        """Let a readout see the metric's gradient, and ask for the runs that the metric needs."""
        return replace(
            readout,
            gradient_of=self.metric,
            is_relevance=self.method == "relevance",
            counterfactual_sites=[*readout.counterfactual_sites, *self.metric.counterfactual_sites],
            intact_sites=[*readout.intact_sites, *self.metric.intact_sites],
        )

    def of_parts(self, prompts: Prompts, parts: Sequence[Parts], goals: Sequence[Goal]) -> Readout:
        """Build the readout of each part's estimated effect, as [passage, place, part].

        There is a goal for each place. It has the place's positions, and the values that the parts
        would be set to.
        """
        sites = [*dict.fromkeys(family.site for family in parts)]
        earlier = [site for family in parts for site in family.units.earlier_sites]
        is_edited = self.method == "integrated"
        wheres = [prompts.where(goal.ablation.at) for goal in goals]
        alike: dict[tuple, list[int]] = {}
        for place, goal in enumerate(goals):
            alike.setdefault((goal.partners, id(goal.ablation.means)), []).append(place)
        order = np.argsort([place for places in alike.values() for place in places])

        def reduce(reading: Reading) -> Tensor:
            cells, window, batch = reading.cells, reading.cells.window, reading.batch
            masks = np.stack([window.of(batch.mask(where)) & window.real for where in wheres], 1)
            weights = [
                reading.put(masks[:, places].astype(np.float32)) for places in alike.values()
            ]
            by_part = []
            for family in parts:
                x = cells.intact(family.site) if is_edited else reading.everywhere(family.site)[0]
                gradient, given = reading.gradient(family.site), cells
                for site in family.units.earlier_sites:
                    given = cells.presenting(site, cells.intact(site))
                by_place = [
                    weight @ family.effects(x, gradient, goals[places[0]], given, self.model.heads)
                    for weight, places in zip(weights, alike.values(), strict=True)
                ]
                by_part.append(torch.cat(by_place, dim=2))
            by_line = torch.cat(by_part, dim=-1)[:, :, cells.constant(order)]
            summed = by_line.new_zeros(len(by_line), len(batch), *by_line.shape[2:])
            return summed.index_add_(1, reading.put(window.lines), by_line)

        def needed(batch: batches.Batch) -> np.ndarray:
            """Choose the cells to read. A partner may lie anywhere, so it needs them all."""
            is_paired = any(goal.partners for goal in goals)
            return batch.real if is_paired else np.any([*map(batch.mask, wheres)], axis=0)

        readout = Readout(
            [],
            reduce,
            "passage",
            cell_sites=sites,
            where=needed,
            counterfactual_sites=[*sites, *earlier]
            if goals[0].ablation.reads_counterfactual
            else (),
            intact_sites=[*sites, *earlier] if is_edited else earlier,
            weight=max(1, sum(family.count for family in parts) / 50_000),
        )
        return self._with_gradient(readout)

    def of_edges(self, graph: Graph) -> Readout:
        """Build the readout of each edge's estimated effect, summed over the prompts.

        It gives [target, source]: the change in the source's output, times the gradient at the
        target.
        """
        model, sites, width = self.model, graph.writing_sites, self.model.checkpoint.d_model
        wholes = [reader for reader in graph.readers if reader.site.part not in HEAD_INPUTS]
        queries = [reader for reader in graph.readers if reader.site.part == Part.QUERY_INPUT]

        def moved_at(site: Site, x: Tensor, other: Tensor) -> Tensor:
            """[cell, writer, d_model]: the counterfactual's writes, less the prompt's."""
            if site.part == Part.HEADS:
                return model.writing.head_differences(site, x, other)
            return (other - x)[:, None]

        def of_some(reading: Reading, copy: int, chosen: Tensor) -> Tensor:
            """Sum the effects [target, source] in one condition, over some of the cells."""

            def at(x: Tensor) -> Tensor:
                return x.flatten(0, 1)[chosen]

            moved = chosen.new_empty(len(chosen), len(graph.writers), width, dtype=torch.float32)
            for site in sites:
                x, other = at(reading.cells.intact(site)), at(reading.cells.counterfactual(site))
                moved[:, graph.writers_at(site)] = moved_at(site, x, other)
            effects = moved.new_zeros(graph.exists.shape)

            def add(reader: Reader, gradient: Tensor) -> None:
                targets = slice(first := reader.targets.start, first + gradient.shape[1])
                effects[targets, : reader.sources] = (gradient @ moved[:, : reader.sources].mT).sum(
                    0
                )

            for reader in wholes:
                add(reader, at(reading.gradient(reader.site)[copy])[:, None])
            for block, reader in enumerate(queries):
                x = at(reading.everywhere(Site(block, Part.INPUT))[copy])
                gradients = [at(reading.gradient(Site(block, part))[copy]) for part in HEAD_VECTORS]
                with model.hooked([], gradients=True):
                    gradient = model.stepper.toward_head_inputs(block, x, gradients)
                add(reader, gradient)
            return effects

        def reduce(reading: Reading) -> Tensor:
            window = reading.cells.window
            differs = window.of(reading.batch.mask(batches.differing)) & window.real
            size = max(FEWEST_CELLS, -(-differs.size // PIECES))
            pieces = reading.put(np.flatnonzero(differs)).split(size)
            copies = range(len(reading.conditions))
            totals = [sum(of_some(reading, n, piece) for piece in pieces) for n in copies]
            return torch.stack(totals)  # type: ignore[arg-type]

        parts = (Part.INPUT, *HEAD_VECTORS)
        of_heads = [Site(block, part) for block in range(graph.blocks) for part in parts]
        readout = Readout(
            [],
            reduce,
            "batch",
            cell_sites=[*of_heads, *(reader.site for reader in wholes)],
            where=batches.differing,
            counterfactual_sites=sites,
            intact_sites=sites,
            held=(len(graph.writers) + 3 * HEAD_COPIES * graph.heads) * width // PIECES,
        )
        return self._with_gradient(readout)

    def gaps(self) -> Readout:
        """Build the readout of each prompt's gap: its counterfactual's metric less its own.

        This adds no pass to a run that reads the counterfactual's activations anyway.
        """
        final = self.model.final
        is_edited = self.method == "integrated"
        theirs = of_counterfactual(self.metric, self.other or self.model)

        def reduce(reading: Reading) -> Tensor:
            ours = reading
            if is_edited:
                rows = reading.cells.intact(final)[reading.cells.window.rows][None]
                ours = replace(reading, at_rows={final: rows})
            return theirs.reduce(reading) - self.metric.reduce(ours)

        intact = [final] if is_edited else []
        return Readout(
            [final], reduce, "passage", counterfactual_sites=[final], intact_sites=intact
        )
