"""Ridge, logistic and multinomial regression, with the L2 penalty chosen on held-out rows.

The objective is scikit-learn's: C times the summed loss, plus |w|² / 2, on columns that are
standardised over a fit's own rows. All folds and inner folds share each product with the rows.
Each C starts from the one before, and a GPU tries several at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from analysis.methods.design import Design
from analysis.methods.lbfgs import MEMORY, Lanes, minimise
from analysis.methods.probes import Fold
from ingest.model.device import precise_dtype, room_for, upload

C_GRID = 10.0 ** np.arange(-5, 3)
"""The values of C, from the strongest penalty."""
SEARCH_TOLERANCE, TOLERANCE = 3e-4, 1e-5
PENALTIES_ON_A_GPU = 4
HOST_VALUES = 2**24
"""The scores and history of the fits that a CPU does side by side."""


Fit = tuple[np.ndarray, np.ndarray, float, int]
"""Weights [width, output] in the rows' own units, intercepts [output], C and the last steps."""


@dataclass
class _Regressions(Lanes):
    """Their points are [lane, output, width + 1], with the intercept last."""

    design: Design
    classes: int
    y: Tensor
    """[lane, row]"""
    weights: Tensor
    """[lane, row]: 1 for the rows that count."""
    mean: Tensor
    factor: Tensor
    """[lane, 1, width]: they standardise the design's columns."""
    penalty: Tensor
    """[lane, 1, 1]: 1 / C."""
    bend: Tensor | None = None
    """[lane, output, 1]: the summed second derivative of the loss in each score."""

    def unscaled(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and intercepts for the design's own columns."""
        w = point[..., :-1] * self.factor
        return w, point[..., -1:] - (w * self.mean).sum(-1, keepdim=True)

    def losses(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss [lane, row], and what is predicted for it [lane, output, row].

        With many classes the scores are most of a fit's memory, so they are overwritten.
        """
        w, b = self.unscaled(point)
        scores = self.design.scores(w).add_(b)
        if self.classes == 0:
            return (scores[:, 0] - self.y).square() / 2, scores
        if self.classes == 2:
            return softplus(scores[:, 0] * (1 - 2 * self.y)), scores.sigmoid()
        of_truth = scores.sub_(scores.amax(1, keepdim=True)).gather(1, self.y[:, None])[:, 0]
        totals = scores.clamp_(min=-40).exp_().sum(1)
        return totals.log() - of_truth, scores.div_(totals[:, None])

    def objective(self, point: Tensor) -> tuple[Tensor, Tensor]:
        (losses, errors), w, y = self.losses(point), point[..., :-1], self.y[:, None]
        if self.classes > 2:
            errors.scatter_add_(1, y, errors.new_full(y.shape, -1))
        else:
            errors -= y
        total = errors.mul_(self.weights[:, None]).sum(-1, keepdim=True)
        slope = (self.design.summed(errors) - total * self.mean) * self.factor + self.penalty * w
        value = (losses * self.weights).sum(1, dtype=precise_dtype(w.device))
        return value + (self.penalty * w * w).sum((1, 2)) / 2, torch.cat([slope, total], -1)

    def divided(self, gradient: Tensor) -> Tensor:
        assert self.bend is not None
        slope = self.design.spectrum.divided(gradient[..., :-1], self.bend, self.penalty)
        return torch.cat([slope * (self.factor > 0), gradient[..., -1:] / self.bend], -1)

    def solve(self, start: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
        """The best points, and the steps to them."""
        self.bend = rows = self.weights.sum(1)[:, None, None]
        if self.classes:
            p = self.losses(start)[1]
            self.bend = p.addcmul_(p, p, value=-1) @ self.weights[..., None] + 1e-5 * rows
            del p
        found = minimise(self, start, tolerance)
        return found.point, found.steps


class _Search:
    """The fits of some folds, which fit into memory side by side."""

    def __init__(self, design: Design, y: np.ndarray, classes: int, folds: Sequence[Fold]) -> None:
        self.design, self.classes, self.folds = design, classes, folds
        self.scalings = [
            (0, 1) if classes else (y[f.used].mean(), y[f.used].std() or 1) for f in folds
        ]
        self.y = np.array([(y - centre) / unit for centre, unit in self.scalings])
        self.y = self.y.astype(np.int64 if classes > 2 else np.float32)
        pairs = zip(*(design.standardising(fold.used) for fold in folds), strict=True)
        self.mean, self.factor = (torch.stack(part)[:, None] for part in pairs)

    def put(self, values: np.ndarray) -> Tensor:
        return upload(values, self.design.device)

    def regressions(self, folds: np.ndarray, rows: np.ndarray, c: np.ndarray) -> _Regressions:
        """A lane for each of these folds' numbers, with its rows [lane, row] and its C."""
        penalty, lanes = (1 / c).astype(np.float32)[:, None, None], self.put(folds)
        return _Regressions(
            self.design,
            self.classes,
            self.put(self.y[folds]),
            self.put(rows).float(),
            self.mean[lanes],
            self.factor[lanes],
            self.put(penalty),
        )

    def base_rates(self) -> Tensor:
        """[fold, output, width + 1]: no weights, and the intercepts of the base rates."""
        labels = [y[fold.used] for y, fold in zip(self.y, self.folds, strict=True)]
        if self.classes > 2:
            rates = np.array([np.bincount(y, minlength=self.classes) / len(y) for y in labels])
        else:
            rates = np.array([y.mean(keepdims=True) for y in labels])
        if self.classes:
            rates = np.clip(rates.astype(float), 1e-6, 1 - 1e-6)
            rates = np.log(rates / (1 - rates) if self.classes == 2 else rates)
        intercepts = self.put(rates.astype(np.float32))[..., None]
        return torch.nn.functional.pad(intercepts, (self.design.width, 0))

    def best_penalties(self, at_once: int) -> tuple[np.ndarray, Tensor]:
        """Each fold's C, and the mean of its inner fits at that C.

        C rises for as long as the held-out loss falls. Rows of a class that their inner fold was
        fitted without do not count: no C could get them right.
        """
        owner = np.repeat(range(len(self.folds)), [len(fold.held_out) for fold in self.folds])
        held_out = np.concatenate([fold.held_out for fold in self.folds])
        fitted = np.array([self.folds[number].used for number in owner]) & ~held_out
        if self.classes:
            held_out &= [np.isin(self.y[0], self.y[0][rows]) for rows in fitted]
        best, chosen = np.full(len(self.folds), np.inf), np.zeros(len(self.folds))
        points, is_rising = (warm := self.base_rates())[self.put(owner)], np.ones(len(best), bool)
        for grid in np.split(C_GRID, len(C_GRID) // at_once):
            if not len(inner := np.flatnonzero(is_rising[owner])):
                break
            lanes = np.tile(inner, len(grid))
            tried = self.regressions(owner[lanes], fitted[lanes], grid.repeat(len(inner)))
            solved, _ = tried.solve(points[self.put(lanes)], SEARCH_TOLERANCE)
            losses = (tried.losses(solved)[0] * self.put(held_out[lanes])).sum(1).cpu().numpy()
            for c, at_c, of_c in zip(
                grid, solved.split(len(inner)), losses.reshape(len(grid), -1), strict=True
            ):
                points[self.put(inner)] = at_c
                totals = np.bincount(owner[inner], of_c, len(best))
                is_rising &= totals <= best * (1 + SEARCH_TOLERANCE)
                for number in np.flatnonzero(is_rising & (totals < best)):
                    best[number], chosen[number] = totals[number], c
                    warm[number] = points[self.put(np.flatnonzero(owner == number))].mean(0)
        return chosen, warm

    def fits(self, at_once: int, given: float | None) -> list[Fit]:
        used = [fold.used for fold in self.folds]
        if given:
            chosen, warm = np.full(len(used), given), self.base_rates()
        else:
            chosen, warm = self.best_penalties(at_once)
        final = self.regressions(np.arange(len(used)), np.array(used), chosen)
        points, steps = final.solve(warm, TOLERANCE)
        solved = torch.cat(final.unscaled(points), -1).cpu().double().numpy()
        fits = []
        for point, (centre, unit), c, count in zip(
            solved, self.scalings, chosen, steps.tolist(), strict=True
        ):
            w = point[:, :-1] / self.design.scale * unit
            fits.append(
                (
                    w.T.astype(np.float32),
                    point[:, -1] * unit + centre - w @ self.design.mean,
                    c,
                    count,
                )
            )
        return fits


def fit_folds(
    design: Design, y: np.ndarray, classes: int, folds: Sequence[Fold], c: float | None = None
) -> list[Fit]:
    """Fit the labels y [row] in each fold, with this C or the best. A number has no classes."""
    lane = (classes if classes > 2 else 4) * (design.rows + (2 * MEMORY + 8) * design.width)
    fitting = room_for(design.device, HOST_VALUES) // (lane * max(len(f.held_out) for f in folds))
    several = design.device.type != "cpu" and fitting >= PENALTIES_ON_A_GPU * len(folds)
    size = max(1, fitting)
    return [
        fit
        for start in range(0, len(folds), size)
        for fit in _Search(design, y, classes, folds[start : start + size]).fits(
            PENALTIES_ON_A_GPU if several else 1, c
        )
    ]


def fit_penalised(design: Design, y: np.ndarray, classes: int, held_out: np.ndarray) -> Fit:
    """One fit to all the rows."""
    return fit_folds(design, y, classes, [Fold(np.ones(len(y), bool), held_out)])[0]
