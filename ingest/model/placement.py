"""Decide which devices hold a model, and refuse one that cannot fit before it is loaded."""

from dataclasses import dataclass

import numpy as np
import torch

from ingest.model.checkpoint import Checkpoint
from ingest.model.device import find_device, find_devices, free_memory, host_memory, is_on_host
from store.errors import UserError

USABLE = 0.9
"""The share of a device's memory that weights may take. Activations need the rest."""

held_bytes: dict[torch.device, float] = {}
"""What the loaded models take of each device. Loading another frees it."""


@dataclass(frozen=True)
class Placement:
    """Where a model's weights lie."""

    home: torch.device
    """It has the embeddings, the unembedding, and every activation that is read or edited."""
    blocks: tuple[torch.device, ...] = ()
    """Each block's device, if the model is spread over several."""

    @property
    def devices(self) -> set[torch.device]:
        return {self.home, *self.blocks}


def weight_bytes(checkpoint: Checkpoint, reduced: bool) -> tuple[float, float]:
    """Those of one block, and those outside the blocks, which are always in float32."""
    sizes = checkpoint.weight_counts
    return sizes.block * (2 if reduced else 4), 4 * sizes.outside


def place(
    checkpoint: Checkpoint, names: str | None, reduced: bool, beside: Checkpoint | None = None
) -> Placement:
    """A copy for this worker if each device of --device can hold one, or else one over all.

    With `beside`, each device keeps room for the same share of that second model.
    """
    devices = find_devices(names)
    sizes = [
        host_memory() if is_on_host(d) else free_memory(d) + held_bytes.get(d, 0) for d in devices
    ]
    rooms = USABLE * np.array(sizes)

    def needed(reduced: bool) -> np.ndarray:
        """The bytes for each of this model's blocks, and for what lies outside them."""
        return sum(
            np.multiply(weight_bytes(one, reduced), (one.n_layers / checkpoint.n_layers, 1))
            for one in filter(None, (checkpoint, beside))
        )  # type: ignore[return-value]

    def total(reduced: bool) -> float:
        block, outside = needed(reduced)
        return block * checkpoint.n_layers + outside

    if total(reduced) <= rooms.min():
        return Placement(find_device(names))
    block, outside = needed(reduced)
    fitting = (rooms - outside * (np.arange(len(devices)) == 0)) // block
    if fitting[0] >= 0 and fitting.sum() >= checkpoint.n_layers:
        ends = np.round(fitting.cumsum() / fitting.sum() * checkpoint.n_layers)
        numbers = ends.searchsorted(np.arange(checkpoint.n_layers), "right")
        return Placement(devices[0], tuple(devices[number] for number in numbers))
    advice = "Name more GPUs, as in --device cuda:0,cuda:1, or a smaller model."
    if not reduced and total(True) <= rooms.sum():
        advice = f"With --dtype bfloat16 they take {total(True) / 1e9:.3g} GB."
    both = f"{checkpoint.name} and {beside.name}" if beside else checkpoint.name
    raise UserError(
        f"The weights of {both} take {total(reduced) / 1e9:.3g} GB, and there is room "
        f"for {rooms.sum() / 1e9:.3g} GB on {' and '.join(map(str, devices))}. {advice}"
    )
