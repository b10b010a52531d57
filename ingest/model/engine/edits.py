"""Edits of activations: add, set, erase, replace, or take from the counterfactual."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from ingest.model.engine.batches import Batch, Partners, Positions, differing, everywhere, last
from ingest.model.engine.passages import Passages
from ingest.model.engine.windows import Cells, Window
from ingest.model.sites import Site

Change = Callable[[Tensor, Cells], Tensor]
"""From activations [line, column, width] in float32 to new ones. It must not alter its input."""


@dataclass(frozen=True)
class Edit:
    """A change to the activations at a site, at some positions."""

    site: Site
    """If it names a head, the change gets and gives that head's coordinates alone."""
    change: Change
    where: Positions = everywhere
    counterfactual_sites: tuple[Site, ...] = ()
    """Those at which the change asks `Cells` for the counterfactual's activations."""
    _: KW_ONLY
    is_pointwise: bool = False
    """Whether each position's new vector depends on no other position. Only then may the engine
    give the change a part of a text. Otherwise each line is one whole text, from its start."""
    intact_sites: tuple[Site, ...] = ()
    """Those at which the change asks `Cells` for the activations of the unedited run."""
    partners: tuple[Partners, ...] = ()
    """The ways in which the change pairs its positions with the counterfactual's, if not by their
    distance from the end."""
    shares_notes: bool = False
    """Whether it passes activations to another edit, or gets some, through `Cells.notes`."""

    def apply(self, x: Tensor, cells: Cells, heads: int) -> Tensor:
        """Edit [line, column, width], whose coordinates belong to so many heads."""
        part = x[..., head_slice(self.site, x.shape[-1], heads)]
        edited = self.change(part, cells)
        if (mask := cells.window.mask(self.where)) is not None:
            edited = torch.where(mask, edited, part)
        if self.site.head is None:
            return edited
        own = head_slice(self.site, x.shape[-1], heads)
        # `slice_scatter` would copy all the memory that x is a view of, with every condition's.
        return torch.cat([x[..., : own.start], edited.expand_as(part), x[..., own.stop :]], dim=-1)

    def __call__(self, x: Tensor) -> Tensor:
        """Edit activations [batch, position, ...] of a forward pass that someone else runs."""
        passages = Passages.of(np.zeros(x.shape[:2], np.int64))
        window = Window.paths(Batch(passages, np.arange(len(x)), None), x.device)
        edited = self.apply(x.flatten(2).float(), Cells(window), x.shape[2])
        return edited.reshape(x.shape).to(x.dtype)


Condition = Sequence[Edit]
"""Edits that apply together. Those at one site apply in order. With none, the model is intact."""


def head_slice(site: Site, width: int, heads: int) -> slice:
    """The coordinates of a site's head among those of all heads; or all, if it names none."""
    if site.head is None:
        return slice(None)
    return slice(site.head * width // heads, (site.head + 1) * width // heads)


def add(site: Site | str, vector: Tensor, where: Positions = last) -> Edit:
    """`vector` is [width], or [passage, width] for each passage to get its own."""
    sent = Cells.constant if vector.dim() == 1 else Cells.for_each_line

    def change(x: Tensor, cells: Cells) -> Tensor:
        return x + sent(cells, vector).to(x.dtype)

    return Edit(Site.of(site), change, where, is_pointwise=True)


def set_component(
    site: Site | str, direction: Tensor, target: float, where: Positions = last
) -> Edit:
    """Make the dot product with `direction`, of any length, equal to `target`."""

    def change(x: Tensor, cells: Cells) -> Tensor:
        along = cells.constant(direction).to(x.dtype)
        return x + (target - (x * along).sum(-1, keepdim=True)) * (along / along.square().sum())

    return Edit(Site.of(site), change, where, is_pointwise=True)


def transform(
    site: Site | str,
    function: Callable[[Tensor], Tensor],
    where: Positions = everywhere,
    is_pointwise: bool = False,
) -> Edit:
    """Apply a function of the activations alone, such as an eraser or an SAE."""
    return Edit(Site.of(site), lambda x, _: function(x), where, is_pointwise=is_pointwise)


def set_to(site: Site | str, vector: Tensor, where: Positions = everywhere) -> Edit:
    """Put one vector in place of the activations."""

    def change(x: Tensor, cells: Cells) -> Tensor:
        return cells.constant(vector).to(x).expand_as(x)

    return Edit(Site.of(site), change, where, is_pointwise=True)


def patch(site: Site, where: Positions = differing) -> Edit:
    """Take the activations from the counterfactual."""

    def change(x: Tensor, cells: Cells) -> Tensor:
        return cells.counterfactual(site, x.shape[-1])

    return Edit(site, change, where, (site,), is_pointwise=True)
