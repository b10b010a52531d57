"""The torch devices to compute on: their memory, their speed and their quickest matrix product."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from store.cost import Timing
from store.errors import UserError
from store.workers import WORKER

HOST = torch.device("cpu")
_CPU = torch.cpu.get_capabilities()
_WIDE = torch.backends.mkldnn.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"]
_FEWEST_ROWS, _LEAST_WIDTH = 8, 128


def best_device() -> str:
    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def find_devices(names: str | None) -> list[torch.device]:
    """Those of --device, which are joined by commas, or else the best one present."""
    devices = [_usable(name.strip()) for name in (names or best_device()).split(",")]
    if len(set(devices)) < len(devices) or len({device.type for device in devices}) > 1:
        raise UserError("--device takes different devices of one kind, as in cuda:0,cuda:1.")
    return devices


def find_device(names: str | None) -> torch.device:
    """The one that this worker computes on."""
    devices = find_devices(names)
    return devices[WORKER.get() % len(devices)]


def _usable(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"Torch cannot use the device {name!r}. Try --device cpu.") from error


def free_memory(device: torch.device) -> int:
    """In bytes, with what torch holds for reuse. For the CPU, it is all that the machine has."""
    if device.type in ("cpu", "mps"):
        return psutil.virtual_memory().total
    free, accelerator = torch.accelerator.get_memory_info(device)[0], torch.accelerator
    return free + accelerator.memory_reserved(device) - accelerator.memory_allocated(device)


def room_for(device: torch.device, on_host: int) -> int:
    """How many float32 values one large temporary may have. A CPU is quickest with `on_host`."""
    if device.type == "cpu":
        return on_host
    return max(on_host, 2 ** int(math.log2(max(1, free_memory(device) / 4 / 16))))


def precise_dtype(device: torch.device) -> torch.dtype:
    """For long sums. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


@cache
def flops_per_second(device: torch.device, reduced: bool) -> float:
    """Three quarters of a bare matrix product's measured rate, which a model's pass reaches."""
    size, times = 768 if device.type == "cpu" else 4096, list[float]()
    x = torch.ones(size, size, dtype=torch.bfloat16 if reduced else torch.float32, device=device)
    while len(times) < 4 and sum(times[1:]) < 0.2:
        started = time.perf_counter()
        linear(x, x)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 0.75 * 2 * size**3 / min(times)


def timing_on(
    names: str | None, flops: float, reduced: bool = False, shared: bool = True
) -> Timing:
    """Of so much work. If it is `shared`, each of the devices named does a part."""
    devices = find_devices(names)[: None if shared else 1]
    seconds = flops / flops_per_second(devices[0], reduced) / len(devices)
    if devices[0].type == "cpu":
        return Timing(seconds)
    return Timing(seconds, " and ".join(map(str, devices)), len(devices))


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """An array on the device. The host goes on while the copy is under way."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors on the host, for which it waits only once."""
    copies = [x.to("cpu", non_blocking=x.is_cuda) for x in tensors]
    for device in {x.device for x in tensors if x.is_cuda}:
        torch.cuda.synchronize(device)
    return copies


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


def is_out_of_memory(error: Exception) -> bool:
    """Apple's GPUs raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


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
