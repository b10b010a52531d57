"""One section of the report for each chart that has rows: its findings, captions and sources."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import cleandoc
from typing import Any

import polars as pl

from analysis.charts.drawing import chart_of, with_legal_move_rate, with_panels
from analysis.experiment.figure import Figure
from analysis.report.findings import Finding
from analysis.report.terms import terms_in
from analysis.report.wording import sentence
from store import catalog
from store.database import Database
from store.escaping import for_people
from store.run import Run

MAX_SENTENCES = 40
PLACE = """corpus model label pool method test_corpus signal setting dictionary kind site context
    negatives targets level norm feature_set series metric measure edit direction given noise blocks
    versus_model receivers span swapped barred circuit family habit component"""
"""Columns that say what an answer is about. They lead into its sentence."""
_ONLY_AS_PANELS = (
    "label",
    "pool",
    "method",
    "test_corpus",
    "dictionary",
    "metric",
    "measure",
    "span",
    "edit",
    "component",
)


@dataclass(frozen=True)
class Answer:
    """One caption of a chart."""

    lead: str
    """What sets it apart from the section's other answers."""
    text: str
    settles: bool
    """False if it says that the data cannot answer the question."""
    row: dict[str, Any]
    """The numbers that it was made from."""


@dataclass(frozen=True, eq=False)
class Section:
    figure: Figure
    about: str
    findings: list[Finding]
    answers: list[Answer]
    more: int
    mixed: bool
    spec: dict[str, Any]
    terms: dict[str, str]
    runs: list[Run]
    texts: pl.DataFrame | None

    @property
    def is_answered(self) -> bool:
        return bool(self.findings) or not self.answers or any(a.settles for a in self.answers)

    @property
    def queries(self) -> list[str]:
        verdicts = self.findings and f"FROM findings WHERE chart = '{self.figure.name}'"
        return [
            cleandoc(query) for query in (self.figure.query, self.figure.answer, verdicts) if query
        ]


def section(
    database: Database, current: list[Run], figure: Figure, findings: list[Finding]
) -> Section | None:
    if (drawn := database.rows(figure.query)).is_empty():
        return None
    drawn = with_legal_move_rate(database, drawn)
    spec = _lean(chart_of(figure, drawn).to_dict(validate=False))
    rows = database.rows(figure.answer) if figure.answer else pl.DataFrame()
    rows, answers = for_people(with_legal_move_rate(database, rows)), []
    about = with_panels(for_people(drawn), figure.panels)[1]
    if len(rows):
        keys = [
            k
            for k in PLACE.split()
            if k in rows and (k in figure.panels or k not in _ONLY_AS_PANELS)
        ]
        rows, about = with_panels(rows, tuple(keys))
        for row in rows.to_dicts():
            if text := sentence(figure.says, row):
                answers.append(Answer(row["panel"], text, not row.get("unanswered"), row))
    shown = answers[:MAX_SENTENCES]
    said = [
        figure.question,
        about,
        *(part for answer in shown for part in (answer.lead, answer.text)),
    ]
    said += [finding.row["sentence"] for finding in findings]
    return Section(
        figure,
        about,
        findings,
        shown,
        more=len(answers) - len(shown),
        mixed=any("mixed" in table and table["mixed"].any() for table in (drawn, rows)),
        spec=spec,
        terms=terms_in([*said, *_labels(spec)]),
        runs=_runs_behind(database, current, figure.view),
        texts=database.rows(figure.texts) if figure.texts else None,
    )


def _runs_behind(database: Database, current: list[Run], view: str) -> list[Run]:
    """List the runs that a view reads, without those that later ones have pushed out of it."""
    tables = catalog.stored_tables(view)
    runs = [run for run in current if any(run.paths(table) for table in tables)]
    if len(runs) < 2 or "run" in catalog.views()[view].columns:  # a row may then have several
        return runs
    rows = database.sql(f"FROM {view}")
    if "run" not in rows.columns:
        return runs
    shown = {run for (run,) in rows.select("run").distinct().fetchall()}
    return [run for run in runs if run.id in shown] or runs


def _lean(spec: dict[str, Any]) -> dict[str, Any]:
    """A Vega-Lite spec, without the columns that it never names."""
    (name, rows), text = spec.pop("datasets").popitem(), json.dumps(spec)
    used = [column for column in rows[0] if f'{column}"' in text or f"datum.{column}" in text]
    return spec | {"datasets": {name: [{column: row[column] for column in used} for row in rows]}}


def _labels(spec: dict[str, Any]) -> Iterator[str]:
    """The titles, legend entries and other words that a chart shows."""

    def walk(part: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(part, dict):
            yield from part.items()
            part = [*part.values()]
        for inner in part if isinstance(part, list) else ():
            yield from walk(inner)

    (rows,), pairs = spec["datasets"].values(), list(walk(spec | {"datasets": None}))
    for key, value in pairs:
        if key in ("title", "subtitle") and isinstance(value, str | list):
            yield "".join(value)
        elif key == "field" and not value.endswith("text"):
            yield from {row[value] for row in rows if isinstance(row.get(value), str)}
