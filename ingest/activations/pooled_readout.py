"""Reduce each passage's activations to their mean or maximum, with and without its outliers."""

from collections.abc import Callable

import torch
from torch import Tensor

from ingest.model.engine.readouts import Reading, Readout
from ingest.model.sites import Site


def pooled_activation(
    site: Site, pool: str, outlier: float, encode: Callable[[Tensor], Tensor] = lambda x: x
) -> Readout:
    """[passage, 2, width]: over all its rows, and over those that are no outliers.

    A row is one if its norm is over `outlier` times the median of its passage's rows. What is
    pooled is `encode` of the activations.
    """

    def reduce(reading: Reading) -> Tensor:
        batch, (x,) = reading.batch, reading.at(site)
        lines, columns = reading.put(batch.row_lines), reading.put(batch.row_columns)
        norms = x.norm(dim=1)
        by_line = x.new_full(batch.tokens.shape, torch.nan).index_put_((lines, columns), norms)
        usual = norms <= outlier * by_line.nanmedian(1).values[lines]
        # Outliers go to a line of their own, after the batch's.
        x, versions = encode(x), [lines, lines.where(usual, len(batch))]
        pooled = [
            x.new_zeros(len(batch) + 1, x.shape[1]).scatter_reduce_(
                0,
                to[:, None].expand_as(x),
                x,
                "amax" if pool == "max" else pool,
                include_self=False,
            )
            for to in versions
        ]
        return torch.stack(pooled, dim=1)[None, :-1]

    return Readout([site], reduce, per="passage")
