"""Turn the result of a DuckDB query into a Polars frame, whatever its types and names."""

import re
from itertools import chain, count

import duckdb
import polars as pl

_NOT_IN_POLARS = re.compile(
    r"\b(INTERVAL|UNION|BIT|BIGNUM|UHUGEINT|VARIANT|GEOMETRY|TIME WITH TIME ZONE|TYPE)\b"
)


def to_polars(result: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """A column of a type that Polars lacks, or of dates that Python cannot hold, comes as text."""
    kinds = [re.sub(r"'[^']*'|\"[^\"]*\"", "", str(kind)) for kind in result.types]

    def fetch(as_text: set[int]) -> pl.DataFrame:
        # Columns go by number, since Polars reads a name such as `*` as a pattern.
        casts = (
            f'#{i + 1}{"::VARCHAR" if i in as_text else ""} AS "{i}"' for i in range(len(kinds))
        )
        return result.project(", ".join(casts)).pl()

    as_text = {i for i, kind in enumerate(kinds) if _NOT_IN_POLARS.search(kind)}
    frame = fetch(as_text)
    dated = {i for i, kind in enumerate(kinds) if re.search("DATE|TIME", kind)} - as_text
    if unusual := {i for i in dated if not _fits_python(frame.to_series(i))}:
        frame = fetch(as_text | unusual)
    names: list[str] = []
    for name in result.columns:
        numbered = (f"{name}_{number}" for number in count(1))
        names.append(next(new for new in chain([name], numbered) if new not in names))
    frame.columns = names
    return frame


def _fits_python(series: pl.Series) -> bool:
    try:
        series.to_arrow().to_pylist()
    except (OverflowError, ValueError):
        return False
    return True
