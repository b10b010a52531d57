"""The process that holds the model. It answers the page and the shell, one request at a time."""

import gc
import json
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from types import FrameType
from typing import Any
from unittest.mock import patch

from analysis.experiment.channel import as_line
from analysis.experiment.console import main
from residb.workbench.answers import Answers
from residb.workbench.serve import WARM_UP_FAILED
from store.errors import UserError, in_words
from store.escaping import printable
from store.folder import Folder
from store.progress import STOP, WATCHER, stop_if_asked

PATIENCE = 0.5
"""The seconds that a job gets to reach a safe point, before a signal interrupts it."""
_NOT_INTERRUPTED = ("importlib", "contextlib", os.path.join("ingest", "model", "engine"))
"""An exception at any line of these could leave a module half imported, or a hook on the model."""


@dataclass(eq=False)
class Turn:
    """A request, from when it arrives until it is answered."""

    connection: socket.socket
    request: dict[str, Any]
    streams: list[int]
    """A shell's standard input, output and error."""
    is_cancelled: bool = False
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def words(self) -> str:
        """What the model is doing, for those who wait."""
        return printable(" ".join(["residb", *self.request["words"]]))[:200]

    def reply(self, **message: Any) -> None:
        with suppress(OSError):  # its caller may have gone
            self.connection.sendall(as_line(message))

    def end(self, **message: Any) -> None:
        for stream in self.streams:
            os.close(stream)
        self.reply(**message)
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.ended.set()


class Worker:
    """Threads take the requests and watch their callers, and the main thread does the work."""

    def __init__(self, answers: Answers, listener: socket.socket) -> None:
        self.answers, self.listener = answers, listener
        self.waiting: SimpleQueue[Turn] = SimpleQueue()
        self.current: Turn | None = None
        self.is_loading, self.may_interrupt = True, False
        self.lock = threading.Lock()

    def run(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()
        signal.signal(signal.SIGINT, self._on_signal)
        try:
            self.answers.warm_up()
        except Exception as error:  # to start again would fail again
            is_mistake = isinstance(error, UserError)
            print(f"residb: {error}" if is_mistake else traceback.format_exc(), file=sys.stderr)
            os._exit(WARM_UP_FAILED)
        gc.freeze()
        self.is_loading = False
        while True:
            turn = self.waiting.get()
            with self.lock:
                if turn.is_cancelled:
                    continue
                self.current = turn
            reply = self._answer(turn)
            with self.lock:
                self.current = None
                STOP.clear()
                turn.end(**reply)

    def _answer(self, turn: Turn) -> dict[str, Any]:
        request = turn.request
        if request["kind"] == "shell":
            self.answers.forget()
            with ExitStack() as stack:
                try:
                    stack.enter_context(_as_caller(request, turn.streams))
                    with self._interruptible():
                        main(request["words"])
                except SystemExit as stop:
                    return {"status": stop.code or 0}
                except BaseException:
                    if turn.is_cancelled:  # a library may have turned the interruption into its own
                        return {"status": 130}
                    with suppress(OSError):
                        traceback.print_exc()
                    return {"status": 1}
            return {"status": 0}
        WATCHER.set(lambda *progress: turn.reply(progress=progress))
        try:
            with self._interruptible():
                return {"result": self.answers.answer(request, lambda note: turn.reply(note=note))}
        except (UserError, OSError) as error:
            return {"error": in_words(error)}
        except BaseException as error:
            if turn.is_cancelled:
                return {"error": "Stopped."}
            traceback.print_exc()
            return {"error": f"residb has a fault: {error!r}. The server's terminal has more."}
        finally:
            WATCHER.set(None)

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        self.may_interrupt = True
        try:
            yield
        finally:
            self.may_interrupt = False

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
        if self.may_interrupt and not any(p in file for file in files for p in _NOT_INTERRUPTED):
            stop_if_asked()

    def _accept(self) -> None:
        while True:
            connection, _ = self.listener.accept()
            threading.Thread(target=self._attend, args=(connection,), daemon=True).start()

    def _attend(self, connection: socket.socket) -> None:
        """Queue one request, and stop it if its caller closes its side before the answer."""
        with connection, connection.makefile("rb") as lines:
            try:
                _, streams, _, _ = socket.recv_fds(connection, 1, 3)
                turn = Turn(connection, json.loads(lines.readline()), streams)
            except (OSError, ValueError):
                return
            ahead = self.current
            busy = ahead.words if ahead and ahead.request["kind"] != "view" else None
            if turn.request["kind"] == "status":
                return turn.end(result={"isLoading": self.is_loading, "busy": busy})
            if busy:
                turn.reply(waiting=f"Waiting for the workbench, which runs `{busy}`.")
            self.waiting.put(turn)
            with suppress(OSError):
                connection.recv(1)
            self._cancel(turn)
            turn.ended.wait()

    def _cancel(self, turn: Turn) -> None:
        with self.lock:
            if turn.ended.is_set():
                return
            turn.is_cancelled = True
            if self.current is not turn:
                return turn.end(status=130)
            STOP.set()
        # A view is short, or else in the engine, which stops by itself before its next pass.
        while turn.request["kind"] != "view" and not turn.ended.wait(PATIENCE):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@contextmanager
def _as_caller(request: dict[str, Any], streams: list[int]) -> Iterator[None]:
    """For the block, this process has a shell's folder, variables, umask and standard streams."""
    with ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir(request["folder"])
        stack.enter_context(patch.dict(os.environ, request["environment"], clear=True))
        stack.callback(os.umask, os.umask(request["umask"]))
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            saved = os.dup(number)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, number)
            os.dup2(streams[number], number)
            settings: dict[str, Any] = {"encoding": request["encoding"], "closefd": False}
            settings["errors"] = "backslashreplace" if name == "stderr" else None
            stream = open(number, "w" if number else "r", 1, **settings)  # noqa: SIM115
            stack.callback(_close, stream)
            stack.enter_context(patch.object(sys, name, stream))
        yield


def _close(stream: Any) -> None:
    with suppress(OSError):  # its reader has gone
        stream.close()


def _end_with_server(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_server, args=(os.dup(0),), daemon=True).start()
    given = json.loads(sys.argv[1])
    Worker(
        Answers(Folder(given["store"]).sealed(), given["choice"]),
        socket.socket(fileno=given["socket"]),
    ).run()
