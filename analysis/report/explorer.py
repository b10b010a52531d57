"""The data and the script of the report's bigram explorer."""

import json
from importlib.resources import files
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from analysis.accessibility.directions import read_directions
from analysis.accessibility.stored_probes import by_probe_count, describe
from analysis.charts.theme import PALETTE, THEME
from analysis.methods.neighbours import nearest_rows, unit
from ingest.text.vocabulary import detokenizer
from store.database import connect
from store.escaping import for_people, printable, visible
from store.folder import Folder
from store.run import Run

MAX_BIGRAMS, NEIGHBOURS = 5000, 8
MEASURES = {"f1": "F1 at natural frequency", "dimensionality": "Dimensionality"}


def explorer(store: Folder) -> dict[str, Any] | None:
    """For the widest set of bigram probes, and of those one whose geometry is known."""
    probes = [
        run
        for run in store.current("probe")
        if run.spec["control"] == "none" and run.read("fits")["feature"][0].startswith("bigram:")
    ]
    if not probes:
        return None
    measured = {run.inputs["probes"] for run in store.current("geometry")}
    run = by_probe_count(sorted(probes, key=lambda run: run.id in measured))[-1]
    rows = _bigrams(store, run)
    measures = {name: title for name, title in MEASURES.items() if rows[name].count()}
    x = "advantage" if rows["advantage"].count() else "count"
    data = {
        "bigrams": rows.to_dicts(),
        "x": x,
        "specs": {name: _scatter(x, name, title) for name, title in measures.items()},
    }
    own = files("analysis.report").joinpath("explorer.js").read_text(encoding="utf-8")
    return {
        "about": f"{run.corpus}, {run.model}, {describe(run)}",
        "measures": measures,
        "data": json.dumps(data).replace("<", "\\u003c"),  # so that no token can end the script
        "scripts": [vl_convert.javascript_bundle(), own],  # type: ignore[call-arg]
    }


def _bigrams(store: Folder, run: Run) -> pl.DataFrame:
    related = [r for r in store.current() if (r.corpus, r.model) == (run.corpus, run.model)]
    extras = [r for r in related if r.kind == "advantage" or r.inputs.get("probes") == run.id]
    with connect(store, run, *extras) as database:
        rows = database.query("explored", probes=run.id, most=MAX_BIGRAMS).pl()
        spell = detokenizer(database.sql("FROM tokens").pl())
    w = unit(read_directions(run, rows["feature"].to_list())[1])
    nearest = nearest_rows(w, pl.arange(len(w), eager=True).to_numpy(), NEIGHBOURS)
    neighbours = [
        sorted(([int(j), round(float(w[i] @ w[j]), 3)] for j in line), key=lambda pair: -pair[1])
        for i, line in enumerate(nearest)
    ]
    examples = [
        [[printable(spell(e[part] or [])) for part in ("before", "own", "after")] for e in found]
        for found in rows["examples"].fill_null([]).to_list()
    ]
    consequents = [texts and [*map(visible, texts)] for texts in rows["consequents"].to_list()]
    shown = for_people(rows.drop("feature", "examples", "consequents"))
    lists: dict[str, list] = {
        "neighbours": neighbours,
        "examples": examples,
        "consequents": consequents,
    }
    return shown.with_columns(pl.Series(name, values, pl.Object) for name, values in lists.items())


def _scatter(x: str, y: str, title: str) -> dict[str, Any]:
    brush = alt.selection_interval(name="brush")
    titles = {"advantage": "Unweighted advantage (nats)", "count": "Occurrences"}
    points = alt.Chart(alt.NamedData("points"), width=420, height=320).mark_circle(size=22)
    chart = points.encode(
        alt.X(f"{x}:Q", title=titles[x], scale={"type": "log" if x == "count" else "linear"}),
        alt.Y(f"{y}:Q", title=title),
        color=alt.value(PALETTE[0]),
        opacity=alt.value(0.5),
    )
    return chart.add_params(brush).configure(**THEME).to_dict()
