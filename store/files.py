"""Digests, and writes that either happen whole or not at all."""

import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import xxhash


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def remembered_digest(path: Path) -> str:
    """Give a file's digest, without reading it again if this process has and it is unchanged."""
    status = path.stat()
    if time.time() - status.st_ctime < 2:  # a second change this soon might not show in its times
        return file_digest(path)
    return _digest_at(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1024)
def _digest_at(path: Path, _stamp: tuple) -> str:
    return file_digest(path)


def json_digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_array(path: Path, array: np.ndarray) -> None:
    """Save an array as .npy, whole or not at all."""
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        # Given the file itself, NumPy would write past Python, and not notice a full disk.
        np.save(cast(Any, SimpleNamespace(write=file.write)), array, allow_pickle=False)


def summed_arrays(paths: Iterable[Path]) -> dict[str, Any]:
    """Add up files of `write_arrays`, name by name, with one of them open at a time."""
    total: dict[str, Any] = {}
    for path in paths:
        with np.load(path) as saved:
            total = {key: total.get(key, 0) + saved[key] for key in saved}
    return total


def write_arrays(path: Path, **arrays: Any) -> None:
    """Save several arrays as .npz, whole or not at all."""
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
