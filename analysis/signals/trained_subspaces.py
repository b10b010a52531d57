"""Find a subspace that `interchange` stored, by a name such as das:gap.last@3."""

import logging

import numpy as np
import polars as pl

from analysis.directions.stored import read_directions
from analysis.signals.signal import Direction, Signal, Subspace
from ingest.model.config import ModelConfig
from store.errors import UserError, unknown
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")


class TrainedDirection(Direction):
    kind = "das"


def axis_name(subspace: str, axis: int, rank: int) -> str:
    """The name of one row of a subspace's basis.

    >>> axis_name("das:last@3", 1, 4), axis_name("das:last@3", 0, 1)
    ('das:last/1@3', 'das:last@3')
    """
    item, _, where = subspace.rpartition("@")
    return subspace if rank == 1 else f"{item}/{axis}@{where}"


def find_subspace(
    store: Folder, corpus: Run | None, config: ModelConfig, name: str, run_id: str | None
) -> Signal:
    """That of the named run, or else the corpus's latest, or else that of the only other corpus."""
    runs = [store.get(run_id)] if run_id else store.current("subspaces")
    runs = [run for run in runs if run.kind == "subspaces"]
    axes = {run: run.read("subspace_axes") for run in runs if run.model == config.checkpoint.name}
    is_named = (pl.col("subspace") == name) | (pl.col("feature") == name)
    having = [run for run, rows in axes.items() if len(rows.filter(is_named))]
    latest = {run.corpus: run for run in having if run.spec["bos"] == config.bos}
    if having and not latest:
        how, flag = ("without", "--no-bos") if config.bos else ("with", "--bos")
        raise UserError(
            f"{name} was found {how} a BOS token. Give {flag}, or repeat `residb interchange` in "
            "the same way as this command."
        )
    if not latest:
        if known := {subspace for rows in axes.values() for subspace in rows["subspace"]}:
            raise unknown("subspace", name, known)
        raise UserError(
            f"{config.checkpoint.name} has no {name}. Train it with `residb interchange`."
        )
    if corpus and corpus.corpus in latest:
        latest = {corpus.corpus: latest[corpus.corpus]}
    if len(latest) > 1:
        choices = " or ".join(f"{run.id} ({subspace})" for subspace, run in latest.items())
        raise UserError(f"Several tasks have a {name}. Choose one by its run: {choices}.")
    (run,) = latest.values()
    log.info("%s is that of run %s, on %s.", name, run.id, run.corpus)
    rows = axes[run].filter(is_named)
    site = config.checkpoint.site(rows["site"][0])
    basis = read_directions(run, rows["feature"].to_list())[1]
    if len(basis) == 1:
        return TrainedDirection(name, site, basis[0], source=run)
    return Subspace(name, site, np.array(basis), source=run)


def axes_of(signal: Signal) -> list[Signal]:
    """A subspace's rows as directions, or any other signal alone."""
    if not isinstance(signal, Subspace):
        return [signal]
    rank, site = len(signal.basis), signal.site
    return [
        TrainedDirection(axis_name(signal.name, axis, rank), site, row, source=signal.source)
        for axis, row in enumerate(signal.basis)
    ]


def by_axis(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """A direction's table, or those of a subspace's rows with their number in a column `axis`."""
    if len(tables) == 1:
        return tables[0]
    return pl.concat(
        table.select(pl.lit(n).alias("axis"), pl.all()) for n, table in enumerate(tables)
    )
