"""Readouts of attention patterns: heads' habits, their weight on spans, and strongest sources."""

import numpy as np
import torch
from torch import Tensor

from ingest.model.engine.readouts import Reading, Readout
from ingest.model.sites import Part, Site

SOURCES = 3


def habits(block: int) -> Readout:
    """[passage, head, 8]: its rows, those with an earlier copy of their token, and the sums of
    their attention to the first column, the previous one, the copies, and the tokens after those;
    then of the pattern's entropy, and of the attention that a learned sink takes."""
    site = Site(block, Part.PATTERN)

    def reduce(reading: Reading) -> Tensor:
        batch = reading.batch
        pattern = reading.at(site)[0].unflatten(1, (reading.network.heads, -1))
        lines, queries = reading.put(batch.row_lines), reading.put(batch.row_columns)[:, None]
        tokens = reading.put(batch.tokens)[lines]
        columns = torch.arange(tokens.shape[1], device=tokens.device)
        copies = (tokens == tokens.gather(1, queries)) & (columns < queries)
        masks = [
            (columns == 0).expand_as(copies),
            columns == queries - 1,
            copies,
            copies.roll(1, 1),
        ]
        attended = pattern @ torch.stack(masks, dim=2).to(pattern.dtype)
        sink = (1 - pattern.sum(2, keepdim=True)).clamp(min=0) * reading.network.has_sinks
        entropy = torch.special.entr(pattern).sum(2, keepdim=True) + torch.special.entr(sink)
        has_copy = copies.any(1)[:, None, None].expand_as(entropy)
        by_row = torch.cat([torch.ones_like(entropy), has_copy, attended, entropy, sink], dim=2)
        return by_row.new_zeros(len(batch), *by_row.shape[1:]).index_add_(0, lines, by_row)[None]

    return Readout([site], reduce, per="passage", is_early=True)


def between_spans(block: int, queries: np.ndarray, keys: np.ndarray) -> Readout:
    """[head, query, key], summed over a batch: the attention from some positions to some spans.

    `queries` [row, query] and `keys` [token of the passages, key] are masks.
    """
    site = Site(block, Part.PATTERN)

    def reduce(reading: Reading) -> Tensor:
        batch = reading.batch
        pattern = reading.at(site)[0].unflatten(1, (reading.network.heads, -1))
        masks = reading.put(np.stack([batch.padded(mask) for mask in keys.T], axis=2))
        attended = pattern @ masks[reading.put(batch.row_lines)].to(pattern.dtype)
        asking = reading.for_each_row(queries).to(pattern.dtype)
        return torch.einsum("rq,rhk->hqk", asking, attended)[None]

    return Readout([site], reduce, per="batch", is_early=True)


def strongest_sources(pattern: Site) -> Readout:
    """[row, source, 2]: a position, at which a BOS token is −1, and the weight that it gets."""

    def reduce(reading: Reading) -> Tensor:
        batch = reading.batch
        weights, columns = torch.nn.functional.pad(reading.at(pattern), (0, SOURCES)).topk(SOURCES)
        offsets = reading.put(batch.offsets[batch.row_lines].astype(np.float32))
        return torch.stack([columns - offsets[:, None], weights], dim=-1)

    return Readout([pattern], reduce, is_early=True)
