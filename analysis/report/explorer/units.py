"""Neurons, latents and other signals, from `top` and `trace`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from analysis.directions.stored import read_directions
from analysis.report.explorer.collection import (
    AFTER,
    BEFORE,
    Entry,
    Pieces,
    Snippet,
    collection,
    neighbours,
    rounded,
)
from store.database import Database
from store.escaping import printable
from store.folder import Folder

MAX_UNITS, EXAMPLES = 2500, 8
LOSS = "The loss at a token is that of predicting the token after it."
NOT_ABLATED = "It was not ablated, so this does not show whether the model relies on it."
TITLES = {"neuron": "Neurons", "latent": "Latents"}


def unit_collections(store: Folder, database: Database, pieces: Pieces) -> Iterator[dict[str, Any]]:
    database.set({"most": MAX_UNITS, "examples": EXAMPLES, "before": BEFORE, "after": AFTER})
    units = database.materialize("explored_units").pl()
    examples, scores = (database.query(f"explored_unit_{n}").pl() for n in ("examples", "scores"))
    kind = pl.col("signal").str.extract("^([a-z]+)").replace_strict(TITLES, default="Other signals")
    for (corpus, model, title), rows in (
        units.with_columns(title=kind)
        .partition_by("corpus", "model", "title", as_dict=True)
        .items()
    ):
        of_kind = examples.filter(
            pl.col("signal").is_in(rows["signal"].implode()), corpus=corpus, model=model
        )
        strongest: dict[str, list[Snippet]] = {signal: [] for signal in rows["signal"]}
        for signal, snippet in zip(
            of_kind["signal"], pieces.snippets(corpus, of_kind), strict=True
        ):
            strongest[signal].append(snippet)
        by_decoder = title == "Latents"
        near = _by_decoder(store, rows) if by_decoder else _by_tokens([*strongest.values()])
        measured = scores.filter(corpus=corpus, model=model).partition_by("signal", as_dict=True)
        yield collection(
            title,
            (corpus, model),
            ["Share active", "Highest", "Mean", "Depth", "R² of the bigram"],
            [
                _entry(row, strongest[row["signal"]], measured.get((row["signal"],)), nearest)
                for row, nearest in zip(rows.to_dicts(), near, strict=True)
            ],
            scores="Its measurements, with a 95% interval",
            near="Nearest latents, by cosine"
            if by_decoder
            else "Strongest on the same tokens, by cosine",
            note=f"Up to {MAX_UNITS:,} units are shown: those that were traced or ablated, then "
            "those with the highest values. Only a traced signal is shaded at every token.",
        )


def _entry(
    row: dict[str, Any], strongest: list[Snippet], scores: pl.DataFrame | None, near: list
) -> Entry:
    summary = "Above 0 at {active:.2%} of {positions:,} positions, with a mean of {mean:.3g}."
    listed = [] if scores is None else scores["place", "what", "value", "low", "high"].rows()
    facts = [LOSS] if row["signal"] == "loss" else []
    is_ablated = any(place.startswith("Change in loss") for place, *_ in listed)
    if row["signal"].startswith(("neuron:", "latent:")) and not is_ablated:
        facts.append(NOT_ABLATED)
    return {
        "name": printable(row["signal"]),
        "facts": facts,
        "scores": [
            [printable(place), what, *rounded(*numbers)] for place, what, *numbers in listed
        ],
        "views": {
            "": {
                "cells": rounded(
                    *map(row.get, ("active", "highest", "mean", "depth", "bigram_r2"))
                ),
                "weak": False,
                "summary": summary.format(**row),
                "lists": {"Strongest positions": strongest},
                "near": near,
            }
        },
    }


def _by_decoder(store: Folder, rows: pl.DataFrame) -> list[list]:
    """Within each SAE."""
    names = (
        rows["signal"].str.extract_groups(r"^latent:(?<sae>.+)\.0*(?<index>\d+)$").struct.unnest()
    )
    runs = {name: run for run in store.current("sae") for name in run.facts["shapes"]}
    found: list[list] = [[] for _ in range(len(rows))]
    for (sae,), of_sae in names.with_row_index("number").partition_by("sae", as_dict=True).items():
        vectors = read_directions(runs[sae], [f"{sae}/{index}" for index in of_sae["index"]])[1]
        for number, near in zip(
            of_sae["number"], neighbours(vectors, of_sae["number"].to_list()), strict=True
        ):
            found[number] = near
    return found


def _by_tokens(snippets: list[list[Snippet]]) -> list[list]:
    """A neuron has no stored direction, so it is described by the tokens of its examples."""
    bags = [Counter(pieces[at] for _, pieces, _, at, _ in listed) for listed in snippets]
    columns = {
        piece: column for column, piece in enumerate({piece for bag in bags for piece in bag})
    }
    vectors = np.zeros((len(bags), len(columns)), np.float32)
    for line, bag in zip(vectors, bags, strict=True):
        line[[columns[piece] for piece in bag]] = [*bag.values()]
    return [
        [pair for pair in nearest if pair[1] > 0]
        for nearest in neighbours(vectors, range(len(bags)))
    ]
