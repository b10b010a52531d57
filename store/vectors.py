"""Lance tables of vectors. No other module knows LanceDB.

A run's folder is a LanceDB database. Shards write fragments, which one commit joins in order,
so a row's offset is fixed and a killed shard leaves no trace in the table.
"""

import json
import os
import shutil
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from store.errors import UserError

os.environ.setdefault("LANCE_LOG", "error")  # it warns of every table that it creates

CELLS_SEARCHED = 32
PAGE_BYTES = 2**23
"""Lance encodes batches of this size side by side, and a larger one several times more slowly."""
FEW_ROWS, DENSE, SCAN_ROWS = 1000, 0.05, 8192
"""Unless rows are few, or a smaller share of their range than this, a scan beats seeking each."""


def vector_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])


def to_matrix(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)


def write_fragments(folder: Path, table: str, rows: pa.Table) -> list[str]:
    import lance

    schema = rows.schema.serialize().to_pybytes().hex()
    uri = folder / f"{table}.lance"
    batches = rows.to_batches(max(1, PAGE_BYTES * len(rows) // rows.nbytes))
    fragments = lance.fragment.write_fragments(
        pa.Table.from_batches(batches), uri, mode="overwrite"
    )
    return [json.dumps({"schema": schema, "fragment": f.to_json()}) for f in fragments]


def commit(folder: Path, table: str, fragments: list[str], indexed: bool) -> set[Path]:
    """Make the table out of these fragments, and return the files that it consists of."""
    import lance

    uri = folder / f"{table}.lance"
    for earlier_commit in list(uri.glob("_*")):
        shutil.rmtree(earlier_commit)
    records = [json.loads(fragment) for fragment in fragments]
    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(records[0]["schema"])))
    parts = [lance.FragmentMetadata.from_json(json.dumps(r["fragment"])) for r in records]
    lance.LanceDataset.commit(uri, lance.LanceOperation.Overwrite(schema, parts))
    if indexed:
        cells = max(1, round(sum(part.num_rows for part in parts) ** 0.5 / 2))
        settings = {"metric": "cosine", "num_partitions": cells, "max_iters": 10, "sample_rate": 64}
        lance.dataset(uri).create_index("vector", "IVF_SQ", **settings)
    data = {uri / "data" / file.path for part in parts for file in part.files}
    return data | {path for path in uri.glob("_*/**/*") if path.is_file()}


class VectorTable:
    """A finished Lance table with a `vector` column."""

    def __init__(self, folder: Path, table: str) -> None:
        import lance

        self.folder, self.name = folder, table
        self.dataset = lance.dataset(folder / f"{table}.lance")

    @property
    def width(self) -> int:
        return self.dataset.schema.field("vector").type.list_size

    def take(self, offsets: np.ndarray) -> np.ndarray:
        """The vectors at these offsets, in the stored precision."""
        if len(offsets) < FEW_ROWS or len(offsets) < DENSE * np.ptp(offsets):
            return to_matrix(self.dataset.take(offsets.tolist(), columns=["vector"])["vector"])
        order = np.argsort(offsets)
        vectors = np.empty((len(order), self.width), self.span(0, 1).dtype)
        for part in np.split(order, np.flatnonzero(np.diff(offsets[order] // SCAN_ROWS)) + 1):
            wanted = offsets[part]
            vectors[part] = self.span(int(wanted[0]), int(wanted[-1]) + 1)[wanted - wanted[0]]
        return vectors

    def stretches(self, starts: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """The vectors of each stretch of offsets. Lance reads those far faster in order."""
        order = np.argsort(starts)
        ends = lengths[order].cumsum()
        offsets = (starts[order] - ends + lengths[order]).repeat(lengths[order])
        offsets += np.arange(len(offsets))
        vectors = to_matrix(self.dataset.take(offsets.tolist(), columns=["vector"])["vector"])
        pieces = np.split(vectors, ends[:-1])
        return [pieces[place] for place in np.argsort(order)]

    def span(self, start: int, stop: int) -> np.ndarray:
        """The vectors from offset `start` up to `stop`."""
        rows = self.dataset.to_table(["vector"], offset=start, limit=stop - start)
        return to_matrix(rows["vector"])

    def read(self, vectors: bool = True) -> pa.Table:
        names = [name for name in self.dataset.schema.names if vectors or name != "vector"]
        return self.dataset.to_table(names)

    def nearest(self, query: np.ndarray, k: int, columns: list[str], **equal: str) -> Any:
        """The `k` rows of highest cosine with `query`, with a `cosine` column.

        An index may miss some of them, but the cosines are exact.
        """
        import lancedb
        import polars as pl
        from lancedb.expr import col, lit

        if not query.any():
            raise UserError("That vector is all zeros, so it has no cosine with any other.")
        # Lance casts it to the table's precision, in which a very short or long one would be lost.
        query = (query / np.linalg.norm(query.astype(np.float64))).astype(np.float32)
        table = lancedb.connect(self.folder).open_table(self.name)
        search = table.search(query, vector_column_name="vector").distance_type("cosine")
        search = search.nprobes(CELLS_SEARCHED).refine_factor(4)  # only an index heeds these
        for name, value in equal.items():
            search = search.where(col(name) == lit(value), prefilter=True)
        found = pl.DataFrame(search.select([*columns, "_distance"]).limit(k).to_arrow())
        cosine = 1 - pl.col("_distance").cast(pl.Float64)
        return found.select(*columns, cosine=cosine).filter(pl.col("cosine").is_finite())


@lru_cache(maxsize=4096)
def _small_table(files: tuple[Path, ...]) -> pa.Table:
    from lance.file import LanceFileReader

    rows = pa.concat_tables(LanceFileReader(str(path)).read_all().to_table() for path in files)
    place, listed = rows.schema.get_field_index("vector"), pa.list_(pa.float32())
    return rows.set_column(place, "vector", rows["vector"].cast(listed))


def read_together(tables: Iterable[list[Path]]) -> pa.Table:
    """The rows of many small tables, from their data files. Opening each takes ten times as
    long."""
    return pa.concat_tables(
        [_small_table(tuple(files)) for files in tables], promote_options="permissive"
    ).combine_chunks()
