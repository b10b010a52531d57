"""Turn the declared commands into a command line, and report a user's mistake in one line."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import partial, reduce
from importlib.metadata import version
from inspect import cleandoc
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, CycloptsError, Group, Parameter

from analysis.experiment.channel import run_served
from analysis.experiment.registry import entries, experiments
from store.errors import UserError, in_words, unknown
from store.options import Format, JobOptions, format_for
from store.spellings import usual_spelling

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
    format: Format | None = None
    """How to write the rows. By default that of --out's suffix, or else a table. csv is safe
    to open in a spreadsheet, and exact-csv keeps every text as it is."""
    out: Path | None = None
    """Write to this file instead of standard output. Some commands also take a page or a script."""

    def check(self) -> None:
        """Refuse before any work what could not be written after it."""
        if not self.format:
            format_for(self.out)
        if self.format == "parquet" and not self.out and sys.stdout.isatty():
            raise UserError("Parquet is no text. Name a file with --out.")

    @property
    def is_for_people(self) -> bool:
        return (self.format or format_for(self.out)) in ("table", "latex", "markdown")

    def show(self, frame: "pl.DataFrame") -> None:
        from store.export import write_rows

        write_rows(frame, self.format, self.out)


_SECTIONS = {
    "Start here": "look serve demo ingest",
    "What does the model represent?": "probe-labels top examples explain trace sae similar capture",
    "What does it do, and what does an edit change?": "behaviour promotes usage",
    "Through which heads, paths and subspaces?": "patch circuit heads interchange",
    "How can it be steered?": "mean steering generate",
    "What did a fine-tune change?": "diff",
    "Read the results": "sql chart report",
    "The store": "info define views describe export runs rm gc verify",
    "The thesis on bigrams": "count probe pairs advantage geometry superposition simulate",
    "Board games": "games train legal",
}
"""The headings of `--help`, each with its commands in order. Any others follow."""
_ORDER = {name: heading for heading, names in _SECTIONS.items() for name in names.split()}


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
    sections = {name: Group(name, sort_key=n) for n, name in enumerate([*_SECTIONS, "More"])}

    def is_typed(words: list[str]) -> bool:
        return typed is None or list(typed[: len(words)]) == words

    for place, entry in enumerate(sorted(entries().values(), key=lambda e: e.name.count(" "))):
        *parents, last_word = words = entry.name.split()
        if is_typed(parents):
            section = () if parents else sections[_ORDER.get(last_word, "More")]
            place = [*_ORDER, last_word].index(last_word) if not parents else place
            app = App(last_word, help=cleandoc(entry.help), group=section, sort_key=place)
            reduce(getitem, parents, root).command(app)
            if is_typed(words) and (command := entry.load()).run:
                app.default(_function(command))
    return root


def _for_people(command: "Command", rows: "pl.DataFrame") -> "pl.DataFrame":
    """A job's rows without the columns that are empty here, and without the ids of its runs."""
    shown = command.table(rows).drop("run", strict=False) if "next_run" not in rows else rows
    return shown.select(column for column in shown if column.count() or shown.is_empty())


def _function(command: "Command") -> Callable:
    """The function that cyclopts calls. Its three arguments spread into the command's flags."""
    names = [field.name for field in fields(command.options)]
    needed = any(f.default is f.default_factory is MISSING for f in fields(command.options))
    table, hidden = Output(), Parameter(parse=False)
    options_type: Any = Annotated[command.options if needed else command.options | None, Flags]
    output_type: Any = Annotated[Output, hidden if command.gives == "file" else Flags]

    def run(chosen: Any, store: Path | None, output: Output) -> None:
        from store.asking import runs_asked_for
        from store.folder import Folder

        chosen = chosen or command.options()
        endings = getattr(chosen, "file_endings", command.writes)
        if "out" in names and output.out and output.out.suffix.lower() in endings:
            chosen, output = replace(chosen, out=str(output.out)), replace(output, out=None)
        output.check()
        experiments()
        with runs_asked_for() as asked:
            result = command.answer(folder := Folder(store), chosen)
        if hasattr(result, "picture") and (output.format or output.out):
            output.show(result.rows())
        elif hasattr(result, "picture"):
            from rich.console import Console

            Console(highlight=False, markup=False, emoji=False).print(result.picture())
        elif hasattr(result, "write_parquet"):
            is_job = isinstance(chosen, JobOptions)
            output.show(_for_people(command, result) if is_job and output.is_for_people else result)
            runs = [one.run for one in asked.values() if not one.is_support]
            if runs and output.format in (None, "table") and not output.out:
                from analysis.experiment.closing import closing_lines

                if lines := [*closing_lines(folder, runs, len(result), command.all_rows)]:
                    sys.stdout.buffer.write("\n".join(["", *lines, ""]).encode())
                    sys.stdout.buffer.flush()
        elif result is not None and not chosen.out:
            raise UserError("Name the file to write with --out.")
        if command.gives == "faults":
            print(f"Faults found: {len(result)}.", file=sys.stderr)
            raise SystemExit(int(len(result) > 0))

    def with_needed_options(
        options: options_type, *, store: StorePath = None, output: output_type = table
    ) -> None:
        run(options, store, output)

    def with_optional_options(
        options: options_type = None, *, store: StorePath = None, output: output_type = table
    ) -> None:
        run(options, store, output)

    def with_no_options(*, store: StorePath = None, output: output_type = table) -> None:
        run(None, store, output)

    function: Callable = with_optional_options if names else with_no_options
    function = with_needed_options if needed else function
    function.__doc__ = cleandoc(command.help)
    return function


def respelled(typed: Sequence[str]) -> list[str]:
    """The words typed, with each flag in the spelling that its command has. Checks the command."""
    known, words = entries(), list(typed)
    if not words or words[0].startswith("-"):
        return words
    if words[0] not in known:
        for name in known:
            if name.endswith(f" {words[0]}"):
                raise UserError(f"Unknown command {words[0]!r}. Did you mean {name}?")
        raise unknown("command", words[0], known)
    name = words[0]
    if members := [other for other in known if other.startswith(f"{name} ")]:
        if words[1:] and not words[1].startswith("-"):
            name = f"{name} {words[1]}"
        if name != words[0] and name not in members:
            raise unknown("command", name, members)
    options = {field.name for field in fields(known[name].load().options)}
    for place, word in enumerate(words[: [*words, "--"].index("--")]):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and "-" not in flag[2:]:
            words[place] = f"--{usual_spelling(flag[2:], options)}{equals}{value}"
    return words


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake gives one line on standard error and exit status 2."""
    if arguments is None:  # the process is ours
        if (status := run_served(sys.argv[1:])) is not None:
            raise SystemExit(status)
        # Imports leave a million lasting objects, which each collection would walk, also at exit.
        gc.set_threshold(200_000, 20, 50)
        atexit.register(gc.freeze)
    log = logging.getLogger("residb")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    settings: dict[str, Any] = {"exit_on_error": False, "print_error": False}
    try:
        typed = respelled(sys.argv[1:] if arguments is None else arguments)
        command, bound, _ = command_line(typed).parse_args(typed, **settings)
        command(*bound.args, **bound.kwargs)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, CycloptsError, OSError) as error:
        _stop(in_words(error), 2)
    except KeyboardInterrupt:
        _stop("Stopped. Repeat the command to go on from the last finished shard.", 130)
    finally:
        log.removeHandler(handler)


def _stop(message: str, status: int) -> None:
    from store.escaping import printable

    print(f"residb: {printable(message.strip())}", file=sys.stderr)
    raise SystemExit(status)
