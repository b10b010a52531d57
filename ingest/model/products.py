"""Matrix products: the quickest way on each device, and the precision that they are done in."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_CPU = torch.cpu.get_capabilities()
_WIDE = torch.backends.mkldnn.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"]
_FEWEST_ROWS, _LEAST_WIDTH = 8, 128
_FEW_ROWS, _MANY_WEIGHTS = 16, 2**24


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
    if x.is_cpu and x.dim() == 2 and 1 < len(x) <= _FEW_ROWS and weight.numel() >= _MANY_WEIGHTS:
        product = (weight @ x.T).T.contiguous()  # this way round, a large matrix is read sooner
        return product if bias is None else product + bias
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


class _TensorFloat32:
    """While any thread is inside, CUDA multiplies float32 matrices with 10 bits of mantissa."""

    def __init__(self) -> None:
        self.lock, self.inside, self.before = threading.Lock(), 0, "none"

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.before = torch.backends.cuda.matmul.fp32_precision
                torch.backends.cuda.matmul.fp32_precision = "tf32"
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                torch.backends.cuda.matmul.fp32_precision = self.before


TENSOR_FLOAT32 = _TensorFloat32()
