"""The commands that list, check and remove a store's runs."""

from pathlib import Path

import polars as pl

from analysis.experiment.declaration import Command
from residb.options import RunsOptions
from residb.study_script import write_script
from store import catalog
from store.folder import Folder
from store.options import NoOptions, RemoveOptions
from store.queries import select
from store.upkeep import collect_garbage, remove, verify


def runs(store: Folder, options: RunsOptions) -> pl.DataFrame | None:
    if options.out:
        write_script(store, Path(options.out).expanduser())
        return None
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


INFO_COMMAND = Command(
    "info",
    """Show what the store holds, and what to run next.

    Example: `residb info`""",
    NoOptions,
    info,
)


RUNS_COMMAND = Command(
    "runs",
    """List the runs, with their inputs, their sizes and the commands that asked for them.

    With `--out study.sh` or `--out study.py`, it writes those commands as a script that repeats the
    study in another store, or on another model.

    Example: `residb runs --out study.sh`""",
    RunsOptions,
    runs,
    writes=(".sh", ".py"),
)


RM_COMMAND = Command(
    "rm",
    """Remove runs. It asks before removing others that stand on them.

    Example: `residb rm 547eac66bd0fae46`""",
    RemoveOptions,
    remove,
)


GC_COMMAND = Command(
    "gc",
    """Clear what killed runs left. They then start afresh instead of resuming.

    Example: `residb gc`""",
    NoOptions,
    collect_garbage,
)


VERIFY_COMMAND = Command(
    "verify",
    """List missing, truncated and altered files. The exit status is 1 if there are any.

    To mend a run, remove it with `residb rm` and repeat its command.
    Example: `residb verify`""",
    NoOptions,
    verify,
    gives="faults",
)
