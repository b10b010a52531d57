"""A fitted linear probe, and how a method of fitting one is declared."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from store.discovery import declared_in

FEATURE_METHOD = "logreg"
"""The method of the thesis's experiments, and the `kind` of its directions."""


@dataclass(frozen=True)
class Probe:
    """Gives each row the scores `x @ w + b`: one for a number or two classes, or one a class.

    Of two classes it picks the second above 0, and of more the one with the highest score.
    """

    w: np.ndarray
    """Its directions, in the units of the rows: [width], or [width, class]."""
    b: Any
    iterations: int = 0
    loss: float = 0
    """The method's objective at the fit."""
    converged: bool = True
    units: np.ndarray | None = None
    """The only coordinates that it uses, if it is sparse."""
    setting: float | None = None
    """What its method chose on the inner folds, such as a penalty."""

    def rounding(self, x: np.ndarray) -> float:
        """How much the order of summing can move a logit. Large terms may cancel in it."""
        return float(np.finfo(np.float32).eps * (np.abs(x) @ np.abs(self.w)).max(initial=0))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.w + np.float32(self.b)

    def exactly(self, x: np.ndarray) -> np.ndarray:
        """The scores in float64, for a number whose mean dwarfs its spread, as a date's does."""
        return x @ self.w.astype(np.float64) + self.b


@dataclass(frozen=True)
class TrainingSet:
    x: np.ndarray
    """[row, width]. A sparse matrix is not standardised."""
    y: np.ndarray
    """[row]: numbers, or classes from 0."""
    accelerator: torch.device | None = None
    """Where a method may put the rows, if not on the CPU."""
    classes: int = 2
    """How many there are, or 0 for a number."""
    held_out: np.ndarray | None = None
    """[inner fold, row]: the rows on which a method may try settings that it fitted to the rest."""
    prior: np.ndarray | None = None
    """[class]: the shares that the probe is to expect, if not those of these rows."""
    setting: float | None = None
    """The `setting` of another probe, to take in place of choosing one."""
    prepared: dict[str, Any] = field(default_factory=dict)
    """What methods worked out from `x` alone. Sets with the same `x` may share it."""


@dataclass(frozen=True)
class Fold:
    """The rows of one fit."""

    used: np.ndarray
    """[row]"""
    held_out: np.ndarray
    """[inner fold, row]: those of them on which a penalty is tried after a fit to the others."""


@dataclass(frozen=True)
class ProbeMethod:
    """A way to fit a probe. Declare one in a file of `analysis/methods/probe_methods`."""

    name: str
    fit: Callable[[TrainingSet], Probe]
    fit_folds: Callable[[TrainingSet, Sequence[Fold]], list[Probe]] | None = None
    """Optional: what `fit` gives for each of several parts of the rows, but sooner."""

    def fit_each(self, rows: TrainingSet, folds: Sequence[Fold]) -> Iterable[Probe]:
        if self.fit_folds:
            return self.fit_folds(rows, folds)
        parts = ((np.flatnonzero(fold.used), fold.held_out) for fold in folds)
        return (
            self.fit(
                replace(rows, x=rows.x[used], y=rows.y[used], held_out=inner[:, used], prepared={})
            )
            for used, inner in parts
        )


@cache
def probe_methods() -> dict[str, ProbeMethod]:
    return {m.name: m for m in declared_in("analysis.methods.probe_methods", ProbeMethod)}


def fit_probe(
    x: np.ndarray,
    y: np.ndarray,
    accelerator: torch.device | None = None,
    method: str = FEATURE_METHOD,
) -> Probe:
    return probe_methods()[method].fit(TrainingSet(x, y, accelerator))


def class_means(x: np.ndarray, y: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean [class, width], which is 0 if it has no rows, and its number of rows."""
    counts = np.bincount(y, minlength=classes)
    sums = np.stack([x[y == number].sum(axis=0, dtype=np.float64) for number in range(classes)])
    return sums / np.maximum(counts, 1)[:, None], counts
