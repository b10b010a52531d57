"""Draw the answer to a user's own query, as bars, points, lines or a heat map."""

from typing import Any

import altair as alt
import polars as pl

from analysis.charts.data import chart_data, escape_js_builtin
from analysis.charts.options import ChartOptions
from analysis.charts.theme import PALETTE, SIZE
from store.errors import UserError, unknown
from store.escaping import for_people
from store.export import to_jsonable

MAX_ROWS = 50_000


def own_chart(rows: pl.DataFrame, options: ChartOptions) -> Any:
    if not 0 < len(rows) <= MAX_ROWS:
        raise UserError(
            f"The query gives {len(rows):,} rows, and a chart takes 1 to {MAX_ROWS:,}. "
            "Change its filter, or aggregate."
        )
    for column in options.columns.values():
        if column not in rows.columns:
            raise unknown("column", column, rows.columns)
        if rows.schema[column].is_nested():
            raise UserError(f"The column {column!r} holds lists or structs. Unnest it.")
    # Columns go by channel, since Vega reads dots and brackets in a field's name as a path.
    data = pl.DataFrame({key: _drawable(rows[name]) for key, name in options.columns.items()})
    channels = {
        key: _channel(data[key], name, rows.schema[name].is_integer())
        for key, name in options.columns.items()
        if key not in ("low", "high")
    }
    if options.mark == "heatmap":
        return _heat_map(data, channels, options)
    labels = [key for key in "xy" if channels[key]["type"] == "nominal"]
    measured = "x" if labels == ["y"] else "y"
    along = "y" if measured == "x" else "x"
    # Bars on top of each other would read as a sum that the query never asked for.
    mark = options.mark or (
        "bar" if len(labels) == 1 and data[along].is_unique().all() else "point"
    )
    keys = [along, "color"] if "color" in data else [along]
    if mark != "point" and data.select(keys).is_duplicated().any():
        raise UserError(
            f"Several rows have the same --{along}, which a {mark} cannot show. Aggregate them, "
            "tell them apart with --color, or use --mark point."
        )
    if mark == "bar":
        channels[along] |= {"type": "nominal", "sort": None, "axis": {}}
    if (
        "color" in data
        and (mark == "bar" or (options.low and labels))
        and data[along].is_duplicated().any()
    ):
        channels[f"{along}Offset"] = {"field": "color", "type": "nominal"}
    base = alt.Chart(chart_data(data), **SIZE).encode(**channels)  # type: ignore[arg-type]
    drawn = {
        "bar": base.mark_bar(),
        "line": base.mark_line(point=True),
        "point": base.mark_circle(size=30),
    }[mark]
    if not options.low:
        return drawn
    if not all(data.schema[key].is_numeric() for key in (measured, "low", "high")):
        raise UserError(f"--low, --high and --{measured} must name columns of numbers.")
    ends = {measured: channels[measured] | {"field": "low"}, f"{measured}2": {"field": "high"}}
    ends |= {"color": {"value": "black"}} if mark == "bar" else {}
    return drawn + base.mark_rule().encode(**ends)  # type: ignore[arg-type]


def _heat_map(data: pl.DataFrame, channels: dict[str, Any], options: ChartOptions) -> Any:
    if "color" not in data or not data.schema["color"].is_numeric() or options.low:
        raise UserError("A heatmap takes --x, --y, and a column of numbers as --color.")
    if data.select("x", "y").is_duplicated().any():
        raise UserError(
            "Several rows have the same --x and --y, and a cell shows one. Aggregate them."
        )
    size = data.select(pl.col("color").abs().max()).item() or 1
    has_losses = (data["color"] < 0).any()
    shades: dict[str, list] = {
        "domain": [-size, 0, size],
        "range": [PALETTE[1], "white", PALETTE[0]],
    }
    scale = {key: ends[0 if has_losses else 1 :] for key, ends in shades.items()} | {
        "interpolate": "rgb"
    }
    axes = {
        key: {"field": key, "type": "ordinal", "title": channels[key]["title"]}
        | (
            {"axis": {"labelAngle": 0, "labelOverlap": True}}
            if data.schema[key].is_numeric()
            else {"sort": None}
        )
        for key in "xy"
    }
    colour = channels["color"] | {"type": "quantitative", "scale": scale}
    cells = alt.Chart(chart_data(data), **SIZE).mark_rect(stroke="#eee", strokeWidth=0.5)  # type: ignore[arg-type]
    return cells.encode(**axes, color=colour)  # type: ignore[arg-type]


def _channel(values: pl.Series, name: str, is_whole: bool) -> dict[str, Any]:
    title = escape_js_builtin(for_people(pl.DataFrame({"name": [name]})).item())
    channel: dict[str, Any] = {"field": values.name, "title": title}
    if not values.dtype.is_numeric() or (values.name == "color" and values.n_unique() <= 8):
        return channel | {"type": "nominal", "sort": None}
    if is_whole and values.name != "color":
        whole = {"tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : format(datum.value, 'd')"}
        few = values.drop_nulls().unique().sort()
        channel["axis"] = whole | (
            {"values": few.to_list()} if len(few) > 0 and few[-1] - few[0] <= 12 else {}
        )
    return channel | {"type": "quantitative"}


def _drawable(series: pl.Series) -> pl.Series:
    if series.dtype.is_numeric():
        return series if series.dtype in (pl.Int32, pl.Int64) else series.cast(pl.Float64)
    if series.dtype == pl.Boolean:
        return series
    texts = pl.Series(series.name, [to_jsonable(value) for value in series], pl.String)
    return for_people(texts.to_frame()).to_series()
