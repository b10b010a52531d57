"""The gradients of many numbers of one pass, in one backward pass. See `Readout.is_traced`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ingest.model.device import room_for
from store.progress import stop_if_asked

VALUES_ON_HOST = 2**24
"""The float32 values that one backward pass may hold on a CPU."""
WORKING_COPIES = 16
"""A backward pass's temporary memory for each target, in copies of the residual stream."""


def gradients_of(targets: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Compute the gradient [target, ...] of each of the `targets` [target] at each input.

    The targets go back through the model side by side, so each weight is read once for them all.
    The forward pass is neither repeated nor used up.
    """
    stop_if_asked()

    def backward(seed: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(targets, inputs, seed, True, materialize_grads=True)

    seeds = torch.eye(len(targets), dtype=targets.dtype, device=targets.device)
    return [*torch.vmap(backward)(seeds)]


def targets_at_a_time(inputs: Sequence[Tensor]) -> int:
    """Count the targets whose gradients at these inputs fit in memory together."""
    for_each = sum(x.numel() for x in inputs) + WORKING_COPIES * inputs[0].numel()
    return max(1, room_for(inputs[0].device, VALUES_ON_HOST) // for_each)
