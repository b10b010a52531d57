"""The options of `residb demo`, `serve`, `sql`, `export` and `runs`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from cyclopts import Parameter

from analysis.charts.options import ReportOptions
from ingest.model.options import ModelChoice, VersusOptions
from store.errors import UserError, require_at_least, require_at_most
from store.flags import TokenText
from store.options import ScoreThresholds


@dataclass(frozen=True)
class DemoOptions:
    sources: tuple[str, ...] = ()
    """Pile shards or other text. By default, Python's standard library."""
    _: KW_ONLY
    out: str = ReportOptions.out
    """Where the report goes."""


@dataclass(frozen=True, kw_only=True)
class ServeOptions(VersusOptions, ModelChoice):
    port: int | None = None
    """The port on 127.0.0.1. By default 8765, or the next that is free. 0 takes any free one."""
    no_browser: bool = False
    """Only print the address."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, port=self.port)
        require_at_most(65_535, port=self.port)


@dataclass(frozen=True)
class _Query:
    query: Annotated[str | None, TokenText] = None
    """DuckDB SQL, or - to read it from standard input."""


@dataclass(frozen=True, kw_only=True)
class SqlOptions(ScoreThresholds, _Query):
    file: str | None = None
    """Read the query from this file instead."""
    encoding: str = "utf-8"
    """Encoding of that file."""
    param: Annotated[list[str], TokenText] = field(default_factory=list)
    """`name=value`, which the query reads as `$name`. The value is text. May be repeated."""
    run: str | None = None
    """Show only this run, with what it stands on."""

    def __post_init__(self) -> None:
        if (self.query is None) == (self.file is None):
            raise UserError("Give a query or --file, one of the two.")
        if malformed := [pair for pair in self.param if "=" not in pair]:
            pair = malformed[0]
            raise UserError(f"--param takes name=value, not {pair!r}.")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(SqlOptions):
    out: Annotated[str, Parameter(show_default=False)]
    """The file to write: .npy, .pt or .safetensors. Its name plus .parquet gets the rows."""


@dataclass(frozen=True, kw_only=True)
class RunsOptions:
    out: Annotated[str | None, Parameter(parse=False)] = None
    """A .sh or .py file, for a script of the commands that made what the views show."""
