"""Turn the declared commands into a command line, and report a user's mistake in one line."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import partial, reduce
from importlib.metadata import version
from inspect import Signature, cleandoc, signature
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Group, Parameter

from analysis.experiment.registry import entries, experiments
from store.errors import UserError
from store.options import format_for

if TYPE_CHECKING:
    import polars as pl

    from analysis.experiment.declaration import Command

Flags = Parameter(name="*")
"""Spreads a dataclass's fields into flags."""

StorePath = Annotated[
    Path | None,
    Parameter(help="The store's folder. By default $RESIDB_STORE, then ./residb-store."),
]


@dataclass(frozen=True, kw_only=True)
class Output:
    format: Literal["table", "csv", "exact-csv", "json", "parquet"] | None = None
    """How to write the rows. By default that of --out's suffix, or else a table. csv is safe
    to open in a spreadsheet, and exact-csv keeps every text as it is."""
    out: Path | None = None
    """Write to this file instead of standard output."""

    def __post_init__(self) -> None:
        if not (self.format or self.is_page):
            format_for(self.out)  # refuse an unknown ending before any work
        if self.format == "parquet" and not self.out and sys.stdout.isatty():
            raise UserError("Parquet is no text. Name a file with --out.")

    @property
    def is_page(self) -> bool:
        return False

    def show(self, frame: "pl.DataFrame") -> None:
        from store.export import write_rows

        write_rows(frame, self.format, self.out)


@dataclass(frozen=True, kw_only=True)
class OutputOrPage(Output):
    """For a command that gives rows, and whose own option `out` takes the name of a page."""

    out: Path | None = None
    """Write the rows to this file instead of standard output, or a page if it ends in .html."""

    @property
    def is_page(self) -> bool:
        return self.out is not None and self.out.suffix.lower() == ".html"


_SECTIONS = {
    "residb.demo": "Corpora",
    "analysis.charts.drawing": "Results",
    "analysis.report.page": "Results",
    "residb.corpora": "Corpora",
    "residb.results": "Results",
    "residb.upkeep": "Upkeep",
}
"""The headings of `--help`, by the file that declares a command. The rest are experiments."""


def command_line(typed: Sequence[str] | None = None) -> App:
    """The `residb` program. Given the words typed, it imports only the command that they name."""
    # No flag has a --no- or --empty- twin, and a token such as "[]" is never read as JSON.
    plain = Parameter(negative=(), json_list=False, json_dict=False)
    about = "A feature store for language-model interpretability."
    root = App(
        "residb",
        help=about,
        default_parameter=plain,
        help_format="markdown",
        version=partial(version, "residb"),
    )
    order = ("Corpora", "Experiments", "Results", "Upkeep")
    sections = {name: Group(name, sort_key=place) for place, name in enumerate(order)}

    def is_typed(words: list[str]) -> bool:
        return typed is None or list(typed[: len(words)]) == words

    for place, entry in enumerate(sorted(entries().values(), key=lambda e: e.name.count(" "))):
        *parents, own = words = entry.name.split()
        if is_typed(parents):
            section = () if parents else sections[_SECTIONS.get(entry.module, "Experiments")]
            app = App(own, help=cleandoc(entry.help), group=section, sort_key=place)
            reduce(getitem, parents, root).command(app)
            if is_typed(words) and (command := entry.load()).run:
                app.default(_function(command))
    return root


def _function(command: "Command") -> Callable:
    """A function whose signature tells cyclopts the command's flags."""

    own = fields(command.options)
    output_flags = OutputOrPage if "out" in [field.name for field in own] else Output
    table = output_flags()

    def function(
        options: Any = None,
        *,
        store: Path | None = None,
        output: Any = table,
    ) -> None:
        from store.folder import Folder

        experiments()
        if output.is_page:
            options, output = replace(options, out=str(output.out)), replace(output, out=None)
        result = command.answer(Folder(store), options or command.options())
        if hasattr(result, "write_parquet"):
            output.show(result)
        elif result is not None and not options.out:
            raise UserError("Name the file to write with --out.")
        if command.gives == "faults":
            print(f"Faults found: {len(result)}.", file=sys.stderr)
            raise SystemExit(int(len(result) > 0))

    wanted = {
        "options": bool(own) and Annotated[command.options, Flags],
        "store": StorePath,
        "output": command.gives != "file" and Annotated[output_flags, Flags],
    }
    listed = {name: p for name, p in signature(function).parameters.items() if wanted[name]}
    if any(field.default is field.default_factory is MISSING for field in own):
        listed["options"] = listed["options"].replace(default=Signature.empty)
    elif own:
        wanted["options"] = Annotated[command.options | None, Flags]
    parameters = [parameter.replace(annotation=wanted[name]) for name, parameter in listed.items()]
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {name: wanted[name] for name in listed}
    function.__doc__ = cleandoc(command.help)
    return function


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake gives one line on standard error and exit status 2."""
    log = logging.getLogger("residb")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    settings: dict[str, Any] = {"exit_on_error": False, "print_error": False}
    try:
        typed = sys.argv[1:] if arguments is None else list(arguments)
        command, bound, _ = command_line(typed).parse_args(typed, **settings)
        command(*bound.args, **bound.kwargs)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, CycloptsError) as error:
        _stop(str(error), 2)
    except OSError as error:
        _stop(f"{error}. Check the path, its permissions and the free space, then repeat.", 2)
    except KeyboardInterrupt:
        _stop("Stopped. Repeat the command to go on from the last finished shard.", 130)
    finally:
        log.removeHandler(handler)


def _stop(message: str, status: int) -> None:
    from store.escaping import printable

    print(f"residb: {printable(message.strip())}", file=sys.stderr)
    raise SystemExit(status)
