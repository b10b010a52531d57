"""The report: one page with each question, its answer, chart, SQL and runs, and an explorer."""

import io
import json
from importlib.resources import files
from inspect import cleandoc
from pathlib import Path
from string import Formatter
from typing import Any

import jinja2

from analysis.charts.drawing import NoDataError, draw, figures, with_legal_move_rate, with_panels
from analysis.charts.options import ChartOptions, ReportOptions
from analysis.experiment.declaration import Command
from analysis.experiment.figure import Figure
from analysis.report.explorer import explorer
from store import catalog
from store.database import select
from store.errors import UserError
from store.escaping import for_people, printable
from store.export import table_text, write_file
from store.folder import Folder
from store.run import Run

MAX_SENTENCES = 40
PLACE = "corpus model label pool method test_corpus kind site context negatives targets "
PLACE += "level norm feature_set signal setting dictionary"
"""Columns that say what an answer is about. They lead into its sentence."""
_OF_LABELS = ("label", "pool", "method", "test_corpus", "dictionary")


def write_report(store: Folder, options: ReportOptions) -> None:
    store.require()
    current = store.current()
    sections = [section for f in figures() if (section := _section(store, current, f))]
    if not sections:
        raise UserError("The store has nothing to report. Run `residb count` or `residb demo`.")
    environment = jinja2.Environment(autoescape=True)
    environment.filters |= {"printable": printable, "settings": _settings}
    source = files("analysis.report").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(source).render(
        sections=sections,
        corpora=table_text(select(store, "SELECT * EXCLUDE (run) FROM corpora ORDER BY corpus")),
        runs=store.lineage(*(run.id for run in current)),
        explorer=explorer(store),
    )
    write_file(Path(options.out).expanduser(), page.encode())


def _section(store: Folder, current: list[Run], figure: Figure) -> dict[str, Any] | None:
    try:
        chart: Any = draw(store, ChartOptions(figure.name))
    except NoDataError:
        return None
    chart.title = ""  # the page says it
    chart.save(svg := io.StringIO(), format="svg")
    rows = for_people(with_legal_move_rate(store, select(store, figure.answer)))
    shared, sentences = "", []
    if len(rows):
        rows, shared = with_panels(
            rows,
            tuple(
                key
                for key in PLACE.split()
                if key in rows and (key in figure.panels or key not in _OF_LABELS)
            ),
        )
        sentences = [(r["panel"], _Wording().format(figure.says, **r)) for r in rows.to_dicts()]
    tables = catalog.stored_tables(figure.view)
    return {
        "figure": figure,
        "svg": svg.getvalue(),
        "shared": shared,
        "sentences": sentences[:MAX_SENTENCES],
        "more": len(sentences[MAX_SENTENCES:]),
        "mixed": "mixed" in rows and rows["mixed"].any(),
        "sql": [cleandoc(figure.query), cleandoc(figure.answer)],
        "runs": [run for run in current if any(run.paths(table) for table in tables)],
    }


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if value is None:
            return "undefined"
        plain = {float: ".3g", int: ","}.get(type(value), "")
        return format(value, format_spec or plain)


def _settings(run: Run) -> str:
    """A run's spec, with long lists counted instead of spelled out."""
    spec = {
        key: f"{len(value)} of them" if isinstance(value, list) and len(value) > 12 else value
        for key, value in run.spec.items()
    }
    return json.dumps(spec)


REPORT_COMMAND = Command(
    "report",
    """Write one HTML page with every result and a bigram explorer. It works offline.

    Example: `residb report --out report.html`""",
    ReportOptions,
    write_report,
    gives="file",
)
