"""Edits of activations: add, set, erase, replace, or take from the counterfactual."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ingest.model.engine.batches import Batch, Positions, differing, everywhere, last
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

    def apply(self, x: Tensor, cells: Cells, heads: int) -> Tensor:
        """Edit [line, column, width], whose coordinates belong to so many heads."""
        part = x[..., head_slice(self.site, x.shape[-1], heads)]
        edited = self.change(part, cells)
        if (mask := cells.window.mask(self.where)) is not None:
            edited = torch.where(mask, edited, part)
        if self.site.head is None:
            return edited
        own = head_slice(self.site, x.shape[-1], heads)
        return x.slice_scatter(edited, -1, own.start, own.stop)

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
    return Edit(Site.of(site), lambda x, cells: x + sent(cells, vector).to(x.dtype), where)


def set_component(
    site: Site | str, direction: Tensor, target: float, where: Positions = last
) -> Edit:
    """Make the dot product with `direction`, of any length, equal to `target`."""

    def change(x: Tensor, cells: Cells) -> Tensor:
        along = cells.constant(direction).to(x.dtype)
        return x + (target - (x * along).sum(-1, keepdim=True)) * (along / along.square().sum())

    return Edit(Site.of(site), change, where)


def transform(
    site: Site | str, function: Callable[[Tensor], Tensor], where: Positions = everywhere
) -> Edit:
    """Apply a function of the activations alone, such as an eraser or an SAE."""
    return Edit(Site.of(site), lambda x, _: function(x), where)


def set_to(site: Site | str, vector: Tensor, where: Positions = everywhere) -> Edit:
    return Edit(Site.of(site), lambda x, cells: cells.constant(vector).to(x).expand_as(x), where)


def patch(site: Site, where: Positions = differing) -> Edit:
    """Take the activations from the counterfactual."""
    return Edit(site, lambda x, cells: cells.counterfactual(site, x.shape[-1]), where, (site,))
