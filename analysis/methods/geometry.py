"""The geometry of a set of directions (thesis 3.3), in blocks of bounded memory."""

from collections.abc import Iterator

import numpy as np

from analysis.methods.neighbours import unit

BLOCK = 512


def cosine_blocks(directions: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Bands [block, direction] of the matrix of cosines, each with its rows."""
    units = unit(directions)
    for start in range(0, len(units), BLOCK):
        rows = slice(start, start + BLOCK)
        yield rows, units[rows] @ units.T


def pair_blocks(directions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Every pair i < j once, as arrays of i, j and their cosine."""
    for rows, cosines in cosine_blocks(directions):
        i, j = np.triu_indices(len(cosines), rows.start + 1, cosines.shape[1])
        yield i + rows.start, j, cosines[i, j]


def dimensionality(directions: np.ndarray, normalise: bool = True) -> np.ndarray:
    """D_i = |w_i|² / Σ_j (ŵ_i · w_j)², the share of a dimension that direction i has to itself.

    >>> dimensionality(np.array([[1.0, 0], [-1, 0], [0, 1]])).tolist()
    [0.5, 0.5, 1.0]
    """
    vectors = (unit(directions) if normalise else directions).astype(np.float64)
    units = unit(vectors)
    # Σ_j (ŵ_i · w_j)² = ŵ_i' (Σ_j w_j w_j') ŵ_i, which needs no matrix of pairs.
    overlap = ((units @ (vectors.T @ vectors)) * units).sum(axis=1)
    return (vectors**2).sum(axis=1) / np.where(overlap > 0, overlap, np.nan)


def effective_rank(directions: np.ndarray) -> float:
    """The exponential of the entropy of the unit directions' singular values, scaled to sum 1."""
    values = np.linalg.svd(unit(directions).astype(np.float64), compute_uv=False)
    shares = values[values > 0] / values.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def random_directions(rng: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Uniform on the unit sphere."""
    return unit(rng.standard_normal((count, width), dtype=np.float32))


def cosine_bins(cosines: np.ndarray) -> np.ndarray:
    """The index in `COSINE_BINS` of each cosine."""
    return np.clip(np.floor((cosines + 1) * 100).astype(np.int64), 0, 199)


COSINE_BINS = np.arange(-100, 100) / 100
"""The lower edges of bins of width 0.01."""


def median_norm(vectors: np.ndarray) -> float:
    """The median length of vectors [row, width]."""
    return float(np.median(np.linalg.norm(vectors.astype(np.float32, copy=False), axis=1)))
