"""Which runs a command asks for, and the record of commands that each run keeps beside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from store.files import read_json, write_json
from store.run import Run

COMMANDS = "commands.json"


@dataclass
class Asked:
    """A run that the present command has made or reused."""

    run: Run
    is_support: bool = True
    """Whether it was only asked for on the way to another result."""
    has_moved: bool = False
    """Whether asking for it changed what the views show, so that the command must be recorded."""


_LISTENING: ContextVar[tuple[dict[str, Asked], ...]] = ContextVar("listening", default=())


@contextmanager
def runs_asked_for() -> Iterator[dict[str, Asked]]:
    """Collect by id the runs that the block asks for. Such blocks may be nested."""
    asked: dict[str, Asked] = {}
    listening = _LISTENING.set((*_LISTENING.get(), asked))
    try:
        yield asked
    finally:
        _LISTENING.reset(listening)


def note_asked(run: Run, is_support: bool = True, has_moved: bool = False) -> None:
    """Tell every open `runs_asked_for` of a run."""
    asked = Asked(run)
    for listener in _LISTENING.get():
        asked = listener.setdefault(run.id, asked)
        asked.is_support &= is_support
        asked.has_moved |= has_moved


def commands_of(run: Run) -> list[dict[str, Any]]:
    """Read the commands that made a run or made it the latest again, the earliest first."""
    try:
        commands = read_json(run.folder / COMMANDS)
        return [c for c in commands if isinstance(c["at"], str) and isinstance(c["line"], str)]
    except (OSError, ValueError, KeyError, TypeError):  # the record is no part of the result
        return []


def record_command(asked: Asked, command: dict[str, Any]) -> None:
    """Add a command that has ended well to a run's record, unless it changed nothing."""
    earlier = commands_of(asked.run)
    if asked.has_moved or not earlier:
        with suppress(OSError):  # a read-only store still answers
            write_json(asked.run.folder / COMMANDS, [*earlier, command])
    asked.has_moved = False
