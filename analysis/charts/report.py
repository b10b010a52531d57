"""The report: one page with every chart that has data, its figures and its SQL."""

import io
from importlib.resources import files
from inspect import cleandoc
from pathlib import Path

import jinja2

from analysis.charts.drawing import NoDataError, draw, figures
from analysis.charts.options import ChartOptions
from store.database import select
from store.errors import UserError
from store.export import table_text, write_file
from store.folder import Folder


def write_report(store: Folder, out: Path) -> None:
    sections = []
    for figure in figures():
        try:
            chart = draw(store, figure.name, ChartOptions())
        except NoDataError:
            continue
        chart.save(svg := io.StringIO(), format="svg")
        answer = figure.answer and select(store, figure.answer)
        table = None if answer is None or len(answer) == 0 else table_text(answer)  # type: ignore[arg-type]
        queries = [cleandoc(query) for query in (figure.query, figure.answer) if query]
        sections.append({"figure": figure, "svg": svg.getvalue(), "table": table, "sql": queries})
    if not sections:
        raise UserError("The store has nothing to report. Run `residb count` or `residb demo`.")

    corpora = select(store, "SELECT * EXCLUDE (run) FROM corpora ORDER BY corpus")
    runs = select(
        store,
        "SELECT run, kind, corpus, model, spec ->> '$.model.revision' AS revision, "
        "facts ->> 'seconds' AS seconds, created_at FROM runs WHERE shown ORDER BY created_at",
    )
    source = files("analysis.charts").joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True).render(
        sections=sections, corpora=table_text(corpora), runs=table_text(runs)
    )
    write_file(out, page.encode())
