"""The torch devices to compute on: how they are chosen, their memory, and copies to them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from ingest.model.torch_state import add_in_one_order
from store.errors import UserError
from store.workers import WORKER

HOST = torch.device("cpu")


def best_device() -> str:
    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def find_devices(names: str | None) -> list[torch.device]:
    """Those of --device, which are joined by commas, or else the best one present."""
    devices = [_usable(name.strip()) for name in (names or best_device()).split(",")]
    if len(set(devices)) < len(devices) or len({device.type for device in devices}) > 1:
        raise UserError("--device takes different devices of one kind, as in cuda:0,cuda:1.")
    if devices[0].type != "cpu":
        add_in_one_order()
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


@cache
def host_memory() -> int:
    """The bytes that the machine has, or that its container or its job may use if that is less."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":")[2])
        folders = (Path("/sys/fs/cgroup", *part.parts[1:]) for part in (group, *group.parents))
        texts = [path.read_text() for folder in folders for path in folder.glob("memory.max")]
        limits += [int(text) for text in texts if text.strip().isdigit()]
    return min(limits)


def is_on_host(device: torch.device) -> bool:
    """Whether it computes in the host's own memory, as the CPU and Apple's GPUs do."""
    return device.type in ("cpu", "mps")


def free_memory(device: torch.device) -> int:
    """The bytes that are left beside the weights, with what torch holds for reuse."""
    if is_on_host(device):
        # Weights that are mapped from a file count as available, but not for this process.
        unused = host_memory() - psutil.Process().memory_info().rss
        return max(0, min(unused, psutil.virtual_memory().available))
    free, accelerator = torch.accelerator.get_memory_info(device)[0], torch.accelerator
    return free + accelerator.memory_reserved(device) - accelerator.memory_allocated(device)


def room_for(device: torch.device, on_host: int) -> int:
    """How many float32 values one large temporary may have. A CPU is quickest with `on_host`."""
    if device.type == "cpu":
        return on_host
    return max(on_host, 2 ** int(math.log2(max(1, free_memory(device) / 4 / 16))))


def fitting_count(devices: Iterable[torch.device], values_for_each: float) -> int:
    """Count the items of so many float32 values that fit in half of the devices' free memory.

    It is a power of two, so that a little more or less memory leaves it as it is.
    """
    count = min(map(free_memory, devices)) / 2 / (4 * values_for_each)
    return 2 ** int(math.log2(max(1, count)))


def precise_dtype(device: torch.device) -> torch.dtype:
    """For long sums. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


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


def is_out_of_memory(error: Exception) -> bool:
    """Apple's GPUs raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
