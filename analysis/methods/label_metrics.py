"""Scores of predicted classes and numbers, each with a 95% interval over clusters of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit, stdtrit
from scipy.stats import rankdata

from analysis.methods.intervals import MIN_DOCUMENTS, f1_interval, share_interval

Estimate = tuple[float, float, float]
"""A value and the ends of its interval. NaN stands for what the rows cannot give."""


def _sums(clusters: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Each column [row, ...] summed within clusters, which count from 0."""
    members = csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
    return [members @ column.astype(np.float64) for column in columns]


def _jackknife(statistic: Callable[..., np.ndarray], sums: list[np.ndarray]) -> tuple[float, float]:
    """A statistic of totals, and its interval's half width, from leaving out each cluster."""
    n = len(sums[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*(own.sum(axis=0, keepdims=True) for own in sums))[0]
        others = statistic(*(own.sum(axis=0) - own for own in sums))
        error = np.sqrt((n - 1) * others.var()) if n >= MIN_DOCUMENTS else np.nan
    return value, stdtrit(n - 1, 0.975) * error


def _as_share(value: float, half_width: float, fewest: int) -> Estimate:
    """The interval on the logit scale, no surer of perfection than `fewest` clusters allow."""
    floor = 0.025 ** (1 / fewest) if fewest >= MIN_DOCUMENTS else np.nan
    if not 1e-9 < value < 1 - 1e-9:
        return (value, floor, 1 + 0 * floor) if value > 0.5 else (value, 0 * floor, 1 - floor)
    low, high = expit(logit(value) + np.array([-1, 1]) * half_width / (value * (1 - value)))
    return value, np.minimum(low, floor), high + 0 * floor


def class_metrics(
    truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, clusters: np.ndarray
) -> dict[str, Estimate]:
    """`scores` is [row] for the second of two classes, or [row, class].

    Of more than two classes, F1 is the mean over those that are true or predicted anywhere, and
    AUC the mean of each true class against the rest.
    """
    classes = np.arange(scores.shape[1]) if scores.ndim == 2 else np.array([1])
    true, said = truth[:, None] == classes, predicted[:, None] == classes
    right, rows, hits, present, fired = _sums(
        clusters, truth == predicted, np.ones(len(truth)), true & said, true, said
    )
    found: dict[str, Any] = {"accuracy": (right.sum() / rows.sum(), *share_interval(right, rows))}
    seen = (present + fired).any(axis=0)

    def f1(hits: np.ndarray, both: np.ndarray) -> np.ndarray:
        return (2 * hits / np.maximum(both, 1))[:, seen].sum(axis=1) / seen.sum()

    value, half_width = _jackknife(f1, [hits, present + fired])
    if len(classes) == 1:
        found["f1"] = (
            value,
            *f1_interval(hits[:, 0], (fired - hits)[:, 0], (present - hits)[:, 0]),
        )
    else:
        found["f1"] = _as_share(value, half_width, len(rows))
    return found | {"auc_roc": _auc(true, scores.reshape(len(truth), -1), clusters)}


def _auc(true: np.ndarray, scores: np.ndarray, clusters: np.ndarray) -> Estimate:
    """From each row's share of the other side that it is ranked rightly against (DeLong, 1988)."""
    usable = true.any(axis=0) & ~true.all(axis=0)
    if not usable.any():
        return np.nan, np.nan, np.nan
    true, scores = true[:, usable], scores[:, usable]
    shares = np.empty(scores.shape)
    for own, z, share in zip(true.T, scores.T, shares.T, strict=True):
        for side, sign in ((own, 1), (~own, -1)):
            others = np.sort(sign * z[~side])
            below = sum(others.searchsorted(sign * z[side], end) for end in ("left", "right"))  # type: ignore[call-overload]
            share[side] = below / 2 / len(others)
    sums = _sums(clusters, shares * true, true, shares * ~true, ~true)
    areas = sums[0].sum(axis=0) / sums[1].sum(axis=0)

    def area(
        won: np.ndarray, positives: np.ndarray, lost: np.ndarray, negatives: np.ndarray
    ) -> np.ndarray:
        means = (np.where(n > 0, s / n, areas) for s, n in ((won, positives), (lost, negatives)))
        return (sum(means) - areas).mean(axis=1)

    fewest = min((side > 0).any(axis=1).sum() for side in sums[1::2])
    return _as_share(*_jackknife(area, sums), fewest)


def number_metrics(
    truth: np.ndarray, predicted: np.ndarray, clusters: np.ndarray
) -> dict[str, Estimate]:
    """R² has its interval on the logarithm of 1 - R², and the correlation on Fisher's z."""
    ones, centred = np.ones(len(truth)), truth - truth.mean()

    def unexplained(
        n: np.ndarray, total: np.ndarray, squares: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        return np.log(errors / (squares - total**2 / n) + 1e-300)

    def fisher(
        n: np.ndarray, u: np.ndarray, v: np.ndarray, uv: np.ndarray, uu: np.ndarray, vv: np.ndarray
    ) -> np.ndarray:
        r = (uv - u * v / n) / np.sqrt((uu - u * u / n) * (vv - v * v / n))
        return np.arctanh(np.clip(r, -1 + 1e-15, 1 - 1e-15))

    share, half = _jackknife(
        unexplained, _sums(clusters, ones, centred, centred**2, (truth - predicted) ** 2)
    )
    u, v = (rankdata(values) - (len(truth) + 1) / 2 for values in (truth, predicted))
    z, width = _jackknife(fisher, _sums(clusters, ones, u, v, u * v, u * u, v * v))
    return {
        "r2": tuple(1 - np.exp([share, share + half, share - half])),
        "spearman": tuple(np.tanh([z, z - width, z + width])),
    }
