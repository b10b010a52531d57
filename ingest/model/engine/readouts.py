"""What is wanted of a pass, reduced on the device that computed it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ingest.model.engine.batches import Batch, Mask, everywhere
from ingest.model.engine.edits import head_slice
from ingest.model.engine.windows import Cells
from ingest.model.network import Network
from ingest.model.sites import Site

MOST_LOGITS = 2**25
"""The most logits that are held at once. More rows are unembedded in several steps."""


@dataclass
class Reading:
    """The activations that one pass has read from a batch, from which readouts compute results.

    A pass may run several *copies* of the batch side by side, each under its own condition.
    """

    network: Network
    batch: Batch
    cells: Cells
    conditions: Sequence[int]
    """[copy]: the number of the condition under which each copy ran."""
    at_rows: dict[Site, Tensor] = field(default_factory=dict)
    in_cells: dict[Site, Tensor] = field(default_factory=dict)
    gradients: dict[Site, Tensor] = field(default_factory=dict)
    edit_notes: Sequence[dict] = ()
    """[copy]: what that copy's edits left in `Cells.notes`."""
    notes: dict[Any, Any] = field(default_factory=dict, init=False)
    """A place for what several readouts would otherwise each compute."""

    def at(self, site: Site) -> Tensor:
        """Return a site's activations at the batch's rows, as float32 [copy, row, width]."""
        x = self.at_rows[site.all_heads]
        return x[..., head_slice(site, x.shape[-1], self.network.heads)]

    def counterfactual_at(self, site: Site) -> Tensor:
        """Return the counterfactual's activations [row, width] at the partners of the rows."""
        return self.cells.counterfactual(site)[self.cells.window.rows]

    def everywhere(self, site: Site) -> Tensor:
        """Return a site's activations [copy, line, column, width] in every cell of the window."""
        return self._by_copy(self.in_cells[site].detach())

    def gradient(self, site: Site) -> Tensor:
        """Return the gradient of the readout's `gradient_of` at a site.

        It has the shape [copy, line, column, width]. Lines do not affect each other, so each holds
        the gradient of its own passage's value.
        """
        return self._by_copy(self.gradients[site])

    def without_notes(self) -> "Reading":
        """Return a reading of the same activations whose `notes` are empty."""
        return replace(self)

    def for_each_row(self, values: Tensor | np.ndarray) -> Tensor:
        """Pick this batch's rows from an array [row, ...] of the whole job, on the device."""
        return self.cells.constant(values)[self.put(self.batch.rows)]

    def put(self, values: np.ndarray) -> Tensor:
        """Send an array to the device, without waiting for it."""
        return self.cells.window.put(values)

    def _by_copy(self, x: Tensor) -> Tensor:
        return x.flatten(2).float().unflatten(0, (len(self.conditions), -1))


@dataclass(frozen=True)
class Readout:
    """A result that is computed on the device from the activations at some sites."""

    sites: Sequence[Site]
    """The sites that `reduce` reads at the rows, with `Reading.at`."""
    reduce: Callable[[Reading], Tensor]
    """Computes the result of one batch."""
    per: Literal["row", "passage", "batch"] = "row"
    """What `reduce` returns: [copy, row, ...] for row, [copy, line, ...] for passage, or a sum
    [copy, ...] for batch."""
    cell_sites: Sequence[Site] = ()
    """The sites that `reduce` reads in every cell, with `Reading.everywhere` or
    `Reading.gradient`."""
    where: Mask = everywhere
    """The cells that it needs at `cell_sites`. It may be given other cells too."""
    gradient_of: "Readout | None" = None
    """Another readout, such as a metric. If it is set, the pass also runs backwards, and
    `Reading.gradient` gives the gradient of that readout at each of `cell_sites`."""
    is_traced: bool = False
    """Whether `reduce` takes gradients itself, of as many targets as it likes, with
    `gradients.gradients_of`. Autograd then records the pass, and `reduce` too."""
    is_relevance: bool = False
    """Whether gradients follow the changed rules of `relevance.py`."""
    counterfactual_sites: Sequence[Site] = ()
    """The sites at which `reduce` asks `Cells` for the counterfactual's activations."""
    intact_sites: Sequence[Site] = ()
    """The sites at which `reduce` asks `Cells` for the activations of the unedited run."""
    is_early: bool = False
    """Whether to call `reduce` as soon as its one site has been read, so that the pass need not
    hold those activations until it ends."""
    held: int = 0
    """The float32 values that `reduce` needs for each token, beyond what the pass keeps."""
    weight: float = 1
    """Batches are smaller by this factor, for a readout that is quickest so."""

    @property
    def needs_gradients(self) -> bool:
        return self.is_traced or self.gradient_of is not None


def activation(site: Site | str, dtype: torch.dtype = torch.float32) -> Readout:
    """Make a readout of a site's activations, which gives [row, width].

    For an attention pattern the width is head × column, and holds the weight that the row gives to
    each column in each head.
    """
    parsed = Site.of(site)
    return Readout([parsed], lambda reading: reading.at(parsed).to(dtype))


def loss(network: Network, following: np.ndarray) -> Readout:
    """Make a readout of the next-token loss. `following` [row] has the token after each row."""

    def reduce(reading: Reading) -> Tensor:
        final = reading.at(network.final)
        targets = reading.for_each_row(following).long().repeat(len(final))
        losses, _ = network.unembedding.loss_and_entropy(final.flatten(0, 1), targets)
        return losses.view(final.shape[:2])

    return Readout([network.final], reduce)


def of_log_probs(network: Network, function: Callable[[Tensor], Tensor]) -> Readout:
    """Make a readout that applies a function to the log-probabilities of the next token.

    The function gets [row, vocabulary] and returns [row, ...]. It must treat each row by itself,
    since it gets only some rows at a time.
    """

    def reduce(reading: Reading) -> Tensor:
        final = reading.at(network.final)
        parts = []
        for rows in final.flatten(0, 1).split(max(1, MOST_LOGITS // network.checkpoint.vocabulary)):
            logits = network.unembedding(rows)
            parts.append(function(torch.log_softmax(logits, -1, out=logits)))
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).unflatten(0, final.shape[:2])

    return Readout([network.final], reduce)


def of_counterfactual(readout: Readout, other: Network) -> Readout:
    """Make a readout of the final residual read the counterfactual's, as `other` has computed it.

    `other` is the model that reads the counterfactuals. Its own unembedding gives the logits.
    """

    def reduce(reading: Reading) -> Tensor:
        rows = reading.counterfactual_at(other.final)[None]
        result = readout.reduce(replace(reading, network=other, at_rows={other.final: rows}))
        return result.expand(len(reading.conditions), *result.shape[1:])

    sites = [*readout.counterfactual_sites, other.final]
    return replace(readout, reduce=reduce, counterfactual_sites=sites)


def divergence(logprobs: Tensor, other: Tensor) -> Tensor:
    """Compute KL(first ‖ other) from two arrays of log-probabilities [..., vocabulary].

    The other may have more tokens. If it has fewer, the first's further rows are only padding.
    """
    if logprobs.shape[-1] > other.shape[-1]:
        logprobs = logprobs[..., : other.shape[-1]].log_softmax(-1)
    return (logprobs.exp() * (logprobs - other[..., : logprobs.shape[-1]])).sum(-1).clamp(min=0)


def both_predictions(reading: Reading, other: Network) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield log-probabilities [row, vocabulary] of a reading's model and another, in chunks."""
    network = reading.network
    return predictions_of(
        network, reading.at(network.final)[0], other, reading.counterfactual_at(other.final)
    )


def predictions_of(
    network: Network, x: Tensor, other: Network, other_x: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Unembed two models' residuals [row, width], and yield their log-probabilities in chunks."""
    size = max(1, MOST_LOGITS // 4 // network.checkpoint.vocabulary)
    for rows, other_rows in zip(x.split(size), other_x.split(size), strict=True):
        ours, theirs = network.unembedding(rows), other.unembedding(other_rows)
        yield torch.log_softmax(ours, -1, out=ours), torch.log_softmax(theirs, -1, out=theirs)
