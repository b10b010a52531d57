"""Edits of activations (add, set, erase, ablate), and a forward pass under each set of edits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ingest.model.language_model import ActivationReader, Hook, Model, PositionIndex
from ingest.model.sites import block_of


@dataclass(frozen=True)
class Edit:
    """A change to the activations [..., width] at a site, at the last or at every position."""

    site: str
    change: Callable[[Tensor], Tensor]
    last_only: bool

    def __call__(self, x: Tensor) -> Tensor:
        """Edit [batch, position, ...], leaving the input as it was."""
        flat = x.flatten(2).float()
        if self.last_only:
            edited = torch.cat([flat[:, :-1], self.change(flat[:, -1:])], dim=1)
        else:
            edited = self.change(flat)
        return edited.reshape(x.shape).to(x.dtype)


def add(site: str, vector: Tensor, last_only: bool = True) -> Edit:
    return Edit(site, lambda x: x + vector.to(x), last_only)


def set_component(site: str, direction: Tensor, target: float, last_only: bool = True) -> Edit:
    """Make the dot product with `direction`, of any length, equal to `target`."""
    step = direction / direction.square().sum()

    def change(x: Tensor) -> Tensor:
        return x + (target - (x * direction.to(x)).sum(-1, keepdim=True)) * step.to(x)

    return Edit(site, change, last_only)


def erase(site: str, eraser: Callable[[Tensor], Tensor], last_only: bool = False) -> Edit:
    return Edit(site, eraser, last_only)


def mean_ablate(site: str, mean: Tensor, last_only: bool = False) -> Edit:
    return Edit(site, lambda x: mean.to(x).expand_as(x), last_only)


def sweep(
    model: Model,
    tokens: Tensor,
    conditions: Sequence[Sequence[Edit]],
    sites: Sequence[str],
    positions: PositionIndex,
) -> Iterator[dict[str, Tensor]]:
    """For each condition in turn, the activations [place, width] at `sites` under its edits.

    The blocks below the first edit run once. If only the last position is edited and read, the
    others run once through the whole model, and each condition reuses their keys and values.
    """
    tokens, positions = model.prepend_bos(tokens, positions)
    edits = [edit for condition in conditions for edit in condition]
    touched = [*sites, *(edit.site for edit in edits)]
    if model.stepper.knows(touched):
        first = min(block_of(site) for site in touched)
        forward, positions = _share_work(model, tokens, first, edits, sites, positions)
    else:

        def forward(_: ActivationReader) -> None:
            model.bridge(tokens)

    for condition in conditions:
        reader = ActivationReader(sites, positions, {})
        hooks: list[Hook] = [(edit.site, edit) for edit in condition]
        with model.until_read(reader, hooks):
            forward(reader)
        yield reader.found


def _share_work(
    model: Model,
    tokens: Tensor,
    first: int,
    edits: list[Edit],
    sites: Sequence[str],
    positions: PositionIndex,
) -> tuple[Callable[[ActivationReader], None], PositionIndex]:
    """Do what all conditions have in common. Returns the rest, and the positions within it."""
    stepper, length = model.stepper, tokens.shape[1]
    last_only = [edit.last_only for edit in edits]
    only_last_matters = length > 1 and all(last_only) and bool((positions[1] == length - 1).all())
    with model.hooked([]):
        x = stepper.embed(tokens)
        for index in range(first):
            x, _ = stepper.block(index, x)
        if not only_last_matters:
            # An edit of the last position cannot find it among positions picked from several rows.
            return lambda reader: model.step(x, first, reader, narrow=not any(last_only)), positions
        earlier, cache = x[:, :-1], {}
        deepest = max(block_of(site) for site in sites)
        for index in range(first, deepest + 1):
            unused = (lambda x, mixed: (x[:, -1:], mixed[:, -1:])) if index == deepest else None
            earlier, cache[index] = stepper.block(index, earlier, narrow=unused)

    def forward(_: ActivationReader) -> None:
        last = x[:, -1:]
        for index, past in cache.items():
            last = stepper.block(index, last, past)[0]

    return forward, (positions[0], torch.zeros_like(positions[1]))
