"""Rows as the page draws them: each cell as the text that a terminal would show."""

from typing import Any

import polars as pl

from store.escaping import for_people
from store.tables_for_people import cell_text

LONGEST_CELL = 600


def table_of(rows: pl.DataFrame) -> dict[str, Any]:
    """Give the `columns`, which of them are `numeric`, and the `rows`. Null stays null."""

    def cell(value: Any) -> str | None:
        text = None if value is None else cell_text(value)
        return f"{text[:LONGEST_CELL]}…" if text and len(text) > LONGEST_CELL else text

    return {
        "columns": rows.columns,
        "numeric": [kind.is_numeric() for kind in rows.dtypes],
        "rows": [[*map(cell, row)] for row in for_people(rows).iter_rows()],
    }
