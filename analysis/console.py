"""What all commands share: the store and output flags, and how a mistake is reported."""

import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

from store.errors import UserError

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
    format: Literal["table", "csv", "json", "parquet"] | None = None
    """How to write the rows. By default that of --out's suffix, or else a table."""
    out: Path | None = None
    """Write to this file instead of standard output."""

    def __post_init__(self) -> None:
        if self.format == "parquet" and not self.out and sys.stdout.isatty():
            raise UserError("Parquet is no text. Name a file with --out.")

    def show(self, frame: "pl.DataFrame") -> None:
        from store.export import write_rows

        write_rows(frame, self.format, self.out)


Rows = Annotated[Output, Flags]
TABLE = Output()


def new_app(name: str, summary: str) -> App:
    # No flag has a --no- or --empty- twin, and a token such as "[]" is never read as JSON.
    plain = Parameter(negative=(), json_list=False, json_dict=False)
    return App(name=name, help=summary, default_parameter=plain, help_format="markdown")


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
