"""Train the parameters of edits by gradient descent, while the model's own weights stay fixed.

Many conditions train side by side. They share the unedited passes, and each starts at its first
edited block and token. Their parameters are separate, so each learns what it would learn alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ingest.model.device import download, is_out_of_memory
from ingest.model.engine.batches import Batch, in_batches
from ingest.model.engine.edits import EditList
from ingest.model.engine.job import Job
from ingest.model.engine.passages import Passages
from ingest.model.engine.planning import WORKING_WIDTHS, cells_to_keep
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.engine.sharing import passes
from ingest.model.network import Network
from store.errors import UserError
from store.files import atomic_write
from store.progress import Progress

WARM_UP_SHARE = 0.1
SAVED_EVERY = 20
"""The number of steps between two saves of the optimiser's state."""


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train with Adam.

    The learning rate rises linearly to `rate` over the first tenth of the steps, and then falls to
    0. `seed` decides the order of the passages.
    """

    steps: int
    batch: int
    """The number of passages in one step."""
    rate: float
    seed: int

    def rate_at(self, step: int) -> float:
        warm_up = WARM_UP_SHARE * self.steps
        if step < warm_up:
            return self.rate * step / warm_up
        return self.rate * (self.steps - step) / (self.steps - warm_up)

    def batches(self, passages: int) -> np.ndarray:
        """Choose the passages [step, passage] of each step, in a new order for each epoch."""
        rng = np.random.default_rng(self.seed)
        size = min(self.batch, passages)
        usable = passages - passages % size
        rounds = -(-self.steps * size // usable)
        orders = [rng.permutation(passages)[:usable] for _ in range(rounds)]
        return np.concatenate(orders).reshape(-1, size)[: self.steps]


def train(
    network: Network,
    passages: Passages,
    conditions: Sequence[EditList],
    parameters: Sequence[Tensor],
    loss: Readout,
    schedule: Schedule,
    saved_at: Path | None = None,
) -> list[Tensor]:
    """Lower each condition's mean loss over the passages, and return the parameters on the host.

    Args:
        network: The model.
        passages: The training texts.
        conditions: Lists of edits whose changes use the parameters.
        parameters: Tensors on the model's device that require gradients. They change in place.
        loss: A readout of the final residual, with one number for each passage.
        schedule: The steps, and the order of the passages.
        saved_at: A file for the state, from which a later call with the same arguments resumes.
    """
    optimiser = torch.optim.Adam(parameters)
    done = 0
    constants = dict[int, tuple]()
    if saved_at and saved_at.exists():
        done, values, state = torch.load(saved_at, network.device)
        optimiser.load_state_dict(state)
        for parameter, value in zip(parameters, values, strict=True):
            parameter.detach().copy_(value)
    batches, cells = schedule.batches(len(passages)), fitting_cells(network)
    for step in Progress(range(done, schedule.steps), "training", unit="step"):
        while True:
            optimiser.zero_grad()
            try:
                add_gradients(network, passages, batches[step], conditions, loss, constants, cells)
                break
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if cells <= passages.lengths[batches[step]].min():
                    raise UserError(
                        "The gradient of one passage does not fit the device's memory. Choose "
                        "another --device, or use shorter texts."
                    ) from error
                cells = (
                    min(cells, int(passages.lengths[batches[step]].sum()) * len(conditions)) // 2
                )
        optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        optimiser.step()
        if saved_at and (step + 1) % SAVED_EVERY == 0:
            with atomic_write(saved_at) as temporary:
                torch.save((step + 1, [*parameters], optimiser.state_dict()), temporary)
    trained = download([parameter.detach() for parameter in parameters])
    if not all(parameter.isfinite().all() for parameter in trained):
        raise UserError("The training diverged. Check the model's weights, and lower --rate.")
    return trained


def fitting_cells(network: Network) -> int:
    """Count the tokens whose activations may be kept for one backward pass."""
    for_a_cell = WORKING_WIDTHS * network.checkpoint.d_model * network.checkpoint.n_layers
    return cells_to_keep(network, for_a_cell)


def add_gradients(
    network: Network,
    passages: Passages,
    members: np.ndarray,
    conditions: Sequence[EditList],
    loss: Readout,
    constants: dict,
    cells: int,
) -> None:
    """Add the gradient of each condition's mean loss to the gradients of its parameters.

    `members` are the numbers of the passages that the mean is over. `constants` keeps the arrays
    that have been sent to the device, from one step to the next. One backward pass has at most
    `cells` tokens, or else one passage. The other arguments are those of `train`.
    """
    for batch in in_batches(passages, network.bos, cells, network.long_from, members):
        network.require_room(int(batch.steps[batch.real].max()) + 1)
        side_by_side = max(1, cells // batch.tokens.size)
        for start in range(0, len(conditions), side_by_side):
            together = conditions[start : start + side_by_side]
            job = Job(network, passages, together, [loss], cells, None, constants, is_trained=True)
            with torch.enable_grad():
                for reading in _readings(job, batch):
                    total = loss.reduce(reading).sum() / len(members)
                    total.backward()


def _readings(job: Job, batch: Batch) -> Iterator[Reading]:
    """Run a batch, and join all the conditions into one reading where that is possible.

    They then share one product with the unembedding. Off the fast path, each pass holds the whole
    model's activations, so each is yielded by itself and can be freed before the next.
    """
    readings = (finished.reading for finished in passes(job, batch))
    if not job.shares_work:
        yield from readings
        return
    final = job.network.final
    listed = [*readings]
    yield replace(
        listed[0],
        conditions=[number for reading in listed for number in reading.conditions],
        at_rows={final: torch.cat([reading.at(final) for reading in listed])},
    )
