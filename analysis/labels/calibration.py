"""Score rows together with the negatives that set their threshold.

Those negatives are neither fitted on nor scored. They are a calibration corpus's documents, or else
the other folds', or else some of the training rows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from analysis.methods.alarms import Standing, needed_negatives
from analysis.samples.labelled.dataset import Dataset

Split = tuple[np.ndarray, np.ndarray]
"""Training rows and test rows."""
Scorer = Callable[..., Iterable[np.ndarray]]
"""From the splits and every row's label to the scores of each split's test rows. With `alike`, the
later splits take the settings that the first has chosen."""


@dataclass(frozen=True)
class Calibrated:
    """One split's scores, and the scores and groups of its negatives on the same scale."""

    scores: np.ndarray
    negatives: np.ndarray
    groups: np.ndarray

    @property
    def standing(self) -> Standing:
        return Standing.among(self.scores, self.negatives, self.groups)


def calibrated(
    dataset: Dataset, seed: int, splits: Sequence[Split], y: np.ndarray, scorer: Scorer, rate: float
) -> list[Calibrated]:
    """Score the test rows of each split, and find the negatives that set its threshold."""
    groups = dataset.groups
    if dataset.calibration:
        extra = np.arange(len(y), len(groups))
    elif len(splits) > 1:
        return _by_other_folds(splits, [*scorer(splits, y)], y, groups)
    elif getattr(scorer, "sets_negatives_aside", False):
        extra = _set_aside(dataset, seed, splits[0][0], y, rate)
    else:
        return [_by_inner_folds(dataset, seed, splits[0], y, scorer)]
    widened = [
        (np.setdiff1d(train, extra), np.concatenate([test, extra])) for train, test in splits
    ]
    return [
        Calibrated(scores[: len(test)], scores[len(test) :], groups[extra])
        for scores, (_, test) in zip(scorer(widened, y), splits, strict=True)
    ]


def _by_other_folds(
    splits: Sequence[Split], scores: list[np.ndarray], y: np.ndarray, groups: np.ndarray
) -> list[Calibrated]:
    """Move the other folds' scores to each fold's mean and spread, as each probe has its own.

    That reads no label, and the folds have equal shares of each class.
    """
    standard = [(part - part.mean(dtype=float)) / (part.std(dtype=float) or 1) for part in scores]
    rows, values = np.concatenate([test for _, test in splits]), np.concatenate(standard)
    folds = np.arange(len(splits)).repeat([*map(len, scores)])
    results = []
    for fold, own in enumerate(scores):
        others = (folds != fold) & (y[rows] == 0)
        negatives = own.mean(dtype=float) + values[others] * own.std(dtype=float)
        results.append(Calibrated(own, negatives, groups[rows[others]]))
    return results


def _by_inner_folds(
    dataset: Dataset, seed: int, split: Split, y: np.ndarray, scorer: Scorer
) -> Calibrated:
    """Score each training negative by the same probe with the same settings, less its fold."""
    train, folds = split[0], dataset.fold_of(seed)[split[0]]
    inner = [(train[folds != n], train[(folds == n) & (y[train] == 0)]) for n in np.unique(folds)]
    inner = [(fit, rows) for fit, rows in inner if len(rows) and len(np.unique(y[fit])) == 2]
    scores, *negatives = scorer([split, *inner], y, alike=True)
    rows = np.concatenate([train[:0], *(rows for _, rows in inner)])
    return Calibrated(scores, np.concatenate([scores[:0], *negatives]), dataset.groups[rows])


def _set_aside(
    dataset: Dataset, seed: int, train: np.ndarray, y: np.ndarray, rate: float
) -> np.ndarray:
    """Choose a third of the training negatives' groups, or up to half if the rate needs more.

    Two fits of a network have no common scale, so only its own scores can set its threshold.
    """
    hashes = dataset.hashes(seed, "calibration")
    distinct = np.unique(hashes[negatives := train[y[train] == 0]])
    count = np.clip(needed_negatives(rate), len(distinct) // 3, len(distinct) // 2)
    return negatives[np.isin(hashes[negatives], distinct[:count])]
