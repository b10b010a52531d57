"""What the files of `sql/` declare: stored tables, macros, views and queries."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa


@dataclass(frozen=True)
class View:
    """A file of `sql/views`, with the notes of its opening comment."""

    name: str
    sql: str
    summary: str
    key: tuple[str, ...]
    columns: dict[str, str]
    area: str = ""
    """The name of the file's folder. It is empty for a plugin's view."""


# In a wheel the SQL lies inside this package, since JupySQL owns the top-level name `sql`.
_HERE = Path(__file__).parent
_FOLDER = _HERE / "sql" if (_HERE / "sql").is_dir() else _HERE.parent / "sql"


@cache
def _files(folder: str) -> dict[str, Path]:
    return {
        path.stem: path for path in sorted((_FOLDER / folder).rglob("*.sql"), key=lambda p: p.stem)
    }


def text(name: str) -> str:
    """A file such as `macros` or `queries/chosen`, in whichever area's folder it lies."""
    folder, _, stem = name.rpartition("/")
    return (_files(folder)[stem] if folder else _FOLDER / f"{stem}.sql").read_text(encoding="utf-8")


def queries_in(folder: str) -> dict[str, str]:
    """Read the SELECTs of a folder such as `claims`, by the names of their files."""
    return {name: without_comments(text(f"{folder}/{name}")) for name in _files(folder)}


def summary(kind: str) -> str:
    """The query that sums up a kind of run: its file in `summaries`, or else its view."""
    return text(f"summaries/{kind}") if kind in _files("summaries") else f"FROM {kind}"


def declare(statements: str, selects: Mapping[str, str]) -> None:
    """Add the tables and views that an experiment holds in its own file."""
    new_views = {name: _view(name, sql) for name, sql in selects.items()}
    for known, new in ((tables(), _tables(statements)), (views(), new_views)):
        for name, definition in new.items():
            if known.setdefault(name, definition) != definition:  # type: ignore[arg-type]
                raise ValueError(f"There is already a table or view named {name}.")


def without_comments(sql: str) -> str:
    return re.sub(r"(?m)^\s*--.*\n", "", sql)


@cache
def tables() -> dict[str, str]:
    """The column list of each stored table."""
    return _tables(text("tables"))


def _tables(statements: str) -> dict[str, str]:
    found = re.findall(r"CREATE TABLE (\w+) \((.*?)\);", without_comments(statements) + ";", re.S)
    return {name: f"run VARCHAR, {columns}" for name, columns in found}


@cache
def _scratch() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1})


@cache
def schema(table: str) -> pa.Schema:
    with _scratch().cursor() as connection:
        connection.execute(f"CREATE TEMP TABLE shape ({tables()[table]})")
        return connection.table("shape").to_arrow_table().schema


@cache
def reserved_words() -> set[str]:
    """Those that SQL does not take as a table's name."""
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
    with _scratch().cursor() as connection:
        return {"stored", *(word for (word,) in connection.execute(query).fetchall())}


@cache
def macros() -> dict[str, str]:
    statements = without_comments(text("macros")).split(";")[:-1]
    return {re.findall(r"CREATE MACRO (\w+)", sql)[0]: sql for sql in statements}


@cache
def views() -> dict[str, View]:
    files = _files("views").items()
    return {name: _view(name, text(f"views/{name}"), path.parent.name) for name, path in files}


def dependencies(view: str) -> list[str]:
    return named_by(views()[view].sql, view)


@cache
def named_by(select: str, view: str) -> list[str]:
    """What a SELECT reads and calls, without its column names, which may be other views' names."""
    with _scratch().cursor() as connection:
        query = connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [select])
        tree = json.loads(query.fetchall()[0][0])
    if tree["error"]:
        raise ValueError(f"The view {view} is no SELECT: {tree['error_message']}")
    return list(dict.fromkeys(_named_in(tree["statements"], frozenset())))


def _named_in(node: Any, steps: frozenset[str]) -> Iterator[str]:
    """The tables and functions in a syntax tree, but for the query's own named `steps`."""
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE" and (
            node["schema_name"] or node["table_name"] not in steps
        ):
            yield ".".join(filter(None, (node["schema_name"], node["table_name"]))).lower()
        elif "function_name" in node:
            yield node["function_name"].lower()
        for step in node.get("cte_map", {}).get("map", []):
            yield from _named_in(step["value"], steps)
            steps |= {step["key"]}
        node = [value for key, value in node.items() if key != "cte_map"]
    for inner in node if isinstance(node, list) else ():
        yield from _named_in(inner, steps)


def stored_tables(view: str) -> set[str]:
    """The tables behind a view."""
    names = set(dependencies(view)) - {view}
    direct = {name.removeprefix("stored.") for name in names if name.startswith("stored.")}
    return direct.union(*(stored_tables(name) for name in names & views().keys()))


@cache
def shared_columns() -> dict[str, str]:
    """The meanings of the columns that many views have."""
    return _notes(_comment(text("columns")).partition("\n")[2])


def meanings(view: str) -> dict[str, str]:
    """Say what each column of a view means, following every reference to another view.

    A note that starts "As in OTHER." stands for that view's note. A view that only leaves a column
    out of another has all of that one's notes.
    """
    known = shared_columns()
    if source := re.match(r"SELECT \* EXCLUDE \(\w+\) FROM (\w+)", views()[view].sql):
        known = meanings(source[1])
    notes = dict(views()[view].columns)
    for column, note in notes.items():
        if reference := re.match(r"As in (\w+)\.", note):
            notes[column] = meanings(reference[1])[column] + note[reference.end() :]
    return known | notes


def _view(name: str, sql: str, area: str = "") -> View:
    summary, _, rest = _comment(sql).partition("\nKey: ")
    key, _, notes = rest.partition("\n")
    summary = " ".join(summary.split())
    keys = tuple(key.split(", "))
    return View(name, without_comments(sql), summary, keys, _notes(notes), area)


def _comment(sql: str) -> str:
    """The comment that opens a file, without its dashes."""
    lines = takewhile(lambda line: line.startswith("--"), sql.lstrip().splitlines())
    return "\n".join(line[3:] for line in lines)


def _notes(notes: str) -> dict[str, str]:
    """Read lines of the form `a, b: meaning`, which go on in indented lines."""
    columns: dict[str, str] = {}
    for note in notes.replace("\n  ", " ").splitlines():
        names, _, meaning = note.partition(": ")
        columns |= dict.fromkeys(names.split(", "), meaning)
    return columns
