"""Streaming statistics of many units: their strongest documents, means and spreads."""

from collections.abc import Sequence

import numpy as np

PLACE = np.dtype([("value", "f4"), ("document", "i8"), ("sequence", "i8"), ("position", "i4")])


def strongest(candidates: Sequence[np.ndarray], k: int) -> np.ndarray:
    """From arrays [unit, candidate] of `PLACE`, each unit's k highest, at most one to a document.

    Ties go to the lower sequence, and a value of −∞ marks an empty place. The strongest of several
    results are the strongest of all their candidates.
    """
    places = np.concatenate(candidates, axis=1)
    order = np.lexsort((places["sequence"], -places["value"], places["document"]))
    places = np.take_along_axis(places, order, axis=1)
    places["value"][:, 1:][places["document"][:, 1:] == places["document"][:, :-1]] = -np.inf
    order = np.lexsort((places["sequence"], -places["value"]))
    return np.take_along_axis(places, order[:, :k], axis=1)


def pool_moments(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join two arrays [4, unit] of rows, means, squared deviations and counts above 0.

    This is the update of Chan, Golub and LeVeque, which loses no digits to a large mean.
    """
    rows, gap = first[0] + second[0], second[1] - first[1]
    share = second[0] / np.maximum(rows, 1)
    squares = first[2] + second[2] + gap**2 * first[0] * share
    return np.stack([rows, first[1] + gap * share, squares, first[3] + second[3]])
