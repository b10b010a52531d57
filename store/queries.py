"""Answer a user's query, and explain its faults in one line."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import duckdb
import polars as pl

from store import catalog
from store.database import SETTINGS, STORED, Database, connect
from store.errors import UserError, unknown
from store.folder import Folder
from store.frames import to_polars
from store.run import Run
from store.sealing import sealed

log = logging.getLogger("residb")

_WRITING = {
    getattr(duckdb.StatementType, name)
    for name in ("CREATE", "INSERT", "UPDATE", "DELETE", "DROP", "ALTER")
}


def select(
    store: Folder,
    query: str,
    params: Sequence[Any] | Mapping[str, Any] | None = None,
    runs: Sequence[Run | str] = (),
    settings: Mapping[str, Any] | None = None,
    corpus: str | None = None,
    columns: Sequence[str] = (),
    prepare: Callable[[Database], None] = lambda _: None,
    limit: int | None = None,
) -> pl.DataFrame:
    """Answer a query. Anything that DuckDB refuses becomes a `UserError` of one line.

    If it returns any of `columns`, in whichever letter case, only those are computed. `prepare`
    may set up the connection first, and `limit` is the most rows to give.
    """
    store.require()
    if misnamed := (settings or {}).keys() - SETTINGS.keys():
        raise unknown("setting", min(misnamed), SETTINGS)
    with connect(store, *runs, corpus=corpus) as database:
        try:
            database.set(settings or {})
            prepare(database)
            with sealed(store, database, query) if store.is_sealed else nullcontext():
                return _answer(database, query, params, columns, limit)
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            if missing := re.search(r'Table with name "?(\w+)"? does not exist', str(error)):
                raise _no_table(missing[1], query, database) from error
            if missing := re.search(
                r'(?s)column "?(\w+)"? .*?Candidate bindings: (.*)', str(error)
            ):
                candidates = re.findall(r'"(?:[\w.]+\.)?([^"]+)"', missing[2].split("\n")[0])
                raise unknown("column", missing[1], candidates, "The nearest") from error
            message = " ".join(str(error).split("\nLINE ")[0].split())
            raise UserError(f"The query failed. {message}") from error


def _answer(
    database: Database, query: str, params: Any, columns: Sequence[str], limit: int | None
) -> pl.DataFrame:
    statements = database.connection.extract_statements(query)
    database.may_be_altered |= any(s.type != duckdb.StatementType.SELECT for s in statements)
    if statements and statements[-1].type in _WRITING:
        raise UserError(
            "What a query creates or changes is gone when it ends. End it with a SELECT, "
            "or keep a table with `store.put(name, frame)` in Python."
        )
    result = database.sql(query, params)
    _warn_of_outdated(database.outdated())
    if result is None:
        return pl.DataFrame()
    names = [name.lower() for name in result.columns]
    if kept := [f'#{names.index(name) + 1} AS "{name}"' for name in columns if name in names]:
        result = result.project(", ".join(kept))
    return to_polars(result if limit is None else result.limit(limit))


def tables_behind(
    store: Folder, query: str, corpus: str | None, column: str
) -> dict[Run, list[str]]:
    """Find the models' results that decide a column of a query's answer, as tables of some runs.

    A run has no part in the answer if hiding it leaves the column's values as they are. Older runs
    are tried first, so that the runs which a view has replaced do not count.
    """

    def answer(hidden: list[Run]) -> tuple[set | None, dict[Run, list[str]]]:
        with connect(store, corpus=corpus, hidden=set(hidden)) as database:
            database.may_be_altered = True
            try:
                with sealed(store, database, query) if store.is_sealed else nullcontext():
                    values = {*database.sql(query).select(column).fetchall()}
            except duckdb.Error:
                values = None
            return values, database.tables_read()

    expected, read = answer([])
    hidden: list[Run] = []
    pending = [[run for run in read if run.model]]
    while pending and (runs := pending.pop()):
        if answer([*hidden, *runs])[0] == expected:
            hidden += runs
        elif half := len(runs) // 2:
            pending += [runs[half:], runs[:half]]
    return {run: tables for run, tables in read.items() if run.model and run not in hidden}


def _no_table(name: str, query: str, database: Database) -> UserError:
    if name.lower() in catalog.views():
        return UserError(f"{name} is a view, and takes no schema before it. Write FROM {name}.")
    if name.lower() in STORED.findall(query.lower()):
        return unknown("stored table", name, catalog.tables())
    if name.lower() in catalog.tables():
        return UserError(f"{name} is a stored table, not a view. Write FROM stored.{name}.")
    return unknown("view", name, [*catalog.views(), *database.own_tables])


def _warn_of_outdated(runs: list[Run]) -> None:
    if runs:
        kinds = ", ".join(sorted({run.kind for run in runs}))
        log.warning("This may show results of outdated runs (%s). `residb runs` says why.", kinds)
