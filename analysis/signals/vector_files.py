"""Read a vector or a matrix from a user's file. No code in it is ever run."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from store.errors import UserError

_ADVICE = "Save the vector as one plain tensor, with `torch.save`, `numpy.save` or safetensors."


def read_vector(name: str) -> np.ndarray:
    path = Path(name).expanduser()
    readers = {".npy": _from_npy, ".safetensors": _from_safetensors}
    readers |= dict.fromkeys((".pt", ".pth"), _from_torch)
    if not (read := readers.get(path.suffix.lower())):
        raise UserError(f"{name} is no .npy, .pt or .safetensors file. {_ADVICE}")
    if not path.is_file():
        raise UserError(f"There is no file {name}. Check the path.")
    return checked_vectors(read(path), name)


def checked_vectors(array: Any, name: str) -> np.ndarray:
    """One vector [width] or several [row, width], in float32, from NumPy or torch."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() else array
    array = np.asarray(array)
    if array.dtype.kind not in "fiu" or array.squeeze().ndim not in (1, 2) or not array.size:
        raise UserError(
            f"{name} holds {array.dtype} of shape {array.shape}. Save one vector of real numbers, "
            "or a matrix whose rows are vectors."
        )
    with np.errstate(over="ignore"):
        vector = np.array(array.squeeze(), dtype=np.float32)
    if not np.isfinite(vector).all():
        raise UserError(f"{name} holds NaN or infinity. Compute the vector again.")
    return vector


def _from_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(
            f"{path} is damaged, or is a pickle, which is never loaded. {_ADVICE}"
        ) from error


def _from_torch(path: Path) -> Any:
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a file that is no archive of torch's fails in many ways
        raise UserError(
            f"{path} is damaged, or is a pickle of objects, which is never loaded. {_ADVICE}"
        ) from error
    if isinstance(saved, dict) and len(saved) == 1:
        (saved,) = saved.values()
    if not isinstance(saved, torch.Tensor):
        raise UserError(f"{path} holds a {type(saved).__name__}. {_ADVICE}")
    return saved


def _from_safetensors(path: Path) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:  # NumPy has no bfloat16
            if len(names := file.keys()) != 1:
                raise UserError(f"{path} holds {len(names)} tensors. Save the vector alone.")
            tensor = file.get_tensor(names[0])
    except SafetensorError as error:
        raise UserError(f"{path} is no safetensors file ({error}). {_ADVICE}") from error
    return tensor
