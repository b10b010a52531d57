"""The commands that only read the views."""

import sys
from pathlib import Path

import polars as pl

from ingest.files import open_text
from residb.options import SqlOptions, SuperpositionOptions
from store import catalog
from store.database import select
from store.errors import UserError
from store.folder import Folder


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


def superposition(store: Folder, options: SuperpositionOptions) -> pl.DataFrame:
    thresholds = select(store, "SELECT DISTINCT threshold FROM superposition ORDER BY ALL")
    if thresholds.is_empty():
        raise UserError("The store has no probes. Run `residb probe`.")
    if options.threshold not in (known := thresholds["threshold"].to_list()):
        raise UserError(f"Choose --threshold from {', '.join(map(str, known))}.")
    params = [options.metric, options.threshold]
    return select(store, catalog.text("summaries/superposition"), params, settings=options.settings)


def runs(store: Folder, _: object) -> pl.DataFrame:
    return select(store, catalog.text("summaries/runs"))


def info(store: Folder, _: object) -> pl.DataFrame:
    """What each corpus and model has, what is unfinished, and what to run next."""
    if not store.run_folders():
        rows = [(None, None, "to do", None, "residb ingest SOURCE, or residb demo")]
        held = pl.DataFrame(rows, ["corpus", "model", "step", "runs", "detail"], orient="row")
    else:
        held = select(store, catalog.text("summaries/info"))
    if unfinished := len(list(store.path.glob("work/*/"))):
        advice = "Repeat the command to finish them, or clear them with residb gc"
        row = pl.DataFrame({"step": "unfinished", "runs": unfinished, "detail": advice})
        held = pl.concat([held, row], how="diagonal_relaxed")
    return held.with_columns(pl.col("corpus", "model").cast(pl.String).fill_null(""))
