"""Read one vector from a user's file. No pickle is ever loaded."""

from pathlib import Path

import numpy as np

from store.errors import UserError

_ADVICE = "Save the vector with `numpy.save` or safetensors."


def read_vector(name: str) -> np.ndarray:
    path = Path(name).expanduser()
    if (suffix := path.suffix.lower()) not in (".npy", ".safetensors"):
        raise UserError(f"{name} is no .npy or .safetensors file, and may be a pickle. {_ADVICE}")
    if not path.is_file():
        raise UserError(f"There is no file {name}. Check the path.")
    array = _from_npy(path) if suffix == ".npy" else _from_safetensors(path)
    if array.dtype.kind not in "fiu" or array.squeeze().ndim != 1:
        raise UserError(
            f"{name} holds {array.dtype} of shape {array.shape}. Save one vector of real numbers."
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


def _from_safetensors(path: Path) -> np.ndarray:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:  # NumPy has no bfloat16
            if len(names := file.keys()) != 1:
                raise UserError(f"{path} holds {len(names)} tensors. Save the vector alone.")
            tensor = file.get_tensor(names[0])
    except SafetensorError as error:
        raise UserError(f"{path} is no safetensors file ({error}). {_ADVICE}") from error
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
