"""Make dense rows of latents sparse on their device, so that only the active ones leave it."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from ingest.model.device import room_for


def sparse_rows(pieces: Iterable[Tensor]) -> csr_array:
    """The nonzero entries of pieces [row, latent], one below the other.

    To count entries the host must wait, so pieces gather for as long as the device has room.
    """
    parts, waiting, room = [], [], None
    for piece in pieces:
        room = room_for(piece.device, 1) if room is None else room
        waiting.append(piece)
        if sum(part.numel() for part in waiting) >= room:
            parts.append(_sparse(waiting))
            waiting = []
    return vstack(parts + ([_sparse(waiting)] if waiting else []), format="csr")


def _sparse(pieces: list[Tensor]) -> csr_array:
    dense = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
    (rows, width), flat = dense.shape, dense.flatten()
    if dense.is_cpu:  # NumPy finds them several times sooner
        values = flat.numpy()[active := np.flatnonzero(flat.numpy() != 0)]
    else:
        on_device = flat.nonzero()[:, 0]
        values, active = flat[on_device].cpu().numpy(), on_device.cpu().numpy()
    bounds = active.searchsorted(np.arange(rows + 1) * width).astype(np.int32)
    return csr_array((values, (active % width).astype(np.int32), bounds), (rows, width))
