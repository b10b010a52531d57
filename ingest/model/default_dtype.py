"""Let transformers build a model in another precision, without changing that of other threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode


class _EmptyTensorsIn(TorchFunctionMode):
    """In its own thread, gives a precision to the tensors that layers make for their weights."""

    dtype = torch.float32

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros) and kwargs.get("dtype") is None:
            kwargs = kwargs | {"dtype": self.dtype}
        return func(*args, **kwargs)


@contextmanager
def default_dtype_of_this_thread() -> Iterator[None]:
    """For the block, `torch.set_default_dtype` acts on this thread's new weights alone.

    Torch has one default for the whole process, and transformers sets it while it loads. A worker
    for another device would meanwhile make its tensors in bfloat16.
    """
    mode = _EmptyTensorsIn()
    with (
        mode,
        patch.object(torch, "set_default_dtype", lambda dtype: setattr(mode, "dtype", dtype)),
    ):
        yield
