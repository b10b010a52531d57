"""Predict a number at each position from the last one, two or three tokens alone."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

PRIOR_ROWS = (1e6, 100, 30, 10, 3, 1, 0.3, 0.1, 0.001)
"""How many rows' worth of belief a mean starts with, in the shorter context's prediction."""
ADDITIVE_PRIOR_ROWS = (1e6, 100, 10, 1, 0.01)


class NgramMeans:
    """Fitted on the rows `train`, with each amount of shrinkage chosen on the rows `validation`."""

    def __init__(self, ngrams: np.ndarray, train: np.ndarray, validation: np.ndarray) -> None:
        """`ngrams` is [row, 3]: the token, the one before it, and the one before that, or −1."""
        token, previous, earlier = (_numbered(column) for column in ngrams.T)
        bigram = _numbered(token * len(token) + previous)
        self.groups = {
            "token": token,
            "bigram": bigram,
            "trigram": _numbered(bigram * len(token) + earlier),
        }
        self.train, self.validation = train, validation
        self.design = sparse.hstack([_indicators(token), _indicators(previous)], format="csr")
        self.gram = (self.design[train].T @ self.design[train]).tocsr()
        self.tokens = token.max() + 1

    def predict(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """A prediction for every row, by token, bigram, trigram and additive."""
        mean, found, priors = y[self.train].mean(), {}, {}
        predicted = np.full(len(y), mean)
        for name, group in self.groups.items():
            priors[name], shift = self._shrunk_means(group, y - predicted)
            found[name] = predicted = predicted + shift
        return found | {"additive": mean + self._additive(y - mean, priors["token"])}

    def _shrunk_means(self, group: np.ndarray, residual: np.ndarray) -> tuple[float, np.ndarray]:
        own, size = group[self.train], group.max() + 1
        sums, counts = np.bincount(own, residual[self.train], size), np.bincount(own, None, size)
        held = group[self.validation]
        prior = self._best(PRIOR_ROWS, lambda n: sums[held] / (counts[held] + n), residual)
        return prior, (sums / (counts + prior))[group]

    def _additive(self, residual: np.ndarray, token_prior: float) -> np.ndarray:
        """Ridge regression on the two tokens. With no term for the earlier, it is `token`."""
        sums, held = self.design[self.train].T @ residual[self.train], self.design[self.validation]
        terms: dict[float, np.ndarray] = {}

        def solve(prior: float) -> np.ndarray:
            penalty = np.where(np.arange(len(sums)) < self.tokens, token_prior, prior)
            normal = self.gram + sparse.diags_array(penalty, dtype=float)
            scaling, start = sparse.diags_array(1 / normal.diagonal()), [None, *terms.values()][-1]
            terms[prior] = cg(normal, sums, start, rtol=1e-6, maxiter=300, M=scaling)[0]
            return held @ terms[prior]

        best = self._best(ADDITIVE_PRIOR_ROWS, solve, residual)
        return self.design @ terms[best]

    def _best(self, priors: Iterable[float], predict: Callable, residual: np.ndarray) -> float:
        wanted = residual[self.validation]
        return min(priors, key=lambda prior: np.square(wanted - predict(prior)).sum())


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _indicators(numbers: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(numbers)), numbers, np.arange(len(numbers) + 1)))
