"""Nearest rows by cosine, for many queries at once."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale along the last axis to length 1. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def nearest_rows(matrix: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """Indices [query, k] of the rows nearest to the rows `queries`, themselves aside."""
    units = unit(matrix)
    k = min(k, len(matrix) - 1)
    found = np.empty((len(queries), k), dtype=np.int64)
    for start in range(0, len(queries), 512):
        block = queries[start : start + 512]
        cosines = units[block] @ units.T
        cosines[np.arange(len(block)), block] = -np.inf
        found[start : start + 512] = np.argpartition(-cosines, k - 1, axis=1)[:, :k]
    return found
