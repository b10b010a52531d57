"""Score many probes on a stream of rows, in memory that does not grow with the stream."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from analysis.methods.device_counts import Indices, add_outcomes, at_or_above, positives_by_probe
from analysis.methods.information import EDGES, STEPS
from analysis.methods.intervals import f1_interval
from ingest.model.device import upload

KNOTS = 1024
"""Up to this many positives, AUC-PR is exact."""
CLUSTERS = 4096
"""Documents whose numbers differ by a multiple of this count as one, which bounds the memory."""
PIECE = 16
"""Probes whose logits are counted together."""
TIE = 2e-5
"""Logits this close, relative to their size, may be the same but for rounding."""

Logits = np.ndarray | Tensor
"""[probe, row]. A tensor is counted on its device, from which only the final counts come."""


def _on_grid_or_knots(logits: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """How many of each probe's logits reach each of `EDGES`, and then of `knots` [probe, knot].

    The grid is even, so it needs no sort. Few logits reach the lowest finite knot, and only those
    are sorted.
    """
    half, bins = len(EDGES) // 2, len(EDGES)
    lowest = np.where(np.isfinite(knots), knots, np.inf).min(1, initial=np.inf)
    counts = np.empty((len(logits), bins + knots.shape[1]), np.int64)

    def count(probes: slice) -> None:
        steps = logits[probes] * STEPS
        np.floor(steps, out=steps).clip(-half, half - 1, out=steps)
        if np.isnan(steps.max()):
            np.nan_to_num(steps, copy=False, nan=half)  # a bin of its own, after the last
        steps += np.arange(half, len(steps) * bins, bins, dtype=steps.dtype)[:, None]
        cells = np.bincount(steps.astype(np.intp).ravel(), minlength=len(steps) * bins).reshape(
            -1, bins
        )
        cells[:, -1] = 0
        counts[probes, :bins] = cells[:, ::-1].cumsum(1)[:, ::-1]
        for probe in range(len(logits))[probes] if knots.size else ():
            high = np.sort(logits[probe][logits[probe] >= lowest[probe]])
            counts[probe, bins:] = len(high) - high.searchsorted(knots[probe])

    # The cores that computed the logits share them out, in pieces that stay in their caches.
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(count, (slice(n, n + PIECE) for n in range(0, len(logits), PIECE))))
    np.copyto(counts[:, bins:], counts[:, :1], where=knots == -np.inf)
    return counts


class _Counts:
    """Counts on the host, to which those on a device are added when they are asked for."""

    def __init__(self, zeros: np.ndarray) -> None:
        self._host, self._device = zeros, list[Tensor]()

    def on(self, device: torch.device) -> Tensor:
        self._device = self._device or [upload(np.zeros_like(self._host), device)]
        return self._device[0]

    def total(self) -> np.ndarray:
        while self._device:
            self._host += self._device.pop().cpu().numpy()
        return self._host


class Histogram:
    """Counts each probe's positives and negatives at or above each of its thresholds."""

    def __init__(self, thresholds: np.ndarray) -> None:
        """`thresholds` is [probe, threshold]: first `EDGES`, then any others."""
        self.thresholds = thresholds.astype(np.float32)
        self._counts = _Counts(np.zeros((2, *thresholds.shape), np.int64))
        self._sent: Tensor | None = None

    @property
    def rows(self) -> np.ndarray:
        return self._counts.total()[0]

    @property
    def positives(self) -> np.ndarray:
        return self._counts.total()[1]

    @classmethod
    def on_grid(cls, probes: int) -> "Histogram":
        return cls(np.tile(EDGES, (probes, 1)))

    def add(self, logits: Logits, positive: Indices) -> None:
        """Take in logits [probe, row] and the indices of the positives. NaN stands for no row."""
        if isinstance(logits, Tensor):
            self._sent = (
                upload(self.thresholds, logits.device) if self._sent is None else self._sent
            )
            parts = (logits, positives_by_probe(logits, positive))
            self._counts.on(logits.device).add_(
                torch.stack([at_or_above(part, self._sent) for part in parts])
            )
            return
        rows, positives = self._counts.total()
        rows += _on_grid_or_knots(logits, self.thresholds[:, len(EDGES) :])
        order = np.lexsort((values := logits[positive], positive[0]))
        bounds = np.searchsorted(positive[0][order], np.arange(1, len(logits)))
        for probe, ordered in enumerate(np.split(values[order], bounds)):
            if len(ordered):
                positives[probe] += len(ordered) - ordered.searchsorted(self.thresholds[probe])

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
        self._outcomes = _Counts(np.zeros((3, probes, CLUSTERS), dtype=np.int32))

    def add(self, logits: Logits, positive: Indices, documents: np.ndarray) -> None:
        """As `Histogram.add`, with each row's document: [row], or [probe, row]."""
        self.histogram.add(logits, positive)
        if isinstance(logits, Tensor):
            return add_outcomes(
                self._outcomes.on(logits.device), logits, positive, documents % CLUSTERS
            )
        fired = logits > 0
        hit, fired[positive] = fired[positive], False
        cells = (
            (positive[0][hit], positive[1][hit]),
            np.divmod(np.flatnonzero(fired), logits.shape[1]),
            (positive[0][~hit], positive[1][~hit]),
        )
        clusters = np.broadcast_to(documents % CLUSTERS, logits.shape)
        for counts, (probe, row) in zip(self.by_document, cells, strict=True):
            np.add.at(counts.ravel(), probe * CLUSTERS + clusters[probe, row], np.int32(1))

    @property
    def by_document(self) -> np.ndarray:
        """True positives, false positives and misses, each [probe, cluster of documents]."""
        return self._outcomes.total()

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
