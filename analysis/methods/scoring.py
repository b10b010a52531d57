"""Score many probes on a stream of rows, in memory that does not grow with the stream."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from analysis.methods.information import EDGES, STEPS
from analysis.methods.intervals import f1_interval

KNOTS = 1024
"""Up to this many positives, AUC-PR is exact."""
CLUSTERS = 4096
"""Documents whose numbers differ by a multiple of this count as one, which bounds the memory."""
TIE = 2e-5
"""Logits this close, relative to their size, may be the same but for rounding."""

Logits = np.ndarray | Tensor
"""[probe, row]. A tensor stays on its device, and only counts and positives leave it."""
Indices = tuple[np.ndarray, np.ndarray]


def _for_each(probes: int, job: Callable[[int], np.ndarray]) -> list[np.ndarray]:
    """Share the probes out among the cores that computed their logits."""
    shares = np.array_split(np.arange(probes), torch.get_num_threads())
    with ThreadPoolExecutor(len(shares)) as pool:
        return [*chain(*pool.map(lambda share: [job(probe) for probe in share], shares))]


def _at_or_above(lines: Logits | list[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """How many values of each line reach each of its thresholds. NaN stands for no value."""
    limits = np.pad(thresholds, ((0, 0), (0, 1)), constant_values=np.inf)
    if isinstance(lines, Tensor):
        ordered = lines.nan_to_num(torch.inf).sort().values
        below = torch.searchsorted(ordered, torch.tensor(limits, device=lines.device)).cpu().numpy()
    else:  # on a CPU, NumPy sorts many times faster than torch
        below = np.stack(_for_each(len(lines), lambda i: np.sort(lines[i]).searchsorted(limits[i])))
    return below[:, -1:] - below[:, :-1]


def _on_grid_or_knots(logits: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """`_at_or_above` for the thresholds `EDGES`, and then `knots` [probe, knot].

    The grid is even, so it needs no sort. Few logits reach the lowest finite knot, and only those
    are sorted.
    """
    half = len(EDGES) // 2
    lowest = np.where(np.isfinite(knots), knots, np.inf).min(1, initial=np.inf)

    def count(probe: int) -> np.ndarray:
        line = logits[probe]
        high = np.sort(line[line >= lowest[probe]])
        steps = line * STEPS
        np.floor(steps, out=steps).clip(-half, half - 1, out=steps)
        steps = steps[~np.isnan(steps)] if np.isnan(steps.max()) else steps
        cells = np.bincount(np.add(steps, half, out=steps).astype(np.int16), minlength=len(EDGES))
        return np.concatenate(
            [cells[::-1].cumsum()[::-1], len(high) - high.searchsorted(knots[probe])]
        )

    found = np.stack(_for_each(len(logits), count))
    np.copyto(found[:, len(EDGES) :], found[:, :1], where=knots == -np.inf)
    return found


def _gather(logits: Logits, places: Indices) -> np.ndarray:
    return torch.as_tensor(logits[places]).cpu().numpy()


def _false_alarms(logits: Logits, positive: Indices) -> Indices:
    fired = logits > 0
    fired[positive] = False
    if isinstance(fired, Tensor):
        return tuple(fired.nonzero().T.cpu().numpy())
    return np.divmod(np.flatnonzero(fired), logits.shape[1])


class Histogram:
    """Counts each probe's positives and negatives at or above each of its thresholds."""

    def __init__(self, thresholds: np.ndarray) -> None:
        """`thresholds` is [probe, threshold]: first `EDGES`, then any others."""
        self.thresholds = thresholds.astype(np.float32)
        self.rows = np.zeros(thresholds.shape, dtype=np.int64)
        self.positives = np.zeros(thresholds.shape, dtype=np.int64)

    @classmethod
    def on_grid(cls, probes: int) -> "Histogram":
        return cls(np.tile(EDGES, (probes, 1)))

    def add(self, logits: Logits, positive: Indices) -> None:
        """Take in logits [probe, row] and the indices of the positives. NaN stands for no row."""
        order = np.argsort(positive[0], kind="stable")
        bounds = np.searchsorted(positive[0][order], np.arange(1, len(logits)))
        own = np.split(_gather(logits, positive)[order], bounds)
        if isinstance(logits, Tensor):
            self.rows += _at_or_above(logits, self.thresholds)
        else:
            self.rows += _on_grid_or_knots(logits, self.thresholds[:, len(EDGES) :])
        some = np.flatnonzero(list(map(len, own)))
        if len(some):
            self.positives[some] += _at_or_above([own[i] for i in some], self.thresholds[some])

    def bins(self) -> tuple[np.ndarray, np.ndarray]:
        """Positives and negatives [probe, bin] on the grid, which the thresholds start with."""
        positives, rows = (-np.diff(c[:, : len(EDGES)]) for c in (self.positives, self.rows))
        return positives, rows - positives


class ScoreAccumulator:
    """Everything that the scores need: a histogram, and the outcomes in each document."""

    def __init__(
        self, positive_logits: Sequence[np.ndarray], rounding: np.ndarray | float = 0
    ) -> None:
        """`positive_logits` holds, for each probe, the logits of up to `KNOTS` of its positives.

        Precision only matters at a positive's logit, so thresholds there make AUC-PR exact.
        `rounding` is how far each probe's logits in the stream may differ from those given here.
        """
        probes = len(positive_logits)
        knots = np.full((probes, max(map(len, positive_logits)) + 1), np.inf)
        knots[:, 0] = -np.inf
        for line, logits in zip(knots, positive_logits, strict=True):
            line[1 : len(logits) + 1] = np.sort(logits - TIE * (1 + np.abs(logits)))
        knots -= np.reshape(rounding, (-1, 1))
        self.known = np.array([len(logits) for logits in positive_logits])
        self.histogram = Histogram(np.hstack([np.tile(EDGES, (probes, 1)), knots]))
        self.by_document = np.zeros((3, probes, CLUSTERS), dtype=np.int32)
        """True positives, false positives and misses."""

    def add(self, logits: Logits, positive: Indices, documents: np.ndarray) -> None:
        """As `Histogram.add`, with each row's document: [row], or [probe, row]."""
        self.histogram.add(logits, positive)
        found = _gather(logits, positive) > 0
        places = (
            (positive[0][found], positive[1][found]),
            _false_alarms(logits, positive),
            (positive[0][~found], positive[1][~found]),
        )
        clusters = np.broadcast_to(documents % CLUSTERS, logits.shape)
        for counts, (probe, row) in zip(self.by_document, places, strict=True):
            np.add.at(counts.ravel(), probe * CLUSTERS + clusters[probe, row], np.int32(1))

    @property
    def outcomes(self) -> np.ndarray:
        """True positives, false positives and misses, each [probe]."""
        return self.by_document.sum(axis=2)

    @property
    def rows(self) -> np.ndarray:
        return self.histogram.rows[:, 0]

    @property
    def positives(self) -> np.ndarray:
        return self.histogram.positives[:, 0]

    def f1_interval(self) -> tuple[np.ndarray, np.ndarray]:
        return f1_interval(*self.by_document[..., self.by_document.any(axis=(0, 1))])

    def auc_pr(self) -> tuple[np.ndarray, np.ndarray]:
        """Average precision, as scikit-learn defines it, and a bound on its error."""
        above = self.histogram.positives[:, len(EDGES) :]
        rows = self.histogram.rows[:, len(EDGES) :]
        higher, higher_rows = (np.pad(c[:, 1:], ((0, 0), (0, 1))) for c in (above, rows))
        inside = above - higher
        precision = above / np.maximum(rows, 1)
        # A positive between two knots has a precision somewhere between that of being first
        # behind all the negatives there, and that of being last ahead of them all.
        worst = (higher + 1) / (higher + 1 + rows - above)
        best = above / np.maximum(above + higher_rows - higher, 1)
        slack = np.maximum(best - precision, precision - worst)
        between = np.maximum(inside - (np.arange(inside.shape[1]) > 0), 0)
        total = np.where(self.positives > 0, self.positives, np.nan)
        error = (between * slack).sum(axis=1) * (self.positives > self.known)
        return (inside * precision).sum(axis=1) / total, error / total
