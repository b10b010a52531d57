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
from analysis.report.findings import findings_by_chart, in_short
from analysis.report.sections import Section, section
from analysis.report.terms import terms_in
from store.database import connect
from store.errors import UserError
from store.escaping import printable
from store.export import write_file
from store.folder import Folder
from store.run import Run

MOST_OPEN = 12
BESIDE_FINDINGS = ("patch_heads", "circuit_graph", "represented_and_used")
"""The charts that are open though no finding names them, since they show where findings lie."""


def write_report(store: Folder, options: ReportOptions) -> None:
    write_file(Path(options.out).expanduser(), report_page(store).encode())


def report_page(store: Folder) -> str:
    """Make the report's HTML."""
    store.require()
    current = store.current()
    pieces = Pieces(store)
    finders = (probe_collections, label_collections, head_collections, unit_collections)
    with connect(store) as database:
        collections = [c for find in finders for c in find(store, database, pieces)]
        by_chart = findings_by_chart(database, figures(), collections)
        made = (section(database, current, one, by_chart.get(one.name, [])) for one in figures())
        sections = [*filter(None, made)]
        if not sections:
            raise UserError("The store has nothing to report. Run `residb count` or `residb demo`.")
        opening = in_short(by_chart, [one.figure for one in sections])
        opened = _opened(sections)
        faults = database.history.outdated_reasons
        corpora = database.rows("FROM corpora ORDER BY corpus").to_dicts()
        tasks = database.query("task_examples").pl().to_dicts()
    return (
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
            in_short=opening,
            finding_terms=terms_in(
                finding.row["sentence"] for listed in opening.values() for finding in listed
            ),
            outdated=sorted({run.kind for run in current if faults[run.id]}),
            opened=opened,
            folded=[one for one in sections if one.is_answered and one not in opened],
            unanswered=[one for one in sections if not one.is_answered],
            explorer=collections
            and {"pieces": [*pieces.numbers], "collections": [_for_page(c) for c in collections]},
            runs=store.lineage(*(run.id for run in current)),
            vega=_vega(),
        )
    )


def _opened(sections: list[Section]) -> list[Section]:
    """Choose the few sections that are not folded: those with findings, or else the first."""
    answered = [one for one in sections if one.is_answered]
    leading = [one for one in answered if one.findings]
    beside = [one for one in answered if one.figure.name in BESIDE_FINDINGS]
    names = [one.figure.name for one in ([*leading, *beside] if leading else answered)[:MOST_OPEN]]
    return [one for one in answered if one.figure.name in names]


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
    environment.filters["figure"] = lambda x: f"{x:z.2f}" if abs(x) >= 0.095 else f"{x:z.2g}"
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
