"""Files of any supported format as a stream of records, each with its place in the file."""

import codecs
import csv
import glob
import io
import json
import logging
import lzma
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

from store.errors import UserError

log = logging.getLogger("residb")

MAX_CHARACTERS = 50_000_000
"""The largest document: about fifteen times *War and Peace*."""
COMPRESSED = {".zst", ".gz", ".xz", ".bz2"}
FORMATS = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather", ".txt"}

Record = tuple[str, dict[str, Any] | str]
"""A place such as `line 3`, and the record there or, for a malformed one, what is wrong."""


def format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix


def find_files(
    sources: Iterable[str | os.PathLike[str]], formats: set[str] = FORMATS
) -> list[Path]:
    """The files that these paths, folders and globs name, each once."""
    found: dict[Path, Path] = {}
    for source in sources:
        named = Path(source).expanduser()
        matches = [str(named)] if named.exists() else sorted(glob.glob(str(named), recursive=True))
        if not matches:
            raise UserError(f"There is no file or folder {source}. Check the path.")
        for match in map(Path, matches):
            for path in _files_in(match, formats) if match.is_dir() else [match]:
                found.setdefault(path.resolve(), path)
    return list(found.values())


def _files_in(folder: Path, formats: set[str]) -> list[Path]:
    paths = [Path(p) for p in glob.glob(f"{glob.escape(str(folder))}/**", recursive=True)]
    files = sorted(path for path in paths if path.is_file())
    if any(path.name == "dataset_info.json" for path in files):  # a saved Hugging Face data set
        files = [p for p in files if p.suffix == ".arrow" and p.name.startswith("data-")]
    data = [path for path in files if format_of(path) in formats]
    if not data:
        raise UserError(
            f"{folder} holds no file of a known format ({' '.join(sorted(formats))}). "
            f"To read other files as plain text, name them with a glob such as '{folder}/*.md'."
        )
    if others := sorted(set(files) - set(data)):
        log.info("Left out %d files of other formats, such as %s", len(others), others[0])
    return data


def read_records(path: Path, encoding: str) -> Iterator[Record]:
    """Stream a file. One of no known format is plain text: a single record with a `text`."""
    kind = format_of(path)
    if kind in {".parquet", ".arrow", ".feather"}:
        with _naming_faults(path, encoding):
            yield from _columnar(path, kind)
        return
    with open_text(path, encoding) as file:
        if kind in {".csv", ".tsv"}:
            yield from _delimited(file, "\t" if kind == ".tsv" else ",")
        elif kind in {".jsonl", ".ndjson"}:
            yield from _json_lines(file)
        elif kind == ".json":
            yield from _json(file)
        elif "\0" in (text := file.read(MAX_CHARACTERS + 1)):
            yield "line 1", "it holds NUL bytes, so it is not text"
        else:
            yield "line 1", {"text": text if len(text) > MAX_CHARACTERS else text.rstrip("\n")}


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}. Try utf-16 or cp1252.") from error
    with (
        _naming_faults(path, encoding),
        io.TextIOWrapper(xopen(path, "rb", threads=0), encoding=codec) as file,
    ):
        yield file


@contextmanager
def _naming_faults(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UserError(
            f"{path} is not valid {encoding} text. Name its encoding with --encoding."
        ) from error
    except Exception as error:
        damaged = (OSError, EOFError, csv.Error, lzma.LZMAError, zlib.error, pa.ArrowException)
        # Each compression backend that xopen may pick has an error class of its own.
        if not isinstance(error, damaged) and type(error).__name__ not in {"ZstdError", "error"}:
            raise
        raise UserError(
            f"{path} cannot be read to its end ({error}). Is it truncated or damaged?"
        ) from error


def _columnar(path: Path, kind: str) -> Iterator[Record]:
    with pa.memory_map(str(path)) as file:
        if kind == ".parquet":
            batches = pq.ParquetFile(file).iter_batches(256)
        elif file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", row


def _delimited(file: IO[str], delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(MAX_CHARACTERS + 1)
    first = file.readline(MAX_CHARACTERS)  # spreadsheets in many countries write semicolons
    delimiter = next((mark for mark in delimiter + ";\t," if mark in first), delimiter)
    reader = csv.reader(chain([first], file), delimiter=delimiter, strict=True)
    rows = (row for row in reader if any(row) and (len(row) > 1 or row[0].strip()))
    try:
        header = next(rows, [])
        for row in rows:
            problem = f"it has {len(row)} fields, and the header has {len(header)}"
            record = dict(zip(header, row, strict=True)) if len(row) == len(header) else problem
            yield f"line {reader.line_num}", record
    except csv.Error as error:
        raise csv.Error(f"line {reader.line_num}: {error}") from error


def _json_lines(file: IO[str]) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_CHARACTERS:
            raise UserError(
                f"Line {number} of {file.name} is over {MAX_CHARACTERS:,} characters. Split it."
            )
        if line.strip():
            try:
                yield f"line {number}", _as_record(json.loads(line))
            except ValueError as error:
                yield f"line {number}", f"it is not JSON ({getattr(error, 'msg', error)})"


def _json(file: IO[str]) -> Iterator[Record]:
    """One array or object, which is read whole; or JSON Lines under the name `.json`."""
    text = file.read(MAX_CHARACTERS * 10 + 1)
    if len(text) > MAX_CHARACTERS * 10:
        raise UserError(f"{file.name} is too large to read whole. Save it as JSON Lines (.jsonl).")
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            yield f"line {error.lineno}", f"it is not JSON ({error.msg})"
        else:
            yield from _json_lines(io.StringIO(text))
        return
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        yield f"record {number}", _as_record(item)


def _as_record(value: Any) -> dict[str, Any] | str:
    return value if isinstance(value, dict) else "it is not a JSON object"


def column(record: dict[str, Any], name: str) -> str | None:
    """The record's key for a column name, whatever its letter case and padding."""
    if name in record:
        return name
    return next((key for key in record if key.strip().lower() == name.lower()), None)
