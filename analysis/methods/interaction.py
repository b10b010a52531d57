"""The two-way analysis of variance of residuals x(a, b). Its interaction is a pair's code."""

import numpy as np

from analysis.methods.neighbours import unit

ROUNDING = 1e-7
"""A code below this share of its residual's norm is rounding error, and counts as 0."""


def pair_codes(
    x: np.ndarray,
    of_first: np.ndarray,
    of_second: np.ndarray,
    overall: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Codes [..., width], and the cosines of those from the two halves of the contexts.

    Each array is [half, ..., width], a mean over one half, which has `sizes[half]` contexts.
    `of_first` is the mean over the reference second tokens, and `of_second` the reverse.
    """
    halves = x - of_first - of_second + overall
    codes = np.average(halves, axis=0, weights=sizes)
    real = np.linalg.norm(codes, axis=-1) > ROUNDING * np.linalg.norm(x[0], axis=-1)
    cosines = (unit(halves[0]) * unit(halves[1])).sum(-1)
    return codes * real[..., None], np.where(real, cosines, np.nan)


def variance_shares(means: np.ndarray, mean_square: float) -> dict[str, float]:
    """How the variance of a grid of residuals divides.

    `means` is [first, second, width], averaged over contexts, and `mean_square` the mean squared
    norm before that. `context` is all that the averaging removed.
    """
    overall = means.mean((0, 1))
    first, second = means.mean(1, keepdims=True) - overall, means.mean(0, keepdims=True) - overall
    terms = {"first": first, "second": second, "pair": means - first - second - overall}
    variances = {name: np.square(term).sum(-1).mean() for name, term in terms.items()}
    variances["context"] = max(0, mean_square - np.square(means).sum(-1).mean())
    return {name: float(value / sum(variances.values())) for name, value in variances.items()}
