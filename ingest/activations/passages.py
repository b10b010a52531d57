"""Batch the stretches of text that the model must read for some rows, and run it on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import polars as pl

from ingest.text.corpus import read_sequences
from store.errors import UserError
from store.run import Run

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.language_model import Model, PositionIndex

T = TypeVar("T")

PASSAGE = ("sequence", "start", "swap_position", "swap_token")
"""Rows that agree in these columns are read from one forward pass."""
BATCH_TOKENS = {"cpu": 1_280}
ACCELERATOR_BATCH_TOKENS = 16_384
SHARING_BATCHES = 80
"""Batches that share the work on their tokens: a shard of a capture on a CPU."""


def read_rows(
    corpus: Run, rows: pl.DataFrame, model: Model, sites: Sequence[str]
) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
    """A batch at a time: its indices in `rows`, and the activations there."""
    import torch

    batches = list(_batches(corpus, rows, _budget(model)))
    for start in range(0, len(batches), SHARING_BATCHES):
        group = batches[start : start + SHARING_BATCHES]
        read = model.reader(torch.cat([tokens.flatten() for tokens, *_ in group]), sites)
        for batch in group:
            yield from _run_splitting_on_oom(read, *batch)


def in_batches(
    corpus: Run,
    rows: pl.DataFrame,
    model: Model,
    compute: Callable[[Tensor, PositionIndex], T],
    scale: int = 1,
) -> Iterator[tuple[Tensor, T]]:
    """A batch at a time: its indices in `rows`, and what `compute` makes of its tokens."""
    for batch in _batches(corpus, rows, scale * _budget(model)):
        yield from _run_splitting_on_oom(compute, *batch)


def _budget(model: Model) -> int:
    return BATCH_TOKENS.get(model.device.type, ACCELERATOR_BATCH_TOKENS)


def _run_splitting_on_oom(
    compute: Callable[[Tensor, PositionIndex], T],
    tokens: Tensor,
    line: Tensor,
    column: Tensor,
    index: Tensor,
) -> Iterator[tuple[Tensor, T]]:
    from ingest.model.device import is_out_of_memory

    try:
        result = compute(tokens, (line, column))
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if len(tokens) == 1:
            raise UserError(
                f"One passage of {tokens.shape[1]} tokens does not fit the device's memory. "
                "Choose another --device, or ingest with a lower --length."
            ) from error
    else:
        yield index, result
        return
    # The halves run only here, where the exception no longer holds the failed try's tensors.
    half = len(tokens) // 2
    for part, own, first in ((tokens[:half], line < half, 0), (tokens[half:], line >= half, half)):
        yield from _run_splitting_on_oom(compute, part, line[own] - first, column[own], index[own])


def _batches(corpus: Run, rows: pl.DataFrame, budget: int) -> Iterator[tuple[Tensor, ...]]:
    """The passages of some rows, padded into batches of similar length.

    Yields tokens [batch, position], and for each row its place in the batch, its position there
    and its index in `rows`.
    """
    import torch

    sequences = read_sequences(corpus, rows["sequence"].unique())
    passages = (
        rows.with_row_index("index")
        .group_by(PASSAGE)
        .agg("index", column=pl.col("position") - pl.col("start"))
        .with_columns(length=pl.col("column").list.max() + 1)
        .sort("length", *PASSAGE, descending=True)
    )
    listed, sizes = (
        passages.select(*PASSAGE, "length").rows(),
        passages["index"].list.len().to_numpy(),
    )
    columns, indices = (
        passages[name].explode().cast(pl.Int64).to_torch() for name in ("column", "index")
    )
    done, first = 0, 0
    while done < len(listed):
        longest = listed[done][-1]
        group = listed[done : done + max(1, budget // longest)]
        tokens = np.zeros((len(group), longest), dtype=np.int64)
        for line, (sequence, start, position, token, length) in zip(tokens, group, strict=True):
            line[:length] = sequences[sequence][start : start + length]
            if token is not None:
                line[position - start] = token
        lines = torch.from_numpy(np.arange(len(group)).repeat(sizes[done : done + len(group)]))
        own = slice(first, first + len(lines))
        yield torch.from_numpy(tokens), lines, columns[own], indices[own]
        done, first = done + len(group), own.stop
