"""Hold a query that came from a web page to reading the store, for a limited time."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from store.database import Database
from store.errors import UserError
from store.folder import Folder

MOST_SECONDS = 120
_READING = re.compile(
    r"(read|parquet|duckdb|pragma)_\w+|json_(each|tree)|range|generate_series|unnest|repeat|glob"
)
"""The table functions that only read. Others can write a log, or run a text as a query."""
_CALLED = re.compile(r"(\w+)(?=[^\w,')]*(?:\(|/\*|--))")


@contextmanager
def sealed(store: Folder, database: Database, query: str) -> Iterator[None]:
    """Refuse a query that could write, and for the block let it open no file outside the store."""
    connection = database.connection
    _require_reading(connection, query)
    database.prepare(query)
    database.may_be_altered = True  # these settings last as long as DuckDB's instance
    folders = [store.path, *(run.resolve() for run in store.run_folders() if run.is_symlink())]
    connection.execute("SET allowed_directories = ?", [[*map(str, folders)]])
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    timer = threading.Timer(MOST_SECONDS, connection.interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    except duckdb.PermissionException as error:
        raise UserError(
            "A query from the workbench reads only the store. For other files, use `residb sql`."
        ) from error
    except duckdb.InterruptException as error:
        raise UserError(
            f"A query from the workbench may take {MOST_SECONDS} seconds. Use `residb sql`."
        ) from error
    finally:
        timer.cancel()


def _require_reading(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    kinds = [statement.type for statement in connection.extract_statements(query)]
    is_reading = kinds == [duckdb.StatementType.SELECT]
    if kinds == [duckdb.StatementType.MULTI]:  # a PIVOT, which may stand inside any statement
        try:
            is_reading = bool(connection.extract_statements(f"FROM ({query.rstrip('; ')}\n)"))
        except duckdb.ParserException:
            is_reading = False
    if not is_reading:
        raise UserError("The workbench takes one SELECT, and writes nothing. Use `residb sql`.")
    listed = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'table'"
    functions = {name for (name,) in connection.execute(listed).fetchall()}
    for name in sorted(functions & {*_CALLED.findall(query.lower())}):
        if not _READING.fullmatch(name):
            raise UserError(f"The workbench does not call {name}. Use `residb sql`.")
