"""What is wanted of a pass, reduced on the device that computed it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ingest.model.engine.batches import Batch, Positions, everywhere
from ingest.model.engine.edits import head_slice
from ingest.model.engine.windows import Cells
from ingest.model.network import Network
from ingest.model.sites import Site

MOST_LOGITS = 2**25


@dataclass
class Reading:
    """What one pass saw of a batch. Each *copy* of the batch ran under its own condition."""

    network: Network
    batch: Batch
    cells: Cells
    conditions: Sequence[int]
    """[copy]: the number of each one's condition."""
    at_rows: dict[Site, Tensor] = field(default_factory=dict)
    in_cells: dict[Site, Tensor] = field(default_factory=dict)
    gradients: dict[Site, Tensor] = field(default_factory=dict)
    notes: dict[Any, Any] = field(default_factory=dict, init=False)
    """A place for what several readouts would otherwise each compute."""

    def at(self, site: Site) -> Tensor:
        """[copy, row, width] in float32, for the batch's rows."""
        x = self.at_rows[site.all_heads]
        return x[..., head_slice(site, x.shape[-1], self.network.heads)]

    def everywhere(self, site: Site) -> Tensor:
        """[copy, line, column, width], for the cells of `cells.window`."""
        return self._by_copy(self.in_cells[site].detach())

    def gradient(self, site: Site) -> Tensor:
        """[copy, line, column, width]: that of the readout's `gradient_of`, summed over lines."""
        return self._by_copy(self.gradients[site])

    def without_notes(self) -> "Reading":
        return replace(self)

    def for_each_row(self, values: Tensor | np.ndarray) -> Tensor:
        """The batch's part of an array [row, ...], on the device."""
        return self.cells.constant(values)[self.put(self.batch.rows)]

    def put(self, values: np.ndarray) -> Tensor:
        return self.cells.window.put(values)

    def _by_copy(self, x: Tensor) -> Tensor:
        return x.flatten(2).float().unflatten(0, (len(self.conditions), -1))


@dataclass(frozen=True)
class Readout:
    """A function of the activations at some sites."""

    sites: Sequence[Site]
    """Those that `reduce` reads at the rows."""
    reduce: Callable[[Reading], Tensor]
    """Gives [copy, row, ...], [copy, line of the batch, ...] or a sum [copy, ...], as `per`
    says."""
    per: Literal["row", "passage", "batch"] = "row"
    cell_sites: Sequence[Site] = ()
    """Those that it reads in every cell, or where it reads a gradient."""
    where: Positions = everywhere
    """The cells that it needs of `cell_sites`. It may be given others too."""
    gradient_of: "Readout | None" = None
    """The readout whose gradient it gets at `cell_sites`."""
    is_relevance: bool = False
    """Whether that gradient follows the changed rules of `relevance.py`."""
    counterfactual_sites: Sequence[Site] = ()
    intact_sites: Sequence[Site] = ()
    """The sites at which it asks `Cells` for the activations of those two runs."""
    is_early: bool = False
    """Reduce its one site as soon as that is read, so that a pass need not hold it."""
    weight: float = 1
    """How many times the memory of a plain pass it takes. Batches are smaller by that much."""


def activation(site: Site | str, dtype: torch.dtype = torch.float32) -> Readout:
    """[row, width]. An attention pattern is [row, head × column]: what a row gives each column."""
    parsed = Site.of(site)
    return Readout([parsed], lambda reading: reading.at(parsed).to(dtype))


def loss(network: Network, following: np.ndarray) -> Readout:
    """[row]: −log P of each row's token in `following` [row]."""

    def reduce(reading: Reading) -> Tensor:
        final = reading.at(network.final)
        targets = reading.for_each_row(following).long().repeat(len(final))
        losses, _ = network.unembedding.loss_and_entropy(final.flatten(0, 1), targets)
        return losses.view(final.shape[:2])

    return Readout([network.final], reduce)


def of_log_probs(network: Network, function: Callable[[Tensor], Tensor]) -> Readout:
    """[row, ...]: a function of next-token log-probabilities [row, vocabulary], row by row."""

    def reduce(reading: Reading) -> Tensor:
        final, parts = reading.at(network.final), []
        for rows in final.flatten(0, 1).split(max(1, MOST_LOGITS // network.checkpoint.vocabulary)):
            logits = network.unembedding(rows)
            parts.append(function(torch.log_softmax(logits, -1, out=logits)))
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).unflatten(0, final.shape[:2])

    return Readout([network.final], reduce)
