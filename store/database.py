"""An in-memory DuckDB with the views of `sql/` over a store's runs."""

import glob
import json
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import duckdb
import polars as pl

from store import catalog
from store.asking import commands_of
from store.folder import Folder, shown_among
from store.frames import to_polars
from store.history import History
from store.instances import empty_database
from store.options import ScoreThresholds
from store.run import OWN_TABLE, OWN_TABLE_FILE, Run
from store.vectors import VectorTable, read_together

T = TypeVar("T")

SETTINGS = ScoreThresholds().settings
MEMORY = "RESIDB_SQL_MEMORY"
MANY_FILES, HELD_BYTES = 100, 2**25
SMALL_BYTES = 2**18
"""Lance tables below this size are read whole and joined, and larger ones are scanned."""

STORED = re.compile(r'stored"?\s*\.\s*"?(\w+)')
_LISTS_THE_CATALOG = {"show", "information_schema", "duckdb_views", "duckdb_columns"}


class Database:
    """A connection that sets up each table, macro and view when a query first names it."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], shown: Sequence[Run]
    ) -> None:
        self.connection = connection
        self.may_be_altered = False
        """Whether a user's statement other than a SELECT has run."""
        self.is_lazy = False
        """Whether views are set up that no query may ever read, so that none is computed yet."""
        self._shown, self._files = shown, dict[str, list[tuple[Run, str]]]()
        """By the folder in its run that a file lies in."""
        for run in shown:
            for name in sorted(run.files):
                self._files.setdefault(name.partition("/")[0], []).append((run, name))
        self.own_tables = {run.spec["name"]: run for run in shown if run.kind == OWN_TABLE}
        self._ready: set[str] = {"stored.manifests"}
        connection.execute("CREATE SCHEMA stored")
        connection.execute(f"CREATE TABLE stored.manifests ({catalog.tables()['manifests']})")
        self.history, shown_ids = History(runs), {run.id for run in shown}
        rows = [
            _manifest_row(run, self.history) | {"precedence": place, "shown": run.id in shown_ids}
            for place, run in enumerate(runs)
        ]
        if rows:
            connection.register("_manifests", pl.DataFrame(rows, infer_schema_length=None))
            connection.execute("INSERT INTO stored.manifests BY NAME FROM _manifests")
            connection.unregister("_manifests")

    def tables_read(self) -> dict[Run, list[str]]:
        """The tables of each run that the queries so far may have read, the latest run last."""
        read: dict[Run, dict[str, None]] = {run: {} for run in self._shown}
        for table in sorted(name.removeprefix("stored.") for name in self._ready if "." in name):
            for run, _ in (*self._files.get(table, ()), *self._files.get(f"{table}.lance", ())):
                read[run][table] = None
        return {run: [*tables] for run, tables in read.items() if tables}

    def outdated(self) -> list[Run]:
        """The outdated runs whose tables the queries so far may have read."""
        return [run for run in self.tables_read() if self.history.outdated_reasons[run.id]]

    def sql(self, query: str, params: Any = None) -> duckdb.DuckDBPyRelation:
        self.prepare(query)
        return self.connection.sql(query, params=params)

    def rows(self, query: str) -> pl.DataFrame:
        return to_polars(self.sql(query))

    def query(self, name: str, **params: Any) -> duckdb.DuckDBPyRelation:
        """Run a file of `sql/queries`, lazily. It reads `params` as variables."""
        self.set(params)
        return self.sql(catalog.without_comments(catalog.text(f"queries/{name}")))

    def materialize(self, name: str, **params: Any) -> duckdb.DuckDBPyRelation:
        """Run a file of `sql/queries` into a table of its name, for later queries to read."""
        self.query(name, **params).create(name)
        return self.connection.table(name)

    def stand_in(self, view: str, name: str, **params: Any) -> None:
        """Let a file of `sql/queries` take the place of a view that no query has named yet."""
        self.query(name, **params).create_view(view)
        self._ready.add(view)

    def set(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            self.connection.execute(f'SET VARIABLE "{name}" = ?', [value])

    def prepare(self, query: str) -> None:
        """Set up every stored table, macro and view whose name occurs in the query."""
        for table in self._new(f"stored.{name}" for name in STORED.findall(query.lower())):
            name = table.removeprefix("stored.")
            if name in catalog.tables() or name in self._files:
                self._stored(name)
        named = set(re.findall(r"\w+", STORED.sub("", query.lower())))
        if named & _LISTS_THE_CATALOG:
            self.is_lazy = True
            named |= catalog.views().keys() | self.own_tables.keys()
        for name in self._new(sorted(named & self.own_tables.keys() - catalog.views().keys())):
            path = duckdb.ConstantExpression(
                glob.escape(str(self.own_tables[name].folder / OWN_TABLE_FILE))
            )
            scan = f"FROM read_parquet({path}, hive_partitioning = false)"
            self.connection.execute(f'CREATE VIEW "{name}" AS {scan}')
        for name in self._new(sorted(named & catalog.macros().keys())):
            self.prepare(re.sub(r"'[^']*'", "", catalog.macros()[name]))  # its texts name nothing
            self.connection.execute(catalog.macros()[name])
        for name in self._new(sorted(named & catalog.views().keys())):
            self.prepare(" ".join(catalog.dependencies(name)))
            self.connection.execute(f"CREATE VIEW {name} AS {catalog.views()[name].sql}")

    def _new(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            if name not in self._ready:
                self._ready.add(name)
                yield name

    def _stored(self, table: str) -> None:
        """`stored.<table>`: the rows of all shown runs, with each run's names and precedence."""
        columns = catalog.tables().get(table, "run VARCHAR")  # its plugin may be absent
        self.connection.execute(f"CREATE TABLE stored.{table}_shape ({columns})")
        parts = [f"FROM stored.{table}_shape"]
        if held := self._files.get(table):
            parts.append(self._parquet(table, held))
        runs = dict.fromkeys(run for run, _ in self._files.get(f"{table}.lance", ()))
        files = {run: run.vector_files(table) for run in runs}
        small = {run: [*sizes] for run, sizes in files.items() if sum(sizes.values()) < SMALL_BYTES}
        if small:
            self.connection.register(f"_{table}", read_together(small.values()))
            parts.append(f"FROM _{table}")
        for index, run in enumerate(run for run in files if run not in small):
            self.connection.register(f"_{table}_{index}", VectorTable(run.folder, table).dataset)
            # The offset keeps filters from being pushed into Lance, which fails on many of them.
            scan = f"(FROM _{table}_{index} OFFSET 0)"
            parts.append(f"SELECT * REPLACE (vector::FLOAT[] AS vector) FROM {scan}")
        rows = (
            "SELECT t.*, m.corpus, m.model, m.precedence "
            f"FROM ({' UNION ALL BY NAME '.join(parts)}) t JOIN stored.manifests m USING (run)"
        )
        further = {"effects": self._older_effects, "claims": self._claims}.get(table, list)()
        rows = " UNION ALL BY NAME ".join([rows, *further])
        self.connection.execute(f"CREATE VIEW stored.{table} AS {rows}")

    def _older_effects(self) -> list[str]:
        """Set up the queries that read the tables of earlier releases as rows of `effects`."""
        older = catalog.queries_in("older")
        queries = [query for table, query in older.items() if table in self._files]
        self.prepare(" ".join(queries))
        return [f"({query})" for query in queries]

    def _claims(self) -> list[str]:
        """Work out the claims of each kind of run that is shown.

        DuckDB would take longer to plan them all as one query than to run them one by one.
        """
        kinds, queries = {run.kind for run in self._shown}, catalog.queries_in("claims")
        relation = "VIEW" if self.is_lazy else "TABLE"
        self.connection.execute("CREATE SCHEMA claims")
        for kind in (present := sorted(kinds & queries.keys())):
            self.prepare(" ".join(catalog.named_by(queries[kind], kind)))
            self.connection.execute(f"CREATE {relation} claims.{kind} AS {queries[kind]}")
        return [f"FROM claims.{kind}" for kind in present]

    def _parquet(self, table: str, files: list[tuple[Run, str]]) -> str:
        """Many small files are read once, since each query would open them all several times."""
        paths = (glob.escape(os.path.join(run.folder, name)) for run, name in files)
        listed = ", ".join(str(duckdb.ConstantExpression(path)) for path in paths)
        scan = f"FROM read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"
        if len(files) < MANY_FILES or sum(run.files[name][0] for run, name in files) > HELD_BYTES:
            return scan
        self.connection.execute(f"CREATE TABLE stored.{table}_rows AS {scan}")
        return f"FROM stored.{table}_rows"


def _manifest_row(run: Run, history: History) -> dict[str, Any]:
    spec = history.specs[run.id]
    return {
        "run": run.id,
        "kind": run.kind,
        "version": run.version,
        "corpus": run.corpus,
        "model": run.model,
        "spec": json.dumps(run.spec),
        "inputs": json.dumps(run.inputs),
        "facts": json.dumps(run.facts),
        "bytes": sum(size for size, _ in run.files.values()),
        "created_at": run.created_at,
        "chosen_at": run.chosen_at,
        "supporting": run.supporting,
        "settings": history.settings[run.id],
        "bos": spec.get("bos"),
        "dtype": spec.get("dtype"),
        "correction": history.outdated_reasons[run.id],
        "command": next((command["line"] for command in reversed(commands_of(run))), None),
    }


@contextmanager
def connect(
    store: Folder, *runs: Run | str, corpus: str | None = None, hidden: Container[Run] = ()
) -> Iterator[Database]:
    """The store's views: over the current runs, or over these runs and what they stand on.

    The runs in `hidden` are left out, and with `corpus` so are those on other corpora.
    """
    ids = [run if isinstance(run, str) else run.id for run in runs]
    every_run = store.runs()
    shown = store.lineage(*ids) if ids else shown_among(every_run)
    if ids:  # a user's own tables go with any run
        shown += [r for r in shown_among(every_run) if r.kind == OWN_TABLE and r.id not in ids]
    shown = [run for run in shown if corpus is None or run.corpus in (None, corpus)]
    shown = [run for run in shown if run not in hidden]
    with empty_database(os.environ.get(MEMORY, "3GB")) as (connection, instance):
        database = Database(connection, every_run, shown)
        database.set(SETTINGS)
        yield database
        instance.is_reusable = not database.may_be_altered


def with_memory_limit(
    store: Folder, runs: Sequence[Run], megabytes: int, job: Callable[[Database], T]
) -> T:
    """Do a job over a whole corpus in so many megabytes for each thread, spilling the rest.

    If that is too little, or the user has set a limit, the job gets the usual limit.
    """
    if MEMORY not in os.environ:
        with suppress(duckdb.OutOfMemoryException), connect(store, *runs) as database:
            ((threads,),) = database.sql("SELECT current_setting('threads')").fetchall()
            database.connection.execute(f"SET memory_limit = '{min(megabytes * threads, 3000)}MB'")
            return job(database)
    with connect(store, *runs) as database:
        return job(database)


def attach(store: Folder, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Set everything up in an in-memory catalog `residb`, which leaves the user's file alone."""
    store.require()
    home = connection.sql("SELECT current_database(), current_schema()").fetchall()[0]
    quoted_home = ".".join('"{}"'.format(name.replace('"', '""')) for name in home)
    connection.execute(f"SET search_path = ''; USE {quoted_home}; DETACH DATABASE IF EXISTS residb")
    connection.execute("ATTACH ':memory:' AS residb; USE residb")
    try:
        database = Database(connection, store.runs(), store.current())
        database.set(SETTINGS)
        database.is_lazy = True
        database.prepare(" ".join([*catalog.views(), *catalog.macros(), *database.own_tables]))
    finally:
        connection.execute(f"USE {quoted_home}")
    connection.execute("SET search_path = ?", [f"{quoted_home},residb.main"])
    return connection
