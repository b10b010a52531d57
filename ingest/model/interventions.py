"""Edits of activations (add, set, erase, ablate), and a forward pass under each set of edits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ingest.model.language_model import ActivationReader, Hook, Model, PositionIndex
from ingest.model.sites import block_of, last_block_before

ALTERNATIVES = 2048
"""Rows times conditions that go through the model together."""


@dataclass(frozen=True)
class Edit:
    """A change to the activations [..., width] at a site, at the last or at every position."""

    site: str
    change: Callable[[Tensor], Tensor]
    last_only: bool
    first: int = 0
    """Unless `last_only`, the first position that it edits. A BOS token counts as one."""

    def __call__(self, x: Tensor) -> Tensor:
        """Edit [batch, position, ...], leaving the input as it was."""
        flat, first = x.flatten(2).float(), x.shape[1] - 1 if self.last_only else self.first
        edited = self.change(flat[:, first:])
        if first:
            edited = torch.cat([flat[:, :first], edited], dim=1)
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

    The blocks below an edit run once. If only the last position is edited and read, the others
    run once through the whole model, and the conditions share their keys and values.
    """
    tokens, positions = model.prepend_bos(tokens, positions)
    edits, length = [edit for condition in conditions for edit in condition], tokens.shape[1]
    if not model.stepper.knows([*sites, *(edit.site for edit in edits)]):
        return _each_whole(model, tokens, conditions, sites, positions)
    if length > 1 and all(e.last_only for e in edits) and (positions[1] == length - 1).all():
        return _side_by_side(model, tokens, conditions, sites, positions[0])
    return _each_from_its_block(model, tokens, conditions, sites, positions)


def hooks_of(edits: Sequence[Edit]) -> list[Hook]:
    return [(edit.site, edit) for edit in edits]


def _first_block(edits: Sequence[Edit], sites: Sequence[str]) -> int:
    return min(map(block_of, [*sites, *(edit.site for edit in edits)]))


def _each_whole(
    model: Model,
    tokens: Tensor,
    conditions: Sequence[Sequence[Edit]],
    sites: Sequence[str],
    positions: PositionIndex,
) -> Iterator[dict[str, Tensor]]:
    for condition in conditions:
        reader = ActivationReader(sites, positions, {})
        with model.until_read(reader, hooks_of(condition)):
            model.bridge(tokens)
        yield reader.found


def _each_from_its_block(
    model: Model,
    tokens: Tensor,
    conditions: Sequence[Sequence[Edit]],
    sites: Sequence[str],
    positions: PositionIndex,
) -> Iterator[dict[str, Tensor]]:
    firsts = [_first_block(condition, sites) for condition in conditions]
    with model.hooked([]):
        x, inputs = model.stepper.embed(tokens), dict[int, Tensor]()
        for index in range(max(firsts) + 1):
            x = model.stepper.block(index - 1, x)[0] if index else x
            inputs |= {index: x} if index in firsts else {}
    for condition, first in zip(conditions, firsts, strict=True):
        # An edit of some positions cannot find them once the last block has dropped others.
        last = max(map(last_block_before, sites))
        narrow = not any((e.last_only or e.first) and block_of(e.site) >= last for e in condition)
        reader = ActivationReader(sites, positions, {})
        with model.until_read(reader, hooks_of(condition)):
            model.step(inputs[first], first, reader, narrow)
        yield reader.found


def _side_by_side(
    model: Model,
    tokens: Tensor,
    conditions: Sequence[Sequence[Edit]],
    sites: Sequence[str],
    lines: Tensor,
) -> Iterator[dict[str, Tensor]]:
    """Run the conditions as alternatives for the last position, many to one matrix product."""
    stepper, first = model.stepper, min(_first_block(edits, sites) for edits in conditions)
    deepest, cache = max(map(block_of, sites)), {}
    with model.hooked([]):
        x = stepper.embed(tokens)
        for index in range(first):
            x, _ = stepper.block(index, x)
        earlier = x[:, :-1]
        for index in range(first, deepest):
            earlier, cache[index] = stepper.block(index, earlier)
        cache[deepest] = stepper.keys_values(deepest, earlier)

    together = max(1, ALTERNATIVES // len(tokens))
    for start in range(0, len(conditions), together):
        group = conditions[start : start + together]
        columns = torch.arange(len(group), device=lines.device).repeat_interleave(len(lines))
        reader = ActivationReader(sites, (lines.repeat(len(group)), columns), {})
        edited = dict.fromkeys(edit.site for condition in group for edit in condition)
        with model.until_read(reader, [(s, partial(_edit_columns, s, group)) for s in edited]):
            last = x[:, -1:].repeat(1, len(group), 1)
            for index, past in cache.items():
                last = stepper.block(index, last, past)[0]
        for column in range(len(group)):
            yield {site: x.split(len(lines))[column] for site, x in reader.found.items()}


def _edit_columns(site: str, conditions: Sequence[Sequence[Edit]], x: Tensor) -> Tensor:
    x = x.clone()
    for column, condition in zip(x.split(1, dim=1), conditions, strict=True):
        for edit in (edit for edit in condition if edit.site == site):
            column.copy_(edit(column))
    return x
