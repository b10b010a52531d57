"""Plan a job's batches from the memory that a token takes, and the memory that is free."""

from collections.abc import Iterable
from dataclasses import dataclass

from ingest.model.device import fitting_count, free_memory, is_on_host
from ingest.model.engine.batches import last
from ingest.model.engine.job import Job
from ingest.model.engine.passes import row_sites
from ingest.model.network import Network
from ingest.model.sites import Site
from store.errors import UserError

BATCH_TOKENS = {"cpu": 1_280, "mps": 8_192}
"""The quickest size of a batch on the devices that use the host's memory."""
MOST_TOKENS = 65_536
CACHED_VALUES = 2**20
"""The activations that fit in the processor's cache. A pass that runs no block is quickest with
batches of this size."""
WORKING_WIDTHS = 32
"""The temporary memory that a block needs for one token, counted in float32 vectors as wide as the
residual. A backward pass needs about as much to be kept of every block."""
ROOM_ON_HOST = 2**28
"""The float32 values with which a CPU is quickest, where a batch keeps something of every block."""


@dataclass(frozen=True)
class Plan:
    """How large a job's batches are."""

    tokens: int
    """The most cells in a batch, unless one passage has more."""
    side_by_side: int
    """The most cells of several conditions that go through the model together."""
    bytes_for_a_token: float

    @property
    def bytes(self) -> float:
        """The memory that a whole batch is expected to take."""
        return self.tokens * self.bytes_for_a_token


def cells_to_keep(network: Network, for_a_cell: int) -> int:
    """Count the cells of a batch that keeps so many values of each, for training or generation."""
    cells = fitting_count(network.placement.devices, for_a_cell)
    return min(cells, max(1, ROOM_ON_HOST // for_a_cell)) if network.device.type == "cpu" else cells


def plan_of(job: Job) -> Plan:
    """Take the size that is quickest on the job's device, or a smaller one that fits."""
    network, values = job.network, _values_for_a_token(job)
    fitting = fitting_count(network.placement.devices, values)
    quickest = BATCH_TOKENS.get(network.device.type, min(fitting, MOST_TOKENS))
    if network.device.type == "cpu" and not any(site.blocks_needed for site in job.read_sites):
        quickest = min(quickest, CACHED_VALUES // network.checkpoint.d_model)
    quickest = max(1, int(quickest / max(readout.weight for readout in job.readouts)))
    side_by_side = min(quickest * 8 // 5, fitting if job.has_gradients or job.held else 2 * fitting)
    if {edit.where for edits in job.conditions for edit in edits} == {last}:
        quickest *= 4  # each condition computes only one column of a line
    return Plan(min(quickest, fitting), side_by_side, 4 * values)


def require_memory(job: Job, plan: Plan, tokens: int) -> None:
    """Refuse a passage that cannot fit in the host's memory, where trying would end the process."""
    device, needed = job.network.device, tokens * plan.bytes_for_a_token
    if tokens > plan.tokens and is_on_host(device) and needed > (free := free_memory(device)):
        raise UserError(
            f"One passage of {tokens} tokens needs about {needed / 1e9:.3g} GB, and "
            f"{free / 1e9:.3g} GB are free. Choose another --device, or use shorter texts."
        )


def _values_for_a_token(job: Job) -> float:
    """Estimate the float32 values that one token of a batch needs at the job's peak."""
    width, blocks = job.network.checkpoint.d_model, job.network.checkpoint.n_layers

    def widths(sites: Iterable[Site]) -> int:
        return sum(site.usual_width(width) for site in sites)

    kept = {site for readout in job.readouts for site in readout.cell_sites}
    values = WORKING_WIDTHS * width * (1 + blocks * job.has_gradients) + job.held
    values += 2 * widths(row_sites(job.readouts)) + (1 + job.has_gradients) * widths(kept)
    values += widths(job.counterfactual_sites) + widths(job.intact_sites)
    # Conditions share the keys, values and inputs of every block.
    return values + 3 * width * blocks * any(job.conditions)
