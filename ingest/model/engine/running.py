"""Run passages in batches that fit the device, and bring the results to the host."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ingest.model.device import download, free_memory, is_out_of_memory
from ingest.model.engine.batches import Batch, in_batches, last
from ingest.model.engine.buffers import Buffers, put_rows
from ingest.model.engine.edits import EditList
from ingest.model.engine.job import Job
from ingest.model.engine.passages import Passages
from ingest.model.engine.passes import row_sites
from ingest.model.engine.readouts import Readout
from ingest.model.engine.sharing import passes
from ingest.model.network import Network
from ingest.model.relevance import relevance_rules
from ingest.model.sites import Part, Site
from store.errors import UserError

BATCH_TOKENS = {"cpu": 1_280, "mps": 8_192}
"""The quickest size of a batch on the devices that use the host's memory."""
CACHED_VALUES = 2**20
"""The activations that fit in the processor's cache. A pass that runs no block is quickest with
batches of this size."""
FEWEST_TOKENS, MOST_TOKENS = 1_024, 65_536
WORKING_WIDTHS = 32
"""The temporary memory that a block needs for one token, counted in float32 vectors as wide as the
residual."""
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
    budget = _batch_tokens(network, conditions, readouts)
    job = Job(network, passages, conditions, readouts, side_by_side=budget * 8 // 5)
    soundness = _Soundness(network)
    if {edit.where for edits in conditions for edit in edits} == {last}:
        budget *= 4  # each condition computes only one column of a line
    batches = in_batches(passages, network.bos, budget, network.long_from)
    while group := list(islice(batches, SHARING_BATCHES)):
        sides = [side for batch in group for side in (batch, batch.counterfactual) if side]
        network.require_room(max(int(side.steps[side.real].max()) + 1 for side in sides))
        # Two models go the same way, so that they round alike where their weights are the same.
        if job.shares_work and not job.given_edits and not passages.reader:
            tokens = np.concatenate([side.tokens for side in sides], axis=None)
            cells = sum(batch.tokens.size for batch in group)
            job.table = network.token_table(tokens, cells, job.sites)
        for batch in group:
            yield from _halving(job, batch, soundness)
    soundness.require()


def _batch_tokens(
    network: Network, conditions: Sequence[EditList], readouts: Sequence[Readout]
) -> int:
    """Choose the number of tokens in a batch, for this device and these readouts."""
    tokens = BATCH_TOKENS.get(network.device.type) or _fitting_tokens(network, conditions, readouts)
    sites = [*row_sites(readouts), *(site for readout in readouts for site in readout.cell_sites)]
    runs_a_block = any(site.blocks_needed for site in sites)
    if network.device.type == "cpu" and not runs_a_block:
        tokens = min(tokens, CACHED_VALUES // network.checkpoint.d_model)
    return max(1, int(tokens / max(readout.weight for readout in readouts)))


def _fitting_tokens(
    network: Network, conditions: Sequence[EditList], readouts: Sequence[Readout]
) -> int:
    """Choose how many tokens a batch may have in the device's free memory.

    It is a power of two, so that a little more or less memory leaves the batches as they are.
    """
    width = network.checkpoint.d_model
    read = sum(site.usual_width(width) for site in row_sites(readouts))
    # Conditions share the keys, values and inputs of every block.
    shared = 2 * width * network.checkpoint.n_layers if any(conditions) else 0
    free = min(map(free_memory, network.placement.devices))
    tokens = free / 2 / (4 * (WORKING_WIDTHS * width + 2 * read + shared))
    return int(np.clip(2 ** int(np.log2(max(1, tokens))), FEWEST_TOKENS, MOST_TOKENS))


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
