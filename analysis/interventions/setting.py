"""Set several things at one site at once: coordinates, an SAE's latents, and directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from analysis.dictionary.stored import on_device
from analysis.interventions.edits import Ablation
from analysis.signals.signal import (
    Direction,
    Latent,
    Scalar,
    Signal,
    Subspace,
    Unit,
    UnitSet,
)
from analysis.signals.units import Units
from analysis.tasks.documents import Documents
from ingest.model.engine.batches import Partners
from ingest.model.engine.edits import Change, head_slice
from ingest.model.engine.windows import Cells
from store.errors import UserError

DEPENDENT_BELOW = 1e-5
"""A direction adds nothing to others if less than this share of it lies outside their span."""


@dataclass(frozen=True, eq=False)
class Goal:
    """The source of the values that an ablation puts in place."""

    ablation: Ablation
    partners: Partners | None
    """How positions are paired with the counterfactual's, if not by their distance from the end."""

    @classmethod
    def of_ablation(cls, ablation: Ablation, documents: Documents) -> "Goal":
        is_paired = ablation.reads_counterfactual
        return cls(ablation, documents.partners(ablation.at) if is_paired else None)

    @property
    def number(self) -> float | None:
        """The number that the ablation sets its signals to, or None if `to` is a word."""
        to = self.ablation.to
        return None if to in ("mean", "zero", "counterfactual") else float(to)

    def of(self, units: Units, values: Tensor, cells: Cells) -> Tensor:
        """Return the values that the units are set to.

        `values` has their present ones, as `units.with_error` gives them. The result has the same
        shape.
        """
        if self.ablation.to == "counterfactual":
            return units.with_error(partial(cells.counterfactual, partners=self.partners))
        if self.ablation.to == "mean":
            return self.ablation.means[units].in_place_of(values, cells)
        return values.new_full((), self.number or 0).expand_as(values)


Target = tuple[Signal, Goal]
"""A signal to set, with the source of its new value."""


def setting(targets: Sequence[Target], width: int, heads: int) -> Change:
    """Make the change that gives each signal of one site its value, whatever their order.

    An SAE encodes once, and its latents move the activation along their decoder rows. Coordinates
    are then put in place. Last, directions are set by the smallest change of the other coordinates.
    In a control, a turned signal moves the activation as far as setting it would, but in a random
    direction.

    Args:
        targets: The signals, each with its goal.
        width: The length of the site's vectors.
        heads: The number of heads that share that width, for signals that name a head.
    """
    ordered = sorted(targets, key=lambda target: target[0].meaning)
    turned = [target for target in ordered if target[0] in target[1].ablation.turned]
    if not turned:
        return _exact(ordered, width, heads)
    exact = _exact([target for target in ordered if target not in turned], width, heads)
    along = [target for target in turned if isinstance(target[0], Scalar | Subspace)]
    shifts = [_turned_directions(along, width, heads)] if along else []
    shifts += [_turned_vector(target, width, heads) for target in turned if target not in along]

    def change(x: Tensor, cells: Cells) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return sum((shift(x, cells) for shift in shifts), exact(x, cells))

    return change


def _exact(targets: Sequence[Target], width: int, heads: int) -> Change:
    """Make the change that sets signals of which none is turned."""
    of_saes = []
    directions = []
    masks = dict[Goal, np.ndarray]()
    for signal, goal in targets:
        if signal.units.sae:
            of_saes.append((signal, goal))
        elif isinstance(signal, Direction | Subspace):
            directions.append((signal, goal))
        else:
            mask = masks.setdefault(goal, np.zeros(width, bool))
            if isinstance(signal, Unit):
                mask[signal.index] = True
            elif isinstance(signal, UnitSet):
                mask |= signal.mask
            else:
                mask[head_slice(signal.site, width, heads)] = True
    fixed = sum(masks.values(), np.zeros(width, int))
    if fixed.max() > 1:
        raise UserError(f"Two ablations set the same units of {targets[0][0].site.name}. Keep one.")
    shifts = [
        _latent_shift([*of_one_sae])
        for _, of_one_sae in groupby(sorted(of_saes, key=_sae_name), _sae_name)
    ]
    solve = _smallest_change(directions, fixed == 0) if directions else None

    def change(x: Tensor, cells: Cells) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            edited = sum((shift(x, cells) for shift in shifts), x)
            for goal, mask in masks.items():
                values = goal.of(Units(targets[0][0].site.all_heads), x, cells)
                edited = torch.where(cells.constant(mask), values, edited)
            return solve(x, edited, cells) if solve else edited

    return change


def _sae_name(target: Target) -> str:
    return target[0].sae.name  # type: ignore[attr-defined]


def latents_by_goal(targets: Sequence[Target]) -> dict[Goal, np.ndarray]:
    """Give the mask [latent + 1] of the latents of one dictionary, and its error, for each goal."""
    sae, masks = targets[0][0].units.sae, dict[Goal, np.ndarray]()
    assert sae
    for signal, goal in targets:
        mask = masks.setdefault(goal, np.zeros(sae.latents + 1, bool))
        if isinstance(signal, UnitSet):
            mask |= signal.mask
        else:
            mask[signal.index if isinstance(signal, Latent) else -1] = True
    if sum(masks.values(), np.zeros(1, int)).max() > 1:
        raise UserError(f"Two ablations set the same latents of {sae.name}. Keep one.")
    return masks


def _latent_shift(targets: list) -> Change:
    """Make a function that gives the shift from setting some of one SAE's latents, or its error."""
    stored, units, masks = targets[0][0].sae, targets[0][0].units, latents_by_goal(targets)
    arrays = {goal: np.flatnonzero(mask[:-1]) for goal, mask in masks.items()}

    def shift(x: Tensor, cells: Cells) -> Tensor:
        sae = on_device(stored, x.device)
        present = units.in_edit(x, cells)
        total = torch.zeros_like(x)
        for goal, chosen in arrays.items():
            gaps = goal.of(units, present, cells) - present
            index = cells.constant(chosen)
            total = total + gaps[..., index] @ sae.decoder_rows(index) * sae.normaliser(x)[1]
            if masks[goal][-1]:
                total = total + gaps[..., stored.latents :]
        return total

    return shift


def rows_of(signal: Signal, width: int) -> np.ndarray:
    """Return the directions [rank, width] along which a signal is set."""
    if isinstance(signal, Subspace):
        return signal.basis
    assert isinstance(signal, Scalar)
    return signal.direction(width)[None]


def _smallest_change(targets: list, free: np.ndarray) -> Callable[[Tensor, Tensor, Cells], Tensor]:
    """Make a function that gives each direction its value, by the smallest possible change.

    Only the coordinates of the mask `free` [width] may move. The function takes the original
    activations, the activations after the other edits, and the cells.
    """
    units = Units(targets[0][0].site)
    parts = []
    wanted = []
    for signal, goal in targets:
        rows = rows_of(signal, len(free)).astype(np.float64)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        level = None
        if goal.number is not None:
            if isinstance(signal, Subspace):
                raise UserError(
                    f"{signal.name} is a subspace, and has no one value. Use --to zero."
                )
            level = (goal.number - signal.bias) / np.linalg.norm(signal.vector)
        parts.append((rows.astype(np.float32), goal, level))
        wanted += [level or 0] * len(rows)
    reading = np.concatenate([rows for rows, _, _ in parts]).astype(np.float64)
    moving = np.linalg.pinv(reading * free, DEPENDENT_BELOW).T
    if not np.allclose(reading @ moving.T @ wanted, wanted, atol=1e-3 * np.abs(wanted).max()):
        raise UserError(
            "These directions depend on each other, so they cannot all have that value."
        )
    moving = moving.astype(np.float32)

    def solve(x: Tensor, edited: Tensor, cells: Cells) -> Tensor:
        sources = {goal: goal.of(units, x, cells) for _, goal, level in parts if level is None}
        gaps = [
            (sources[goal] - edited) @ cells.constant(rows).T
            if level is None
            else level - edited @ cells.constant(rows).T
            for rows, goal, level in parts
        ]
        return edited + torch.cat(gaps, -1) @ cells.constant(moving)

    return solve


def orthonormal(rows: np.ndarray) -> np.ndarray:
    """Make rows [rank, width] orthonormal, as Gram–Schmidt does. The first keeps its direction."""
    q, r = np.linalg.qr(rows.astype(np.float64).T)
    return (q * np.where(np.diagonal(r) < 0, -1, 1)).T.astype(np.float32)


def _turned_directions(targets: list[Target], width: int, heads: int) -> Change:
    """Make a function that gives the shift from setting directions, rotated into a random span."""
    exact = _exact(targets, width, heads)
    basis = orthonormal(np.concatenate([rows_of(signal, width) for signal, _ in targets]))
    random = orthonormal(np.concatenate([goal.ablation.turned[signal] for signal, goal in targets]))
    return lambda x, cells: (exact(x, cells) - x) @ cells.constant(basis).T @ cells.constant(random)


def _turned_vector(target: Target, width: int, heads: int) -> Change:
    """Make a function that gives a random shift, as long as that from setting a whole vector."""
    signal, goal = target
    exact = _exact([target], width, heads)
    unit = np.zeros(width, np.float32)
    unit[head_slice(signal.site, width, heads)] = goal.ablation.turned[signal][0]
    return lambda x, cells: (exact(x, cells) - x).norm(dim=-1, keepdim=True) * cells.constant(unit)
