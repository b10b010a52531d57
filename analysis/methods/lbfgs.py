"""L-BFGS for many problems side by side, in which the host never waits for a step.

Each problem is a *lane*. It has its own line search and history, and stands still once it has
converged, so its result does not depend on when the host looks.
"""

from dataclasses import dataclass, fields
from typing import Protocol, Self

import torch
from torch import Tensor

MAX_ITERATIONS, MEMORY = 200, 12
LOOKS = (8, 16, 32, 64, 128)
"""The steps at which the host asks a GPU which lanes are left. It asks a CPU at every step."""


@dataclass
class Lanes:
    """Tensors whose first axis is the lane. Any other field is the same for all lanes."""

    def of(self, lanes: Tensor) -> Self:
        values = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(x[lanes] if isinstance(x, Tensor) else x for x in values))


class Problem(Protocol):
    def objective(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The value [lane] and the gradient, at points [lane, output, coordinate]."""

    def divided(self, gradient: Tensor) -> Tensor:
        """A gradient, times the inverse of an estimate of the Hessian."""

    def of(self, lanes: Tensor) -> Self: ...


@dataclass
class Minimum(Lanes):
    point: Tensor
    value: Tensor
    steps: Tensor


def minimise(
    problem: Problem, start: Tensor, tolerance: float, limit: int = MAX_ITERATIONS
) -> Minimum:
    """A lane stops when two steps in a row promise to gain under this share of its objective."""
    value, gradient = problem.objective(start)
    lanes = torch.arange(len(start), device=start.device)
    result = Minimum(start.clone(), value.clone(), torch.zeros_like(lanes))
    state = _State.at(problem, start, value, gradient)
    history: list[_Pair] = []
    for iteration in range(1, limit + 1):
        state.advance(problem, history, tolerance)
        if start.is_cpu or iteration in LOOKS or iteration == limit:
            left = state.is_active.nonzero()[:, 0]
            if len(left) < len(lanes) or iteration == limit:
                result.point[lanes], result.value[lanes] = state.point, state.value
                result.steps[lanes] = state.steps
                if not len(left):
                    break
                lanes, problem, state = lanes[left], problem.of(left), state.of(left)
                history = [pair.of(left) for pair in history]
    return result


@dataclass
class _Pair(Lanes):
    moved: Tensor
    change: Tensor
    """Of the gradient."""
    weight: Tensor
    """1 over the product of the two, or 0 in a lane that did not take the step."""


@dataclass
class _State(Lanes):
    point: Tensor
    value: Tensor
    gradient: Tensor
    step: Tensor
    """The next one to try."""
    scale: Tensor
    """How much too short the steps of `Problem.divided` have turned out."""
    is_active: Tensor
    steps: Tensor

    @classmethod
    def at(cls, problem: Problem, point: Tensor, value: Tensor, gradient: Tensor) -> "_State":
        ones = point.new_ones(len(point))
        return cls(
            point, value, gradient, -problem.divided(gradient), ones, ones > 0, 0 * ones.long()
        )

    def advance(self, problem: Problem, history: list[_Pair], tolerance: float) -> None:
        """Take the step in the lanes where it helps enough, and shorten it in the others."""
        promised = -_dot(self.gradient, self.step)
        value, gradient = problem.objective(self.point + self.step)
        taken = self.is_active & (value <= self.value - 1e-4 * promised)
        change = (gradient - self.gradient).where(_wide(taken), 0)
        product = _dot(self.step, change)
        history[:] = [*history, _Pair(self.step, change, (1 / product).where(product > 0, 0))][
            -MEMORY:
        ]
        self.scale = (product / _dot(change, problem.divided(change))).where(
            product > 0, self.scale
        )
        self.point = (self.point + self.step).where(_wide(taken), self.point)
        self.gradient = gradient.where(_wide(taken), self.gradient)
        self.value, self.steps = value.where(taken, self.value), self.steps + self.is_active

        self.step = self._direction(problem, history).where(_wide(taken), self.step / 3)
        coming = -_dot(self.gradient, self.step)
        # One step alone may be timid. A step that fails however short has only rounding left.
        converged = taken & (torch.maximum(promised, coming) <= tolerance * self.value)
        self.is_active = self.is_active & ~converged & (coming > 1e-8 * self.value)

    def _direction(self, problem: Problem, history: list[_Pair]) -> Tensor:
        step, shares = -self.gradient, []
        for pair in reversed(history):
            shares.append(_dot(pair.moved, step) * pair.weight)
            step.addcmul_(_wide(shares[-1]), pair.change, value=-1)
        step = problem.divided(step) * _wide(self.scale)
        for pair, share in zip(history, reversed(shares), strict=True):
            step.addcmul_(_wide(share - _dot(pair.change, step) * pair.weight), pair.moved)
        return step


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2))


def _wide(by_lane: Tensor) -> Tensor:
    return by_lane[:, None, None]
