"""A vector index over many stored activations. Runs never change, so it has its own copy."""

import numpy as np
import pyarrow as pa

from ingest.activations.capture import stored_activations
from store.cost import Cost
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.vectors import VectorTable, vector_column
from store.work import Shard, Work, ensure

MIN_ROWS = 200_000
SHARD_ROWS = 131_072

INDEX = Kind("index")


def searchable(store: Folder, capture: Run, site: str) -> VectorTable:
    """A table of `row` and `vector`, with an index if it is large."""
    table = stored_activations(capture, site)
    if (rows := table.dataset.count_rows()) < MIN_ROWS:
        return table

    def copy(shard: Shard, start: int) -> None:
        x = table.span(start, min(rows, start + SHARD_ROWS))
        columns = {"row": start + np.arange(len(x)), "vector": vector_column(x)}
        shard.vectors("indexed", pa.table(columns))

    def build(work: Work) -> None:
        work.indexed.add("indexed")
        work.map("index", copy, range(0, rows, SHARD_ROWS), distributed=False)

    size = rows * table.width * (1 + np.dtype(capture.spec["storage"]).itemsize)
    cost = Cost(rows, size, seconds=size / 1e7)
    run = ensure(store, INDEX, {"site": site}, {"capture": capture}, build, cost=cost)
    return VectorTable(run.folder, "indexed")
