"""One piece of a run: what it writes, and the marker that says that it is finished."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from store import catalog, vectors
from store.errors import UserError
from store.files import atomic_write, write_json

SCRATCH = "scratch"
WORTH_DEFERRING = 2**18
"""Bytes. Fewer are written at once, so that a kill cannot lose a shard that is done."""


@dataclass
class Shard:
    """One piece of a run. Whatever it writes counts only once its function has returned."""

    folder: Path
    name: str
    files: list[str] = field(default_factory=list)
    fragments: dict[str, list[str]] = field(default_factory=dict)
    writer: Executor | None = None
    """Writes beside the job, in order. The job must not alter the rows that it has handed over."""
    writes: list[Future] = field(default_factory=list)

    @property
    def marker(self) -> Path:
        return self.folder / SCRATCH / f"{self.name}.json"

    def table(self, name: str, rows: Any) -> None:
        """Write this shard's part of a table of `sql/tables.sql`, from any Arrow stream."""
        self.files.append(relative := f"{name}/{self.name}.parquet")
        size = rows.estimated_size() if isinstance(rows, pl.DataFrame) else 0  # a query runs now
        self._write(size, partial(self._parquet, name, relative, rows))

    def vectors(self, name: str, rows: pa.Table) -> None:
        """Add rows to a Lance table. They keep their order, and shards keep theirs."""
        if rows.num_rows:
            self._write(rows.nbytes, partial(self._lance, name, rows))

    def file(self, name: str, content: bytes) -> None:
        with atomic_write(self.folder / name) as temporary:
            temporary.write_bytes(content)
        self.files.append(name)

    def finish(self, result: Any) -> None:
        for write in self.writes:
            write.result()
        write_json(
            self.marker, {"result": result, "files": self.files, "fragments": self.fragments}
        )

    def _write(self, size: float, write: Callable[[], None]) -> None:
        if self.writer and size >= WORTH_DEFERRING:
            self.writes.append(self.writer.submit(write))
            return
        for earlier in self.writes:
            earlier.result()
        write()

    def _parquet(self, name: str, relative: str, rows: Any) -> None:
        # As a dictionary, the constant column takes no time. The file still holds plain text.
        run = pa.field("run", pa.dictionary(pa.int8(), pa.string()))
        schema = catalog.schema(name).set(0, run)
        encodings: dict[str, Any] = {
            "use_dictionary": [c.name for c in schema if c.type in (pa.string(), run.type)],
            "column_encoding": {
                c.name: "DELTA_BINARY_PACKED" for c in schema if pa.types.is_signed_integer(c.type)
            },
        }
        with (
            atomic_write(self.folder / relative) as temporary,
            pq.ParquetWriter(
                temporary, schema, compression="zstd", store_schema=False, **encodings
            ) as writer,
        ):
            for batch in pa.RecordBatchReader.from_stream(rows):
                run_ids = pa.DictionaryArray.from_arrays(
                    np.zeros(len(batch), np.int8), [self.folder.name]
                )
                stored = batch.append_column(run, run_ids).select(schema.names).cast(schema)
                writer.write(_finite(name, stored))

    def _lance(self, name: str, rows: pa.Table) -> None:
        named = _finite(name, rows).append_column("run", pa.repeat(self.folder.name, len(rows)))
        written = vectors.write_fragments(self.folder, name, named)
        self.fragments.setdefault(name, []).extend(written)


def _finite(table: str, rows: Any) -> Any:
    """Refuse NaN and infinity, which SQL would rank above every number. Null is the way to say
    that there is no value."""
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        for values in getattr(column, "chunks", [column]):
            values = values.flatten() if pa.types.is_nested(values.type) else values
            if pa.types.is_floating(values.type) and not _is_finite(np.asarray(values.drop_null())):
                raise UserError(
                    f"The {name} of {table} came out as NaN or infinite, so nothing is stored. "
                    "Check the model's weights, and lower any --norm or --rate."
                )
    return rows


def _is_finite(values: np.ndarray) -> bool:
    if values.dtype != np.float16:
        return bool(np.isfinite(values).all())
    # NumPy has no quick loop for float16, whose bits say it: all of the exponent's are set.
    positive, negative = values.view(np.int16).max(initial=0), values.view(np.uint16).max(initial=0)
    return bool(positive < 0x7C00 and negative < 0xFC00)


Job = Callable[[Shard, Any], Any]


def fill(blank: Shard, job: Job, item: Any) -> None:
    """Run a shard's job, and mark the shard as finished."""
    if not blank.marker.parent.is_dir():
        raise UserError(f"A worker cannot see {blank.folder}. Share the store at the same path.")
    shard = Shard(blank.folder, blank.name)
    shard.finish(job(shard, item))


def fill_in_turn(job: Job, shards: Iterable[tuple[Shard, Any]]) -> Iterator[None]:
    """As `fill` for each, but a shard's rows are written while the next one is computed."""
    with ThreadPoolExecutor(1) as writer:
        earlier: Future | None = None
        for blank, item in shards:
            shard = replace(blank, writer=writer)
            finishing = writer.submit(shard.finish, job(shard, item))
            if earlier:
                earlier.result()
            if not shard.writes:  # a job that keeps its own files may count on the marker
                finishing.result()
            earlier = finishing
            yield
        if earlier:
            earlier.result()
