"""Reduce each passage's activations to their mean or maximum."""

from collections.abc import Callable

import torch
from torch import Tensor

from ingest.model.engine.readouts import Reading, Readout
from ingest.model.sites import Site


def pooled_activation(
    site: Site, pool: str, outlier: float | None, encode: Callable[[Tensor], Tensor] = lambda x: x
) -> Readout:
    """[passage, width]: the mean or the maximum of `encode` of the activations at its rows.

    A row is left out if its norm is over `outlier` times the median of its passage's rows.
    """

    def reduce(reading: Reading) -> Tensor:
        batch, (x,) = reading.batch, reading.at(site)
        lines, columns = reading.put(batch.row_lines), reading.put(batch.row_columns)
        if outlier is not None:
            norms = x.norm(dim=1)
            by_line = x.new_full(batch.tokens.shape, torch.nan).index_put_((lines, columns), norms)
            usual = norms <= outlier * by_line.nanmedian(1).values[lines]
            lines = lines.where(usual, len(batch))  # outliers go to a spare line at the end
        x, how = encode(x), "amax" if pool == "max" else pool
        pooled = x.new_zeros(len(batch) + 1, x.shape[1])
        pooled.scatter_reduce_(0, lines[:, None].expand_as(x), x, how, include_self=False)
        return pooled[None, :-1]

    return Readout([site], reduce, per="passage")
