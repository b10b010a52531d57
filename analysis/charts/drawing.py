"""From a chart's name or a user's query to an Altair chart with its data."""

import re
from pathlib import Path, PurePath
from textwrap import wrap
from typing import Any

import altair as alt
import polars as pl

from analysis.charts.circuits import circuit_graph
from analysis.charts.data import chart_data, escape_js_builtin
from analysis.charts.export import save
from analysis.charts.heads import attention_on_text
from analysis.charts.layered import as_dot
from analysis.charts.options import ChartOptions
from analysis.charts.own_query import own_chart
from analysis.charts.theme import SIZE, THEME
from analysis.experiment.declaration import Command
from analysis.experiment.figure import Figure
from analysis.experiment.registry import experiments
from ingest.model.checkpoint import canonical
from store.database import Database, connect
from store.discovery import declared_in
from store.errors import UserError, unknown
from store.escaping import for_people, printable
from store.export import write_file
from store.folder import Folder
from store.queries import select

MIXED = "Some features come from runs with other settings"
TITLE_WIDTH = 46
"""The characters in a line of a panel's title."""
_PHRASES = {
    "receivers": "into {}",
    "given": "after: {}",
    "noise": "noise on {}",
    "blocks": "{} blocks at a time",
    "span": "at {}",
}
_FIRST = (
    "labels",
    "monitors",
    "behaviour",
    "patching",
    "circuits",
    "heads",
    "interchange",
    "generation",
    "comparison",
    "signals",
    "corpus",
    "accessibility",
    "pairs",
    "geometry",
    "usage",
    "dictionary",
)
"""The files of charts that lead the report, in the order of the study."""


def figures() -> list[Figure]:
    """All charts: those in the files of this package, then those of experiments' own files."""

    def place(figure: Figure) -> int:
        area = figure.draw.__module__.rpartition(".")[2]
        return _FIRST.index(area) if area in _FIRST else len(_FIRST)

    declared = [
        c for experiment in experiments() for c in experiment.charts if isinstance(c, Figure)
    ]
    return sorted(declared_in("analysis.charts", Figure), key=place) + declared


def list_charts() -> pl.DataFrame:
    rows = [(f.name, f.view, f.command, f.question) for f in figures()]
    return pl.DataFrame(rows, ["chart", "view", "needs", "question"], orient="row")


def chart(store: Folder, options: ChartOptions) -> alt.TopLevelMixin | pl.DataFrame:
    if options.list:
        return list_charts()
    if options.out and Path(options.out).suffix.lower() in (".dot", ".gv"):
        if (options.name or "").replace("-", "_") not in ("circuit_graph", "circuit_parts"):
            raise UserError("Only the chart circuit_graph can be saved as DOT.")
        rows = _rows(store, circuit_graph.query, options)
        if rows.is_empty():
            raise UserError(f"There is no circuit yet. Run `{circuit_graph.command}`.")
        write_file(Path(options.out).expanduser(), as_dot(rows).encode())
        return draw(store, options)
    drawn = draw(store, options)
    if options.title is not None:
        drawn = drawn.properties(title=escape_js_builtin(printable(options.title)))
    if options.out:
        save(drawn, Path(options.out).expanduser())
    return drawn


def draw(store: Folder, options: ChartOptions) -> alt.TopLevelMixin:
    if bool(name := options.name) == bool(options.sql):
        raise UserError("Name a chart or give --sql, one of the two. --list shows the names.")
    if not name:
        if not (options.x and options.y):
            raise UserError("With --sql, name the columns to draw with --x and --y.")
        return _finish(own_chart(_rows(store, str(options.sql), options), options))
    if options.columns or options.mark:
        raise UserError(
            "--x, --y, --color, --low, --high and --mark go with --sql, not with a named chart."
        )
    named = {figure.name: figure for figure in figures()}
    by_name = {figure.view: figure for figure in reversed(figures())} | named
    if (figure := by_name.get(name.replace("-", "_"))) is None:
        raise unknown("chart", name, named)
    if options.text is not None or options.feature:
        if figure.name != "attention" or options.text is None:
            raise UserError("--text and --feature go together, with the chart attention.")
        return chart_of(figure, attention_on_text(store, options))
    rows = _rows(store, figure.query, options)
    if rows.is_empty():
        raise UserError(
            f"The view {figure.view} has no rows for this chart. "
            f"Run `{figure.command}`, on more text if it has run."
        )
    with connect(store) as database:
        return chart_of(figure, with_legal_move_rate(database, rows))


def chart_of(figure: Figure, rows: pl.DataFrame) -> alt.TopLevelMixin:
    """From the rows of its query, of which there must be some."""
    rows = for_people(figure.arrange(rows))
    chart = figure.draw(alt.Chart())
    if "chart_width" in rows:  # it was laid out for one size, so the report must not narrow it
        width, height = rows["chart_width", "chart_height"].row(0)
        chart = chart.properties(width=width, height=height, name="unscaled")
        rows = rows.drop("chart_width", "chart_height")
    elif chart.height is alt.Undefined:
        chart = chart.properties(**SIZE)
    for axis in (axis for axis in "xy" if f"{axis}_title" in rows):
        measures = " or ".join(rows[f"{axis}_title"].unique().sort())
        chart = chart.encode(**{axis: {"title": f"{measures}, with a 95% interval"}})
    if not figure.panels:
        return _finish(chart.properties(data=chart_data(rows), title=figure.question))
    rows = rows.sort(
        [c for c in ("corpus", "model", "panel_order", "depth") if c in rows] + list(figure.panels),
        maintain_order=True,
    )
    rows, shared = with_panels(rows, figure.panels)
    rows = rows.with_columns(pl.col("panel").replace(_wrapped(rows["panel"].unique().to_list())))
    titles = rows["panel"].unique(maintain_order=True).to_list()
    lines = {"labelExpr": "split(datum.value, '\\n')"}
    panel = alt.Facet("panel:N", title=None, sort=titles, header=lines)
    faceted = chart.facet(panel, data=chart_data(rows), columns=2)
    mixed = "mixed" in rows and rows["mixed"].any()
    title = alt.Title(figure.question, subtitle=[shared, MIXED] if mixed else shared)
    comparable = all(rows[key].n_unique() == 1 for key in figure.apart)
    apart = {"x", "y", "xOffset", "yOffset"} - (_numeric_axes(chart) if comparable else set())
    apart |= {"fill"} if "unit" in rows and rows["unit"].n_unique() > 1 else set()
    faceted = faceted.resolve_scale(**dict.fromkeys(sorted(apart), "independent"))
    return _finish(faceted.resolve_axis(x="independent", y="independent").properties(title=title))


def _wrapped(titles: list[str]) -> dict[str, str]:
    """Break panels' titles into equally many lines, so that the panels stay level."""
    lines = {title: wrap(title, TITLE_WIDTH) or [""] for title in titles}
    most = max(map(len, lines.values()))
    return {
        title: "\n".join([" "] * (most - len(wrapped)) + wrapped)
        for title, wrapped in lines.items()
    }


def _numeric_axes(chart: Any) -> set[str]:
    def within(spec: dict[str, Any]) -> set[str]:
        channels = spec.get("encoding", {})
        axes = {axis for axis in "xy" if channels.get(axis, {}).get("type") == "quantitative"}
        return axes.union(*map(within, spec.get("layer", ())))

    return within(chart.to_dict(validate=False))


def _rows(store: Folder, query: str, options: ChartOptions) -> pl.DataFrame:
    rows = select(store, query, None, [options.run] if options.run else [], options.settings)
    model = options.model and canonical(options.model)
    for key, value in {"corpus": options.corpus, "model": model, "depth": options.depth}.items():
        if value is not None:
            if key not in rows.columns:
                raise UserError(f"This chart has no {key}. Leave out --{key}.")
            if len(rows) and value not in (known := rows[key].unique().drop_nulls().to_list()):
                choices = " or ".join(map(str, sorted(known)))
                raise UserError(f"This chart has no {key} {value}. Choose --{key} {choices}.")
            rows = rows.filter(pl.col(key) == value)
    return rows


def with_legal_move_rate(database: Database, rows: pl.DataFrame) -> pl.DataFrame:
    """Add how well a game model plays, so that no figure of a weak one goes unlabelled."""
    plays = any(run.kind == "legal" for run in database.history.by_id.values())
    if not (plays and {"corpus", "model"} <= set(rows.columns)):
        return rows
    play = "if(weak, 'weak model, ', '') || format('{:.0f}% legal moves', floor(100 * legal_rate))"
    known = database.rows(f"SELECT corpus, model, {play} AS play FROM legal_moves")
    return rows.join(known, on=["corpus", "model"], how="left", maintain_order="left")


def with_panels(rows: pl.DataFrame, keys: tuple[str, ...]) -> tuple[pl.DataFrame, str]:
    """Name each row's panel by the keys that vary, and say what the others are."""
    short = {model: PurePath(model).name for model in rows.get_column("model", default=pl.Series())}
    if len(set(short.values())) < len(short):
        short = {}

    if "play" in rows:
        keys += ("play",)

    def say(key: str, value: Any) -> str:
        if value is None:
            return ""
        if key in ("pool", "test_corpus"):
            return f"{value} pooling" if key == "pool" else f"tested on {value}"
        if key == "site" and (block := re.fullmatch(r"blocks\.(\d+)\.hook_resid_p(re|ost)", value)):
            return f"depth {int(block[1]) + (block[2] == 'ost')}"
        if key == "negatives" and value in ("labels", "pairs"):
            return "labels' directions" if value == "labels" else "pair codes"
        if key in ("series", "versus_model"):
            return f"{'against ' * (key != 'series')}{PurePath(value).name}"
        if key == "direction" and value in ("corrupt", "restore"):
            return "corrupting the prompt" if value == "corrupt" else "restoring the prompt"
        if key in _PHRASES:
            return _PHRASES[key].format(value) if value != 1 else ""
        if key == "setting":
            return f"set to {value}"
        if key in ("norm", "n", "k"):
            return f"{key} = {value:g}"
        if key in ("context", "negatives", "targets", "level") and value not in ("nodes", "edges"):
            return f"{value} {key}"
        return {"f1": "F1", "auc_pr": "AUC-PR", "r2": "R²", **short}.get(value, str(value))

    def phrase(row: dict[str, Any], named: list[str]) -> str:
        if row.get("method") == "direct":  # nothing is corrupted or restored
            named = [key for key in named if key != "direction"]
        return ", ".join(filter(None, (say(key, row[key]) for key in named)))

    varying = [key for key in keys if rows[key].n_unique() > 1]
    names = [phrase(row, varying) for row in rows.iter_rows(named=True)]
    shared = phrase(rows.row(0, named=True), [key for key in keys if key not in varying])
    return rows.with_columns(panel=pl.Series(names)), shared


def _finish(chart: Any) -> alt.TopLevelMixin:
    return chart.configure(**THEME)


CHART_COMMAND = Command(
    "chart",
    """Draw a view, or a query of your own.

    Example: `residb chart rank_performance --out figure.pdf`""",
    ChartOptions,
    chart,
    gives="file",
)
