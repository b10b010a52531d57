"""Write rows: for people, as CSV for spreadsheets, or as exact data for programs."""

import csv
import io
import json
import math
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from store.errors import UserError
from store.options import format_for
from store.tables_for_people import latex_text, markdown_text, table_text

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def write_rows(frame: pl.DataFrame, form: str | None, out: Path | None) -> None:
    content = encoded(frame, form or format_for(out))
    if out:
        write_file(out, content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()


def encoded(frame: pl.DataFrame, form: str) -> bytes:
    """The content of a file with these rows, in one of the formats of --format."""
    return _WRITERS[form](frame)


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def to_jsonable(value: Any) -> Any:
    """A value as JSON has it: decimals as numbers, bytes in hexadecimal, and NaN as null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if isinstance(value, dict):
        return {str(to_jsonable(key)): to_jsonable(item) for key, item in value.items()}
    return value.hex() if isinstance(value, bytes) else str(value)


def _for_spreadsheets(text: str) -> str:
    """Control codes are spelled out, and text that would run as a formula gets a quote in front."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _csv(frame: pl.DataFrame, exact: bool = False) -> bytes:
    protect = str if exact else _for_spreadsheets

    def cells(series: pl.Series) -> pl.Series:
        if series.dtype.is_integer() or series.dtype in (pl.Float32, pl.Float64, pl.Boolean):
            return series
        values = map(to_jsonable, series.to_list())
        texts = [
            v if v is None else protect(v) if isinstance(v, str) else json.dumps(v) for v in values
        ]
        return pl.Series(texts, dtype=pl.String)

    # Columns go by number, since Polars reads a name such as `*` as a pattern.
    body = pl.DataFrame({str(number): cells(series) for number, series in enumerate(frame)})
    csv.writer(header := io.StringIO()).writerow(map(protect, frame.columns))
    return f"{header.getvalue()[:-2]}\n{body.write_csv(include_header=False)}".encode()


def _json(frame: pl.DataFrame) -> bytes:
    return (json.dumps(to_jsonable(frame.to_dicts())) + "\n").encode()


def _parquet(frame: pl.DataFrame) -> bytes:
    try:
        pq.write_table(frame.to_arrow(), buffer := io.BytesIO(), compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise UserError(f"Parquet cannot hold a column: {error} Unnest or cast it.") from error
    return buffer.getvalue()


_WRITERS = {
    "table": lambda frame: table_text(frame).encode(),
    "csv": _csv,
    "exact-csv": lambda frame: _csv(frame, exact=True),
    "json": _json,
    "parquet": _parquet,
    "latex": lambda frame: latex_text(frame).encode(),
    "markdown": lambda frame: markdown_text(frame).encode(),
}
