"""Attention heads, with their habits and their effects on tasks."""

from collections.abc import Iterator
from typing import Any

from analysis.report.explorer.collection import Entry, Pieces, collection, rounded
from store.database import Database
from store.escaping import printable
from store.folder import Folder

MOST_COLUMNS = 7


def head_collections(store: Folder, database: Database, _: Pieces) -> Iterator[dict[str, Any]]:
    measured = database.query("explored_heads").pl()
    for (model,), rows in measured.partition_by("model", as_dict=True).items():
        columns = [*rows["heading"].drop_nulls().unique(maintain_order=True)][: MOST_COLUMNS - 1]
        entries: list[Entry] = []
        for (name, depth), head in sorted(
            rows.partition_by("component", "depth", as_dict=True).items(),
            key=lambda item: (item[0][1], len(item[0][0]), item[0][0]),
        ):
            values = dict(head["heading", "value"].rows())
            scores = head["place", "what", "value", "low", "high"].rows()
            entries.append(
                {
                    "name": name,
                    "facts": [],
                    "scores": [
                        [printable(place), what, *rounded(*rest)] for place, what, *rest in scores
                    ],
                    "views": {
                        "": {
                            "cells": rounded(depth, *map(values.get, columns)),
                            "weak": False,
                            "summary": f"An attention head of block {depth}.",
                            "lists": {},
                            "near": [],
                        }
                    },
                }
            )
        if columns[0].startswith("Effect"):
            entries.sort(key=lambda entry: -abs(entry["views"][""]["cells"][1] or 0))
        yield collection(
            "Heads",
            (sorted(set(rows["corpus"])), model),
            ["Block", *map(printable, columns)],
            entries,
            scores="Its measurements, with a 95% interval",
            near="",
            note="An effect is the change in a task's margin when the head is patched.",
        )
