"""Scores of predicted classes and numbers, each with a 95% interval over clusters of rows.

Each fold has its own probe, whose scores have their own offset and scale. So rows are ranked only
against those of their own fold, and a rank metric is the mean over the folds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit, stdtrit
from scipy.stats import rankdata

from analysis.methods.intervals import MIN_DOCUMENTS, f1_interval, share_interval

CROSS_VALIDATED = 2
"""How many times the variance over test rows is counted under cross-validation. A chance likeness
between two rows then acts twice, as each is predicted from the other."""


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its interval. NaN stands for what the rows cannot give."""

    value: float
    low: float
    high: float
    shifts: np.ndarray = field(repr=False)
    """[cluster]: how far the value moves when each cluster is left out."""

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.low, self.high))


class Dependence:
    """How the test rows depend on each other: by their cluster and fold, which count from 0."""

    def __init__(self, clusters: np.ndarray, folds: np.ndarray | None = None) -> None:
        self.clusters, self.count = clusters, clusters.max() + 1
        folds = np.zeros_like(clusters) if folds is None else folds
        self.folds = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self.inflation = CROSS_VALIDATED if len(self.folds) > 1 else 1

    def sums(self, *columns: np.ndarray) -> list[np.ndarray]:
        """Each column [row] summed within clusters."""
        return [np.bincount(self.clusters, column, self.count) for column in columns]

    def half_width(self, shifts: np.ndarray) -> float:
        """Student's, on the jackknife."""
        if self.count < MIN_DOCUMENTS:
            return np.nan
        variance = self.inflation * (self.count - 1) * shifts.var()
        return stdtrit(self.count - 1, 0.975) * np.sqrt(variance)

    def difference(self, result: Estimate, control: Estimate) -> Estimate:
        """Paired by cluster, so that what makes a row easy for both cancels."""
        value, shifts = result.value - control.value, result.shifts - control.shifts
        # Clusters that nearly all agree do not show that every other one would. So many may all
        # miss a kind of cluster that has this share, and the interval is at least that wide.
        unseen_share = 1 - 0.025 ** (1 / self.count)
        half = np.maximum(self.half_width(shifts), unseen_share)
        return Estimate(value, value - half, value + half, shifts)


def _jackknife(
    statistic: Callable[..., np.ndarray], sums: list[np.ndarray]
) -> tuple[float, np.ndarray]:
    """A statistic of the totals of columns [cluster], and its shift without each cluster."""
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*(column.sum(keepdims=True) for column in sums))[0]
        return value, statistic(*(column.sum() - column for column in sums)) - value


def _as_share(value: float, shifts: np.ndarray, sampling: Dependence, fewest: int) -> Estimate:
    """The interval on the logit scale, no surer of perfection than `fewest` clusters allow."""
    if fewest < MIN_DOCUMENTS:
        return Estimate(value, np.nan, np.nan, shifts)
    floor = 0.025 ** (1 / fewest)
    if not 1e-9 < value < 1 - 1e-9:
        low, high = (floor, 1) if value > 0.5 else (0, 1 - floor)
        return Estimate(value, low, high, shifts)
    half = sampling.half_width(shifts) / (value * (1 - value))
    low, high = expit([logit(value) - half, logit(value) + half])
    return Estimate(value, min(low, floor), high, shifts)


def class_metrics(
    truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, sampling: Dependence
) -> dict[str, Estimate]:
    """`scores` is [row] for the second of two classes, or [row, class].

    Of more than two classes, F1 is the mean over those that are true or predicted anywhere, and
    AUC the mean of each true class against the rest.
    """
    right, rows = sampling.sums(truth == predicted, np.ones(len(truth)))
    accuracy, shifts = _jackknife(np.divide, [right, rows])
    low, high = map(float, share_interval(right, rows, sampling.inflation))
    by_class = dict(enumerate(scores.T)) if scores.ndim == 2 else {1: scores}
    return {
        "accuracy": Estimate(accuracy, low, high, shifts),
        "f1": (_binary_f1 if scores.ndim == 1 else _macro_f1)(truth, predicted, sampling),
        "auc_roc": _auc(truth, by_class, sampling),
    }


def _f1(hits: np.ndarray, both: np.ndarray) -> np.ndarray:
    return 2 * hits / np.maximum(both, 1)


def _binary_f1(truth: np.ndarray, predicted: np.ndarray, sampling: Dependence) -> Estimate:
    hits, present, fired = sampling.sums(truth * predicted, truth, predicted)
    value, shifts = _jackknife(_f1, [hits, present + fired])
    low, high = f1_interval(hits, fired - hits, present - hits, sampling.inflation)
    return Estimate(value, float(low), float(high), shifts)


def _macro_f1(truth: np.ndarray, predicted: np.ndarray, sampling: Dependence) -> Estimate:
    shape = (sampling.count, max(truth.max(), predicted.max()) + 1)

    def counted(classes: np.ndarray, weights: np.ndarray) -> csr_array:
        return csr_array((weights.astype(float), (sampling.clusters, classes)), shape)

    hits, ones = counted(truth, truth == predicted), np.ones(len(truth))
    both = (counted(truth, ones) + counted(predicted, ones)).tocoo()
    all_hits, all_both = hits.sum(0), both.sum(0)
    each, seen = _f1(all_hits, all_both), np.count_nonzero(all_both)
    without = _f1(all_hits[both.col] - hits[both.row, both.col], all_both[both.col] - both.data)
    shifts = np.bincount(both.row, without - each[both.col], sampling.count) / seen
    return _as_share(each.sum() / seen, shifts, sampling, sampling.count)


def _auc(truth: np.ndarray, by_class: dict[int, np.ndarray], sampling: Dependence) -> Estimate:
    """From each row's share of the other side that it is ranked rightly against (DeLong, 1988)."""
    areas, shifts = [], np.zeros(sampling.count)
    positives, negatives = np.zeros((2, len(truth)), bool)
    for number, scores in by_class.items():
        true, (shares, weights) = truth == number, np.zeros((2, len(truth)))
        for rows in sampling.folds:
            ordered = rows[np.argsort(scores[rows])]
            for side, sign in ((true[ordered], 1), (~true[ordered], -1)):
                if 0 < side.sum() < len(side):
                    ranked, others = scores[ordered[side]], scores[ordered[~side]]
                    below = others.searchsorted(ranked) + others.searchsorted(ranked, "right")
                    shares[ordered[side]] = 0.5 + sign * (below / 2 / len(others) - 0.5)
                    weights[ordered[side]] = 1 / len(ranked)
        if not weights.any():
            continue
        areas.append(np.average(shares, weights=weights))
        for side, scored in ((true, positives), (~true, negatives)):
            gaps, weight = sampling.sums((areas[-1] - shares) * weights * side, weights * side)
            rest = weight.sum() - weight
            shifts += np.divide(gaps, rest, out=np.zeros_like(gaps), where=rest > 1e-9)
            scored |= side & (weights > 0)
    if not areas:
        return Estimate(np.nan, np.nan, np.nan, shifts + np.nan)
    fewest = min(len(np.unique(sampling.clusters[side])) for side in (positives, negatives))
    return _as_share(float(np.mean(areas)), shifts / len(areas), sampling, fewest)


def number_metrics(
    truth: np.ndarray,
    predicted: np.ndarray,
    sampling: Dependence,
    training_means: np.ndarray | None = None,
) -> dict[str, Estimate]:
    """R² sets the squared errors against those of `training_means` [row], if these are given.

    Under cross-validation that makes it 0 with no signal. Against the test rows' own mean, which no
    probe could know, it would be below 0.
    """

    def unexplained(
        n: np.ndarray, total: np.ndarray, squares: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        spread = squares - (total**2 / n if training_means is None else 0)
        return np.log(errors / spread + 1e-300)

    centred = truth - (truth.mean() if training_means is None else training_means)
    sums = sampling.sums(np.ones(len(truth)), centred, centred**2, (truth - predicted) ** 2)
    share, shifts = _jackknife(unexplained, sums)
    with np.errstate(invalid="ignore", over="ignore"):
        share = share if np.ptp(truth) else np.nan
        half = sampling.half_width(shifts)
        value, low, high = 1 - np.exp([share, share + half, share - half])
        r2 = Estimate(value, low, high, (value - 1) * np.expm1(shifts))
    return {"r2": r2, "spearman": _spearman(truth, predicted, sampling)}


def _spearman(truth: np.ndarray, predicted: np.ndarray, sampling: Dependence) -> Estimate:
    """Its interval is on Fisher's z. A fold whose predictions are all equal counts as 0."""
    u, v, weights, caution = np.zeros((4, len(truth)))
    for rows in sampling.folds:
        if np.ptp(truth[rows]):
            for standard, values in ((u, truth), (v, predicted)):
                ranks = rankdata(values[rows]) - (len(rows) + 1) / 2
                standard[rows] = ranks / (ranks.std() or 1)
            clusters = len(np.unique(sampling.clusters[rows]))
            # Ranking a fold's rows against each other uses up one of its clusters.
            weights[rows], caution[rows] = 1 / len(rows), np.sqrt(clusters / max(1, clusters - 1))
    if not v.any():
        return Estimate(np.nan, np.nan, np.nan, np.full(sampling.count, np.nan))
    r = float(np.clip(np.average(u * v, weights=weights), -1, 1))
    gaps, weight = sampling.sums((r * (u * u + v * v) / 2 - u * v) * weights * caution, weights)
    shifts = gaps / np.maximum(weight.sum() - weight, 1e-9)
    inside = np.clip(r, -1 + 1e-12, 1 - 1e-12)
    half = sampling.half_width(shifts) / (1 - inside**2)
    low, high = np.tanh(np.arctanh(inside) + np.array([-half, half]))
    return Estimate(r, min(low, r), max(high, r), shifts)
