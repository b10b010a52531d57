"""Turn rows of a corpus into the stretches of text that the model must read for them."""

import numpy as np
import polars as pl

from ingest.model.engine.passages import Passages
from ingest.text.corpus import read_sequences
from store.run import Run

PASSAGE = ("sequence", "start", "swap_position", "swap_token")
"""Rows that agree in these columns are read from one forward pass."""


def passages_of(corpus: Run, rows: pl.DataFrame) -> Passages:
    """The passages of rows with a `sequence` and a `position`, each up to its last row.

    A row with a `start` is read from there, and one with a `swap_token` has that token at its
    `swap_position`. The passages are in the order of those columns, and the rows keep theirs.
    """
    defaults = {"start": 0, "swap_position": None, "swap_token": None}
    rows = rows.with_columns(**{key: value for key, value in defaults.items() if key not in rows})
    within = (rows["position"] - rows["start"]).to_numpy().astype(np.int64)
    listed = (
        rows.with_row_index("index")
        .group_by(PASSAGE)
        .agg("index", length=(pl.col("position") - pl.col("start")).max() + 1)
        .sort(PASSAGE)
    )
    sequences, texts, whole_lengths = read_sequences(corpus, rows["sequence"].unique()), [], []
    for sequence, start, position, token, length in listed.select(*PASSAGE, "length").rows():
        texts.append(sequences[sequence][start : start + length].astype(np.int64))
        whole_lengths.append(length if start else len(sequences[sequence]))
        if token is not None:
            texts[-1][position - start] = token
    numbers = np.empty(len(rows), np.int64)
    numbers[listed["index"].explode()] = np.arange(len(listed)).repeat(listed["index"].list.len())
    lengths = listed["length"].to_numpy().astype(np.int64)
    return Passages(
        np.concatenate(texts), lengths, numbers, within, whole_lengths=np.array(whole_lengths)
    )
