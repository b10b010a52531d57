"""Run passages in batches that fit the device, and bring the results to the host."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ingest.model.device import download, is_out_of_memory
from ingest.model.engine.batches import Batch, in_batches
from ingest.model.engine.buffers import Buffers, put_rows
from ingest.model.engine.edits import EditList
from ingest.model.engine.job import Job
from ingest.model.engine.passages import Passages
from ingest.model.engine.planning import plan_of, require_memory
from ingest.model.engine.readouts import Readout
from ingest.model.engine.sharing import passes
from ingest.model.network import Network
from ingest.model.relevance import relevance_rules
from ingest.model.sites import Part, Site
from store.errors import UserError

SHARING_BATCHES = 80
"""The number of batches for which the first block's work on each distinct token is done once."""


def run(
    network: Network,
    passages: Passages,
    conditions: Sequence[EditList],
    readouts: Sequence[Readout],
) -> Iterator[tuple[Batch, list[Tensor]]]:
    """Run the passages under each condition, a batch at a time.

    Args:
        network: The model. It puts a BOS token first if it was asked to.
        passages: The tokens, and the rows at which to read.
        conditions: Each is a list of edits, and the empty list is the intact model.
        readouts: What to compute from each condition's pass.

    Yields:
        A batch, and each readout's result on the device: [condition, row, ...] for `batch.rows`,
        or [condition, line, ...] for the passages `batch.members`. Apart from rounding, no result
        depends on the batch.

    Raises:
        UserError: After the last batch, if an activation was not finite or a result was NaN.
    """
    if passages.reader:
        assert passages.reader.weights == network.weights, "the other model must read these"
        if passages.counterfactuals:
            passages.counterfactuals.reader.load()  # it takes memory from the batches
    job, soundness = Job(network, passages, conditions, readouts), _Soundness(network)
    job.side_by_side = (plan := plan_of(job)).side_by_side
    batches = in_batches(passages, network.bos, plan.tokens, network.long_from)
    while group := list(islice(batches, SHARING_BATCHES)):
        sides = [side for batch in group for side in (batch, batch.counterfactual) if side]
        network.require_room(max(int(side.steps[side.real].max()) + 1 for side in sides))
        require_memory(job, plan, max(side.tokens.shape[1] for side in sides))
        # Two models go the same way, so that they round alike where their weights are the same.
        if job.shares_work and not job.given_edits and not passages.reader:
            tokens = np.concatenate([side.tokens for side in sides], axis=None)
            cells = sum(batch.tokens.size for batch in group)
            job.table = network.token_table(tokens, cells, job.sites)
        for batch in group:
            yield from _halving(job, batch, soundness)
    soundness.require()


def collect(
    network: Network,
    passages: Passages,
    conditions: Sequence[EditList],
    readouts: Sequence[Readout],
    buffers: Buffers | None = None,
) -> list[Tensor]:
    """Run the passages as `run` does, and gather the results of all batches on the host.

    Args:
        network: The model.
        passages: The tokens, and the rows at which to read.
        conditions: Each is a list of edits, and the empty list is the intact model.
        readouts: What to compute from each condition's pass.
        buffers: Memory to reuse for the results. It saves time over many calls with large results.

    Returns:
        A tensor for each readout. It is [condition, row, ...] or [condition, passage, ...], as the
        readout's `per` says. Sums for each batch are added up in float64.
    """
    sizes = {"row": len(passages.row_passages), "passage": len(passages)}
    wholes: dict[int, Tensor] = {}
    for batch, results in run(network, passages, conditions, readouts):
        indices = {"row": network.put(batch.rows), "passage": network.put(batch.members)}
        for number, (readout, part) in enumerate(zip(readouts, results, strict=True)):
            if readout.per == "batch":
                wholes[number] = part.to(network.precise) + wholes.get(number, 0)
                continue
            if number not in wholes:
                shape = len(part), sizes[readout.per], *part.shape[2:]
                wholes[number] = buffers.like(part, shape) if buffers else part.new_empty(shape)
            put_rows(wholes[number], indices[readout.per], part)
    return download([*wholes.values()])


def _halving(
    job: Job, batch: Batch, soundness: "_Soundness"
) -> Iterator[tuple[Batch, list[Tensor]]]:
    """Run a batch. If it does not fit the device's memory, run each of its halves in this way."""
    if len(batch) > 1 and batch.tokens.size >= job.too_many_cells:
        for part in batch.halves():
            yield from _halving(job, part, soundness)
        return
    is_relevance = any(readout.is_relevance for readout in job.readouts)
    try:
        with job.network.lock, relevance_rules(job.network) if is_relevance else nullcontext():
            results = _results(job, batch, soundness)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        job.side_by_side //= 2
        job.too_many_cells = min(job.too_many_cells, 0.75 * batch.tokens.size)
        if len(batch) == 1 and (job.side_by_side == 0 or len(job.conditions) == 1):
            raise UserError(
                f"One passage of {batch.tokens.shape[1]} tokens does not fit the device's memory. "
                "Choose another --device, or ingest with a lower --length."
            ) from error
    else:
        yield batch, results
        return
    # The halves run only here, where the exception no longer holds the failed try's tensors.
    for part in batch.halves() if len(batch) > 1 else [batch]:
        yield from _halving(job, part, soundness)


def _results(job: Job, batch: Batch, soundness: "_Soundness") -> list[Tensor]:
    """Run a batch under all conditions, and put each readout's results in the conditions' order."""
    by_condition: dict[int, list[Tensor]] = {}
    numbers = list(range(len(job.conditions)))
    for finished in passes(job, batch):
        results = finished.results()
        soundness.note(finished.reading.at_rows, results)
        if finished.reading.conditions == numbers:
            return results
        for copy, number in enumerate(finished.reading.conditions):
            by_condition[number] = [result[copy : copy + 1] for result in results]
    ordered = zip(*(by_condition[number] for number in numbers), strict=True)
    return [torch.cat(parts) for parts in ordered]


class _Soundness:
    """Records on the device whether all numbers were finite, so that the host asks only once."""

    def __init__(self, network: Network) -> None:
        self.name = network.checkpoint.name
        self.faults: dict[Site | None, Tensor] = {}

    @torch.no_grad()
    def note(self, activations: dict[Site, Tensor], results: Sequence[Tensor]) -> None:
        """Record whether any of these activations overflows, or any of these results is NaN."""
        # A norm layer squares its input, and turns an overflow into harmless-looking zeros.
        faults: list[tuple[Site | None, Tensor]] = [
            (site, ~x.norm(dim=-1).isfinite().all())
            for site, x in activations.items()
            if site.part != Part.SCORES  # a mask makes those infinite
        ]
        faults += [(None, x.amax().isnan()) for x in results if x.is_floating_point() and x.numel()]
        for site, fault in faults:
            self.faults[site] = self.faults[site] | fault if site in self.faults else fault

    def require(self) -> None:
        """Raise a `UserError` if a fault was recorded. This waits for the device."""
        flags = torch.stack([*self.faults.values()]).tolist() if self.faults else []
        faulty = [site for site, flag in zip(self.faults, flags, strict=True) if flag]
        if sites := [site.name for site in faulty if site]:
            raise UserError(
                f"The activations at {sites[0]} overflow or are NaN. "
                "Check the model's weights, and lower any --norm."
            )
        if faulty:
            raise UserError(f"{self.name} predicts NaN. Check its weights.")
