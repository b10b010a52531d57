"""Files of any supported format as a stream of records, each with its place in the file."""

import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ingest.text.class_names import ClassNames, class_names
from ingest.text.conll import has_word_lines, read_columns, read_conllu
from ingest.text.delimited import delimited_rows, has_spaced_delimiters, read_table
from ingest.text.files import naming_faults, open_text, suffix_of
from ingest.text.nesting import cell_of, column, inner_records
from ingest.text.options import ReadingOptions
from ingest.text.spreadsheets import sheet_rows
from store.errors import UserError

MAX_CHARACTERS = 50_000_000
"""The largest record: about fifteen times *War and Peace*."""
COLUMN_FILES = (".conll", ".conll03", ".conll2003", ".conllx", ".iob", ".iob2", ".bio")
FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".jl", ".jsonlines", ".ldjson"), "jsonl"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys(COLUMN_FILES, "conll"),
    **dict.fromkeys((".v4_gold_conll", ".v4_auto_conll", ".gold_conll", ".auto_conll"), "conll"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    ".json": "json",
    ".csv": "csv",
    ".conllu": "conllu",
    ".txt": "text",
}
_UNREAD = {
    ".pgn": "holds chess games. Add --game chess",
    **dict.fromkeys((".xls", ".ods"), "is a spreadsheet of another format. Save it as .xlsx"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "is an archive. Unpack it"),
    **dict.fromkeys((".pdf", ".docx"), "is no plain text. Save its text as .txt"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".npy"), "is not read. Save it as Parquet"),
}

Record = tuple[str, dict[str, Any] | str]
"""A place such as `line 3`, and the record there or, for a malformed one, what is wrong."""


def format_of(path: Path, options: ReadingOptions) -> str | None:
    return options.input_format or FORMATS.get(suffix_of(path))


def is_typed(path: Path, options: ReadingOptions) -> bool:
    """Whether its format has lists of its own, so that a string never stands for one."""
    return format_of(path, options) not in ("csv", "tsv", "xlsx")


def read_records(path: Path, options: ReadingOptions) -> Iterator[Record]:
    """Stream a file. One of no known format is plain text: a single record with a `text`."""
    for place, record in _outer_records(path, options):
        if not options.records or isinstance(record, str) or not any(record.values()):
            yield place, record
            continue
        try:
            inner = [*inner_records(record, options.records.split("."))]
        except ValueError as problem:
            yield place, str(problem)
        else:
            yield from ((f"{place}, item {n}", nested) for n, nested in enumerate(inner, 1))


def _outer_records(path: Path, options: ReadingOptions) -> Iterator[Record]:
    kind = format_of(path, options)
    if kind != "text" and suffix_of(path) in _UNREAD:
        raise UserError(f"{path} {_UNREAD[suffix_of(path)]}.")
    if kind in ("parquet", "arrow"):
        with naming_faults(path, options.encoding):
            yield from _columnar(path, kind)
        return
    if kind == "xlsx":
        yield from read_table(sheet_rows(path, options), options)
        return
    with open_text(path, options.encoding) as file:
        if kind in ("csv", "tsv"):
            delimiter = "\t" if kind == "tsv" else ","
            yield from read_table(delimited_rows(file, delimiter, options, MAX_CHARACTERS), options)
        elif kind == "jsonl":
            yield from _json_lines(file, file.name)
        elif kind == "conllu":
            yield from read_conllu(file, MAX_CHARACTERS)
        elif kind == "conll":
            yield from read_columns(file, MAX_CHARACTERS)
        elif kind == "json":
            yield from _json(file, options)
        else:
            yield "line 1", _plain_text(file, stated=bool(options.input_format))


def _plain_text(file: IO[str], stated: bool) -> dict[str, Any] | str:
    if "\0" in (text := file.read(MAX_CHARACTERS + 1)):
        return "it holds NUL bytes, so it is not text, or needs --encoding utf-16"
    if not stated and text.startswith("{") and isinstance(_parsed(text.partition("\n")[0]), dict):
        raise UserError(
            f"{file.name} holds JSON records, but is not named .jsonl. "
            "Pass --input-format jsonl, or --input-format text to read it as it stands."
        )
    if not stated and has_word_lines(text[:20_000]):
        raise UserError(
            f"{file.name} has a word and its tags on each line. "
            "Pass --input-format conll, or --input-format text to read it as it stands."
        )
    return {"text": text if len(text) > MAX_CHARACTERS else text.rstrip("\n")}


def _columnar(path: Path, kind: str) -> Iterator[Record]:
    with pa.memory_map(str(path)) as file:
        if kind == "parquet":
            batches = pq.ParquetFile(file).iter_batches(256)
        elif file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", row


def class_names_in(path: Path, options: ReadingOptions) -> ClassNames:
    if (kind := format_of(path, options)) not in ("parquet", "arrow"):
        return {}
    with naming_faults(path, options.encoding), pa.memory_map(str(path)) as file:
        if kind == "parquet":
            return class_names(pq.read_schema(file))
        is_file = file.read_at(6, 0) == b"ARROW1"
        return class_names((pa.ipc.open_file if is_file else pa.ipc.open_stream)(file).schema)


def _json_lines(file: IO[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_CHARACTERS:
            raise UserError(
                f"Line {number} of {name} is over {MAX_CHARACTERS:,} characters. Split it."
            )
        if line := line.lstrip("\ufeff").strip():  # files joined by `cat` keep their marks
            if line in ("[", "{") or line.startswith("[{"):
                yield (
                    f"line {number}",
                    "it is one JSON value, not one a line: see --input-format json",
                )
            else:
                yield f"line {number}", _parsed(line)


def _parsed(line: str) -> dict[str, Any] | str:
    try:
        return _as_record(json.loads(line))
    except (ValueError, RecursionError) as error:
        return f"it is not JSON ({getattr(error, 'msg', error)})"


def _json(file: IO[str], options: ReadingOptions) -> Iterator[Record]:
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
            yield from _json_lines(io.StringIO(text), file.name)
        return
    for number, item in enumerate(_unwrapped(value, options), 1):
        yield f"record {number}", _as_record(item)


def _unwrapped(value: Any, options: ReadingOptions) -> list:
    """The records of an array, or of an object that holds an array, columns or keyed records."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if options.records and column(value, options.records.partition(".")[0]):
        return [value]
    if rows_of_lists := _from_lists(value, options):
        return rows_of_lists
    parts = list(value.values())
    rows = list(parts[0]) if parts and isinstance(parts[0], dict) else []
    if "".join(rows).isdigit() and all(isinstance(p, dict) and list(p) == rows for p in parts):
        return [{name: cells[row] for name, cells in value.items()} for row in rows]
    if _has_keyed_records(value, options):
        return _with_keys(value, options)
    arrays = [p for p in parts if isinstance(p, list) and p and isinstance(p[0], dict)]
    is_chat = any({"role", "from"} & array[0].keys() for array in arrays)
    wraps = len(arrays) == 1 and not is_chat and not isinstance(value.get("text"), str)
    return arrays[0] if wraps else [value]


def _from_lists(value: dict[str, Any], options: ReadingOptions) -> list[dict]:
    """Make a record of each text in a list that the flags name, with any lists as long."""
    texts = cell_of(value, next(iter(options.text_columns), None))
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        return []
    lists = {k: v for k, v in value.items() if isinstance(v, list) and len(v) == len(texts)}
    return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]


def _has_keyed_records(value: dict[str, Any], options: ReadingOptions) -> bool:
    """Whether it holds several objects that share a field, and no flag names one of them."""
    if len(value) < 2 or not all(isinstance(part, dict) for part in value.values()):
        return False
    named = [name.partition(".")[0] for name in options.needed_columns]
    is_one_record = "text" in value or (named and all(name in value for name in named))
    return not is_one_record and bool(set.intersection(*map(set, value.values())))


def _with_keys(records: dict[str, dict], options: ReadingOptions) -> list[dict]:
    """Each with its key in the column `key`. If only the keys can be texts, they are `text`."""
    cells = [(name, cell) for record in records.values() for name, cell in record.items()]
    has_text = any(name == "text" or len(str(cell).split()) > 3 for name, cell in cells)
    is_text = not (has_text or "".join(records).isdigit() or "key" in options.needed_columns)
    return [{"text" if is_text else "key": key} | record for key, record in records.items()]


def _as_record(value: Any) -> dict[str, Any] | str:
    if isinstance(value, str):
        return {"text": value}
    return value if isinstance(value, dict) else "it is not a JSON object"


def is_spaced(path: Path, options: ReadingOptions) -> bool:
    """Whether it is a CSV file with a space after each delimiter."""
    if format_of(path, options) != "csv":
        return False
    with open_text(path, options.encoding) as file:
        lines = islice(iter(lambda: file.readline(MAX_CHARACTERS), ""), options.skip_lines, None)
        return has_spaced_delimiters(next(filter(str.strip, lines), ""))
