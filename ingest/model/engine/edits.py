"""Edits of activations: add, set, erase, replace, or take from the counterfactual."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from ingest.model.engine.batches import Batch, Mask, Partners, differing, everywhere, last
from ingest.model.engine.passages import Passages
from ingest.model.engine.windows import Cells, Window
from ingest.model.sites import Site

Change = Callable[[Tensor, Cells], Tensor]
"""A function that takes float32 activations [line, column, width] and returns new ones. It must not
alter its input."""


@dataclass(frozen=True)
class Edit:
    """A change to the activations at a site, at some positions."""

    site: Site
    """Where the edit is made. If the site names a head, the change gets and returns only that
    head's coordinates."""
    change: Change
    where: Mask = everywhere
    counterfactual_sites: tuple[Site, ...] = ()
    """The sites at which the change asks `Cells` for the counterfactual's activations."""
    _: KW_ONLY
    is_pointwise: bool = False
    """Whether each position's new vector depends on no other position. Only then may the engine
    give the change a part of a text. Otherwise each line is one whole text, from its start."""
    intact_sites: tuple[Site, ...] = ()
    """The sites at which the change asks `Cells` for the activations of the unedited run."""
    partners: tuple[Partners, ...] = ()
    """The pairings of positions that the change uses to read the counterfactual. It is empty if the
    change pairs positions by their distance from the end."""
    read_sites: tuple[Site, ...] = ()
    """The sites at which the change asks `Cells` for this pass's own activations. They lie between
    the attention of the edit's block and the edit's own site."""
    shares_notes: bool = False
    """Whether it hands activations to another edit, or gets some, through `Cells.notes`."""
    held: int = 0
    """The float32 values that it needs for each token, if they are many more than its site has."""

    def apply(self, x: Tensor, cells: Cells, heads: int) -> Tensor:
        """Return the activations with the change made at the edit's positions.

        Args:
            x: The activations [line, column, width], in float32.
            cells: Says which cells of the batch those are.
            heads: The number of heads that share the width. It matters only if the site names a
                head.
        """
        part = x[..., head_slice(self.site, x.shape[-1], heads)]
        edited = self.change(part, cells)
        if (mask := cells.window.mask(self.where)) is not None:
            edited = torch.where(mask, edited, part)
        if self.site.head is None:
            return edited
        columns = head_slice(self.site, x.shape[-1], heads)
        # `slice_scatter` would copy all the memory that x is a view of, with every condition's.
        return torch.cat(
            [x[..., : columns.start], edited.expand_as(part), x[..., columns.stop :]], dim=-1
        )

    def __call__(self, x: Tensor) -> Tensor:
        """Edit activations [batch, position, ...] of a forward pass that someone else runs."""
        passages = Passages.of(np.zeros(x.shape[:2], np.int64))
        window = Window.paths(Batch(passages, np.arange(len(x)), None), x.device)
        edited = self.apply(x.flatten(2).float(), Cells(window), x.shape[2])
        return edited.reshape(x.shape).to(x.dtype)


EditList = Sequence[Edit]
"""Edits that are made together. Those at one site are made in the order of the list. The empty list
stands for the intact model."""


def head_slice(site: Site, width: int, heads: int) -> slice:
    """Find the coordinates that belong to a site's head. A site with no head has them all."""
    if site.head is None:
        return slice(None)
    return slice(site.head * width // heads, (site.head + 1) * width // heads)


def add(site: Site | str, vector: Tensor, where: Mask = last) -> Edit:
    """Make an edit that adds a vector, by default at each prompt's last token.

    `vector` is [width] if all passages get the same one, or else [passage, width].
    """
    sent = Cells.constant if vector.dim() == 1 else Cells.for_each_line

    def change(x: Tensor, cells: Cells) -> Tensor:
        return x + sent(cells, vector).to(x.dtype)

    return Edit(Site.of(site), change, where, is_pointwise=True)


def set_component(site: Site | str, direction: Tensor, target: float, where: Mask = last) -> Edit:
    """Make an edit that moves activations along a direction until they have a given value.

    The value is the dot product with `direction`, which need not be a unit vector.
    """

    def change(x: Tensor, cells: Cells) -> Tensor:
        along = cells.constant(direction).to(x.dtype)
        return x + (target - (x * along).sum(-1, keepdim=True)) * (along / along.square().sum())

    return Edit(Site.of(site), change, where, is_pointwise=True)


def transform(
    site: Site | str,
    function: Callable[[Tensor], Tensor],
    where: Mask = everywhere,
    is_pointwise: bool = False,
) -> Edit:
    """Make an edit from a function of the activations alone, such as an eraser or an SAE."""
    return Edit(Site.of(site), lambda x, _: function(x), where, is_pointwise=is_pointwise)


def set_to(site: Site | str, vector: Tensor, where: Mask = everywhere) -> Edit:
    """Make an edit that replaces each chosen activation by the same vector [width]."""

    def change(x: Tensor, cells: Cells) -> Tensor:
        return cells.constant(vector).to(x).expand_as(x)

    return Edit(Site.of(site), change, where, is_pointwise=True)


def patch(site: Site, where: Mask = differing) -> Edit:
    """Make an edit that replaces activations by those of the counterfactual."""

    def change(x: Tensor, cells: Cells) -> Tensor:
        return cells.counterfactual(site, x.shape[-1])

    return Edit(site, change, where, (site,), is_pointwise=True)
