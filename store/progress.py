"""Progress on standard error: a bar on a terminal, and otherwise a plain line now and then."""

import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 20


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
