"""Find the files that paths, folders and globs name, and open them as text."""

import codecs
import csv
import glob
import io
import logging
import lzma
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
from xopen import xopen

from store.errors import UserError
from store.escaping import printable
from store.folder import MARKER

log = logging.getLogger("residb")

COMPRESSED = {".zst", ".gz", ".xz", ".bz2"}
NAMED_AT_MOST = 10
_DATA_SET_NOTES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json"}


def suffix_of(path: Path) -> str:
    """Its ending in lower case, before any ending of compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix


def find_files(sources: Iterable[str | os.PathLike[str]], suffixes: Iterable[str]) -> list[Path]:
    """The files that these paths, folders and globs name, each once. Says which it passes over.

    A folder gives its files with these endings. A store's own files are never given.
    """
    if not sources:
        raise UserError("No source was given. Name files, folders or globs to ingest.")
    found: dict[Path, Path] = {}
    passed_over: list[Path] = []
    for source in sources:
        named = Path(source).expanduser()
        matches = [str(named)] if named.exists() else sorted(glob.glob(str(named), recursive=True))
        if not matches:
            raise UserError(f"There is no file or folder {source}. Check the path.")
        stores = {path: _store_of(path) for path in map(Path, matches)}
        passed_over += filter(None, stores.values())
        if all(stores.values()):
            raise UserError(f"{source} is part of a residb store, which is never a source.")
        files = [
            path
            for match, store in stores.items()
            if not store
            for path in (_in(match, set(suffixes), passed_over) if match.is_dir() else [match])
        ]
        if not files:
            raise UserError(
                f"{source} holds no file of a known format ({' '.join(sorted(suffixes))}). "
                f"To read other files as plain text, name them with a glob such as '{source}/*.md'."
            )
        for path in files:
            found.setdefault(require_file(path).resolve(), path)
    if others := sorted({path for path in passed_over if path.resolve() not in found}):
        names = ", ".join(printable(str(path)) for path in others[:NAMED_AT_MOST])
        more = f" and {len(others) - NAMED_AT_MOST} more" if len(others) > NAMED_AT_MOST else ""
        log.warning(
            "Passed over %d files or folders that are no data: %s%s", len(others), names, more
        )
    return list(found.values())


def require_file(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"There is no file {path}. Check the path.")
    if not path.is_file():
        raise UserError(
            f"{path} is a {'folder' if path.is_dir() else 'pipe or a device'}, and residb must "
            "read its input more than once. Save it as a file, and name that."
        )
    return path


def _store_of(path: Path) -> Path | None:
    whole = path.resolve()
    return next((folder for folder in (whole, *whole.parents) if (folder / MARKER).exists()), None)


def _in(folder: Path, suffixes: set[str], passed_over: list[Path]) -> list[Path]:
    """A folder's data files, in order. Whatever else it holds is added to `passed_over`."""
    data = []
    saved_data_set = (folder / "dataset_info.json").exists()
    for path in sorted(folder.iterdir()):
        notes = path.name in _DATA_SET_NOTES or (
            saved_data_set and (path.name == "state.json" or path.match("cache-*.arrow"))
        )
        looping = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
        if notes or looping or path.name.startswith(".") or (path / MARKER).exists():
            passed_over.append(path)
        elif path.is_dir():
            data += _in(path, suffixes, passed_over)
        else:
            (data if suffix_of(path) in suffixes else passed_over).append(path)
    return data


class _NamedText(io.TextIOWrapper):
    name = ""
    """A decompressed stream has none, and messages need one."""


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}. Try utf-16 or cp1252.") from error
    with (
        naming_faults(path, encoding),
        _NamedText(xopen(path, "rb", threads=0), encoding=codec) as file,
    ):
        file.name = str(path)
        yield file


@contextmanager
def naming_faults(path: Path, encoding: str) -> Iterator[None]:
    """Turn a library's error about a file's bytes into one line for the user."""
    try:
        yield
    except UnicodeError as error:
        raise UserError(
            f"{path} is not valid {encoding} text. Name its encoding with --encoding, such as "
            "cp1252 or utf-16."
        ) from error
    except Exception as error:
        damaged = (OSError, EOFError, csv.Error, lzma.LZMAError, zlib.error, pa.ArrowException)
        # Each compression backend that xopen may pick has an error class of its own.
        if not isinstance(error, damaged) and type(error).__name__ not in {"ZstdError", "error"}:
            raise
        raise UserError(
            f"{path} cannot be read to its end ({error}). Is it truncated or damaged?"
        ) from error
