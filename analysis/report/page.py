"""The report: one offline page with the findings, each question and its chart, and an explorer."""

import json
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import jinja2
import vl_convert

from analysis.charts.drawing import figures
from analysis.charts.options import ReportOptions
from analysis.experiment.declaration import Command
from analysis.report.explorer.collection import Pieces
from analysis.report.explorer.heads import head_collections
from analysis.report.explorer.labels import label_collections
from analysis.report.explorer.probes import probe_collections
from analysis.report.explorer.units import unit_collections
from analysis.report.sections import Answer, Section, section
from analysis.report.terms import terms_in
from store.database import connect, select
from store.errors import UserError
from store.escaping import printable
from store.export import write_file
from store.folder import Folder
from store.history import History
from store.run import Run

FINDINGS_PER_QUESTION = 2


def write_report(store: Folder, options: ReportOptions) -> None:
    store.require()
    current = store.current()
    with connect(store) as database:
        sections = [own for figure in figures() if (own := section(database, current, figure))]
    if not sections:
        raise UserError("The store has nothing to report. Run `residb count` or `residb demo`.")
    pieces = Pieces(store)
    collections = [
        c
        for find in (probe_collections, label_collections, unit_collections, head_collections)
        for c in find(store, pieces)
    ]
    findings, faults = _findings(sections), History(store.runs()).outdated_reasons
    page = (
        _environment()
        .get_template("page.html")
        .render(
            corpora=select(store, "FROM corpora ORDER BY corpus").to_dicts(),
            models={
                run.model: run.spec["model"]
                for run in current
                if isinstance(run.spec.get("model"), dict)
            },
            findings=findings,
            finding_terms=terms_in(
                text
                for asked, own in findings
                for text in (asked.figure.question, own.subject, own.text)
            ),
            outdated=sorted({run.kind for run in current if faults[run.id]}),
            answered=[own for own in sections if own.is_answered],
            unanswered=[own for own in sections if not own.is_answered],
            explorer=collections and {"pieces": [*pieces.numbers], "collections": collections},
            runs=store.lineage(*(run.id for run in current)),
            vega=_vega(),
        )
    )
    write_file(Path(options.out).expanduser(), page.encode())


def _findings(sections: list[Section]) -> list[tuple[Section, Answer]]:
    """The first answers of the leading questions, or of any if the store has none of those."""
    found = []
    for own in [s for s in sections if s.figure.is_finding and s.is_answered] or sections[:3]:
        by_subject = {
            a.subject.partition("depth")[0]: a for a in reversed(own.answers) if a.settles
        }
        firsts = [answer for answer in own.answers if answer in by_subject.values()]
        found += [(own, answer) for answer in firsts[:FINDINGS_PER_QUESTION]]
    return found


@cache
def _vega() -> str:
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]


def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("analysis.report", "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {"printable": printable, "settings": _settings, "name": _name}
    environment.globals["source"] = lambda name: loader.get_source(environment, name)[0]
    return environment


def _name(model: str) -> str:
    """A folder's path says nothing to a reader elsewhere."""
    return printable(PurePath(model).name if PurePath(model).is_absolute() else model)


def _settings(run: Run) -> str:
    """A run's spec, with long lists counted instead of spelled out."""
    spec: dict[str, Any] = {
        key: f"{len(value)} of them"
        if isinstance(value, list | dict) and len(value) > 12
        else value
        for key, value in run.spec.items()
    }
    return json.dumps(spec)


REPORT_COMMAND = Command(
    "report",
    """Write one HTML page with the findings, every chart, and an explorer. It works offline.

    Example: `residb report --out report.html`""",
    ReportOptions,
    write_report,
    gives="file",
)
