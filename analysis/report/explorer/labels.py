"""Probed labels, at each site and number of units."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from analysis.report.explorer.collection import (
    BEFORE,
    Entry,
    Pieces,
    collection,
    neighbours,
    place,
    rounded,
)
from analysis.report.notes import notes_by_name
from store.database import Database
from store.escaping import printable
from store.folder import Folder

METRICS = {"accuracy": "Accuracy", "r2": "R²"}
HOW_TO_READ = (
    "The score says how well a linear probe reads this label from the model. It shows something "
    "about the model only as far as it is above the controls."
)
MISTAKE_TOKENS, HIT_TOKENS, ALL_TOKENS = 320, 24, 100_000
"""The context that is shown before a row, as far as the page has room for all."""


def label_collections(
    store: Folder, database: Database, pieces: Pieces
) -> Iterator[dict[str, Any]]:
    scores, examples = (database.query(f"explored_label_{n}").pl() for n in ("scores", "examples"))
    lists: dict[str, dict] = {}
    mistakes = dict(examples.filter(list="Mistakes")["run", "total"].rows())
    notes = notes_by_name(database)
    examples = examples.with_columns(pl.col("note").map_elements(printable, pl.String))
    for (corpus, title), part in examples.partition_by("corpus", "list", as_dict=True).items():
        most = MISTAKE_TOKENS if title == "Mistakes" else HIT_TOKENS
        before = int(np.clip(ALL_TOKENS // len(examples), BEFORE, most))
        shaded = part.with_columns(shades=pl.concat_list(*[0.0] * before, "sureness"))
        for run, snippet in zip(part["run"], pieces.snippets(corpus, shaded, before), strict=True):
            lists.setdefault(run, {}).setdefault(title, []).append(snippet)
    for owner, rows in scores.partition_by("corpus", "model", as_dict=True).items():
        # It opens where most labels were read, and among such places where they are read best.
        places = (
            rows.filter(control="none")
            .group_by("site", "depth", "k")
            .agg(pl.len(), pl.mean("value"))
        )
        best = places.sort("len", "value", "depth").row(-1, named=True)
        meanings = {label: note for (corpus, label), note in notes.items() if corpus == owner[0]}
        yield {"start": view_name(best)} | collection(
            "Labels",
            owner,
            ["Rows", "Score", "Best control"],
            _entries(rows, lists, mistakes, meanings),
            scores="Accuracy or R², with a 95% interval",
            near="Nearest labels, by cosine",
            note="The label was read at the marked token, whose shade is the probe's confidence. "
            "Scroll a long text up to see all that the model had read.",
        )


def view_name(row: dict[str, Any]) -> str:
    return place(row["site"], row.get("depth", 0)) + (f", k = {row['k']}" if row.get("k") else "")


def _entries(
    rows: pl.DataFrame, lists: dict[str, dict], mistakes: dict[str, int], meanings: dict[str, str]
) -> list[Entry]:
    entries: dict[str, Entry] = {}
    vectors: dict[str, dict[str, list[float]]] = {}
    for row in rows.to_dicts():
        name, view = printable(row["name"]), view_name(row)
        facts = [*filter(None, [meanings.get(name.partition(", ")[0])]), HOW_TO_READ]
        entry = entries.setdefault(name, {"name": name, "facts": facts, "scores": [], "views": {}})
        reader = "the model" if row["control"] == "none" else row["control"]
        entry["scores"].append([view, reader, *rounded(row["value"], row["low"], row["high"])])
        if row["control"] == "none":
            entry["views"][view] = {
                "cells": rounded(row["n"], row["value"], row["best_control"]),
                "weak": row["low"] is None,
                "summary": METRICS[row["metric"]]
                + " {value:.3f} on {n:,} held-out rows.".format(**row),
                "lists": lists.get(row["run"], {}),
                "totals": {"Mistakes": mistakes.get(row["run"], 0)},
                "near": [],
            }
            if row["vector"]:
                vectors.setdefault(view, {})[name] = row["vector"]
    for view, by_name in vectors.items():
        near = neighbours(
            np.array([*by_name.values()]), [[*entries].index(name) for name in by_name]
        )
        for name, nearest in zip(by_name, near, strict=True):
            entries[name]["views"][view]["near"] = nearest
    return [*entries.values()]
