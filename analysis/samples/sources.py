"""The inputs of probes: stored activations, or the embedding and random-vector controls."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.methods.logistic_lanes import Task, fit_probes
from analysis.methods.probes import Probe
from ingest.activations.capture import stored_activations
from ingest.model.device import HOST, upload
from store.run import Run

SPREAD_ROWS = 8_192


class Source(ABC):
    """A vector for each row of a sample."""

    width: int
    scale = 1.0

    @abstractmethod
    def _take(self, rows: np.ndarray) -> Tensor: ...

    def _span(self, start: int, stop: int) -> Tensor:
        return self._take(np.arange(start, stop))

    @property
    def row_bytes(self) -> int:
        return self._span(0, 1).nbytes

    def take(self, rows: np.ndarray) -> np.ndarray:
        """[row, width] in float32."""
        return self._scaled(self._take(rows)).numpy()

    def batches(
        self, start: int, stop: int, size: int, device: torch.device = HOST
    ) -> Iterator[tuple[int, Tensor]]:
        """Consecutive rows in float32, a batch at a time, each with its first row's number."""
        for first in range(start, stop, size):
            yield first, self._scaled(upload(self._span(first, min(first + size, stop)), device))

    def _scaled(self, vectors: Tensor) -> Tensor:
        return vectors.float() if self.scale == 1 else vectors.float() * self.scale

    def spread(self, training_rows: int) -> float:
        """The root-mean-square distance of training rows from their mean."""
        rows = np.unique(np.linspace(0, training_rows - 1, SPREAD_ROWS).astype(np.int64))
        return float(np.sqrt(self.take(rows).var(axis=0).sum()))


class Captured(Source):
    def __init__(self, capture: Run, site: str) -> None:
        self.table = stored_activations(capture, site)
        self.width = self.table.width

    def _take(self, rows: np.ndarray) -> Tensor:
        return torch.from_dlpack(self.table.take(rows))

    def _span(self, start: int, stop: int) -> Tensor:
        return torch.from_dlpack(self.table.span(start, stop))


class Lookup(Source):
    """The sum of one table row for each key: the previous token, the current one, its offset."""

    def __init__(self, sample: Run, tables: dict[str, Tensor]) -> None:
        self.tables = tables
        self.width = next(iter(tables.values())).shape[1]
        keys = sample.scan("rows").select("a", "b", offset=pl.col("position") - pl.col("start"))
        self.keys = keys.collect()

    def _take(self, rows: np.ndarray) -> Tensor:
        parts = (table[self.keys[key].to_numpy()[rows]] for key, table in self.tables.items())
        return sum(parts, torch.zeros(1))


def additive_code(sample: Run, vocabulary: int, width: int, seed: int) -> Lookup:
    """A random vector for the previous token plus another for the current: no bigram in it."""
    generator = torch.Generator().manual_seed(seed)
    return Lookup(sample, {k: torch.randn(vocabulary, width, generator=generator) for k in "ab"})


@dataclass(frozen=True)
class RowCache:
    """The vectors of some rows, fetched once for several probes, and in their stored precision."""

    rows: np.ndarray
    vectors: np.ndarray
    scale: float

    @classmethod
    def of(cls, source: Source, wanted: list[np.ndarray]) -> "RowCache":
        rows = pl.Series(np.concatenate(wanted)).unique().sort().to_numpy()
        return cls(rows, source._take(rows).numpy(), source.scale)

    def fit(self, tasks: Sequence[Task], device: torch.device) -> list[Probe]:
        """A probe for each set of rows, with their labels."""
        cached = [(self.rows.searchsorted(rows), y) for rows, y in tasks]
        return fit_probes(self.vectors, cached, device, self.scale)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        found = torch.from_numpy(self.vectors[self.rows.searchsorted(rows)]).float().numpy()
        return found if self.scale == 1 else found * self.scale
