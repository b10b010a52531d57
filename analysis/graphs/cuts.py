"""Make a model linear between the nodes of a graph, without changing its forward pass.

Attention patterns become constants, and the rules of `relevance.py` apply. Wherever nodes write,
the backward pass is *cut*: it ends there, except for what bypasses the nodes, such as a
transcoder's skip. A gradient at a cut is then the sum over the paths that pass no other node.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from analysis.dictionary.stored import on_device
from analysis.interventions.applying import engine_edits
from analysis.interventions.edits import Ablation, NamedEdit
from analysis.interventions.setting import Goal, latents_by_goal
from analysis.signals.units import Units
from analysis.tasks.documents import Prompts
from ingest.model.engine.edits import Edit, EditList
from ingest.model.engine.gradients import gradients_of
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.engine.windows import Cells
from ingest.model.relevance import with_gradient_of
from ingest.model.sites import Part, Site

_CUTS = "cuts"
"""The key in `Cells.notes` of the list of a pass's cuts."""


@dataclass(frozen=True)
class Cut:
    """The nodes at one site, as one pass saw them. The first cut is the embedding's."""

    leaf: Tensor
    """[line, column, width]: zeros that were added to the site, at which gradients are taken."""
    values: Tensor
    """[line, column, unit]: the activations of its neurons or latents."""
    rows: Tensor
    """[unit, width]: what one of each unit adds to the site, before `scale`."""
    scale: Tensor
    """[line, column, width or 1]"""
    whole: Tensor | None
    """[line, column, width]: a node that is a whole vector, which is the embedding or an error."""
    traced: Callable[[Tensor], Tensor]
    """Gives the `values` of some units [unit], with their gradients towards earlier cuts."""

    def toward_units(self, gradient: Tensor, units: Tensor | slice = slice(None)) -> Tensor:
        """Turn a gradient [..., line, column, width] at the leaf into one at some of the units."""
        return (gradient * self.scale) @ self.rows[units].T

    def weighted(self, units: Tensor, weights: Tensor) -> Tensor:
        """Sum each of some units over the cells, with weights [line, column, unit]."""
        return (self.traced(units) * weights).sum((0, 1))


def leaves_of(cuts: Sequence[Cut]) -> list[Tensor]:
    return [cut.leaf for cut in cuts]


def total_gradients(cuts: Sequence[Cut], outputs: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Follow some `outputs` [output] back over all paths, also those through other nodes.

    Yields:
        The number of each cut but the embedding's, from the last to the first, with the gradient
        [output, line, column, unit] at its units.
    """
    totals = gradients_of(outputs, leaves_of(cuts))
    for number in range(len(cuts) - 1, 0, -1):
        cut = cuts[number]
        yield number, (weights := cut.toward_units(totals.pop()))
        every = torch.arange(len(cut.rows), device=weights.device)
        passed_on = weights.flatten(1) @ cut.traced(every).flatten()
        totals = [*map(torch.add, totals, gradients_of(passed_on, leaves_of(cuts[:number])))]


class Linearised:
    """Some prompts under some edits, with a cut for the embedding and for each set of units."""

    def __init__(
        self, prompts: Prompts, unit_sets: Sequence[Units], edits: Sequence[NamedEdit] = ()
    ) -> None:
        self.prompts, self.unit_sets, self.edits = prompts, unit_sets, edits
        self.model = prompts.config.load()
        self.writing = self.model.writing

    def run(
        self,
        outputs: Readout,
        reduce: Callable[[list[Cut], Tensor, Cells], Tensor],
        counterfactual_sites: Sequence[Site] = (),
    ) -> Tensor:
        """Sum a result over the prompts' batches, and return it on the host.

        Args:
            outputs: A readout of the final residual.
            reduce: Computes a batch's result from its cuts, from its outputs [output] as sums over
                its lines, and from its cells.
            counterfactual_sites: Those at which `reduce` asks the cells for the counterfactual.
        """

        def of_batch(reading: Reading) -> Tensor:
            values = outputs.reduce(reading)[0].sum(0).reshape(-1)
            return reduce(reading.edit_notes[0][_CUTS], values, reading.cells)[None]

        readout = Readout(
            outputs.sites,
            of_batch,
            "batch",
            is_traced=True,
            is_relevance=True,
            counterfactual_sites=[*outputs.counterfactual_sites, *counterfactual_sites],
            intact_sites=outputs.intact_sites,
            held=4 * sum(units.count(self.prompts.config) for units in self.unit_sets),
        )
        return self.model.collect(self.prompts.passages, [self._condition()], [readout])[0][0]

    def _condition(self) -> EditList:
        """List the edits of the pass, of which those at one site are made in this order.

        The given edits act on what the embedding and the neurons write. A dictionary encodes its
        site before them, and whatever they do there beyond setting its latents is in its error.
        """
        edit = partial(Edit, is_pointwise=True, shares_notes=True)
        checkpoint = self.model.checkpoint
        before, after = [edit(checkpoint.site(0), _cut_embedding)], []
        for units in self.unit_sets:
            if units.sae is None:
                change = partial(self._cut_neurons, units.site)
                before.append(
                    edit(Site(units.site.block, Part.MLP), change, read_sites=units.sites)
                )
                continue
            before.append(edit(units.site, partial(_note, units)))
            read = units.earlier_sites
            if units.reads.part == _UNSCALED:
                read += (Site(units.site.block, Part.MLP_INPUT),)
            change = partial(self._cut_latents, units, self._settings(units))
            after.append(edit(units.site, change, read_sites=read))
        patterns = (Site(block, Part.PATTERN) for block in range(checkpoint.n_layers))
        after += [edit(site, lambda pattern, _: pattern.detach()) for site in patterns]
        return [*before, *engine_edits(self.prompts.config, self.prompts, self.edits), *after]

    def _cut_neurons(self, site: Site, output: Tensor, cells: Cells) -> Tensor:
        neurons, leaf = cells.present(site), _leaf(output)
        values, rows = neurons.detach(), self.writing.output_weights(site)
        scale = self.writing.output_scale(site, values).expand(*values.shape[:2], -1)
        traced = partial(torch.index_select, neurons, -1)
        cells.notes[_CUTS].append(Cut(leaf, values, rows, scale, None, traced))
        return output.detach() + leaf

    def _settings(self, units: Units) -> dict:
        """Find the latents of one dictionary that the edits ablate, as a mask for each goal."""
        ablations = [edit for edit in self.edits if isinstance(edit, Ablation)]
        goals = [Goal.of_ablation(edit, self.prompts) for edit in ablations]
        return {
            goal: latents_by_goal(targets)[goal][:-1]
            for goal in goals
            if (targets := [(s, goal) for s in goal.ablation.nodes if s.units == units])
        }

    def _cut_latents(self, units: Units, settings: dict, y: Tensor, cells: Cells) -> Tensor:
        assert units.sae
        sae, x = on_device(units.sae, y.device), units.input_of(cells.notes[units], cells)
        if units.reads.part == _UNSCALED:
            x = self._with_constant_scale(x, cells.present(Site(units.site.block, Part.MLP_INPUT)))
        with torch.autocast(y.device.type, enabled=False):
            with torch.no_grad():
                both = units.in_edit(cells.notes[units], cells)
                values = both[..., : units.sae.latents]
                is_on = values != 0
                for goal, chosen in settings.items():
                    where = cells.window.mask(self.prompts.where(goal.ablation.at))
                    is_set = cells.constant(chosen) & (True if where is None else where)
                    values = goal.of(units, both, cells)[..., : len(chosen)].where(is_set, values)
                    is_on = is_on & ~is_set
                error, scale = (
                    y - sae.output(x, values),
                    sae.normaliser(x)[1] * torch.ones_like(y[..., :1]),
                )
            normalised, leaf = (x - sae.normaliser(x)[0]) / scale, _leaf(y)

            def traced(latents: Tensor) -> Tensor:
                linear = sae.project(normalised, latents) * sae.slopes(latents)
                return with_gradient_of(values[..., latents], linear * is_on[..., latents])

            cells.notes[_CUTS].append(Cut(leaf, values, sae.decoder_rows(), scale, error, traced))
            return with_gradient_of(y, leaf + sae.bypass(x))

    def _with_constant_scale(self, normalised: Tensor, residual: Tensor) -> Tensor:
        """Apply the rule for norms to a norm's output before its gain, which no hook covers."""
        centred = self.writing.final_norm.centred(residual)
        scale = normalised.norm(dim=-1, keepdim=True) / centred.norm(dim=-1, keepdim=True)
        return with_gradient_of(normalised, centred * scale.detach())


_UNSCALED = "ln2.hook_normalized"


def _leaf(x: Tensor) -> Tensor:
    return torch.zeros_like(x, requires_grad=True)


def _note(units: Units, x: Tensor, cells: Cells) -> Tensor:
    cells.notes[units] = x
    return x


def _cut_embedding(x: Tensor, cells: Cells) -> Tensor:
    x, leaf = x.detach(), _leaf(x)
    no_units = x[..., :0], x.new_zeros(0, x.shape[-1]), torch.ones_like(x[..., :1])
    cells.notes[_CUTS] = [Cut(leaf, *no_units, x, lambda units: x[..., units])]
    return x + leaf
