"""The rows of the view `findings` as the report shows them, each with its lead drawn."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from analysis.experiment.figure import Figure
from analysis.report.notes import notes_by_name
from analysis.report.themes import THEMES, Theme, theme_of
from store.database import Database
from store.escaping import printable

IN_SHORT = 9
"""The most findings that the report opens with."""
_WITH_SCALES = """SELECT
        *, least(0, min(low) OVER alike) AS left, greatest(0, max(high) OVER alike) AS right
    FROM findings WINDOW alike AS (PARTITION BY chart, quantity)
    ORDER BY rank, corpus, model, question DESC"""
"""The findings of one chart and quantity are drawn on one scale."""


@dataclass(frozen=True)
class Finding:
    row: Mapping[str, Any]
    context: str
    """Its subject, with its corpus and model if the store has findings of several."""
    note: str
    """What its subject means, or why it was studied."""
    link: str | None
    """The address of its subject in the explorer."""

    place: str = ""
    """Its corpus and model, if the store has findings of several."""

    @property
    def is_shown(self) -> bool:
        return self.row["verdict"] == "shown"

    @property
    def parts(self) -> tuple[str, str]:
        """Its sentence in two: the verdict with the claim, and the value beside the control."""
        claim, _, figures = printable(self.row["sentence"]).rpartition(". The ")
        return f"{claim}.", f"The {figures}"

    @property
    def strip(self) -> dict[str, float] | None:
        """Where 0, the lead and its interval lie on a line from 0 to 100."""
        marks = {"zero": 0.0} | {key: self.row[key] for key in ("lead", "low", "high")}
        if None in marks.values():
            return None
        left, right = self.row["left"], self.row["right"]
        return {key: round(100 * (x - left) / (right - left or 1), 1) for key, x in marks.items()}


def findings_by_chart(
    database: Database, figures: Sequence[Figure], collections: list[dict[str, Any]]
) -> dict[str, list[Finding]]:
    """Read the store's findings, and list those of each chart by their rank."""
    rows = database.rows(_WITH_SCALES)
    notes, themes = notes_by_name(database), {figure.name: theme_of(figure) for figure in figures}
    varying = [key for key in ("corpus", "model") if rows[key].n_unique() > 1]
    by_chart: dict[str, list[Finding]] = {}
    for row in rows.to_dicts():
        label = re.fullmatch(r"(?s)label:(.*)@(.*)", row["subject"])
        name = label[1] if label else re.split(" at |->", row["subject"])[0]
        view = f"depth {label[2]}" if label and label[2].isdigit() else label[2] if label else ""
        where = [PurePath(row[key]).name if key == "model" else row[key] for key in varying]
        finding = Finding(
            row,
            printable(", ".join([*where, row["subject"]])),
            notes.pop((row["corpus"], name), ""),
            _link(printable(name), view, row, themes[row["chart"]], collections),
            printable(", ".join(where)),
        )
        by_chart.setdefault(row["chart"], []).append(finding)
    return by_chart


def in_short(
    by_chart: Mapping[str, list[Finding]], figures: Sequence[Figure]
) -> dict[Theme, list[Finding]]:
    """Choose a finding for each question, or if those are too many a few of each theme.

    It is the first of a corpus and model on which something is shown, if there is one.
    """
    firsts: dict[Theme, dict[str, Finding]] = {theme: {} for theme in THEMES}
    for figure in figures:
        for finding in by_chart.get(figure.name, ()):
            listed, question = firsts[theme_of(figure)], finding.row["question"]
            if finding.is_shown > listed.setdefault(question, finding).is_shown:
                listed[question] = finding
    turns = [(turn, theme) for theme, listed in firsts.items() for turn in range(len(listed))]
    chosen = [theme for _, theme in sorted(turns, key=lambda pair: pair[0])[:IN_SHORT]]
    return {
        theme: [*listed.values()][: chosen.count(theme)]
        for theme, listed in firsts.items()
        if theme in chosen
    }


def _link(
    name: str, view: str, row: Mapping[str, Any], theme: Theme, collections: list[dict[str, Any]]
) -> str | None:
    """Find the explorer's panel for a subject, or else its list of the subject's kind."""
    fitting = [
        collection
        for collection in collections
        if collection["title"] in theme.collections
        and printable(row["corpus"]) in collection["corpora"]
        and printable(row["model"]) == collection["model"]
    ]
    for collection in fitting:
        for entry in collection["entries"]:
            if name in (entry["name"], entry["name"].partition(", ")[0]):
                view = view if view in entry["views"] else next(iter(entry["views"]), "")
                state = {"kind": collection["key"], "view": view, "pick": entry["name"]}
                return f"#explorer?{urlencode(state)}"
    if fitting and row["chart"] == "probe_depth":  # its subject is all the features
        return f"#explorer?{urlencode({'kind': fitting[0]['key']})}"
    return None
