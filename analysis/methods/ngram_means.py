"""Predict a number at each position from the last one, two or three tokens alone."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

PRIOR_ROWS = (1e6, 100, 30, 10, 3, 1, 0.3, 0.1, 0.001)
"""How many rows' worth of belief a mean starts with, in the shorter context's prediction."""
ADDITIVE_PRIOR_ROWS = (1e6, 100, 10, 1, 0.01)
ORDERS = ("token", "bigram", "trigram")


class NgramMeans:
    """Predictions of several signals on held-out rows, from training rows that stream past.

    N-grams are [row, 3]: the token, the one before it, and the one before that, or −1. Each amount
    of shrinkage is chosen on the held-out rows where `validation` is true.
    """

    def __init__(
        self, held: np.ndarray, validation: np.ndarray, vocabulary: int, signals: int
    ) -> None:
        self.held, self.validation, self.vocabulary = held, validation, vocabulary
        self.groups = [_Groups(keys, signals) for keys in self._keys(held)]
        self.pairs = sparse.csr_array((vocabulary, vocabulary))
        self.term_sums = np.zeros((signals, 2 * vocabulary))

    def add(self, ngrams: np.ndarray, y: np.ndarray) -> None:
        """Count training rows, whose values are `y` [signal, row]."""
        for groups, keys in zip(self.groups, self._keys(ngrams), strict=True):
            groups.add(keys, y)
        token, previous, _ = ngrams.T
        self.pairs += sparse.coo_array((np.ones(len(token)), (token, previous)), self.pairs.shape)
        for sums, values in zip(self.term_sums, y, strict=True):
            np.add.at(sums, token, values)
            np.add.at(sums[self.vocabulary :], previous, values)

    def predict(self, signal: int, y: np.ndarray) -> dict[str, np.ndarray]:
        """By token, bigram, trigram and additive. Of `y`, only the validation rows are read."""
        mean = self.term_sums[signal, : self.vocabulary].sum() / self.pairs.sum()
        predicted, found, priors = np.full(len(y), mean), {}, {}
        for name, groups in zip(ORDERS, self.groups, strict=True):
            shrunk = groups.shrunk_towards(predicted, signal)
            priors[name] = self._best(PRIOR_ROWS, shrunk, y)
            found[name] = predicted = shrunk(priors[name])
        additive = self._ridge(signal, mean, priors["token"])
        return found | {"additive": additive(self._best(ADDITIVE_PRIOR_ROWS, additive, y))}

    def _keys(self, ngrams: np.ndarray) -> list[np.ndarray]:
        token, previous, earlier = ngrams.astype(np.int64).T
        bigram = token * self.vocabulary + previous
        return [token, bigram, bigram * (self.vocabulary + 1) + earlier + 1]

    def _ridge(self, signal: int, mean: float, token_prior: float) -> Callable[[float], np.ndarray]:
        """Regression on the two tokens, by the earlier one's prior. With no term for that, it is
        the prediction by token."""
        pairs, size = self.pairs, self.vocabulary
        counts = np.concatenate([pairs.sum(1), pairs.sum(0)])
        sums = self.term_sums[signal] - mean * counts
        terms: dict[float, np.ndarray] = {}

        def predict(prior: float) -> np.ndarray:
            if prior not in terms:
                diagonal = counts + np.repeat([token_prior, prior], size)
                normal = LinearOperator(
                    (2 * size, 2 * size),
                    lambda v: diagonal * v + np.concatenate([pairs @ v[size:], v[:size] @ pairs]),
                    dtype=float,
                )
                scaling, start = sparse.diags_array(1 / diagonal), [None, *terms.values()][-1]
                terms[prior] = cg(normal, sums, start, rtol=1e-6, maxiter=300, M=scaling)[0]
            return mean + terms[prior][self.held[:, 0]] + terms[prior][size + self.held[:, 1]]

        return predict

    def _best(self, priors: Iterable[float], predict: Callable, y: np.ndarray) -> float:
        return min(priors, key=lambda prior: np.square((y - predict(prior))[self.validation]).sum())


class _Groups:
    """The count and the sums of the training rows, for each n-gram that a held-out row has."""

    def __init__(self, keys: np.ndarray, signals: int) -> None:
        self.keys, self.of_row = np.unique(keys, return_inverse=True)
        self.counts, self.sums = np.zeros(len(self.keys)), np.zeros((signals, len(self.keys)))

    def add(self, keys: np.ndarray, y: np.ndarray) -> None:
        index = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        known = self.keys[index] == keys
        np.add.at(self.counts, index[known], 1.0)
        for sums, values in zip(self.sums, y, strict=True):
            np.add.at(sums, index[known], values[known])

    def shrunk_towards(self, guess: np.ndarray, signal: int) -> Callable[[float], np.ndarray]:
        """Each held-out row's mean, by how many rows of its `guess` are mixed in."""
        sums, counts = self.sums[signal, self.of_row], self.counts[self.of_row]
        return lambda prior: (sums + prior * guess) / (counts + prior)
