"""Check that two Hugging Face models predict the same, whatever precision their weights are in."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

LINES, LENGTH = 2, 48
_HALVES = (torch.bfloat16, torch.float16)


class _InFloat32(TorchFunctionMode):
    """Widens each half-precision tensor just as it is used, so that no weight is altered."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func.__name__ != "__get__":  # asking for a weight's shape needs no copy of it
            args, kwargs = tree_map(_widened, (args, kwargs))
        return func(*args, **kwargs or {})


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float32 if value in _HALVES else value
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value


def trial_logprobs(model: Any, tokens: Tensor | None = None) -> Tensor:
    """Run tokens in float32, and return [line, position, vocabulary] on the host.

    By default they are fixed random ones. The model is left as it was. It runs in evaluation mode,
    uncompiled, and without the user's own hooks.
    """
    config, embeddings = model.config.get_text_config(), model.get_input_embeddings().weight
    if tokens is None:
        length = min(LENGTH, getattr(config, "max_position_embeddings", None) or LENGTH)
        generator = torch.Generator().manual_seed(0)
        tokens = torch.randint(1, len(embeddings), (LINES, length), generator=generator)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), _as_loaded(model), _InFloat32():
        logits = model(input_ids=tokens.to(embeddings.device), use_cache=False).logits
    return logits.log_softmax(-1).cpu()


def nats_apart(first: Tensor, second: Tensor) -> float:
    """Measure how far two models' likely tokens differ in log-probability, on average."""
    if first.shape != second.shape:
        return torch.inf
    return (first.exp() * (first - second).abs()).sum(-1).mean().nan_to_num(torch.inf).item()


def is_users(hook: Callable) -> bool:
    """Whether a hook was added by the user, and not by the libraries that built the model."""
    return not getattr(hook, "__module__", "").startswith(("transformers", "peft"))


@contextmanager
def _as_loaded(model: Any) -> Iterator[None]:
    with ExitStack() as stack:

        def change(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module in model.modules():
            change(module, "training", False)
            for name in ("_forward_hooks", "_forward_pre_hooks"):
                hooks = getattr(module, name)
                change(
                    module, name, type(hooks)((k, h) for k, h in hooks.items() if not is_users(h))
                )
        if "flash" in str(model.config._attn_implementation):  # it has no kernel for float32
            change(model.config, "_attn_implementation", "sdpa")
        yield
