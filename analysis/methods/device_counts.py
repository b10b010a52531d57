"""Count logits where a GPU computed them. Nothing here makes the host wait."""

import numpy as np
import torch
from torch import Tensor

from ingest.model.device import upload

Indices = tuple[np.ndarray, np.ndarray]
"""The probe and the row of each of some logits."""


def at_or_above(lines: Tensor, thresholds: Tensor) -> Tensor:
    """How many values of each line reach each of its thresholds. NaN stands for no value."""
    ordered = lines.nan_to_num(torch.inf).sort().values
    return (~lines.isnan()).sum(1, keepdim=True) - torch.searchsorted(ordered, thresholds)


def positives_by_probe(logits: Tensor, positive: Indices) -> Tensor:
    """[probe, any]: each probe's logits at its positives, and then NaN."""
    order = np.argsort(positive[0], kind="stable")
    probe, row = (index[order].astype(np.int64) for index in positive)
    within = np.arange(len(probe)) - probe.searchsorted(probe)
    lines = logits.new_full((len(logits), within.max(initial=0) + 1), torch.nan)
    probes, rows, columns = (upload(index, logits.device) for index in (probe, row, within))
    return lines.index_put_((probes, columns), logits[probes, rows])


def add_outcomes(counts: Tensor, logits: Tensor, positive: Indices, clusters: np.ndarray) -> None:
    """Add true positives, false positives and misses to `counts` [3, probe, cluster]."""
    present, fired = torch.zeros_like(logits, dtype=torch.bool), logits > 0
    probes, rows = (upload(index.astype(np.int64), logits.device) for index in positive)
    present.index_put_((probes, rows), present.new_ones(()))
    index = upload(clusters.astype(np.int64), logits.device).expand_as(logits)
    for total, outcome in zip(
        counts, (fired & present, fired & ~present, present & ~fired), strict=True
    ):
        total.scatter_add_(1, index, outcome.to(counts.dtype))
