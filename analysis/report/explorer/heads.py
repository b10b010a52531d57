"""Attention heads and MLPs, with their effects on tasks, and what the heads attend to."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from analysis.report.explorer.collection import Entry, Pieces, Snippet, collection, rounded
from store.database import Database
from store.escaping import printable
from store.folder import Folder

MOST_COLUMNS, CONTEXT = 7, 40
ATTENDED = "What it attends to from the marked token, beside the largest weight"
NOTE = (
    "An effect is the change in a task's margin when the part is patched. A negative one means "
    "that the part works for the right answer."
)


def head_collections(_: Folder, database: Database, pieces: Pieces) -> Iterator[dict[str, Any]]:
    attended = _attended(database, pieces)
    is_head = pl.col("component").str.starts_with("head:")
    measured = database.query("explored_heads").pl().with_columns(is_head=is_head)
    for (model, of_heads), rows in measured.partition_by("model", "is_head", as_dict=True).items():
        columns = [*rows["heading"].drop_nulls().unique(maintain_order=True)][: MOST_COLUMNS - 1]
        parts = rows.sort(
            "depth", pl.col("component").str.len_chars(), "component", maintain_order=True
        )
        entries = [
            _entry(part, columns, attended.get((model, part["component"][0]), []))
            for part in parts.partition_by("component")
        ]
        if columns[0].startswith("Effect"):
            entries.sort(key=lambda entry: -abs(entry["views"][""]["cells"][1] or 0))
        yield collection(
            "Heads" if of_heads else "MLPs",
            (sorted(set(rows["corpus"])), model),
            ["Block", *map(printable, columns)],
            entries,
            scores="Its measurements, with a 95% interval",
            near="",
            note=NOTE,
        )


def _entry(part: pl.DataFrame, columns: list[str], attended: list[Snippet]) -> Entry:
    name, depth, is_head = part["component", "depth", "is_head"].row(0)
    values, facts = dict(part["heading", "value"].rows()), []
    if is_head and not attended:
        facts.append(
            f"It was not traced. `residb trace {name}` shows what it attends to in a text."
        )
    scores = part["place", "what", "value", "low", "high"].rows()
    return {
        "name": name,
        "facts": facts,
        "scores": [
            [printable(place), printable(what), *rounded(*rest)] for place, what, *rest in scores
        ],
        "views": {
            "": {
                "cells": rounded(depth, *map(values.get, columns)),
                "weak": False,
                "summary": f"{'An attention head' if is_head else 'The MLP'} of block {depth}.",
                "lists": {ATTENDED: attended} if attended else {},
                "near": [],
            }
        },
    }


def _attended(database: Database, pieces: Pieces) -> dict[tuple[str, str], list[Snippet]]:
    """By model and head, some texts that are shaded by its attention."""
    found: dict[tuple[str, str], list[Snippet]] = {}
    for rows in database.query("explored_attention").pl().partition_by("corpus"):
        shades = []
        for position, sources, weights in rows["position", "sources", "weights"].rows():
            by_source = dict(zip(sources, weights, strict=True))
            shades.append([by_source.get(position - back, 0.0) for back in range(CONTEXT, -1, -1)])
        places = rows.with_columns(shades=pl.Series(shades))
        snippets = pieces.snippets(rows["corpus"][0], places, CONTEXT)
        for key, snippet in zip(rows["model", "component"].rows(), snippets, strict=True):
            found.setdefault(key, []).append(snippet)
    return found
