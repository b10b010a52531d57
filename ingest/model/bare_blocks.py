"""A block's layers without TransformerLens's wrappers, for when nothing inside it is hooked.

On a single token, the wrappers take about a fifth as long as the block's own work.
"""

from collections.abc import Callable
from copy import copy
from types import SimpleNamespace
from typing import Any

from torch import nn

_OF_BLOCK = ("ln1", "ln1_post", "ln2", "ln2_post", "mlp")
_OF_ATTENTION = ("q", "k", "v", "o", "q_norm", "k_norm")


def bare_block(block: Any) -> SimpleNamespace:
    """Make what `Stepper` can run in a block's place. Only its input and its output have hooks."""
    layers, attention = _layers(block, _OF_BLOCK), _layers(block.attn, _OF_ATTENTION)
    if "ln1" in layers:
        layers.setdefault("ln2", layers["ln1"])
    return SimpleNamespace(
        **layers,
        attn=SimpleNamespace(**attention, hook_out=lambda x: x),
        hook_in=block.hook_in,
        hook_out=block.hook_out,
        _modules=layers,
    )


def _layers(owner: nn.Module, names: tuple[str, ...]) -> dict[str, Callable]:
    found = {name: getattr(owner, name, None) for name in names}
    return {name: _unwrapped(layer) for name, layer in found.items() if layer is not None}


def _unwrapped(module: nn.Module) -> Callable:
    """The function of Hugging Face's own layer, whose inner layers are unwrapped too."""
    twin = copy(getattr(module, "original_component", None) or module)
    vars(twin).update(twin.named_parameters(recurse=False))  # found sooner than among parameters
    vars(twin).update({name: _unwrapped(inner) for name, inner in twin.named_children()})
    return twin.forward
