"""The counts behind coverage and reconstruction (Karvonen et al., 2024), on streams of rows.

Latents [row, latent] and labels [row, feature] are sparse matrices. At threshold t, a latent is
on where it exceeds t times its maximum.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

THRESHOLDS = np.arange(10) / 10
SETTINGS = np.append(THRESHOLDS, 1)
"""For reconstruction, the authors' code has an eleventh setting, which goes by the number 1. There
each latent uses the links of the highest threshold that it passes and that has any."""
MIN_PRECISION, MIN_HITS = 0.95, 10
"""What links a latent to a feature."""

Batch = tuple[csr_array, csr_array]
"""Latents and labels."""


def maxima(batches: Iterable[csr_array], latents: int) -> np.ndarray:
    found = np.zeros(latents, dtype=np.float32)
    for f in batches:
        np.maximum.at(found, f.indices, f.data)
    return found


def _levels(f: csr_array, peaks: np.ndarray) -> np.ndarray:
    """For each stored entry, the number of thresholds that it exceeds."""
    peak = peaks[f.indices]
    levels = np.zeros(f.nnz, dtype=np.int8)
    for t in THRESHOLDS.astype(np.float32):
        levels += f.data > t * peak
    return levels


def _on(f: csr_array, peaks: np.ndarray) -> Iterator[csr_array]:
    """Which latents are on, at each threshold in turn."""
    on = csr_array((_levels(f, peaks).astype(np.int32), f.indices.copy(), f.indptr.copy()), f.shape)
    for _ in THRESHOLDS:
        on.eliminate_zeros()
        yield on.sign()
        on.data -= 1


@dataclass(frozen=True)
class LatentSelection:
    """What the training rows say, for each threshold."""

    peaks: np.ndarray
    best: np.ndarray
    """[threshold, feature]: the latent of highest F1, or -1 if none ever fires with the feature."""
    links: list[csr_array]
    """For each threshold, [latent, feature]."""

    @classmethod
    def fit(cls, batches: Iterable[Batch], peaks: np.ndarray, features: int) -> "LatentSelection":
        size = (len(THRESHOLDS) + 1) * len(peaks)
        hits, fired = np.zeros((size, features), dtype=np.int32), np.zeros(size, dtype=np.int64)
        positives = np.zeros(features, dtype=np.int64)
        for f, y in batches:
            cells = _levels(f, peaks).astype(np.int64) * len(peaks) + f.indices
            ones = csr_array((np.ones(f.nnz, np.int32), cells, f.indptr), (f.shape[0], size))
            together = (y.T.tocsr() @ ones).tocoo()
            hits[together.col, together.row] += together.data
            fired += np.bincount(cells, minlength=size)
            positives += y.sum(axis=0)

        best, links = [], []
        tp, on = np.zeros((len(peaks), features)), np.zeros((len(peaks), 1))
        for level in range(len(THRESHOLDS), 0, -1):  # a latent is on at all lower thresholds too
            at_level = slice(level * len(peaks), (level + 1) * len(peaks))
            tp, on = tp + hits[at_level], on + fired[at_level, None]
            f1 = tp / np.maximum(on + positives, 1)
            best.append(np.where(f1.any(axis=0), f1.argmax(axis=0), -1))
            precise = tp / np.maximum(on, 1) >= MIN_PRECISION
            links.append(csr_array(precise & (tp >= MIN_HITS), dtype=np.int32))
        return cls(peaks, np.array(best[::-1]), links[::-1])

    def at_highest_links(self, f: csr_array) -> csr_array:
        """Count the links [row, feature] that the eleventh setting uses."""
        has_links = np.array([np.diff(links.indptr) > 0 for links in self.links])
        # [number of thresholds passed, latent]. A latent with no links there takes threshold 0.
        highest = np.maximum.accumulate(has_links * np.arange(len(THRESHOLDS))[:, None])
        levels = _levels(f, self.peaks).astype(np.int64)
        cells = highest[levels - 1, f.indices] * len(self.peaks) + f.indices
        on = csr_array(((levels > 0).astype(np.int32), cells, f.indptr), (f.shape[0], highest.size))
        return on @ vstack(self.links, "csr")

    @classmethod
    def join(cls, parts: list["LatentSelection"]) -> "LatentSelection":
        """From the choices for consecutive blocks of features."""
        links = [
            hstack(links, "csr") for links in zip(*(part.links for part in parts), strict=True)
        ]
        return cls(parts[0].peaks, np.hstack([part.best for part in parts]), links)


class Outcomes:
    """How the choices fare on a stream of rows. Counts are [setting, feature]."""

    def __init__(self, choices: LatentSelection, groups: np.ndarray) -> None:
        """`groups` numbers each feature's square, or whatever else its rivals share."""
        self.choices, size = choices, len(groups)
        self.groups = _one_hot(groups, groups.max() + 1)
        self.chosen = [_one_hot(best, len(choices.peaks)).T.tocsr() for best in choices.best]
        names = ("fired", "hits", "linked_fired", "linked_hits", "linked_clean")
        self.counts = {name: np.zeros((len(SETTINGS), size), dtype=np.int64) for name in names}
        self.positives = np.zeros(size, dtype=np.int64)
        self.boards, self.board_f1 = 0, 0.0
        """The rows with a true feature, and the sum of each one's F1 at its best threshold."""

    def add(self, f: csr_array, y: csr_array) -> None:
        true, best = y.sum(axis=1), np.zeros(y.shape[0])
        for t, on in enumerate(_on(f, self.choices.peaks)):
            fired, linked = on @ self.chosen[t], (on @ self.choices.links[t]).sign()
            self.counts["fired"][t] += fired.sum(axis=0)
            self.counts["hits"][t] += (fired * y).sum(axis=0)
            right = self._count_links(t, linked, y)
            best = np.maximum(
                best, 2 * right.sum(axis=1) / np.maximum(linked.sum(axis=1) + true, 1)
            )
        self._count_links(len(THRESHOLDS), self.choices.at_highest_links(f).sign(), y)
        self.positives += y.sum(axis=0)
        self.boards += int((true > 0).sum())
        self.board_f1 += float(best.sum())

    def _count_links(self, setting: int, linked: csr_array, y: csr_array) -> csr_array:
        """Count the features that one setting predicts, and return those that are true."""
        right = linked * y
        spoiled = ((linked - right) @ self.groups @ self.groups.T).sign()
        self.counts["linked_fired"][setting] += linked.sum(axis=0)
        self.counts["linked_hits"][setting] += right.sum(axis=0)
        self.counts["linked_clean"][setting] += (right - right * spoiled).sum(axis=0)
        return right


def _one_hot(columns: np.ndarray, width: int) -> csr_array:
    """[row, width], with an empty row for a column of -1."""
    rows = np.flatnonzero(columns >= 0)
    return csr_array((np.ones(len(rows), np.int32), (rows, columns[rows])), (len(columns), width))
