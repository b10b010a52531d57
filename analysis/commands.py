"""How a command is declared. Its command line, its Python twin and its help all come from that."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from store.errors import require_storable_numbers

if TYPE_CHECKING:
    from store.folder import Folder


@dataclass(frozen=True, kw_only=True)
class Execution:
    scheduler: str | None = None
    """Address of a Dask scheduler, whose workers see the store at the same path."""
    dry_run: bool = False
    """Only show the tokens, disk space and time of the first heavy step that is missing."""


HERE = Execution()


@dataclass(frozen=True)
class Command:
    name: str
    function: str
    """`module:name` of a function of the store and the options. It is imported on use."""
    options: type
    """A dataclass. Its leading fields that are not keyword-only are arguments, and the rest flags.
    The fields of the last base class lead."""
    help: str
    kind: Literal["job", "query", "check", "file"] = "job"
    """A job computes runs and prints their summary. A query prints rows, and a check fails if
    there are any. A command that writes a file has an `--out` of its own."""

    def start(self, store: "Folder", options: Any) -> Any:
        from analysis.kinds import declare_all

        declare_all()
        require_storable_numbers(options)
        module, _, name = self.function.partition(":")
        return getattr(import_module(module), name)(store, options)

    def run(self, store: "Folder", options: Any, how: Execution = HERE) -> Any:
        """What the function returns, with runs turned into their summary."""
        if self.kind != "job":
            return self.start(store, options)

        import polars as pl

        from analysis.summaries import summary
        from store.execution import DryRunError, executing

        if how.dry_run:
            try:
                with store.dry_run() as overlay:
                    self.start(overlay, options)
            except DryRunError as stop:
                return pl.DataFrame([stop.estimate])
            return pl.DataFrame({"next_run": ["no heavy step is missing"]})
        with executing(how.scheduler):
            result = self.start(store, options)
        if isinstance(result, pl.DataFrame):
            return result
        runs = result if isinstance(result, list) else [result]
        return summary(store, *runs, variant=getattr(options, "variant", None))
