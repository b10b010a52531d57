"""Features other than bigrams, each defined by the set of positions where it is present."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from ingest.features.options import DefineOptions
from ingest.features.position_files import in_lower_case, positives, read_labels
from ingest.text.corpus import find_corpus
from ingest.text.files import require_file
from ingest.text.options import ReadingOptions
from store.database import Database, connect
from store.errors import UserError, unknown
from store.files import file_digest, json_digest
from store.folder import Folder
from store.history import History
from store.kinds import Correction, Kind
from store.queries import select
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

DEFINE = Kind(
    "define",
    (
        Correction(
            "labels that were missing, or in another column, counted as positives",
            lambda spec: spec["kind"] == "labels" or "label" in spec.get("query", "").lower(),
        ),
    ),
    options=ReadingOptions,
    saved_if_set=("input_format", "no_header", "skip_lines", "quotes", "records"),
    only_names_rows=True,
)


def define(store: Folder, options: DefineOptions) -> Run:
    corpus = find_corpus(store, options.corpus)
    if options.sql:
        return define_query(store, corpus, options.name, options.sql)
    path = Path(str(options.labels)).expanduser()
    return define_labels(store, corpus, options.name, path, options)


def define_trigram(store: Folder, corpus: Run, ids: tuple[int, ...]) -> Run:
    def positions() -> pl.DataFrame:
        with connect(store, corpus) as database:
            return database.query("trigram_positions", trigram=list(ids)).pl()

    name = "trigram:" + ",".join(map(str, ids))
    return _define(store, corpus, {"name": name, "kind": "trigram"}, positions)


def define_query(store: Folder, corpus: Run, name: str, query: str) -> Run:
    """A feature from a query that returns `sequence` and `position`."""
    _check_name(name)
    found = in_lower_case(select(store, query, corpus=corpus.corpus))
    if not {"sequence", "position"} <= set(found.columns):
        raise UserError(
            f"The query returns {', '.join(found.columns) or 'nothing'}. "
            "It must return the columns sequence and position, as the view `positions` does."
        )
    if not all(found.schema[key].is_integer() for key in ("sequence", "position")):
        raise UserError("The query's sequence and position must be integers. Cast them.")
    if "label" not in found and (unused := _likely_labels(found)):
        log.warning("Every row is a positive. If %s says which are, name it label.", unused[0])
    found = found.select(pl.col("^(feature|sequence|position|label)$"))
    found = positives(found, "The query", lambda row: f"row {row + 1}").sort(pl.all())
    # The answer is in the spec too: the same query may mean other positions once views change.
    spec = {"name": name, "kind": "sql", "query": query, "answer": json_digest(found.write_csv())}
    faults = History(store.runs()).outdated_reasons
    for run in store.current("define"):  # a reworded query with the same answer changes nothing
        same = run.spec == spec | {"query": run.spec.get("query")}
        if same and run.inputs["corpus"] == corpus.id and not faults[run.id]:
            return run
    return _define(store, corpus, spec, lambda: found)


def _likely_labels(found: pl.DataFrame) -> list[str]:
    """The other columns of a query's answer that hold both false and true, or just 0 and 1."""
    known = {"sequence", "position", "document", "feature", "token", "previous"}
    plain = found.select(cs.boolean() | cs.integer()).drop(known, strict=False)
    return [c.name for c in plain if set(c.drop_nulls().unique().head(3).cast(int)) == {0, 1}]


def define_labels(
    store: Folder, corpus: Run, name: str, path: Path, options: ReadingOptions
) -> Run:
    """A feature from a file with `sequence`, `position` and perhaps `label` and `feature`."""
    _check_name(name)
    require_file(path)

    def positions() -> pl.DataFrame:
        rows = read_labels(path, options)
        found = positives(rows.drop("place"), str(path), lambda row: rows["place"][row])
        if len(found) < len(rows) < corpus.facts["tokens"] and "label" in rows:
            log.warning("Every position that %s does not list counts as a negative too.", path)
        return found

    spec = DEFINE.spec(options, name=name, kind="labels", file=file_digest(path))
    return _define(store, corpus, spec, positions)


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

    defines = {f"feature:{corpus.id}:{name}": DEFINE.definition_digest(spec)}
    before = [run.id for run in store.current("define") if run.defines.keys() == defines.keys()]
    run = ensure(store, DEFINE, spec, {"corpus": corpus}, build, defines)
    if before and run.id not in before:
        log.warning("%r is redefined. Every run that included it leaves the views.", name)
    return run


def _check_positions(database: Database, found: pl.DataFrame, name: str) -> None:
    database.connection.register("found", found)
    if outside := database.query("positions_outside").fetchall():
        sequence, position = outside[0]
        raise UserError(
            f"The feature {name!r} names sequence {sequence}, position {position}, which the "
            "corpus does not have. Both count from 0; see the view `positions`."
        )


def find_definitions(store: Folder, corpus: Run, names: list[str]) -> list[tuple[Run, list[str]]]:
    """For each name of a feature or a set of them: its run, and the features that it means."""
    meanings: dict[str, tuple[Run, list[str]]] = {}
    for run in store.current("define"):
        if run.inputs["corpus"] == corpus.id:
            meanings |= {feature: (run, [feature]) for feature in run.facts["features"]}
            meanings[run.spec["name"]] = (run, run.facts["features"])
    if undefined := [name for name in names if name not in meanings]:
        name = undefined[0]
        raise unknown("feature", name, meanings)
    return [meanings[name] for name in names]
