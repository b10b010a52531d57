"""Flag rows at a fixed rate of false alarms, by a threshold that other negatives have set."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from analysis.methods.intervals import share_interval
from analysis.methods.label_metrics import Dependence, Estimate

METRICS = ("recall_at_fpr", "false_alarms")


def needed_negatives(rate: float) -> int:
    """Count the negatives without which the highest of their scores may be too low a threshold.

    >>> needed_negatives(0.01)
    368
    """
    return math.ceil(math.log(0.025) / math.log1p(-rate))


def rank_for(negatives: np.ndarray | int, rate: float) -> np.ndarray:
    """Choose the negative, counting from the highest, whose score is the threshold.

    One more negative lies above it with a chance of at most `rate`. With too few, it is 0.
    """
    return np.floor(rate * (np.asarray(negatives) + 1) + 1e-9).astype(int)


def threshold_of(negatives: np.ndarray, rate: float) -> float | None:
    """Give the score above which a row is flagged, or None if these scores are too few."""
    rank = rank_for(len(negatives), rate)
    return float(np.sort(negatives)[-rank]) if rank else None


@dataclass(frozen=True)
class Standing:
    """Where each scored row stands among the negatives that set its threshold. All are [row]."""

    above: np.ndarray
    """How many of them score at least as high."""
    negatives: np.ndarray
    groups: np.ndarray
    """How many independent groups they come from."""

    @classmethod
    def among(cls, scores: np.ndarray, negatives: np.ndarray, groups: np.ndarray) -> "Standing":
        """Place scores among those of some negatives, each of which has its group."""
        above = len(negatives) - np.sort(negatives).searchsorted(scores)
        sizes = (len(negatives), len(np.unique(groups)))
        return cls(above, *(np.full(len(scores), size) for size in sizes))

    @classmethod
    def joined(cls, parts: list["Standing"]) -> "Standing":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def can_flag(self, rate: float) -> bool:
        return bool(rank_for(self.negatives, rate).all())

    def flagged(self, rate: float) -> np.ndarray:
        return self.above < rank_for(self.negatives, rate)

    def metrics(self, truth: np.ndarray, sampling: Dependence, rate: float) -> dict[str, Estimate]:
        """Measure the share of the positives that are flagged, and that of the negatives.

        Recall's interval joins that over the positives with how far the recall moves between the
        two order statistics that hold the true threshold with 95% confidence.
        """
        nothing = Estimate(np.nan, np.nan, np.nan, np.empty(0))
        if not self.can_flag(rate):
            return dict.fromkeys(METRICS, nothing)
        recall, false_alarms = (
            _share(self.flagged(rate), truth == side, sampling) if side in truth else nothing
            for side in (1, 0)
        )
        if 1 in truth:
            above = (self.above * self.groups / self.negatives)[truth == 1]
            groups = self.groups[truth == 1]
            strict = (above < binom.ppf(0.025, groups, rate)).mean()
            lenient = (above < binom.ppf(0.975, groups, rate) + 1).mean()
            value, low, high = recall
            down = np.hypot(value - low, max(0, value - strict))
            up = np.hypot(high - value, max(0, lenient - value))
            low, high = np.clip([value - down, value + up], 0, 1)
            recall = Estimate(value, low, high, recall.shifts)
        return dict(zip(METRICS, (recall, false_alarms), strict=True))


def _share(flagged: np.ndarray, side: np.ndarray, sampling: Dependence) -> Estimate:
    hits, rows = sampling.sums(flagged & side, side)
    low, high = share_interval(hits[rows > 0], rows[rows > 0], sampling.inflation)
    return Estimate(hits.sum() / rows.sum(), float(low), float(high), np.empty(0))


def unpaired_difference(result: Estimate, control: Estimate) -> Estimate:
    """Subtract two estimates with thresholds of their own, whose intervals add in squares."""
    value = result.value - control.value
    low = value - np.hypot(result.value - result.low, control.high - control.value)
    high = value + np.hypot(result.high - result.value, control.value - control.low)
    return Estimate(value, low, high, np.empty(0))
