"""Logistic regression on a CPU, by Newton's method within the span of the gradients.

Reading the rows is nearly all of a fit's time. An iteration reads them twice, as one of L-BFGS
does, but then steps within all earlier directions at once, so it takes far fewer iterations.
"""

import numpy as np
from scipy.special import expit

MAX_ITERATIONS = 300
TOLERANCE = 2e-5
"""How far the objective may lie above its minimum, relative to its size."""
MOST_DIRECTIONS = 64
SHORTEST_STEP = 1e-6


class _Centred:
    """Products with the centred rows, which stay uncopied.

    The intercept is not penalised, so centring leaves the optimum where it is. It removes the
    large mean that residuals share, which would otherwise swamp every gradient.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.x = x
        self.mean = self._product(x.T, np.full(len(x), 1 / len(x)))

    def logits(self, w: np.ndarray) -> np.ndarray:
        return self._product(self.x, w) - self.mean @ w

    def weighted_sum(self, weights: np.ndarray) -> np.ndarray:
        return self._product(self.x.T, weights - weights.mean())

    @staticmethod
    def _product(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return (matrix @ vector.astype(matrix.dtype)).astype(np.float64)


class _Subspace:
    """A point within a few directions. The first is the intercept, and the rest are orthonormal."""

    def __init__(self, signs: np.ndarray, width: int) -> None:
        self.size = 1
        self.directions = np.zeros((MOST_DIRECTIONS, width))
        self.images = np.empty((MOST_DIRECTIONS, len(signs)))
        """What a unit step in each direction adds to each row's margin."""
        self.images[0] = signs
        self.point = np.array([np.log((signs > 0).sum() / (signs < 0).sum())])
        self.margins = self.point[0] * signs
        self.loss = _objective(self.margins, self.point)

    @property
    def w(self) -> np.ndarray:
        return self.point @ self.directions[: self.size]

    def widen(self, gradient: np.ndarray, rows: _Centred) -> None:
        """Add the part of the gradient that lies outside the subspace, if any does."""
        if self.size == MOST_DIRECTIONS:  # start again from the direction of w
            length = np.linalg.norm(self.point[1:])
            for vectors in (self.directions, self.images):
                vectors[1] = self.point[1:] @ vectors[1:] / length
            self.size, self.point = 2, np.array([self.point[0], length])
        known = self.directions[: self.size]
        new = gradient - (known @ gradient) @ known
        if (length := np.linalg.norm(new)) > 1e-4 * np.linalg.norm(gradient):
            self.directions[self.size] = new / length
            self.images[self.size] = rows.logits(new / length) * self.images[0]
            self.size, self.point = self.size + 1, np.append(self.point, 0)

    def descend(self, errors: np.ndarray) -> bool:
        """Take Newton's step, halved until it helps. False if rounding leaves nothing to gain."""
        images, penalty = self.images[: self.size], np.arange(self.size) > 0
        hessian = (images * (errors * (1 - errors))) @ images.T + np.diag(penalty)
        step = np.linalg.solve(hessian, images @ errors - penalty * self.point)
        change, length = step @ images, 1.0
        while length > SHORTEST_STEP:
            margins, point = self.margins + length * change, self.point + length * step
            if (loss := _objective(margins, point)) < self.loss:
                self.margins, self.point, self.loss = margins, point, loss
                return True
            length /= 2
        return False


def _objective(margins: np.ndarray, point: np.ndarray) -> float:
    losses = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
    return float(losses.sum() + point[1:] @ point[1:] / 2)


def fit_logistic(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, int, float]:
    """Minimise summed log loss plus |w|² / 2 on x [row, width] and y [row], of both classes.

    Returns w, b, the number of iterations and the objective.
    """
    if y.all() or not y.any():
        raise ValueError("A fit needs both positives and negatives.")
    rows, signs = _Centred(x), np.where(y, 1.0, -1.0)
    space, iterations = _Subspace(signs, x.shape[1]), 0
    while iterations < MAX_ITERATIONS:
        errors = expit(-space.margins)
        gradient = space.w - rows.weighted_sum(errors * signs)
        # The penalty gives w a curvature of at least 1, so at most |gradient|² / 2 is left to gain.
        if gradient @ gradient + (errors @ signs) ** 2 <= 2 * TOLERANCE * space.loss:
            break
        space.widen(gradient, rows)
        if not space.descend(errors):
            break
        iterations += 1
    w = space.w.astype(np.float32)
    return w, float(space.point[0] - rows.mean @ w), iterations, space.loss
