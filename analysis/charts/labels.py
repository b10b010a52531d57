"""Charts of labels' probes."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY
from analysis.experiment.figure import figure

STUDY = ("corpus", "model", "label", "pool", "method", "test_corpus")
KEYS = ", ".join(STUDY)
READERS = ["the model", "tokens", "random-weights", "shuffled", "baseline", "length"]
READER = (
    alt.Color("reader:N", sort=READERS, title=None),
    alt.XOffset("reader:N", sort=READERS, scale={"paddingOuter": 1}),
)
"""Side by side, so that equal scores do not hide each other."""
STREAM = (
    "if(site LIKE '%hook_resid_p%', 'residual stream', regexp_replace(site, '^blocks.[0-9]+.', ''))"
)
METRIC = "CASE metric WHEN 'f1' THEN 'F1' WHEN 'r2' THEN 'R²' ELSE metric END AS metric"
MEANS = f"""SELECT {KEYS}, site, depth, k, metric, n, groups, group_by, mixed, {STREAM} AS stream,
        if(control = 'none', 'the model', control) AS reader,
        avg(value) AS value, avg(low) AS low, avg(high) AS high,
        avg(difference) AS difference, avg(difference_low) AS difference_low,
        avg(difference_high) AS difference_high
    FROM label_scores WHERE value NOTNULL GROUP BY ALL"""
TITLED = f"SELECT *, 'Held-out ' || {METRIC.replace('AS metric', 'AS y_title')} FROM ({MEANS})"
WITH_LEADS = f"""SELECT *, 'scores' AS shows
        FROM ({TITLED}) WHERE k ISNULL AND metric IN ('accuracy', 'r2')
    UNION ALL BY NAME SELECT * REPLACE (
            'the model' AS reader, difference AS value,
            difference - wider * (difference - difference_low) AS low,
            difference + wider * (difference_high - difference) AS high
        ), 'the lead over the strongest control' AS shows, 0 AS level
    FROM (
        SELECT *, widening_for(count(*) OVER (PARTITION BY {KEYS}), groups - 1) AS wider FROM (
            FROM ({TITLED}) WHERE k ISNULL AND metric IN ('accuracy', 'r2') AND difference NOTNULL
            QUALIFY 1 = row_number() OVER (PARTITION BY {KEYS}, site ORDER BY difference, reader)
        )
    )"""
"""The lead's interval is paired by document, and allows for choosing the best site."""


def _beside_controls(base: alt.Chart, x: alt.X) -> Any:
    placed = base.encode(x, *READER)
    spread = placed.mark_rule(opacity=0.6).encode(
        alt.Y("low:Q", scale=alt.Scale(zero=False)), alt.Y2("high:Q")
    )
    return spread + placed.mark_line(point=True).encode(alt.Y("value:Q"))


def _best_site(view: str, score: str, condition: str = "true") -> str:
    """The rows of one run and seed for each study: those with the highest score."""
    return f"""SELECT * EXCLUDE (fit) FROM (
            SELECT *, {score} AS fit FROM {view} WHERE {condition}
            WINDOW one_fit AS (PARTITION BY run, seed)
        ) QUALIFY 1 = dense_rank() OVER (PARTITION BY {KEYS} ORDER BY fit DESC, run, seed)"""


@figure(
    "label_scores",
    command="residb probe-labels LABEL",
    panels=(*STUDY, "stream", "metric", "shows"),
    apart=("shows",),
    query=f"""SELECT *, dense_rank() OVER (ORDER BY {KEYS}, stream, shows) AS panel_order
        FROM ({WITH_LEADS})""",
)
def label_depth(base: alt.Chart) -> Any:
    """At which depths can the label be read out, and better than by its controls?"""
    x = alt.X("depth:O", title="Depth", axis={"labelAngle": 0})
    zero = base.transform_filter("datum.level === 0").mark_rule(color=GREY).encode(y="level:Q")
    return zero + _beside_controls(base, x)


CONFUSION = _best_site("label_confusion", "sum(rows * (truth = predicted)::INTEGER) OVER one_fit")


@figure(
    "label_confusion",
    command="residb probe-labels LABEL",
    panels=(*STUDY, "site", "k"),
    query=f"SELECT *, count(DISTINCT truth) OVER (PARTITION BY run) AS classes FROM ({CONFUSION})",
    answer=f"""SELECT {KEYS}, site, sum(rows)::BIGINT AS n,
            coalesce(sum(rows) FILTER (truth <> predicted), 0)::BIGINT AS wrong,
            coalesce(arg_max(
                format(' The commonest mistake takes {{}} for {{}}.', truth, predicted),
                (rows, truth, predicted)) FILTER (truth <> predicted), '') AS commonest
        FROM ({CONFUSION}) GROUP BY ALL ORDER BY ALL""",
    says="It is wrong in {wrong} of {n} rows.{commonest}",
)
def label_confusion(base: alt.Chart) -> Any:
    """Which classes does the most accurate probe confuse?"""
    cells = base.encode(alt.X("predicted:N", title="Predicted"), alt.Y("truth:N", title="True"))
    shade = alt.Color(
        "share:Q", scale=alt.Scale(domain=[0, 1], scheme="blues"), title="Share of the true class"
    )
    ink = alt.when("datum.share > 0.6").then(alt.value("white")).otherwise(alt.value("black"))
    counts = (
        cells.transform_filter("datum.classes <= 8").mark_text().encode(text="rows:Q", color=ink)
    )
    return cells.mark_rect().encode(shade) + counts


FIT = _best_site(
    "label_predictions",
    "-avg((try_cast(truth AS DOUBLE) - score) ** 2) OVER one_fit",
    "task = 'number'",
)


@figure(
    "label_predictions",
    command="residb probe-labels LABEL --task number",
    apart=("label",),
    panels=(*STUDY, "site", "k"),
    query=f"""SELECT {KEYS}, site, depth, k, truth::DOUBLE AS truth, score FROM ({FIT})
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY mix(sequence * 4099 + position))
            <= 1500""",
    answer=f"""SELECT {KEYS}, site, count(*) AS n, median(abs(truth::DOUBLE - score)) AS error,
            mad(truth::DOUBLE) AS spread
        FROM ({FIT}) GROUP BY ALL ORDER BY ALL""",
    says="The median error is {error}, against {spread} for always saying the median (n = {n}).",
)
def label_fit(base: alt.Chart) -> Any:
    """How near does the best probe come to the true number?"""
    free = alt.Scale(zero=False)
    x = alt.X("truth:Q", title="True value (up to 1,500 rows)", scale=free)
    points = base.mark_circle(size=12, opacity=0.35).encode(
        x, alt.Y("score:Q", title="Predicted", scale=free)
    )
    return points + base.mark_line(color=GREY, strokeWidth=1).encode(x, y="truth:Q")


@figure(
    "label_scores",
    command="residb probe-labels LABEL --sparse 1,4,16",
    panels=(*STUDY, "site", "metric"),
    query=f"""FROM (
            SELECT *, first(site ORDER BY reader <> 'the model', value DESC, depth)
                OVER (PARTITION BY {KEYS}, k) AS best
            FROM ({TITLED}) WHERE k NOTNULL AND metric IN ('f1', 'r2')
        ) QUALIFY bool_or(site = best) OVER (PARTITION BY {KEYS}, site)""",
)
def label_sparsity(base: alt.Chart) -> Any:
    """How few units are enough to read the label?"""
    return _beside_controls(base, alt.X("k:O", title="Units, k", axis={"labelAngle": 0}))


TRANSFER = """SELECT * FROM (
        SELECT model, label, pool, method, metric, site, depth, corpus AS fitted,
            coalesce(test_corpus, corpus) AS scored, test_corpus NOTNULL AS is_transfer,
                avg(value) AS value
        FROM label_scores WHERE control = 'none' AND k ISNULL AND metric IN ('accuracy', 'r2')
            GROUP BY ALL
    ) QUALIFY bool_or(is_transfer) OVER (PARTITION BY model, label, pool, method, site)"""


@figure(
    "label_scores",
    command="residb probe-labels LABEL --test-on A,B",
    panels=("model", "label", "pool", "method", "site", "metric"),
    query=TRANSFER,
    answer=f"""SELECT model, label, pool, method, site, metric, min(value) AS worst,
            arg_min(fitted, value) AS fitted, arg_min(scored, value) AS scored
        FROM ({TRANSFER}) WHERE is_transfer GROUP BY model, label, pool, method, site, depth, metric
        ORDER BY model, label, depth""",
    says="It carries over worst from {fitted} to {scored}, where its {metric} is {worst:.2f}.",
)
def label_transfer(base: alt.Chart) -> Any:
    """Does a probe that was fitted on one corpus work on another?"""
    cells = base.encode(
        alt.X("scored:N", title="Scored on (by folds, on the diagonal)", axis={"labelAngle": -30}),
        alt.Y("fitted:N", title="Fitted on"),
    )
    shade = alt.Color(
        "value:Q", title=None, scale=alt.Scale(domain=[0, 1], scheme="blues", clamp=True)
    )
    ink = alt.when("datum.value > 0.6").then(alt.value("white")).otherwise(alt.value("black"))
    return cells.mark_rect().encode(shade) + cells.mark_text().encode(
        alt.Text("value:Q", format=".2f"), color=ink
    )
