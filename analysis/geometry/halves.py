"""Refit each probe twice, on disjoint rows and with the same number of rows for every feature.

A rare feature has fewer rows and so a noisier direction, and noise is nearly orthogonal to
everything. That alone would tie dimensionality to frequency.
"""

import numpy as np
import polars as pl

from analysis.samples.sets import ProbingSet, probed_features, probing_sets
from analysis.samples.sources import Captured, RowCache
from ingest.model.device import find_device
from store.run import Run

GROUP = 256


def refit_halves(
    sample: Run, capture: Run, site: str, positives: int
) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """The features that have enough rows, and their two directions, each [feature, width]."""
    source = Captured(capture, site)
    names, directions = [], []
    for group in probed_features(sample).iter_slices(GROUP):
        sets, wanted = probing_sets(sample, group["slot"].to_list()), []
        for feature, kind, probing_set in zip(group["feature"], group["kind"], sets, strict=True):
            if halves := _split(probing_set["train"], positives, kind):
                names.append(feature)
                wanted += halves
        if wanted:
            tasks = [(rows, np.arange(len(rows)) < positives) for rows in wanted]
            probes = RowCache.of(source, wanted).fit(tasks, find_device(None))
            directions += [probe.w for probe in probes]
    matrix = np.array(directions).reshape(len(names), 2, source.width)
    return pl.Series(names, dtype=pl.String), matrix[:, 0], matrix[:, 1]


def _split(train: ProbingSet, positives: int, kind: str) -> list[np.ndarray]:
    """Two sets of rows, each of n positives and then 4n negatives; none if rows are lacking."""
    if kind == "bigram":
        parts = [(train.of(role), 2 * positives) for role in ("1-negative", "2-negative")]
    else:  # other features have the kinds of negatives that their positions allow
        negatives = np.random.default_rng(0).permutation(train.rows[~train.labels])
        parts = [(negatives, 4 * positives)]
    parts.insert(0, (train.of("positive"), positives))
    if any(len(rows) < 2 * size for rows, size in parts):
        return []
    return [
        np.concatenate([rows[h * size : (h + 1) * size] for rows, size in parts]) for h in (0, 1)
    ]
