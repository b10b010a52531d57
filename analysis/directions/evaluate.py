"""Score a block of fitted probes on their probing sets and at natural frequency."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.methods.information import entropies
from analysis.methods.scoring import KNOTS, Histogram, Logits, ScoreAccumulator
from analysis.samples.sets import ProbingSet, documents_in, labels, positives_in
from analysis.samples.sources import Source
from ingest.model.products import linear
from store.run import Run

BATCH, PIECE = 16_384, 4096
"""Rows that are tallied together, and rows to a matrix product."""


@dataclass(frozen=True)
class Block:
    """Some of a sample's features, and the vectors that they are read from."""

    sample: Run
    source: Source
    slots: list[int]
    device: torch.device

    def logits(
        self, w: np.ndarray, b: np.ndarray, start: int, stop: int
    ) -> Iterator[tuple[int, Tensor, tuple[np.ndarray, np.ndarray]]]:
        """Batches of a range of rows: the first row, logits [probe, row] and the positives.

        Each batch overwrites the last, since fresh memory costs as much as the product itself.
        """
        weights, biases = (torch.tensor(x, dtype=torch.float32, device=self.device) for x in (w, b))
        space = weights.new_empty(len(w), min(BATCH, stop - start))
        for first in range(start, stop, BATCH):
            logits = space[:, : (count := min(BATCH, stop - first))]
            for row, x in self.source.batches(first, first + count, PIECE, self.device):
                piece = logits[:, row - first : row - first + len(x)]
                torch.add(linear(weights, x), biases[:, None], out=piece)
            yield first, logits, positives_in(self.sample, self.slots, first, count)

    def natural_positives(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each feature's first `KNOTS` test positives, and how many documents hold any."""
        found = (
            labels(self.sample, self.slots, *self.sample.facts["natural"]["test"])
            .join(self.sample.scan("rows").select("row", "document"), on="row")
            .group_by("index")
            .agg(pl.col("row").bottom_k(KNOTS), pl.col("document").n_unique())
            .collect(engine="streaming")
        )
        rows = [np.empty(0, dtype=np.int64) for _ in self.slots]
        documents = np.zeros(len(self.slots), dtype=np.int64)
        for index, first_rows, count in found.iter_rows():
            rows[index], documents[index] = np.array(first_rows), count
        return rows, documents


def score_natural(
    block: Block, w: np.ndarray, b: np.ndarray, test: ScoreAccumulator
) -> pl.DataFrame:
    spans = block.sample.facts["natural"]
    validation = Histogram.on_grid(len(w))
    for _, logits, positive in block.logits(w, b, *spans["validation"]):
        validation.add(_in_place(logits), positive)
    for first, logits, positive in block.logits(w, b, *spans["test"]):
        documents = documents_in(block.sample, first, logits.shape[1])
        test.add(_in_place(logits), positive, documents)
    return _scores("natural", validation, test)


def _in_place(logits: Tensor) -> Logits:
    return logits.numpy() if logits.is_cpu else logits


def score_probing(
    sets: Sequence[dict[str, ProbingSet]], logits: Sequence[dict[str, np.ndarray]]
) -> pl.DataFrame:
    """Scores from each probe's logits on its own validation and test rows."""

    def side(split: str) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        positive = _padded(
            [probing_set[split].labels for probing_set in sets], False, bool
        ).nonzero()
        return _padded([z[split] for z in logits], np.nan, np.float32), positive  # type: ignore[return-value]

    validation = Histogram.on_grid(len(sets))
    validation.add(*side("validation"))
    tests = [probing_set["test"] for probing_set in sets]
    test = ScoreAccumulator(
        [z["test"][t.labels][:KNOTS] for z, t in zip(logits, tests, strict=True)]
    )
    test.add(*side("test"), _padded([t.documents for t in tests], 0, np.int64))

    held_out = [
        np.concatenate([z[split][probing_set[split].labels] for split in ("validation", "test")])
        for z, probing_set in zip(logits, sets, strict=True)
    ]
    return _scores("probing", validation, test).with_columns(
        documents=pl.Series([len(set(t.documents[t.labels])) for t in tests]),
        probing_recall=pl.Series(
            [(z > 0).mean() if len(z) else None for z in held_out], dtype=pl.Float64
        ),
    )


def _padded(lines: Sequence[np.ndarray], filler: float, dtype: type) -> np.ndarray:
    matrix: np.ndarray = np.full((len(lines), max(1, *map(len, lines))), filler, dtype=dtype)
    for target, line in zip(matrix, lines, strict=True):
        target[: len(line)] = line
    return matrix


def _scores(eval_set: str, validation: Histogram, test: ScoreAccumulator) -> pl.DataFrame:
    names = ("auc_pr", "auc_pr_error", "f1_low", "f1_high", "entropy", "cross_entropy")
    values = (
        *test.auc_pr(),
        *test.f1_interval(),
        *entropies(validation.bins(), test.histogram.bins()),
    )
    counts = {
        "rows": test.rows,
        "positives": test.positives,
        "true_positives": test.outcomes[0],
        "false_positives": test.outcomes[1],
    }
    frame = pl.DataFrame(counts | dict(zip(names, values, strict=True)))
    return frame.fill_nan(None).with_columns(eval_set=pl.lit(eval_set))
