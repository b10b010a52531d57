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
from analysis.report.findings import findings, in_short
from analysis.report.sections import section
from analysis.report.terms import terms_in
from store.database import connect
from store.errors import UserError
from store.escaping import printable
from store.export import write_file
from store.folder import Folder
from store.run import Run


def write_report(store: Folder, options: ReportOptions) -> None:
    store.require()
    current = store.current()
    pieces = Pieces(store)
    finders = (probe_collections, label_collections, head_collections, unit_collections)
    with connect(store) as database:
        sections = [own for figure in figures() if (own := section(database, current, figure))]
        if not sections:
            raise UserError("The store has nothing to report. Run `residb count` or `residb demo`.")
        collections = [c for find in finders for c in find(store, database, pieces)]
        themes = findings(database, sections, collections)
        faults = database.history.outdated_reasons
        corpora = database.rows("FROM corpora ORDER BY corpus").to_dicts()
        tasks = database.query("task_examples").pl().to_dicts()
    page = (
        _environment()
        .get_template("page.html")
        .render(
            corpora=corpora,
            models={
                run.model: run.spec["model"]
                for run in current
                if isinstance(run.spec.get("model"), dict)
            },
            tasks=tasks,
            themes=themes,
            in_short=in_short(themes),
            finding_terms=terms_in(
                text
                for listed in themes.values()
                for one in listed
                for text in (
                    one.section.figure.question,
                    one.answer.subject,
                    one.answer.text,
                    one.gist or "",
                )
            ),
            outdated=sorted({run.kind for run in current if faults[run.id]}),
            answered=[own for own in sections if own.is_answered],
            unanswered=[own for own in sections if not own.is_answered],
            explorer=collections
            and {"pieces": [*pieces.numbers], "collections": [_for_page(c) for c in collections]},
            runs=store.lineage(*(run.id for run in current)),
            vega=_vega(),
        )
    )
    write_file(Path(options.out).expanduser(), page.encode())


def _for_page(collection: dict[str, Any]) -> dict[str, Any]:
    """Without the model's full name, which may be a path on this machine."""
    return {key: value for key, value in collection.items() if key not in ("model", "corpora")}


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
