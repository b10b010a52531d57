"""Declare a command or an experiment. Its flags, Python method and help all follow from that."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from analysis.experiment.figure import Figure
from analysis.experiment.spelling import Call
from analysis.experiment.summaries import summary
from ingest.model.options import ModelOptions
from ingest.model.torch_state import ONE_COMMAND, plain_torch
from store import catalog
from store.asking import record_command, runs_asked_for
from store.errors import UserError, require_storable_numbers
from store.execution import DryRunError, executing
from store.folder import Folder, now
from store.options import JobOptions, NoOptions
from store.progress import SAID
from store.run import Run
from store.upkeep import naming_damage


@dataclass(frozen=True)
class Command:
    """Assign one to a name at the top level of any file of `analysis` or `residb`.

    Its first two arguments must be literal texts: `--help` reads them without importing the file.
    """

    name: str
    """As typed after `residb`, such as "usage addition"."""
    help: str
    options: type = NoOptions
    """A documented dataclass. Its leading fields that are not keyword-only are arguments, and the
    rest are flags. The fields of the last base class lead."""
    run: Callable[[Folder, Any], Any] | None = None
    """A function of the store and the options. None for a group that only has sub-commands."""
    gives: Literal["rows", "faults", "file"] = "rows"
    """Rows are printed, and so are faults, which fail the command. A file is named by --out."""
    table: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    """What a table for people shows of its rows. Python and the other formats get them whole."""
    all_rows: str | None = None
    """If it gives only some rows, such as the strongest, the view that has them all."""
    writes: tuple[str, ...] = (".html",)
    """If it has an option `out` of its own, the endings of --out that are meant for that."""

    def start(self, store: Folder, options: Any) -> Any:
        if self.run is None:
            raise UserError(f"Name a sub-command. `residb {self.name} --help` lists them.")
        require_storable_numbers(options)
        return self.run(store, options)

    def answer(self, store: Folder, options: Any) -> Any:
        """What the user gets: for a job, the summary of its runs, or a dry run's estimate."""
        said, started = SAID.set(set()), now()
        try:
            turn = ONE_COMMAND if isinstance(options, ModelOptions) else nullcontext()
            with turn, naming_damage(store), plain_torch(), runs_asked_for() as asked:
                result = self._answer(store, options)
        finally:
            SAID.reset(said)
        if asked:
            record = self._record(options, [one.run for one in asked.values()]) | {"at": started}
            for one in asked.values():
                record_command(one, record)
        return result

    def _record(self, options: Any, runs: list[Run]) -> dict[str, Any]:
        """Describe this command for the runs that it asked for. `model` is the one that it used."""
        call = Call.of(self.name, options)
        tokenizers = {run.spec.get("model") for run in runs if run.kind == "ingest"}
        models = ({run.model for run in runs} - {None}) or tokenizers
        return vars(call) | {
            "line": call.line(self.options),
            "model": models.pop() if len(models) == 1 else None,
            "folder": os.getcwd() if call.names_relative_paths else None,
        }

    def _answer(self, store: Folder, options: Any) -> Any:
        if not isinstance(options, JobOptions):
            return self.start(store, options)
        if options.dry_run:
            try:
                with store.unaltered(is_dry_run=True) as overlay:
                    self.start(overlay, options)
            except DryRunError as stop:
                return pl.DataFrame([stop.estimate])
            return pl.DataFrame({"next_run": ["no heavy step is missing"]})
        with executing(options.scheduler):
            result = self.start(store, options)
        if not isinstance(result, Run | list):
            return result
        runs = result if isinstance(result, list) else [result]
        return summary(store, *runs, variant=getattr(options, "variant", None))


@dataclass(frozen=True, kw_only=True)
class Experiment(Command):
    """A command whose `run` returns runs. It prints the view that is named after their kind, or
    the file of that name in `sql/summaries`."""

    tables: str = ""
    """CREATE TABLE statements for what its runs store, unless they are in `sql/tables.sql`."""
    views: Mapping[str, str] = field(default_factory=dict)
    """Each view's SELECT with its opening comment, by name, unless it is a file of `sql/views`."""
    charts: tuple[Figure | str, ...] = ()
    """Its charts, with the report's sentences; or the names of those in `analysis/charts`."""
    small: Mapping[str, Any] | None = None
    """The options with which a bare `residb usage` runs it, if it is under `usage`."""

    def __post_init__(self) -> None:
        catalog.declare(self.tables, self.views)
