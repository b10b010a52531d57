"""The torch device to compute on, and its quickest matrix product."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from store.errors import UserError

_CPU = torch.cpu.get_capabilities()
_WIDE = torch.backends.mkldnn.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"]
_FEWEST_ROWS, _LEAST_WIDTH = 8, 128


def find_device(name: str | None) -> torch.device:
    """The device named, or else the best one present."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"Torch cannot use the device {name!r}. Try --device cpu.") from error


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """An array on the device. The host goes on while the copy is under way."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, through oneDNN on AMD CPUs, where torch's own leaves AVX-512 unused."""
    if (
        _WIDE
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not (torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad))
        and not torch.is_autocast_enabled("cpu")
        and min(weight.shape) >= _LEAST_WIDTH
        and x.numel() >= _FEWEST_ROWS * x.shape[-1]
    ):
        return functional.linear(x.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(x, weight, bias)


class QuickLinear(TorchFunctionMode):
    """For the block, a model's linear layers use `linear`."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is functional.linear and not kwargs:
            return linear(*args)
        return func(*args, **kwargs or {})


@contextmanager
def computing(device: torch.device, reduced: bool, gradients: bool = False) -> Iterator[None]:
    """With or without gradients, and with the matrix products in bfloat16 if `reduced`."""
    with (
        torch.set_grad_enabled(gradients),
        torch.autocast(device.type, torch.bfloat16, reduced),
        QuickLinear() if _WIDE else nullcontext(),
    ):
        yield


def is_out_of_memory(error: RuntimeError) -> bool:
    """Apple's GPUs raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
