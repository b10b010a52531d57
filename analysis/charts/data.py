"""Rows as the data of a chart."""

import re
from typing import Any

import polars as pl

from store.export import to_jsonable

_INHERITED = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)


def escape_js_builtin(text: Any) -> Any:
    """Vega looks labels up in plain JavaScript objects, in which `constructor` is already taken."""
    return (
        text + "\N{NO-BREAK SPACE}"
        if isinstance(text, str) and _INHERITED.fullmatch(text)
        else text
    )


def chart_data(rows: pl.DataFrame) -> dict[str, Any]:
    listed = to_jsonable(rows.to_dicts())
    return {"values": [{k: escape_js_builtin(v) for k, v in row.items()} for row in listed]}
