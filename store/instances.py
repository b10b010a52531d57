"""Empty in-memory databases. Starting DuckDB takes longer than most queries, so it is reused."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "enable_external_file_cache": False,
}
_IDLE: dict[int, list["Instance"]] = defaultdict(list)
"""By process, since a forked one has none of DuckDB's threads."""


class Instance:
    def __init__(self) -> None:
        self.spill = tempfile.TemporaryDirectory(prefix="residb-")
        self.root = duckdb.connect(config=SETTINGS | {"temp_directory": self.spill.name})
        self.is_reusable = True
        """False once a user's statement may have changed more than its own database."""


@contextmanager
def empty_database(memory_limit: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, Instance]]:
    """A connection that has an instance to itself for the block."""
    try:
        instance = _IDLE[os.getpid()].pop()
    except IndexError:
        instance = Instance()
    is_clean = False
    try:
        with instance.root.cursor() as connection:
            connection.execute("SET memory_limit = ?", [memory_limit])
            connection.execute(
                "SET enable_progress_bar = false; ATTACH ':memory:' AS residb; USE residb"
            )
            yield connection, instance
        if instance.is_reusable:
            instance.root.execute("DETACH residb")
            is_clean = True
    finally:
        if is_clean:
            _IDLE[os.getpid()].append(instance)
        else:
            instance.root.close()
            instance.spill.cleanup()
