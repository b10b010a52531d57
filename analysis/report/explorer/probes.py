"""Probed bigrams and other features, at each depth and kind of negatives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from analysis.directions.stored import read_directions
from analysis.report.explorer.collection import (
    BEFORE,
    Entry,
    Pieces,
    View,
    collection,
    neighbours,
    place,
    rounded,
)
from store.database import Database
from store.escaping import visible
from store.folder import Folder

MAX_FEATURES, MAX_VIEWS, MAX_SNIPPETS = 5000, 8, 60_000
COLUMNS = ["Count", "F1", "Test positives", "False positives", "Advantage", "Dimensionality"]
LISTS = {"true positive": "Surest hits", "false positive": "False positives", "miss": "Misses"}


def probe_collections(
    store: Folder, database: Database, pieces: Pieces
) -> Iterator[dict[str, Any]]:
    scores = database.query("explored_probes").pl()
    facts = database.query("explored_bigram_facts").pl()
    owners = scores.partition_by("corpus", "model", as_dict=True)
    for owner, rows in owners.items():
        rows = rows.filter(pl.col("place") <= MAX_FEATURES // len(owners))
        own_facts = facts.filter(corpus=owner[0], model=owner[1])
        entries = _entries(store, pieces, rows, own_facts, MAX_SNIPPETS // len(owners))
        yield collection(
            "Bigrams" if set(rows["kind"]) == {"bigram"} else "Probed features",
            owner,
            COLUMNS,
            entries,
            scores="F1 at natural frequency, with a 95% interval",
            near="Nearest probes, by cosine",
            note="A hollow dot or a grey row has too few test positives for its score to count. "
            "Tokens are shaded by the probe's probability, and each text gives its logit. "
            f"The page reads at most {MAX_VIEWS} sets of probes and {MAX_FEATURES:,} features.",
        )


def _entries(
    store: Folder, pieces: Pieces, rows: pl.DataFrame, facts: pl.DataFrame, snippets: int
) -> list[Entry]:
    known = dict(facts.select("feature", "facts").iter_rows())
    entries: dict[str, Entry] = {
        feature: {
            "name": "|".join(map(visible, parts)),
            "facts": [*map(_fact, known.get(feature, []))],
            "scores": [],
            "views": {},
        }
        for feature, parts in rows.unique("place").sort("place")["feature", "parts"].rows()
    }
    numbers = {feature: number for number, feature in enumerate(entries)}
    contexts = rows["context"].n_unique()
    views = [
        f"{place(site, depth)}, {negatives}" + (f", {context} context" if contexts > 1 else "")
        for site, depth, negatives, context in rows["site", "depth", "negatives", "context"].rows()
    ]
    rows = rows.with_columns(view=pl.Series(views))
    for feature, view, control, *score in rows[
        "feature", "view", "control", "f1", "f1_low", "f1_high"
    ].rows():
        entries[feature]["scores"].append(
            [view, "the model" if control == "none" else control, *rounded(*score)]
        )

    real = rows.filter(control="none")
    real = real.filter(
        pl.col("view").is_in(real["view"].unique(maintain_order=True)[:MAX_VIEWS].implode())
    )
    each = int(np.clip(snippets // (len(LISTS) * max(1, len(real))), 1, 5))
    for (view,), in_view in real.partition_by("view", as_dict=True).items():
        vectors, lists = dict[str, np.ndarray](), dict[str, dict]()
        for (run,), part in in_view.partition_by("run", as_dict=True).items():
            features = part["feature"].to_list()
            vectors |= dict(
                zip(features, read_directions(store.get(run), features)[1], strict=True)
            )
            lists |= _lists(store, pieces, run, features, each)
        near = neighbours(
            np.array([vectors[f] for f in in_view["feature"]]),
            [numbers[f] for f in in_view["feature"]],
        )
        for row, nearest in zip(in_view.to_dicts(), near, strict=True):
            entries[row["feature"]]["views"][view] = _view(row, lists[row["feature"]], nearest)
    return [*entries.values()]


def _fact(fact: list[str]) -> str:
    """A fact's sentence, then any tokens that it lists."""
    return " ".join([fact[0], *map(visible, fact[1:])])


def _view(row: dict[str, Any], lists: dict, near: list[tuple[int, float]]) -> View:
    keys = ("count", "f1", "positives", "false_positives", "advantage", "dimensionality")
    score = "No F1" if row["f1"] is None else f"F1 {row['f1']:.3f}"
    summary = "{}: {true_positives:,} of {positives:,} found, {false_positives:,} falsely flagged."
    return {
        "cells": rounded(*map(row.get, keys)),
        "weak": not row["supported"],
        "summary": summary.format(score, **row),
        "lists": lists,
        "totals": {
            "False positives": row["false_positives"],
            "Misses": row["positives"] - row["true_positives"],
        },
        "near": near,
    }


def _lists(
    store: Folder, pieces: Pieces, run: str, features: list[str], each: int
) -> dict[str, dict]:
    from analysis.directions.outcomes import surest_outcomes

    probes = store.get(run)
    found = surest_outcomes(store, probes, features, each, BEFORE)
    found = found.with_columns(
        note="logit " + pl.col("logit").round(1).cast(pl.String), shades="probabilities"
    )
    lists: dict[str, dict] = {feature: {} for feature in features}
    snippets = pieces.snippets(str(probes.corpus), found)
    for (feature, outcome), snippet in zip(
        found["feature", "outcome"].rows(), snippets, strict=True
    ):
        lists[feature].setdefault(LISTS[outcome], []).append(snippet)
    return lists
