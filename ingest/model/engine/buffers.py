"""Gather large results on the host without waiting for fresh memory."""

import math
import weakref
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor


class Buffers:
    """Memory that is handed out again once the last result in it has been let go.

    The system takes longer to supply fresh memory than a copy takes to fill it. On a GPU, torch
    reuses memory by itself.
    """

    def __init__(self) -> None:
        self._spare: list[np.ndarray] = []

    def __reduce__(self) -> tuple:
        return Buffers, ()  # a worker in another process starts with none

    def like(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Return an uninitialised tensor, as `x.new_empty(shape)` does, in reused memory."""
        size = math.prod(shape) * x.element_size()
        if not x.is_cpu or not size:
            return x.new_empty(shape)
        memory = None
        with suppress(IndexError):
            memory = self._spare.pop()
        if memory is None or len(memory) < size:
            memory = np.empty(size + size // 8, np.uint8)  # the next result may be a little larger
        lent = memory[:size]
        weakref.finalize(lent, self._spare.append, memory)
        return torch.from_numpy(lent).view(x.dtype).view(shape)


def put_rows(whole: Tensor, rows: Tensor, part: Tensor) -> None:
    """Do `whole[:, rows] = part`.

    For float16 on a CPU this goes through NumPy, which copies a row at a time where torch would
    copy each number.
    """
    if whole.is_cpu and whole.dtype == torch.float16:
        whole.numpy()[:, rows.numpy()] = part.numpy()
    else:
        whole.index_copy_(1, rows, part)
