"""Start the workbench: its web server, and the process that holds its model."""

import errno
import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from analysis.experiment.channel import Channel, installation
from analysis.experiment.declaration import Command
from analysis.experiment.registry import entries
from ingest.model.options import ModelChoice, ModelOptions
from ingest.text.corpus import find_model_for_text
from ingest.text.second_model import find_pair
from residb.options import ServeOptions
from store.errors import UserError
from store.files import read_json, write_json
from store.folder import Folder
from store.options import inherited

log = logging.getLogger("residb")

USUAL_PORTS = range(8765, 8815)
WARM_UP_FAILED = 3
"""The exit status of a model's process that could not load the model, and has said why."""


def serve(store: Folder, options: ServeOptions) -> None:
    """Run the workbench until Ctrl-C."""
    if os.name != "posix":
        raise UserError("The workbench needs Linux or macOS. On Windows, run it under WSL.")
    from residb.workbench.door import Door
    from residb.workbench.pages import application

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        channel = stack.enter_context(_claimed(store))
        port = stack.enter_context(_listening(options.port))
        choice = inherited(options, ModelChoice)
        config = find_model_for_text(store, ModelOptions(**choice))[1]
        choice["model"] = (checkpoint := config.checkpoint).name
        if options.versus_model:
            choice["versus_model"] = find_pair(config, options.versus_model)[1].checkpoint.name
        door = Door(
            application(store, channel, choice), _lasting_secret(channel), channel.socket.stem
        )
        address = f"http://127.0.0.1:{port.getsockname()[1]}/?token={door.token}"

        shells = stack.enter_context(socket.socket(socket.AF_UNIX))
        shells.bind(str(channel.socket))
        shells.listen(128)
        worker = stack.enter_context(_worker(store, choice, shells))
        stack.enter_context(_web_server(door, port))
        served = [
            name for name, e in entries().items() if issubclass(e.load().options, ModelOptions)
        ]
        about = {"address": address, "process": os.getpid(), "installation": installation()}
        write_json(channel.about, about | {"commands": served})
        print(address, flush=True)
        log.info("The workbench is open at that address, and answers your shell. Ctrl-C ends it.")
        if not options.no_browser:
            _open_in_browser(channel, address)
        while (status := worker.poll()) != WARM_UP_FAILED:
            time.sleep(0.2)  # Polars sets signals up so that Ctrl-C would not end a plain wait
            if status is not None:
                log.warning("The model's process ended with status %d, and starts again.", status)
                worker = stack.enter_context(_worker(store, choice, shells))
        raise UserError(f"The workbench stops, since {checkpoint.name} did not load.")


@contextmanager
def _claimed(store: Folder) -> Iterator[Channel]:
    """Take the channel of this user and store, which only one workbench can hold."""
    channel = Channel(store.path)
    channel.folder.mkdir(0o700, exist_ok=True)
    if not channel.is_private:
        raise UserError(
            f"{channel.folder} is open to another user. Remove it, or name a folder of your own "
            "in the variable XDG_RUNTIME_DIR."
        )
    lock = FileLock(channel.about.with_suffix(".lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        where = ""
        with suppress(OSError):
            where = " at {address}, as process {process}".format(**read_json(channel.about))
        raise UserError(
            f"A workbench runs on this store already{where}. Use it, or end it."
        ) from None

    def clear() -> None:
        for path in (channel.about, channel.socket, channel.about.with_suffix(".html")):
            path.unlink(missing_ok=True)

    try:
        clear()  # a workbench that was killed has left them
        yield channel
    finally:
        clear()
        lock.release()


def _listening(port: int | None) -> socket.socket:
    for number in USUAL_PORTS if port is None else [port]:
        try:
            return socket.create_server(("127.0.0.1", number))
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise UserError(f"Port {number} is in use or reserved. Name another, or give --port 0.")


def _lasting_secret(channel: Channel) -> str:
    """Read or make the cookie's value, which outlasts a restart, so that an open page goes on."""
    if not (path := channel.about.with_suffix(".secret")).exists():
        write_json(path, secrets.token_hex(24))
    return read_json(path)


@contextmanager
def _worker(store: Folder, choice: dict, shells: socket.socket) -> Iterator[subprocess.Popen]:
    """Start the model's process. It ends when its input closes, also if this one is killed."""
    settings = json.dumps({"store": str(store.path), "choice": choice, "socket": shells.fileno()})
    line = [sys.executable, "-P", "-m", "residb.workbench.worker", settings]
    # In a session of its own, it gets no Ctrl-C that was meant for the server.
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, pass_fds=[shells.fileno()], start_new_session=True
    ) as process:
        yield process


@contextmanager
def _web_server(application: Any, port: socket.socket) -> Iterator[None]:
    import uvicorn

    settings: dict[str, Any] = {"log_level": "warning", "ws": "none", "proxy_headers": False}
    config = uvicorn.Config(application, lifespan="off", timeout_graceful_shutdown=1, **settings)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([port],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(3)


def _open_in_browser(channel: Channel, address: str) -> None:
    """Go by way of a private file, since other users can read the arguments of any program."""
    page = channel.about.with_suffix(".html")
    page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">', "utf-8")
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()


SERVE_COMMAND = Command(
    "serve",
    """Open the workbench in a browser, and keep the model loaded for your shell.

    Its pages show every view of one prompt under any edits, test those on a task, and read the
    store. While it runs, your commands on this store need not load the model.

    Example: `residb serve --model openai-community/gpt2`""",
    ServeOptions,
    serve,
    gives="file",
)
