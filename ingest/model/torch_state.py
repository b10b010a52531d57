"""Keep the settings of a notebook's torch from reaching a result, and leave them as they were."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

ONE_COMMAND = threading.RLock()
"""Held by a command that runs a model. Torch's settings and its seed belong to the whole process,
and each device holds one model, so the commands of several threads take turns."""


@contextmanager
def plain_torch() -> Iterator[None]:
    """For the block, torch computes as it does in a new process."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # otherwise nobody has changed it
            _reset(torch, stack)
        yield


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
