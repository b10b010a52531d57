"""How far two models' weights lie apart, and random changes that are as large."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def distances(bridge: Any, other: Any) -> tuple[tuple[str, float], ...]:
    """Give the Frobenius norm of the difference in each parameter that differs.

    Of an embedding, only the rows that both models have count.
    """
    theirs = dict(_parameters(other, remove_duplicate=False))
    norms = (
        (n, difference(w, theirs[n]).norm().item()) for n, w in _parameters(bridge) if n in theirs
    )
    return tuple((name, norm) for name, norm in norms if norm)


def difference(weight: Tensor, other: Tensor) -> Tensor:
    """Subtract a weight from its counterpart in another model, in float32."""
    shared = tuple(slice(min(sizes)) for sizes in zip(weight.shape, other.shape, strict=True))
    return other[shared].to(weight.device).float() - weight[shared].float()


def change_at_random(bridge: Any, norms: Iterable[tuple[str, float]], seed: int) -> None:
    """Add Gaussian noise of these norms to a model's parameters. It is drawn on the host."""
    weights, generator = dict(_parameters(bridge)), torch.Generator().manual_seed(seed)
    for name, norm in norms:
        weight = weights[name]
        noise = torch.randn(weight.shape, generator=generator).to(weight.device)
        # A new tensor takes its place, since a model in memory shares the old one with its owner.
        weight.data = (weight + noise * (norm / noise.norm())).to(weight.dtype)


def _parameters(bridge: Any, **how: Any) -> Iterable[tuple[str, Tensor]]:
    """TransformerLens's own method would leave some out."""
    return torch.nn.Module.named_parameters(bridge.original_model, **how)
