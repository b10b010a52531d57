"""The commands that read results: SQL, the views' reference, and the export of vectors."""

import io
import sys
from pathlib import Path

import numpy as np
import polars as pl

from analysis.experiment.declaration import Command
from ingest.text.files import open_text
from residb.options import ExportOptions, SqlOptions
from residb.vectors import vectors
from store.errors import UserError
from store.export import write_file, write_rows
from store.folder import Folder
from store.options import DescribeOptions, NoOptions
from store.queries import select
from store.reference import describe_view, list_views


def sql(store: Folder, options: SqlOptions) -> pl.DataFrame:
    query = options.query or ""
    if options.file is not None:
        if not (path := Path(options.file).expanduser()).exists():
            raise UserError(f"There is no file {path}. Check the path.")
        with open_text(path, options.encoding) as file:
            query = file.read()
    elif query == "-":
        query = sys.stdin.read().removeprefix("\ufeff")
    params = dict(pair.split("=", 1) for pair in options.param)
    runs = [options.run] if options.run else []
    return select(store, query, params or None, runs, options.settings)


def export(store: Folder, options: ExportOptions) -> None:
    out = Path(options.out).expanduser()
    if (suffix := out.suffix.lower()) not in (".npy", ".pt", ".safetensors"):
        raise UserError(f"Vectors cannot be saved as {out.name}. Use .npy, .pt or .safetensors.")
    rows = sql(store, options)
    matrix, buffer = vectors(store, rows), io.BytesIO()
    if suffix == ".npy":
        np.save(buffer, matrix)
    elif suffix == ".pt":
        import torch

        torch.save(torch.from_numpy(matrix), buffer)
    else:
        from safetensors.numpy import save

        buffer.write(save({"vectors": matrix}))
    write_file(out, buffer.getvalue())
    write_rows(rows.drop("vector", strict=False), None, out.with_name(f"{out.name}.parquet"))


SQL_COMMAND = Command(
    "sql",
    """Answer a query over the store's views.

    Example: `residb sql "SELECT a_text, b_text, count FROM bigrams ORDER BY rank LIMIT 5"`""",
    SqlOptions,
    sql,
)


VIEWS_COMMAND = Command(
    "views",
    """List the views.

    Example: `residb views`""",
    NoOptions,
    list_views,
)


DESCRIBE_COMMAND = Command(
    "describe",
    """Explain a view's columns.

    Example: `residb describe probe_scores`""",
    DescribeOptions,
    describe_view,
)


EXPORT_COMMAND = Command(
    "export",
    """Save the directions or activations that a query selects, as one matrix.

    Example: `residb export "FROM directions WHERE depth = 1" --out probes.safetensors`""",
    ExportOptions,
    export,
    gives="file",
)
