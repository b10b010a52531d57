"""Find the commands: those declared in our own files, and those of installed plugins."""

import ast
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from analysis.experiment.declaration import Command, Experiment

log = logging.getLogger("residb")

ENTRY_POINTS = "residb.experiments"
_ROOT = Path(__file__).parents[2]
_DECLARATION = re.compile(r"(?ms)^\w+ = (?:Command|Experiment)\((?:\n.*?^|[^\n]*)\)$")


@dataclass(frozen=True)
class Entry:
    """A command that is known by name, and imported only when it is wanted."""

    name: str
    help: str
    module: str
    is_experiment: bool
    load: Callable[[], "Command"]


@cache
def entries() -> dict[str, Entry]:
    found = {entry.name: entry for package in ("residb", "analysis") for entry in _in(package)}
    for entry in _of_plugins():
        if found.setdefault(entry.name, entry) is not entry:
            log.warning("%s declares `residb %s`, which exists already.", entry.module, entry.name)
    return found


@cache
def experiments() -> list["Experiment"]:
    """Import every experiment, which makes its kinds of run, tables and views known."""
    return [cast("Experiment", e.load()) for e in entries().values() if e.is_experiment]


def _in(package: str) -> Iterator[Entry]:
    for path in sorted((_ROOT / package).rglob("*.py")):
        module = ".".join(path.relative_to(_ROOT).with_suffix("").parts)
        for source in _DECLARATION.findall(path.read_text(encoding="utf-8")):
            variable, _, call = source.partition(" = ")
            name, text = map(ast.literal_eval, ast.parse(call, mode="eval").body.args[:2])  # type: ignore[attr-defined]
            yield Entry(
                name,
                text,
                module,
                call.startswith("Experiment"),
                partial(_imported, module, variable),
            )


def _imported(module: str, variable: str) -> "Command":
    return getattr(import_module(module), variable)


def _of_plugins() -> Iterator[Entry]:
    for point in entry_points(group=ENTRY_POINTS):
        try:
            command = point.load()
            yield Entry(
                command.name, command.help, point.module, hasattr(command, "views"), point.load
            )
        except Exception as error:  # someone else's code must not lock users out of their stores
            log.warning("The plugin %s is left out: %r", point.value, error)
