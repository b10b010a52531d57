"""Deal groups of rows into folds that each hold about the same share of every stratum."""

import numpy as np
from scipy.sparse import csr_array

MOST_BINS = 10


def stratified_folds(groups: np.ndarray, strata: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold, from its group and its stratum, which both count from 0.

    Large groups go first, and those of about one size in the order of their numbers, so a random
    numbering gives random folds. Each goes to the fold that has least of its strata so far.

    >>> stratified_folds(np.arange(6), np.array([0, 0, 1, 1, 1, 1]), 2).tolist()
    [0, 1, 0, 1, 0, 1]
    """
    counts = csr_array((np.ones(len(groups)), (groups, strata)))
    totals, sizes = np.bincount(strata), np.bincount(groups)
    filled, rows = np.zeros((len(totals), folds)), np.zeros(folds)
    fold_of_group = np.empty(len(sizes), np.int64)
    for group in np.argsort(-np.floor(np.log2(sizes)), kind="stable"):
        span = slice(counts.indptr[group], counts.indptr[group + 1])
        present, amounts = counts.indices[span], counts.data[span]
        crowding = (amounts / totals[present] ** 2) @ filled[present]
        fold = np.where(crowding <= crowding.min() * (1 + 1e-9), rows, np.inf).argmin()
        filled[present, fold] += amounts
        rows[fold] += sizes[group]
        fold_of_group[group] = fold
    return fold_of_group[groups]


def quantile_bins(values: np.ndarray, groups_per_fold: int) -> np.ndarray:
    """Strata for a number: as many bins of equal size as a fold can hold one group of."""
    bins = np.clip(groups_per_fold, 1, MOST_BINS)
    return np.sort(values).searchsorted(values) * bins // len(values)
