"""Fit and score the probe that learns its pooling, on vectors that stream from the store."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from analysis.methods.attention_training import fit_attention, score_texts
from analysis.methods.monitors import AttentionProbe
from analysis.samples.labelled.dataset import Dataset
from ingest.activations.capture import stored_activations
from ingest.activations.pooling import Pooled

HELD_VALUES = 2**26
"""Vectors of up to so many numbers in all, which is a quarter of a gigabyte, are read only once."""
HELD_OUT_OF = 5
"""One in so many training groups decides when to stop."""


class StoredTokens:
    """The tokens' vectors at a site, for the texts of several sources in turn."""

    def __init__(self, parts: Sequence[Pooled], site: str) -> None:
        self.tables = [stored_activations(part.run, site) for part in parts]
        self.sources = np.arange(len(parts)).repeat([len(part.offsets) for part in parts])
        self.starts = np.concatenate([part.offsets for part in parts])
        self.lengths = np.concatenate([part.lengths for part in parts if part.lengths is not None])
        self._held: np.ndarray | None = None
        if self.lengths.sum() * self.tables[0].width <= HELD_VALUES:
            self._held = self.of(np.arange(len(self.lengths)))
            self.starts = self.lengths.cumsum() - self.lengths

    def of(self, texts: np.ndarray) -> np.ndarray:
        lengths, starts, sources = self.lengths[texts], self.starts[texts], self.sources[texts]
        if self._held is not None:
            offsets = (starts - lengths.cumsum() + lengths).repeat(lengths)
            return self._held[offsets + np.arange(len(offsets))]
        read = {
            source: iter(table.stretches(starts[sources == source], lengths[sources == source]))
            for source, table in enumerate(self.tables)
            if source in sources
        }
        return np.concatenate([next(read[source]) for source in sources], dtype=np.float32)


class AttentionScorer:
    """A `Scorer` that fits an `AttentionProbe` for each split. `latest` is the last of them."""

    sets_negatives_aside = True

    def __init__(self, dataset: Dataset, seed: int, x: StoredTokens, device: torch.device) -> None:
        self.dataset, self.seed, self.x, self.device = dataset, seed, x, device
        self.latest: AttentionProbe | None = None

    def __call__(
        self, splits: Sequence[tuple[np.ndarray, np.ndarray]], y: np.ndarray, alike: bool = False
    ) -> Iterable[np.ndarray]:
        stops = self.dataset.hashes(self.seed, "stop") % HELD_OUT_OF == 0
        for train, test in splits:
            fitted, held_out = train[~stops[train]], train[stops[train]]
            if len(np.unique(y[fitted])) < 2:
                fitted, held_out = train, train[:0]
            self.latest = fit_attention(self.x, y, fitted, held_out, self.seed, self.device)
            yield score_texts(self.latest, self.x, test)
