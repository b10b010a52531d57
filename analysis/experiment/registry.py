"""Find the commands: those declared in our own files, and those of installed plugins."""

import ast
import logging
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
_DECLARATIONS = ("Command", "Experiment")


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
        source = path.read_text(encoding="utf-8")
        if any(f"{name}(" in source for name in _DECLARATIONS):  # parsing all would slow --help
            yield from declared_in_source(source, module)


def declared_in_source(source: str, module: str) -> Iterator[Entry]:
    """The commands that a file assigns at its top level, read from its syntax tree."""
    for statement in ast.parse(source).body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        if not isinstance(call := statement.value, ast.Call):
            continue
        if (declared := ast.unparse(call.func).rpartition(".")[2]) in _DECLARATIONS:
            given = dict(zip(("name", "help"), call.args, strict=False))
            given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
            try:
                name, text = (ast.literal_eval(given[key]) for key in ("name", "help"))
            except (KeyError, ValueError) as error:
                raise TypeError(
                    f"{module}, line {call.lineno}: write the name and help as literal texts."
                ) from error
            load = partial(_imported, module, ast.unparse(target))
            yield Entry(name, text, module, declared == "Experiment", load)


def _imported(module: str, variable: str) -> "Command":
    return getattr(import_module(module), variable)


def _of_plugins() -> Iterator[Entry]:
    for point in entry_points(group=ENTRY_POINTS):
        try:
            command = point.load()
            _note_code(point.module.partition(".")[0])
            yield Entry(
                command.name, command.help, point.module, hasattr(command, "views"), point.load
            )
        except Exception as error:  # someone else's code must not lock users out of their stores
            log.warning("The plugin %s is left out: %r", point.value, error)


def _note_code(package: str) -> None:
    """Record a plugin's source, so that the runs of its earlier code are not reused."""
    from store.files import file_digest, json_digest
    from store.kinds import PLUGIN_CODE

    module = import_module(package)
    folders = map(Path, getattr(module, "__path__", ()))
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    PLUGIN_CODE[package] = json_digest([*map(file_digest, files or [Path(str(module.__file__))])])
