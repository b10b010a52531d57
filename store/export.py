"""Rows as a table for people, or as CSV, JSON or Parquet for programs."""

import io
import json
import sys
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs
from rich.cells import cell_len

from store.text import for_people

FORMATS = ("csv", "json", "parquet")
LIST_ITEMS = 8


def write_rows(frame: pl.DataFrame, form: str | None, out: Path | None) -> None:
    suffix = out.suffix.lower().lstrip(".") if out else ""
    content = _WRITERS[form or (suffix if suffix in FORMATS else "table")](frame)
    if out:
        write_file(out, content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def table_text(frame: pl.DataFrame) -> str:
    """Aligned columns, with numbers on the right and tokens made visible."""
    columns = []
    for series in for_people(frame):
        cells = [_cell(series.name), *map(_cell, series.to_list())]
        width = max(map(cell_len, cells))
        padding = [" " * (width - cell_len(cell)) for cell in cells]
        pairs = zip(cells, padding, strict=True)
        columns.append([pad + c if series.dtype.is_numeric() else c + pad for c, pad in pairs])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    if isinstance(value, list):
        more = f", ... {len(value)} in all" if len(value) > LIST_ITEMS else ""
        return f"[{', '.join(map(_cell, value[:LIST_ITEMS]))}{more}]"
    text = "null" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


def _plain(frame: pl.DataFrame) -> pl.DataFrame:
    """Bytes as hexadecimal, and decimals, which DuckDB's sums are, as numbers."""
    whole = [name for name, kind in frame.schema.items() if kind == pl.Decimal(38, 0)]
    frame = frame.with_columns(cs.binary().bin.encode("hex"), pl.col(whole).cast(pl.Int128))
    return frame.with_columns(cs.decimal().cast(pl.Float64))


def _csv(frame: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets a quote in front, and control codes are spelled."""
    nested = [name for name, kind in frame.schema.items() if kind.is_nested()]
    frame = _plain(frame).with_columns(
        pl.Series(name, [_dumps(v) for v in frame[name].to_list()], pl.String) for name in nested
    )
    codes = [chr(code) for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n\r"]
    text = cs.string().str.replace_many(codes, [ascii(code)[1:-1] for code in codes])
    return frame.with_columns(text.str.replace(r"^([=+@\t\r-])", "'$1")).write_csv().encode()


def _json(frame: pl.DataFrame) -> bytes:
    finite = _plain(frame).with_columns(pl.when(cs.float().is_finite()).then(cs.float()))
    return (_dumps(finite.to_dicts()) + "\n").encode()


def _dumps(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.hex() if isinstance(x, bytes) else str(x))


def _parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


_WRITERS = {
    "table": lambda frame: table_text(frame).encode(),
    "csv": _csv,
    "json": _json,
    "parquet": _parquet,
}
