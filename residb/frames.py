"""Data frames and Hugging Face data sets as sources for `Store.ingest`."""

import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from ingest.text.class_names import as_metadata, class_names
from store.errors import UserError

BATCH_ROWS = 1000


@contextmanager
def as_files(sources: Sequence[Any], options: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Paths as they are, and each frame as a temporary Arrow file that is named `frame`.

    The files of a mapping, such as a `DatasetDict`, are named by its keys. A streaming data set is
    read only as far as the `max_documents` of the ingest's options.
    """
    with tempfile.TemporaryDirectory(prefix="residb-") as temporary:
        paths, quota = [], _Quota(options)
        for source in sources:
            if isinstance(source, str | PathLike):
                paths.append(source)
                continue
            parts = source if isinstance(source, Mapping) else {"frame": source}
            for name, frame in parts.items():
                if quota.left <= 0 and _is_streaming(frame):
                    continue
                stem = re.sub(r"[^\w.-]", "_", str(name)).lstrip(".") or "frame"
                path = Path(temporary, "frame", f"{stem}.arrow")
                if path.exists():
                    path = path.with_name(f"{stem}.{len(paths)}.arrow")
                paths.append(_write(frame, path, quota))
        yield paths


def as_table(frame: Any) -> pl.DataFrame:
    """A frame of any of these libraries, or a mapping of columns, as one of Polars."""
    try:
        return pl.DataFrame(pa.concat_tables(_tables(frame)))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"This {type(frame).__name__} is no table of one type a column ({error})."
        ) from error


def _write(frame: Any, path: Path, quota: "_Quota") -> Path:
    try:
        first = next(tables := quota.of(frame) if _is_streaming(frame) else _tables(frame), None)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"This {type(frame).__name__} cannot be ingested ({error}). Give a path, a Polars or "
            "pandas frame whose columns each have one type, or a Hugging Face data set."
        ) from error
    if first is None:
        raise UserError("The data set is empty.")
    path.parent.mkdir(exist_ok=True)
    features = getattr(frame, "features", None)
    names = class_names(getattr(features, "arrow_schema", first.schema))
    # Without other metadata or chunks, equal rows give equal bytes, and so the same run.
    schema = first.replace_schema_metadata(as_metadata(names)).schema
    with pa.ipc.new_stream(path, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.replace_schema_metadata().combine_chunks())
    return path


def _tables(frame: Any) -> Iterator[pa.Table]:
    if hasattr(frame, "with_format"):  # a data set, which may be larger than memory
        yield from frame.with_format("arrow").iter(BATCH_ROWS)
    elif hasattr(frame, "iloc"):
        frame = frame.to_frame() if frame.ndim == 1 else frame
        yield pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    else:
        yield pa.table(frame.collect() if isinstance(frame, pl.LazyFrame) else frame)


def _is_streaming(frame: Any) -> bool:
    return hasattr(frame, "with_format") and not hasattr(frame, "__len__")


class _Quota:
    """The documents that are still wanted of streaming data sets."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        wanted = options.get("max_documents")
        self.left = float(wanted) if isinstance(wanted, Real) and float(wanted) >= 1 else math.inf
        flags = ("text_column", "words_column", "tokens_column")
        self.column = next(filter(None, map(options.get, flags)), "text")

    def of(self, stream: Any) -> Iterator[pa.Table]:
        """Batches, until enough rows have had a text."""
        for table in stream.with_format("arrow").iter(int(min(BATCH_ROWS, self.left))):
            yield table
            named = [self.column] if self.column in table.column_names else table.column_names
            self.left -= sum(any(row.values()) for row in table.select(named).to_pylist())
            if self.left <= 0:
                return
