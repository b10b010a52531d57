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
from store.database import connect
from store.escaping import printable
from store.folder import Folder

METRICS = {"accuracy": "Accuracy", "r2": "R²"}


def label_collections(store: Folder, pieces: Pieces) -> Iterator[dict[str, Any]]:
    with connect(store) as database:
        scores, examples = (
            database.query(f"explored_label_{n}").pl() for n in ("scores", "examples")
        )
    lists: dict[str, dict] = {}
    examples = examples.with_columns(
        pl.col("note").map_elements(printable, pl.String),
        shades=pl.concat_list(*[0.0] * BEFORE, "sureness"),
    )
    for (corpus,), own in examples.partition_by("corpus", as_dict=True).items():
        for (run, title), snippet in zip(
            own["run", "list"].rows(), pieces.snippets(corpus, own), strict=True
        ):
            lists.setdefault(run, {}).setdefault(title, []).append(snippet)
    for owner, rows in scores.partition_by("corpus", "model", as_dict=True).items():
        yield collection(
            "Labels",
            owner,
            ["Rows", "Score", "Best control"],
            _entries(rows, lists),
            scores="Accuracy or R², with a 95% interval",
            near="Nearest labels, by cosine",
            note="The label was read at the marked token, whose shade is the probe's confidence.",
        )


def _entries(rows: pl.DataFrame, lists: dict[str, dict]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    vectors: dict[str, dict[str, list[float]]] = {}
    for row in rows.to_dicts():
        name, view = printable(row["name"]), place(row["site"], row["depth"])
        view += f", k = {row['k']}" if row["k"] else ""
        entry = entries.setdefault(name, {"name": name, "facts": [], "scores": [], "views": {}})
        reader = "the model" if row["control"] == "none" else row["control"]
        entry["scores"].append([view, reader, *rounded(row["value"], row["low"], row["high"])])
        if row["control"] == "none":
            entry["views"][view] = {
                "cells": rounded(row["n"], row["value"], row["best_control"]),
                "weak": row["low"] is None,
                "summary": METRICS[row["metric"]]
                + " {value:.3f} on {n:,} held-out rows.".format(**row),
                "lists": lists.get(row["run"], {}),
                "near": [],
            }
            if row["vector"]:
                vectors.setdefault(view, {})[name] = row["vector"]
    for view, own in vectors.items():
        near = neighbours(np.array([*own.values()]), [[*entries].index(name) for name in own])
        for name, nearest in zip(own, near, strict=True):
            entries[name]["views"][view]["near"] = nearest
    return [*entries.values()]
