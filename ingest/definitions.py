"""Features other than bigrams, each defined by the set of positions where it is present."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from ingest.corpus import find_corpus
from ingest.options import DefineOptions
from ingest.records import column, read_records
from store.database import Database, connect, select
from store.errors import UserError, unknown
from store.files import file_digest, json_digest
from store.folder import Folder
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def define(store: Folder, options: DefineOptions) -> Run:
    corpus = find_corpus(store, options.corpus)
    if options.sql:
        return define_query(store, corpus, options.name, options.sql)
    path = Path(str(options.labels)).expanduser()
    return define_labels(store, corpus, options.name, path, options.encoding)


def define_trigram(store: Folder, corpus: Run, ids: tuple[int, ...]) -> Run:
    def positions() -> pl.DataFrame:
        with connect(store, corpus) as database:
            return database.query("trigram_positions", trigram=list(ids)).pl()

    name = "trigram:" + ",".join(map(str, ids))
    return _define(store, corpus, {"name": name, "kind": "trigram"}, positions)


def define_query(store: Folder, corpus: Run, name: str, query: str) -> Run:
    """A feature from a query that returns `sequence` and `position`."""
    _check_name(name)
    found = select(store, query, corpus=corpus.corpus).rename(str.lower)
    if not {"sequence", "position"} <= set(found.columns):
        raise UserError(
            f"The query returns {', '.join(found.columns) or 'nothing'}. "
            "It must return the columns sequence and position, as the view `positions` does."
        )
    if not all(found.schema[key].is_integer() for key in ("sequence", "position")):
        raise UserError("The query's sequence and position must be integers. Cast them.")
    found = found.select(pl.col("^(feature|sequence|position)$")).sort(pl.all())
    # The answer is in the spec too: the same query may mean other positions once views change.
    spec = {"name": name, "kind": "sql", "query": query, "answer": json_digest(found.write_csv())}
    for run in store.current("define"):  # a reworded query with the same answer changes nothing
        if run.inputs["corpus"] == corpus.id and run.spec == spec | {
            "query": run.spec.get("query")
        }:
            return run
    return _define(store, corpus, spec, lambda: found)


def define_labels(store: Folder, corpus: Run, name: str, path: Path, encoding: str) -> Run:
    """A feature from a file with `sequence`, `position` and perhaps `label` and `feature`."""
    _check_name(name)
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")

    def positions() -> pl.DataFrame:
        rows = []
        for place, record in read_records(path, encoding):
            try:
                rows.append(_label(record))
            except ValueError as problem:
                raise UserError(f"{path}, {place}: {problem}. Mend the file.") from problem
        schema = {"feature": str, "sequence": int, "position": int, "label": bool}
        frame = pl.DataFrame(rows, schema, orient="row").unique()
        if len(clash := frame.filter(frame.drop("label").is_duplicated())):
            _, sequence, position, _ = clash.row(0)
            raise UserError(
                f"{path} labels sequence {sequence}, position {position} both true and false."
            )
        if not frame["label"].all() and len(frame) < corpus.facts["tokens"]:
            log.warning("Every position that %s does not list counts as a negative too.", path)
        return frame.filter("label").drop("label")

    spec = {"name": name, "kind": "labels", "file": file_digest(path), "encoding": encoding}
    return _define(store, corpus, spec, positions)


def _label(record: dict[str, Any] | str) -> tuple[str | None, int, int, bool]:
    if isinstance(record, str):
        raise ValueError(record)

    def cell(name: str, default: str | None = None) -> str:
        if (key := column(record, name)) is not None:
            return re.sub(r"^(\d+)\.0+$", r"\1", str(record[key]).strip())
        if default is None:
            raise ValueError(f"it has no column {name!r}, only {', '.join(record)}")
        return default

    for name in ("sequence", "position"):
        if not re.fullmatch(r"[0-9]{1,18}", cell(name)):
            raise ValueError(f"its {name} is {cell(name)!r}, not a whole number from 0 up")
    if (label := cell("label", "1").lower()) not in _TRUTH:
        raise ValueError(f"its label is {label!r}, not 0, 1, true or false")
    return cell("feature", "") or None, int(cell("sequence")), int(cell("position")), _TRUTH[label]


def _check_name(name: str) -> None:
    if not name.strip() or re.search(r"[/:]", name) or name == "board":
        raise UserError(f"{name!r} cannot name a feature. Choose another, without '/' or ':'.")


def _define(
    store: Folder, corpus: Run, spec: dict[str, Any], positions: Callable[[], pl.DataFrame]
) -> Run:
    name = spec["name"]

    def build(work: Work) -> None:
        found = positions()
        member = (
            pl.col("feature").cast(pl.String) if "feature" in found else pl.lit(None, pl.String)
        )
        feature = pl.concat_str(pl.lit(name), member, separator="/", ignore_nulls=True)
        found = found.select("sequence", "position", feature=feature).unique().sort(pl.all())
        if found.is_empty() and spec["kind"] != "trigram":
            raise UserError(f"The feature {name!r} is present nowhere. Check its definition.")
        with connect(store, corpus) as database:
            _check_positions(database, found, name)
        work.once("define", lambda shard: shard.table("defined_positions", found))
        work.facts |= {"features": sorted(found["feature"].unique()), "positions": len(found)}

    defines = {f"feature:{corpus.id}:{name}": json_digest(spec)}
    before = [run.id for run in store.current("define") if run.defines.keys() == defines.keys()]
    run = ensure(store, "define", spec, {"corpus": corpus}, build, defines)
    if before and run.id not in before:
        log.warning("%r is redefined. Every run that included it leaves the views.", name)
    return run


def _check_positions(database: Database, found: pl.DataFrame, name: str) -> None:
    database.connection.register("found", found)
    for sequence, position in database.query("positions_outside").fetchall():
        raise UserError(
            f"The feature {name!r} names sequence {sequence}, position {position}, which the "
            "corpus does not have. Both count from 0; see the view `positions`."
        )


def find_definition(store: Folder, corpus: Run, name: str) -> tuple[Run, list[str]]:
    """The run that defines a feature or a set of them, and the features that the name means."""
    meanings: dict[str, tuple[Run, list[str]]] = {}
    for run in store.current("define"):
        if run.inputs["corpus"] == corpus.id:
            meanings |= {feature: (run, [feature]) for feature in run.facts["features"]}
            meanings[run.spec["name"]] = (run, run.facts["features"])
    if name not in meanings:
        raise unknown("feature", name, meanings)
    return meanings[name]
