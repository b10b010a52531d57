"""Keep the settings of a notebook's torch from reaching a result, and leave them as they were."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

ONE_COMMAND = threading.RLock()
"""Held by a command that runs a model. Torch's settings and its seed belong to the whole process,
and each device holds one model, so the commands of several threads take turns."""
_HAS_ACCELERATOR = threading.Event()
"""Set once this process has chosen a device other than the CPU."""


@contextmanager
def plain_torch() -> Iterator[None]:
    """For the block, torch computes as it does in a new process."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # otherwise nobody has changed it
            _reset(torch, stack)
        stack.callback(_set_order, *_order())
        if _HAS_ACCELERATOR.is_set():
            add_in_one_order()
        yield


def add_in_one_order() -> None:
    """Have torch sum in a fixed order on an accelerator, so that a command's figures repeat.

    Otherwise `index_add`, `scatter_add` and the gradients of indexing add as their threads finish.
    """
    _HAS_ACCELERATOR.set()
    # What has no such kernel chooses among equal values, and sums nothing.
    warnings.filterwarnings("ignore", ".*does not have a deterministic implementation")
    _set_order(True, True, False)


def _order() -> tuple[bool, bool, bool]:
    """Whether torch must be deterministic, whether it only warns, and whether it fills `empty`."""
    if not (torch := sys.modules.get("torch")):
        return False, False, True
    is_fixed, warns = (
        torch._C._get_deterministic_algorithms,
        torch._C._get_deterministic_algorithms_warn_only,
    )
    return is_fixed(), warns(), torch._C._get_deterministic_fill_uninitialized_memory()


def _set_order(is_fixed: bool, warns: bool, fills: bool) -> None:
    """As `torch.use_deterministic_algorithms`, which would also import torch's compiler."""
    if torch := sys.modules.get("torch"):
        torch._C._set_deterministic_algorithms(is_fixed, warn_only=warns)
        torch._C._set_deterministic_fill_uninitialized_memory(fills)


def _reset(torch: Any, stack: ExitStack) -> None:
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.enable_grad())
    stack.enter_context(torch.random.fork_rng([]))
    for device in ("cpu", "cuda", "mps"):
        stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        torch.set_autocast_enabled(device, False)
    stack.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    if torch.get_default_device().type != "cpu":
        stack.enter_context(torch.device("cpu"))
    with suppress(RuntimeError):  # torch has two ways to set this, and objects if they are mixed
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    for products in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        if products.fp32_precision not in ("none", "ieee"):
            stack.callback(setattr, products, "fp32_precision", products.fp32_precision)
            products.fp32_precision = "ieee"
