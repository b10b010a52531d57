"""The socket by which a shell hands its command to the process of `residb serve`.

It lies in a folder that only its owner can enter. A request is a line of JSON, and a shell's comes
with its three standard streams. Each reply is a line of JSON too, and the last has `status`,
`result` or `error`. A caller stops its request by closing its side.
"""

import hashlib
import json
import os
import re
import socket
import stat
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("residb", "analysis", "ingest", "store", "sql")
_READ_AT_START = re.compile(
    r"(RESIDB(?!_STORE)|HF|TRANSFORMERS|CUDA|PYTORCH|TORCH|OMP|MKL|OPENBLAS|POLARS)_.*"
    r"|PYTHONPATH|HOME|XDG_CACHE_HOME"
)
"""The variables that libraries read once, so that a warm process cannot follow them."""


class Channel:
    """The files by which one user's workbench on one store is found.

    Attributes:
        socket: Where its model's process listens.
        about: JSON with its `address`, `process`, `installation` and the `commands` it answers.
    """

    def __init__(self, store: Path) -> None:
        home = os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()
        self.folder = Path(home, f"residb-user-{os.getuid()}")
        name = hashlib.sha256(os.fsencode(store)).hexdigest()[:16]
        self.socket, self.about = self.folder / f"{name}.sock", self.folder / f"{name}.json"

    @property
    def is_private(self) -> bool:
        """Whether the folder is this user's alone. Anyone may have made one of that name."""
        found = self.folder.lstat()
        is_own = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()
        return is_own and not found.st_mode & 0o077


def installation() -> str:
    """Digest all that could make another process answer otherwise: code, libraries and settings."""
    sources = [
        os.path.join(folder, name)
        for package in _PACKAGES
        for folder, _, names in os.walk(_ROOT / package)
        for name in names
        if name.endswith((".py", ".sql"))
    ]
    libraries = [path for path in sys.path if path.endswith("-packages") and os.path.exists(path)]
    stamps = sorted((path, os.stat(path).st_mtime_ns) for path in (*sources, *libraries))
    settings = {name: value for name, value in os.environ.items() if _READ_AT_START.fullmatch(name)}
    return hashlib.sha256(
        json.dumps([sys.prefix, stamps, settings], sort_keys=True).encode()
    ).hexdigest()


def as_line(message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"


def run_served(words: Sequence[str]) -> int | None:
    """Have a workbench run this command line, and return its exit status, or None if none can."""
    if os.name != "posix" or any(map(_needs_this_process, words)):
        return None
    with suppress(OSError, ValueError, KeyError), socket.socket(socket.AF_UNIX) as connection:
        channel = Channel(_store_of(words))
        about = json.loads(channel.about.read_bytes()) if channel.is_private else {}
        is_served = {*words[:1], " ".join(words[:2])} & {*about["commands"]}
        if is_served and about["installation"] == installation():
            connection.connect(str(channel.socket))
            return _ask(connection, words)
    return None


def _needs_this_process(word: str) -> bool:
    """Help needs no model, and a path such as /dev/fd/63 means nothing to another process."""
    path = word.rpartition("=")[2]
    return word in ("-h", "--help") or path.startswith(("/dev/fd/", "/dev/tty", "/proc/self/"))


def _store_of(words: Sequence[str]) -> Path:
    """Find the store that a command line names, without the imports that parsing it would take."""
    pieces = [piece for word in words for piece in word.split("=", 1)]
    named = pieces[pieces.index("--store") + 1] if "--store" in pieces[:-1] else None
    return Path(named or os.environ.get("RESIDB_STORE") or "residb-store").expanduser().resolve()


def _ask(connection: socket.socket, words: Sequence[str]) -> int | None:
    os.umask(umask := os.umask(0))
    request = {"kind": "shell", "words": [*words], "folder": os.getcwd(), "umask": umask}
    request |= {"environment": dict(os.environ), "encoding": sys.stdout.encoding}
    socket.send_fds(connection, [b" "], [0, 1, 2])
    connection.sendall(as_line(request))
    replies, is_stopping = connection.makefile("rb"), False
    while True:
        try:
            line = replies.readline()
        except KeyboardInterrupt:
            if is_stopping:
                return 130
            is_stopping = True
            connection.shutdown(socket.SHUT_WR)
            continue
        if not line:
            if is_stopping:
                return 130
            print("The workbench has stopped, so the command runs alone.", file=sys.stderr)
            return None
        if "status" in (reply := json.loads(line)):
            return reply["status"]
        print(reply["waiting"], file=sys.stderr)
