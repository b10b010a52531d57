"""Read and check the positions that `residb define` takes from a file or a query."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from ingest.text.nesting import column
from ingest.text.options import ReadingOptions
from ingest.text.records import read_records
from store.errors import UserError

COLUMNS = ("feature", "sequence", "position", "label")
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def read_labels(path: Path, options: ReadingOptions) -> pl.DataFrame:
    """Each record's `place` in the file, and those of `COLUMNS` that any record has."""
    rows, seen, unused = [], {"place", "sequence", "position"}, dict[str, None]()
    for place, record in read_records(path, options):
        try:
            if isinstance(record, str):
                raise ValueError(record)
            if not any(value not in (None, "") for value in record.values()):
                continue
            keys = {name: key for name in COLUMNS if (key := column(record, name)) is not None}
            rows.append((place, *(_cell(record, name, keys.get(name)) for name in COLUMNS)))
        except ValueError as problem:
            raise UserError(f"{path}, {place}: {problem}. Mend the file.") from problem
        seen |= keys.keys()
        unused |= dict.fromkeys(key for key in record if key.strip() and key not in keys.values())
    if unused and "label" not in seen:
        raise UserError(
            f"{path} has no column label, and would leave {', '.join(map(repr, unused))} unused. "
            "Name the column of labels label, or remove the others if every row is a positive."
        )
    schema = {"place": str, "feature": str, "sequence": int, "position": int, "label": str}
    return pl.DataFrame(rows, schema, orient="row").select(name for name in schema if name in seen)


def _cell(record: dict[str, Any], name: str, key: str | None) -> str | int | None:
    value = None if key is None else record[key]
    if isinstance(value, list | dict):
        raise ValueError(f"its {name} is a {type(value).__name__}, not one value")
    text = "" if value is None else re.sub(r"^(\d+)\.0+$", r"\1", str(value).strip())
    if name in ("feature", "label"):
        return text or None
    if key is None:
        raise ValueError(f"it has no column {name!r}, only {', '.join(record)}")
    if re.fullmatch(r"[0-9](\.[0-9]{1,4})?[eE]\+?0?[0-9]", text):  # R writes 100000 as 1e+05
        text = f"{Decimal(text):f}"
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError(f"its {name} is {text!r}, not a whole number from 0 up")
    return int(text)


def positives(rows: pl.DataFrame, source: str, place: Callable[[int], str]) -> pl.DataFrame:
    """The rows whose label is true, or all if there is no label. `place` names a row for users."""
    for values in rows:
        if values.dtype.is_nested() or values.dtype == pl.Binary:
            raise UserError(f"{source} gives {values.name} as {values.dtype}. Unnest or cast it.")
        if values.has_nulls():
            row = values.is_null().arg_true()[0]
            raise UserError(
                f"{source}, {place(row)}: its {values.name} is missing. Add it, or drop the row."
            )
    if "label" not in rows:
        return rows
    texts = rows["label"].cast(pl.String).str.strip_chars().str.replace(r"\.0+$", "")
    truth = texts.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
    if truth.has_nulls():
        row = truth.is_null().arg_true()[0]
        raise UserError(
            f"{source}, {place(row)}: its label is {texts[row]!r}, not 0, 1, true or false."
        )
    labelled = rows.with_columns(label=truth).unique(maintain_order=True)
    if len(clashes := labelled.filter(labelled.drop("label").is_duplicated())):
        clash = clashes.row(0, named=True)
        raise UserError(
            f"{source} labels sequence {clash['sequence']}, position {clash['position']} "
            "both true and false."
        )
    return labelled.filter("label").drop("label")


def in_lower_case(answer: pl.DataFrame) -> pl.DataFrame:
    """A query's answer with its column names in lower case, as SQL ignores their case."""
    names = [name.lower() for name in answer.columns]
    if twice := [name for name in (*COLUMNS, "value", "document") if names.count(name) > 1]:
        raise UserError(f"The query returns {twice[0]} twice. Select it once.")
    return pl.DataFrame(dict(zip(names, answer, strict=True)))
