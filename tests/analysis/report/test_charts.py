"""A chart shows what its sentences say, and a user's own query can be drawn."""

import math
import re
from itertools import combinations
from string import Formatter

import polars as pl
import pytest
import vl_convert

import residb
from analysis.charts.drawing import figures
from analysis.charts.layered import laid_out

OF_THE_MARKS = {
    "alarm_transfer": "false_alarms fpr",
    "score_by_length": "largest",
    "label_fit": "error spread",
    "attention": "itself before rest",
    "patch_check": "r slope",
    "signal_distribution": "mean sd",
    "unit_activity": "active",
    "rank_frequency": "alpha r2",
    "random_cosines": "near",
    "addition_sweep": "gain",
    "erasure": "erased intact rows",
    "lens_trajectories": "delta_positive delta_intervened",
}
"""Cited numbers that sum up or compare the marks that are drawn, as a median of dots does."""


def encoded(part):
    """The fields that a spec draws, also by way of a calculation."""
    if isinstance(part, dict):
        for key, value in part.items():
            if key in ("field", "fold"):
                yield from [value] if key == "field" else value
            elif key == "calculate":
                yield from re.findall(r"datum\.(\w+)", value)
            elif key not in ("datasets", "tooltip"):
                yield from encoded(value)
    elif isinstance(part, list):
        for value in part:
            yield from encoded(value)


@pytest.mark.parametrize("name", [figure.name for figure in figures()])
def test_each_value_and_control_that_a_sentence_cites_is_drawn(written, name):
    sections, missing = [one for one in written.sections if one and one.figure.name == name], set()
    assert sections
    for one in sections:
        (rows,), fields = one.spec["datasets"].values(), set(encoded(one.spec))
        drawn = [row[field] for row in rows for field in fields & row.keys()]
        numbers, words = [x for x in drawn if isinstance(x, int | float)], " ".join(map(str, drawn))
        cited = {field for _, field, *_ in Formatter().parse(one.figure.says) if field}
        for answer in one.answers:
            for field in cited & answer.row.keys() - set(OF_THE_MARKS.get(name, "").split()):
                value = answer.row[field]
                listed = (
                    re.findall(r"([a-z][\w-]*) (-?\d+\.\d{3})", value)
                    if isinstance(value, str)
                    else []
                )
                values = [value] if isinstance(value, float) else [float(x) for _, x in listed]
                if not all(
                    any(abs(x - y) < (6e-4 if listed else 1e-6) for y in numbers) for x in values
                ):
                    missing.add(field)
                named = [control for control, _ in listed] + [value] * (field == "control")
                missing |= {control for control in named if control not in words}
    assert not missing


@pytest.mark.parametrize("name", ["label_depth", "patch_strongest", "interchange", "probe_depth"])
def test_a_chart_draws_the_value_of_its_first_finding_with_its_sign(written, name):
    sections = [one for one in written.sections if one and one.figure.name == name and one.findings]
    assert sections
    for one in sections:
        (rows,), finding = one.spec["datasets"].values(), one.findings[0].row
        drawn = [row[field] for row in rows for field in set(encoded(one.spec)) & row.keys()]
        for key in ("value", "lead", "low", "high") if name == "label_depth" else ("value",):
            assert pytest.approx(finding[key], abs=1e-6) in drawn, key


def test_panels_share_their_numeric_axes_unless_they_measure_different_things(study):
    assert "y" not in study.chart("probe_depth").to_dict()["resolve"]["scale"]
    assert study.chart("signal_distribution").to_dict()["resolve"]["scale"]["x"] == "independent"


def test_a_control_that_was_not_run_says_so(study):
    drawn = vl_convert.vegalite_to_svg(study.chart("probe_depth").to_json())
    assert ">not run<" in drawn


def test_a_query_is_drawn_as_lines_with_intervals_and_whole_ticks(labelled):
    query = "FROM label_scores WHERE (label, metric, seed) = ('animal', 'accuracy', 0) AND k ISNULL"
    named = {"sql": query, "x": "depth", "y": "value", "mark": "line"}
    chart = labelled.chart(**named, color="control", low="low", high="high")
    drawn = vl_convert.vegalite_to_svg(chart.to_json())
    assert drawn.count('aria-roledescription="line mark"') == 6
    assert drawn.count('aria-roledescription="rule mark"') == len(labelled.sql(query))
    ticks = re.findall(
        r">([^<]+)</text>", drawn.partition("X-axis titled")[2].partition("role-axis-title")[0]
    )
    assert ticks == ["0", "1", "2", "3"]
    with pytest.raises(residb.UserError, match="Several rows have the same --x"):
        labelled.chart(**named)


def test_a_circuit_of_nodes_alone_has_a_graph(tasked, tmp_path):
    model = tasked.sql("SELECT max(model) FROM circuit_parts").item()
    tasked.chart("circuit_graph", model=model, out=tmp_path / "graph.svg")
    assert 300 < float(re.search(r'width="([^"]+)"', (tmp_path / "graph.svg").read_text())[1]) < 900


@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_a_crowded_circuit_grows_until_its_boxes_and_letters_are_apart(level):
    heads = [f"head:{block}.{head}" for block in (9, 10) for head in range(12)]
    parts = [(name, None, None) for name in ("embedding", *heads)]
    if level == "edges":
        inputs = ("query", "key", "value")
        parts = [(a, b, own) for a, b in zip(heads, heads[12:], strict=False) for own in inputs]
        parts += [(name, "head:10.0", "query") for name in heads[1:12]]
    columns = dict.fromkeys(("source", "target", "input"), pl.String)
    rows = pl.DataFrame(parts, columns, orient="row").with_row_index("rank", 1)
    panel = dict.fromkeys(("corpus", "model", "metric", "circuit"), pl.lit(""))
    marks = laid_out(
        rows.with_columns(**panel, level=pl.lit(level), score=-1.25, for_answer=True, depth=None)
    )
    marks = marks.with_columns(
        pl.col("x", "x2") * pl.col("chart_width"), pl.col("y", "y2") * pl.col("chart_height")
    )
    boxes = marks.filter(kind="node").to_dicts()
    assert len(boxes) >= 24
    assert all(box["x2"] - box["x"] > 5.5 * len(box["label"]) for box in boxes)
    for a, b in combinations(boxes, 2):
        assert min(a["x2"], b["x2"]) < max(a["x"], b["x"]) or min(a["y2"], b["y2"]) < max(
            a["y"], b["y"]
        )
    letters = marks.filter(kind="input")["x", "y"].rows()
    assert len(letters) == (36 if level == "edges" else 0)
    assert all(math.dist(a, b) > 8 for a, b in combinations(letters, 2))
