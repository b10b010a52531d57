"""Commands on the command line: the flags that they share, and how a mistake is reported."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, dataclass, fields
from inspect import Signature, cleandoc, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

from analysis.commands import HERE, Command, Execution
from store.errors import UserError
from store.options import format_for

if TYPE_CHECKING:
    import polars as pl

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
        if not self.format:
            format_for(self.out)  # refuse an unknown ending before any work
        if self.format == "parquet" and not self.out and sys.stdout.isatty():
            raise UserError("Parquet is no text. Name a file with --out.")

    def show(self, frame: "pl.DataFrame") -> None:
        from store.export import write_rows

        write_rows(frame, self.format, self.out)


TABLE = Output()


def group(name: str, text: str, commands: Iterable[Command], default: Command | None = None) -> App:
    # No flag has a --no- or --empty- twin, and a token such as "[]" is never read as JSON.
    plain = Parameter(negative=(), json_list=False, json_dict=False)
    app = App(name=name, help=cleandoc(text), default_parameter=plain, help_format="markdown")
    for turn, command in enumerate(commands):
        app.command(_function(command), name=command.name, sort_key=turn)
    if default:
        app.default(_function(default))
    return app


def _function(command: Command) -> Callable:
    """A function whose signature tells cyclopts the command's flags."""

    def function(
        options: Any = None,
        *,
        store: Path | None = None,
        how: Execution = HERE,
        output: Any = TABLE,
    ) -> None:
        from store.folder import Folder

        result = command.run(Folder(store), options or command.options(), how)
        if hasattr(result, "write_parquet"):
            output.show(result)
        elif result is not None and not options.out:
            raise UserError("Name the file to write with --out.")
        if command.kind == "check":
            print(f"Faults found: {len(result)}.", file=sys.stderr)
            raise SystemExit(int(len(result) > 0))

    own = fields(command.options)
    wanted = {
        "options": bool(own) and Annotated[command.options, Flags],
        "store": StorePath,
        "how": command.kind == "job" and Annotated[Execution, Flags],
        "output": command.kind != "file" and Annotated[Output, Flags],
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


def main(app: App, arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake gives one line on standard error and exit status 2."""
    log = logging.getLogger("residb")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    settings: dict[str, Any] = {"exit_on_error": False, "print_error": False}
    try:
        command, bound, _ = app.parse_args(arguments, **settings)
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
    from store.text import printable

    print(f"residb: {printable(message.strip())}", file=sys.stderr)
    raise SystemExit(status)
