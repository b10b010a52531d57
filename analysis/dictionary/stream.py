"""Activations of whole sequences, straight from the model and never stored."""

from collections.abc import Iterator
from itertools import count

import polars as pl
from torch import Tensor

from ingest.activations.passages import read_rows
from ingest.model.language_model import Model
from ingest.text.splits import shuffled
from store.run import Run


def positions_of(sequences: pl.DataFrame) -> pl.DataFrame:
    """Rows for the shared pass: every position from 1 on of these sequences, with their length."""
    rows = sequences.with_columns(position=pl.int_ranges(1, "length")).explode("position")
    return rows.with_columns(start=0, swap_position=None, swap_token=None)


def first_sequences(corpus: Run, split: str, positions: int, seed: int | list[int]) -> pl.DataFrame:
    """As many of a split's shuffled sequences as hold so many positions, or all."""
    usable = pl.col("length") - 1
    return shuffled(corpus, split, seed).filter(usable.cum_sum() - usable < positions)


def training_parts(corpus: Run, sizes: list[int]) -> list[pl.DataFrame]:
    """Training sequences with at least these numbers of positions, reshuffled for each pass."""
    passes = (shuffled(corpus, "train", [0, number]) for number in count())
    waiting, parts = next(passes), []
    for size in sizes:
        while (ends := (waiting["length"] - 1).cum_sum()).is_empty() or ends[-1] < size:
            waiting = pl.concat([waiting, next(passes)])
        taken = int((ends < size).sum()) + 1
        parts.append(waiting[:taken])
        waiting = waiting[taken:]
    return parts


def activations(model: Model, corpus: Run, sequences: pl.DataFrame, site: str) -> Iterator[Tensor]:
    """Batches [position, width], in no particular order."""
    return (found[site] for _, found in read_rows(corpus, positions_of(sequences), model, [site]))
