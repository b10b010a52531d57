"""Progress on standard error: a bar on a terminal, and otherwise a plain line now and then."""

import logging
import sys
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 20
SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)
"""What `say_once` has said during the present command."""


def say_once(message: str) -> None:
    """Tell the user of a choice that several steps of one command may each make."""
    said = SAID.get()
    if said is None or message not in said:
        logging.getLogger("residb").warning(message)
    if said is not None:
        said.add(message)


class Progress(tqdm):
    """Silent for quick work. It takes tqdm's arguments, so libraries can be given the class."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self.on_terminal = sys.stderr.isatty()
        pause = 0.2 if self.on_terminal else SECONDS_BETWEEN_LINES
        settings |= {"delay": max(2, pause), "mininterval": pause, "leave": False, "disable": False}
        settings.pop("name", None)  # the hub's own addition
        self.last_line = 0.0
        super().__init__(*arguments, **settings)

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
