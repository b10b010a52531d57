"""What a label means, and why a unit was studied."""

import re

from store.database import Database
from store.escaping import printable


def notes_by_name(database: Database) -> dict[tuple, str]:
    """By corpus and name: a label's comment in its query, and the label that chose a unit."""
    notes = {}
    for corpus, label, query in database.query("label_queries").fetchall():
        if comment := re.match(r"\s*((?:--.*\n\s*)+)", query):
            notes[corpus, label] = printable(" ".join(comment[1].replace("--", "").split()))
    for corpus, signal, label in database.query("chosen_units").fetchall():
        notes[corpus, signal] = printable(
            f"Of the units at its site, {signal} alone tells most about the label {label}."
        )
    return notes
