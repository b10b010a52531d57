"""Progress on standard error: a bar on a terminal, and otherwise a plain line now and then."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 20
SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)
"""What `say_once` has said during the present command."""
WATCHER: ContextVar[Callable[[str, float, float | None], None] | None] = ContextVar(
    "watcher", default=None
)
"""Is told the name, the count and the total of a bar whenever that moves."""
STOP = threading.Event()
"""Another thread sets it in order to stop the main thread's command at its next safe point."""


def stop_if_asked() -> None:
    """Act as Ctrl-C would if `STOP` is set. Call it where an exception leaves nothing half done."""
    if STOP.is_set() and threading.current_thread() is threading.main_thread():
        STOP.clear()
        raise KeyboardInterrupt


def say_once(message: str) -> None:
    """Tell the user of a choice that several steps of one command may each make."""
    said = SAID.get()
    if said is None or message not in said:
        logging.getLogger("residb").warning(message)
    if said is not None:
        said.add(message)


@contextmanager
def telling(tell: Callable[[str], None]) -> Iterator[None]:
    """For the block, give `tell` each line that this thread would show on a terminal."""
    thread = threading.get_ident()

    class Teller(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                tell(record.getMessage())

    log, said = logging.getLogger("residb"), SAID.set(set())
    log.setLevel(logging.INFO)
    log.addHandler(handler := Teller())
    try:
        yield
    finally:
        log.removeHandler(handler)
        SAID.reset(said)


class Progress(tqdm):
    """Silent for quick work. It takes tqdm's arguments, so libraries can be given the class."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self.on_terminal = sys.stderr.isatty()
        pause = 0.2 if self.on_terminal else SECONDS_BETWEEN_LINES
        settings |= {"delay": max(2, pause), "mininterval": pause, "leave": False, "disable": False}
        settings.pop("name", None)  # the hub's own addition
        self.last_line = 0.0
        super().__init__(*arguments, **settings)
        self.update(0)

    def update(self, n: float | None = 1) -> Any:
        is_drawn = super().update(n)
        if watcher := WATCHER.get():
            watcher(self.desc, self.n, self.total)
        return is_drawn

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        elapsed = self.format_dict["elapsed"]
        if self.on_terminal:
            return elapsed >= self.delay and super().display(msg, pos)
        if msg is None and elapsed >= self.last_line + SECONDS_BETWEEN_LINES:
            self.last_line = elapsed
            print(self.format_meter(**self.format_dict | {"ncols": 0}), file=sys.stderr)
        return False

    def moveto(self, n: int) -> None:
        if self.on_terminal:
            super().moveto(n)

    def close(self) -> None:
        self.disable = getattr(self, "disable", True) or not self.on_terminal
        super().close()
