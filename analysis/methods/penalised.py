"""Ridge, logistic and multinomial regression, with the L2 penalty chosen on held-out rows.

The objective is scikit-learn's: C times the summed loss, plus |w|² / 2. L-BFGS minimises it in the
eigenbasis of the rows' Gram matrix, where the Hessian is nearly diagonal, so it needs few steps.
All inner folds share each product with the rows, and each C starts from the one before.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

C_GRID = 10.0 ** np.arange(-5, 3)
"""The values of C, from the strongest penalty."""
MAX_ITERATIONS, MEMORY = 200, 12
SEARCH_TOLERANCE, TOLERANCE = 3e-4, 1e-5
"""The share of the objective that the last two steps may still promise to gain."""


class Design:
    """Rows with standardised columns, and the eigenbasis of their Gram matrix."""

    def __init__(self, x: Any) -> None:
        self.basis = None
        self.z: Any
        """[width, row], the layout in which both products with it are quickest."""
        if issparse(x):
            self.z, self.mean, self.scale = x.T, np.zeros(x.shape[1]), np.ones(x.shape[1])
            self.spectrum = np.asarray(x.power(2).sum(axis=0)).ravel()
            return
        self.mean = x.mean(axis=0, dtype=np.float64)
        self.z = np.subtract(x.T, self.mean.astype(np.float32)[:, None], order="C")
        spread = np.sqrt(np.einsum("ij,ij->i", self.z, self.z) / len(x))
        # A column that varies only by rounding is constant, and gets no weight.
        self.scale = np.where(spread > 1e-5 * np.abs(self.mean), spread, np.inf)
        self.z /= self.scale.astype(np.float32)[:, None]
        values, self.basis = np.linalg.eigh(self.z @ self.z.T)
        self.spectrum = np.maximum(values, 0)

    def standard(self, w: np.ndarray) -> np.ndarray:
        """Weights [..., width] of the eigenbasis as weights of the standardised columns."""
        return w if self.basis is None else w @ self.basis.T

    def scores(self, point: np.ndarray) -> np.ndarray:
        """[fold, output, row], from weights with the intercept last, [fold, output, width + 1]."""
        flat = point.reshape(-1, point.shape[-1])
        scores = _product(self.standard(flat[:, :-1]), self.z)
        scores += flat[:, -1:]
        return scores.reshape(*point.shape[:2], -1)

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        flat = errors.reshape(-1, errors.shape[-1])
        summed = _product(flat, self.z.T)
        summed = summed if self.basis is None else summed @ self.basis
        return np.column_stack([summed, flat.sum(axis=1)]).reshape(*errors.shape[:2], -1)


def _product(few: np.ndarray, large: Any) -> np.ndarray:
    """`few @ large`. A matrix product first copies the large one, which a few rows do not repay."""
    if len(few) <= 4:
        return np.stack([row @ large for row in few])
    return np.ascontiguousarray(few @ large)


def _losses(scores: np.ndarray, y: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss [fold, row], and what the scores predict [fold, output, row].

    With many classes the scores are most of a fit's memory, so they are overwritten.
    """
    if classes == 0:
        return (scores[:, 0] - y) ** 2 / 2, scores
    if classes == 2:
        z = scores[:, 0]
        return np.maximum(z, 0) - y * z + np.log1p(np.exp(-abs(z))), (1 + np.tanh(scores / 2)) / 2
    shifted = np.subtract(scores, scores.max(axis=1, keepdims=True), out=scores)
    own = shifted[:, y, np.arange(len(y))]
    chances = np.exp(np.maximum(shifted, -40, out=shifted), out=shifted)
    totals = chances.sum(axis=1)
    return np.log(totals) - own, np.divide(chances, totals[:, None], out=chances)


class _Problem:
    def __init__(self, design: Design, y: np.ndarray, classes: int) -> None:
        self.design, self.classes = design, classes
        self.y: Any = y if classes > 2 else y.astype(np.float32)

    def start(self, folds: int) -> np.ndarray:
        """No weights, and the intercepts of the base rates."""
        rates = self.y.mean(keepdims=True)
        if self.classes > 2:
            rates = np.bincount(self.y, minlength=self.classes) / len(self.y)
        point = np.zeros((folds, len(rates), len(self.design.spectrum) + 1), np.float32)
        if self.classes:
            rates = np.clip(rates, 1e-6, 1 - 1e-6)
            rates = np.log(rates / (1 - rates) if self.classes == 2 else rates)
        point[..., -1] = rates
        return point

    def solve(
        self, point: np.ndarray, used: np.ndarray, c: float, tolerance: float
    ) -> tuple[np.ndarray, int]:
        """Minimise over each fold's `used` rows [fold, row]. Returns the point and the steps."""
        weights = used.astype(np.float32)
        penalty = np.append(np.full(point.shape[-1] - 1, 1 / c), 0).astype(np.float32)

        def objective(at: np.ndarray) -> tuple[float, np.ndarray]:
            losses, predicted = _losses(self.design.scores(at), self.y, self.classes)
            value = (losses * weights).sum(dtype=float) + (penalty * at**2).sum(dtype=float) / 2
            if self.classes > 2:
                predicted[:, self.y, np.arange(len(self.y))] -= 1
            else:
                predicted -= self.y
            predicted *= weights[:, None]
            return value, self.design.gradient(predicted) + penalty * at

        diagonal = self._mean_bend(point, weights) * np.append(self.design.spectrum, len(self.y))
        diagonal += penalty
        return _lbfgs(objective, point, (1 / diagonal).astype(np.float32), tolerance)

    def _mean_bend(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The loss's mean second derivative in each score, [fold, output, 1]."""
        share = weights.mean(axis=1)[:, None, None]
        if not self.classes:
            return share
        p = _losses(self.design.scores(point), self.y, self.classes)[1]
        total = np.einsum("for,fr->fo", p, weights) - np.einsum("for,for,fr->fo", p, p, weights)
        return total[..., None] / len(self.y) + 1e-5 * share


def _lbfgs(
    objective: Callable, point: np.ndarray, inverse_diagonal: np.ndarray, tolerance: float
) -> tuple[np.ndarray, int]:
    value, gradient = objective(point)
    history: deque = deque(maxlen=MEMORY)
    promised_before = np.inf
    for iteration in range(MAX_ITERATIONS):
        step, shares = -gradient, []
        for moved, change, product in reversed(history):
            shares.append(np.vdot(moved, step) / product)
            step -= shares[-1] * change
        step *= inverse_diagonal
        if history:
            _, change, product = history[-1]
            step *= product / np.vdot(change, inverse_diagonal * change)
        for (moved, change, product), share in zip(history, reversed(shares), strict=True):
            step += (share - np.vdot(change, step) / product) * moved
        promised = -np.vdot(gradient, step)
        if max(promised, promised_before) <= tolerance * value:  # one step alone may be timid
            return point, iteration
        promised_before = promised
        while (tried := objective(point + step))[0] > value - 1e-4 * promised:
            step, promised = step / 3, promised / 3
            if promised <= 1e-8 * value:  # rounding leaves nothing to gain
                return point, iteration
        if (product := np.vdot(step, tried[1] - gradient)) > 0:
            history.append((step, tried[1] - gradient, product))
        point, (value, gradient) = point + step, tried
    return point, MAX_ITERATIONS


def fit_penalised(
    design: Design, y: np.ndarray, classes: int, held_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, int]:
    """Weights [width, output] in the rows' own units, intercepts [output], C and the last steps.

    C rises through `C_GRID` for as long as the loss on the rows `held_out` [fold, row] falls.
    Rows of a class that their fold was fitted without do not count: no C could get them right.
    """
    centre, unit = (0, 1) if classes else (y.mean(), y.std() or 1)
    problem = _Problem(design, y if classes else (y - centre) / unit, classes)
    point, best = problem.start(len(held_out)), np.inf
    scored = held_out & [np.isin(y, y[~own]) | (classes == 0) for own in held_out]
    for c in C_GRID:
        point, _ = problem.solve(point, ~held_out, c, SEARCH_TOLERANCE)
        loss = _losses(design.scores(point), problem.y, classes)[0][scored].sum(dtype=float)
        if loss > best * (1 + SEARCH_TOLERANCE):
            break
        if loss < best:
            best, chosen, warm = loss, c, point.mean(axis=0, keepdims=True)
    (point,), steps = problem.solve(warm, np.ones((1, len(y)), bool), chosen, TOLERANCE)
    w = design.standard(point[:, :-1]) / design.scale * unit
    return (
        w.T.astype(np.float32),
        point[:, -1].astype(float) * unit + centre - w @ design.mean,
        chosen,
        steps,
    )
