"""The changed gradients of relevance patching (RelP; Rezaei Jafari et al., 2025).

The forward pass keeps its numbers. On the way back, a norm's scale is a constant, an activation is
z times the constant act(z) / z, and each factor of a gated MLP gets half.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ingest.model.loading import hook_points
from ingest.model.network import Network
from ingest.model.sites import Part, Site
from ingest.model.writing import FrozenNorm

_FACTORS = (Part.PREACTIVATIONS, "mlp.hook_pre_linear")


@contextmanager
def relevance_rules(network: Network) -> Iterator[None]:
    """For the block, gradients through this model follow the rules above."""
    points = hook_points(network.bridge)
    with ExitStack() as stack:
        for module in network.bridge.original_model.modules():
            if "Norm" in type(module).__name__:
                for handle in _hook_norm(module):
                    stack.enter_context(handle)
        for block in range(network.checkpoint.n_layers):
            network.require(neurons := Site(block, Part.NEURONS))
            factors: dict[str, Tensor] = {}
            for part in _FACTORS:
                if point := points.get(Site(block, part).name):
                    stack.enter_context(point.register_forward_hook(_noting(factors, part)))
            rule = partial(_shared_among_factors, factors)
            stack.enter_context(points[neurons.name].register_forward_hook(rule))
        yield


def _hook_norm(norm: nn.Module) -> Iterator[Any]:
    """Apply the rule before any edit or readout sees the norm's output, which may be a site."""
    if not isinstance(point := getattr(norm, "hook_out", None), nn.Module):
        yield norm.register_forward_hook(_with_constant_scale)
        return
    given: list[tuple] = []
    yield norm.register_forward_pre_hook(lambda _, inputs: given.append(inputs))
    yield point.register_forward_hook(
        lambda _, __, output: _with_constant_scale(norm, given.pop(), output)
    )


def _with_constant_scale(module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
    x = inputs[0].float()
    if not x.requires_grad:
        return output
    if len(inputs) > 1:  # an RMSNorm with a gate. Multiplying by its divisor cancels that gradient
        size = (x.square().mean(-1, keepdim=True) + getattr(module, "variance_epsilon", 0)).sqrt()
        return with_gradient_of(output, output * size / size.detach())
    if "_frozen" not in vars(module):
        plain: Any = getattr(module, "original_component", module)
        vars(module)["_frozen"] = FrozenNorm(plain.forward, x.shape[-1], x.device)
    frozen = vars(module)["_frozen"]
    factors = frozen.gain * frozen.scale(x.detach(), output.detach())
    return with_gradient_of(output, frozen.centred(x) * factors)


def _noting(factors: dict[str, Tensor], part: str) -> Callable:
    return lambda _module, _inputs, output: factors.update({part: output})


def _shared_among_factors(factors: dict[str, Tensor], _: Any, __: Any, neurons: Tensor) -> Tensor:
    """Each factor times the constant that makes it the neuron's value, as a mean over the two."""
    share = neurons.detach() / len(factors)
    terms = [z * torch.where(z != 0, share / z.detach(), 0) for z in factors.values()]
    factors.clear()
    return with_gradient_of(neurons, sum(terms[1:], terms[0]))


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """Return `value`, but let the backward pass take it for `surrogate`."""
    return value.detach() + (surrogate - surrogate.detach()).to(value.dtype)
