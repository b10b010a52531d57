"""The torch device to compute on."""

import torch

from store.errors import UserError


def find_device(name: str | None) -> torch.device:
    """The device named, or else the best one present."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"Torch cannot use the device {name!r}. Try --device cpu.") from error
