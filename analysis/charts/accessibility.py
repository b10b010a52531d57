"""Charts of probe scores."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, LOG, SHARE
from analysis.experiment.figure import figure

CONTROLS = ["none", "additive", "random-weights", "depth-0", "shuffled"]
CONTROL_LABEL = "datum.label == 'none' ? 'the model' : datum.label"
CONTROL = alt.Color(
    "control:N", sort=CONTROLS, legend=alt.Legend(title=None, labelExpr=CONTROL_LABEL)
)
NEGATIVES = alt.StrokeDash("negatives:N", title="Negatives", sort=["matched", "mined"])
THINNED = """QUALIFY rank IN (1, width + 1, max(rank) OVER curve)
    OR rank % (1 + max(rank) OVER curve // 300) = 0"""
CURVE = (
    "WINDOW curve AS (PARTITION BY corpus, model, kind, site, context, negatives, control, metric)"
)
MARKS = """max(rank) OVER curve < 30 AS short, rank = width + 1 AND 1 = row_number() OVER (
    PARTITION BY corpus, model, kind, context, metric, site, rank ORDER BY control) AS edge"""
PLACE = "if(site LIKE '%hook_resid_p%', 'depth ' || depth, site) AS place"


def _curves(base: alt.Chart, score: str, color: alt.Color) -> Any:
    rank = alt.X("rank:Q", title="Features, from the best score down", scale={"nice": False})
    lines = base.encode(rank, alt.Y("score:Q", scale=SHARE, title=[score, "(dotted: 0.9)"]), color)
    alone = lines.transform_filter("datum.short")
    edge = (
        base.transform_filter("datum.edge")
        .transform_calculate(limit="datum.width + 1", label="'d + 1 = ' + (datum.width + 1)")
        .encode(alt.X("limit:Q"))
    )
    label = edge.mark_text(align="right", dx=-4, dy=-8, color=GREY)
    return alt.layer(
        base.mark_rule(color=GREY, strokeDash=[2, 3]).encode(y=alt.datum(0.9)),
        lines.mark_line().encode(NEGATIVES),
        alone.mark_circle(),
        edge.mark_rule(color=GREY),
        label.encode(text="label:N", y=alt.value("height")),
    )


@figure(
    "probe_summary",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "negatives"),
    query=f"""SELECT *, {PLACE}, coalesce(format('{{:.2f}}', f1), 'not run') AS note,
            coalesce(high, f1, 0) AS top
        FROM (SELECT DISTINCT corpus, model, kind, context, negatives, site, depth
            FROM probe_summary)
        JOIN (SELECT DISTINCT corpus, model, control FROM probe_summary) USING (corpus, model)
        LEFT JOIN probe_summary
            USING (corpus, model, kind, context, negatives, site, depth, control)""",
)
def probe_depth(base: alt.Chart) -> Any:
    """How well can the bigrams, or other features, be read from the model?"""
    placed = base.encode(
        alt.X(
            "place:N",
            title=None,
            sort=alt.EncodingSortField("depth", op="min"),
            axis={"labelAngle": 0},
        ),
        alt.XOffset("control:N", sort=CONTROLS),
    )
    y = alt.Y("f1:Q", scale=SHARE, title="Mean F1, with a 95% interval")
    spread = placed.mark_rule(color="black").encode(y="low:Q", y2="high:Q")
    # Upright notes are no wider than their bars, however narrow the chart is.
    upright = placed.mark_text(angle=270, align="left", dx=3, fontSize=10, color=GREY)
    notes = upright.encode(y="top:Q", text="note:N")
    return placed.mark_bar().encode(y, CONTROL) + spread + notes


@figure(
    "rank_performance",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "metric"),
    query=f"""SELECT *, {PLACE}, {MARKS}
        FROM rank_performance WHERE control = 'none' {CURVE} {THINNED}""",
    answer="""SELECT *, counted <= d AS unanswered,
            if(unanswered, format('{:,} features cannot answer a question about {:,} dimensions',
                counted, d), NULL) AS caution
        FROM superposition WHERE metric = 'f1' AND threshold = 0.9 AND control = 'none'
        ORDER BY corpus, model, site, context, negatives""",
    says="Of {counted} features, {d_prime} reach an F1 of 0.9 in {d} dimensions.[[ {caution}.]]"
    "[[ The F1 at rank d + 1 is {score_at_d_plus_1:.3f}, and d′/d is {ratio:.2f}.]]",
)
def rank_performance(base: alt.Chart) -> Any:
    """Are more bigrams read out than the residual stream has dimensions?"""
    return _curves(base, "Score at natural frequency", alt.Color("place:N", title=None))


@figure(
    "rank_performance",
    command="residb probe --controls all",
    panels=("corpus", "model", "kind", "site", "context"),
    query=f"""SELECT *, {MARKS} FROM (
            FROM rank_performance WHERE metric = 'f1'
            QUALIFY bool_or(control <> 'none') OVER (PARTITION BY corpus, model, site, context)
        ) {CURVE} {THINNED}""",
    answer="""SELECT c.*, m.d_prime AS in_model
        FROM superposition c JOIN superposition m
            USING (corpus, model, site, context, negatives, kind, metric, threshold)
        WHERE metric = 'f1' AND threshold = 0.9 AND c.control <> 'none' AND m.control = 'none'
        ORDER BY ALL""",
    says="With the {control} control, {d_prime} of {counted} features reach an F1 of 0.9, "
    "against {in_model} in the model.",
)
def controls(base: alt.Chart) -> Any:
    """Do codes that hold no learned bigram feature score as well?"""
    return _curves(base, "F1 at natural frequency", CONTROL)


@figure(
    "superposition",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "negatives"),
    query=f"""SELECT *, {PLACE}, place || if(control = 'none', '', ', ' || control) AS label,
            d_prime || ' of ' || counted AS note
        FROM superposition WHERE metric = 'f1' AND threshold = 0.9""",
    answer="""SELECT *, counted <= d AS unanswered,
            if(control = 'none', 'The model', 'The ' || control || ' control') AS reader,
            if(unanswered, 'With so few features, it could not exceed 1', NULL) AS caution
        FROM superposition WHERE metric = 'f1' AND threshold = 0.9 ORDER BY ALL""",
    says="{reader} holds {ratio:.2f} features per dimension: {d_prime} of {counted}, in {d} "
    "dimensions.[[ {caution}.]]",
)
def superposition(base: alt.Chart) -> Any:
    """How many features per dimension reach an F1 of 0.9, in the model and in the controls?"""
    x = alt.X("ratio:Q", title="Features per dimension, d′/d")
    bars = base.encode(x, alt.Y("label:N", title=None))
    notes = bars.mark_text(align="left", dx=4, color="black").encode(text="note:N")
    one = base.mark_rule(color=GREY, strokeDash=[4, 3]).encode(x=alt.datum(1))
    return bars.mark_bar().encode(CONTROL) + one + notes


@figure(
    "score_by_frequency",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "negatives"),
    query=f"SELECT *, {PLACE} FROM score_by_frequency",
    answer="""SELECT DISTINCT corpus, model, site, context, negatives, kind, spearman, p_value, n,
            mixed
        FROM score_by_frequency ORDER BY ALL""",
    says="F1 and how often a feature occurs have {correlation}.",
)
def score_frequency(base: alt.Chart) -> Any:
    """Are frequent features read out better?"""
    placed = base.encode(
        alt.X("count_from:Q", scale=LOG, title="Occurrences (lower edge of the bin)"),
        alt.Color("place:N", title=None),
    )
    y = {"scale": SHARE, "title": ["F1 at natural frequency:", "median and quartiles"]}
    band = placed.mark_area(opacity=0.15).encode(alt.Y("f1_q1:Q", **y), alt.Y2("f1_q3:Q"))  # type: ignore[arg-type]
    medians = placed.encode(alt.Y("f1_median:Q", **y))  # type: ignore[arg-type]
    # Hollow marks of different shapes and sizes all show where the medians are equal.
    size = alt.Size("place:N", scale=alt.Scale(range=[30, 150]), title=None)
    marks = medians.mark_point(opacity=1).encode(alt.Shape("place:N", title=None), size)
    return (
        band
        + medians.mark_line(strokeWidth=1.5).encode(alt.StrokeDash("place:N", legend=None))
        + marks
    )
