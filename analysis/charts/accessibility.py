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
MARKS = """max(rank) OVER curve < 30 AS short, 1 = row_number() OVER (
    PARTITION BY corpus, model, kind, context, metric, site ORDER BY rank) AS edge"""
PLACE = "if(site LIKE '%hook_resid_p%', 'depth ' || depth, site) AS place"


def _curves(base: alt.Chart, score: str, color: alt.Color) -> Any:
    rank = alt.X("rank:Q", title="Features, from the best score down")
    lines = base.encode(rank, alt.Y("score:Q", scale=SHARE, title=score), color)
    alone = lines.transform_filter("datum.short")
    edge = (
        base.transform_filter("datum.edge")
        .transform_calculate(limit="datum.width + 1", label="'d + 1 = ' + (datum.width + 1)")
        .encode(alt.X("limit:Q"))
    )
    label = edge.mark_text(align="right", dx=-4, dy=-8, color=GREY)
    return alt.layer(
        lines.mark_line().encode(NEGATIVES),
        alone.mark_circle(),
        edge.mark_rule(color=GREY),
        label.encode(text="label:N", y=alt.value("height")),
    )


@figure(
    "rank_performance",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "metric"),
    query=f"""SELECT *, {PLACE}, {MARKS}
        FROM rank_performance WHERE control = 'none' {CURVE} {THINNED}""",
    answer="""FROM superposition WHERE metric = 'f1' AND threshold = 0.9 AND control = 'none'
        ORDER BY corpus, model, site, context, negatives""",
    says="{d_prime} of {counted} features reach an F1 of 0.9 in {d} dimensions, so d′/d is "
    "{ratio:.2f}. F1 at rank d + 1 is {score_at_d_plus_1:.3f}.",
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
    says="Under the {control} control, {d_prime} of {counted} features reach an F1 of 0.9. In "
    "the model, {in_model} do.",
)
def controls(base: alt.Chart) -> Any:
    """Do codes that hold no learned bigram feature score as well?"""
    return _curves(base, "F1 at natural frequency", CONTROL)


@figure(
    "superposition",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "negatives"),
    query=f"""SELECT *, {PLACE}, place || if(control = 'none', '', ', ' || control) AS label,
            format('{{}}+{{}} tokens, rank {{:.0f}}', first_tokens, second_tokens, effective_rank)
                AS note
        FROM superposition WHERE metric = 'f1' AND threshold = 0.9""",
    answer="""SELECT *, if(control = 'none', 'The model', 'The ' || control || ' control') AS reader
        FROM superposition WHERE metric = 'f1' AND threshold = 0.9 ORDER BY ALL""",
    says="{reader} holds {ratio:.2f} features per dimension ({d_prime} of {counted}), with "
    "{first_tokens} first and {second_tokens} second tokens.",
)
def superposition(base: alt.Chart) -> Any:
    """How many features per dimension reach an F1 of 0.9, in the model and in the controls?"""
    title = ["d′ / d", "In each bar: distinct first + second tokens, effective rank"]
    bars = base.encode(alt.X("ratio:Q", title=title), alt.Y("label:N", title=None))
    notes = bars.mark_text(align="left", dx=4, color="black").encode(x=alt.value(0), text="note:N")
    one = base.mark_rule(color=GREY, strokeDash=[4, 3]).encode(x=alt.datum(1))
    return bars.mark_bar(opacity=0.45).encode(CONTROL) + one + notes


@figure(
    "score_by_frequency",
    command="residb probe",
    panels=("corpus", "model", "kind", "context", "negatives"),
    query=f"SELECT *, {PLACE} FROM score_by_frequency",
    answer="""SELECT DISTINCT corpus, model, site, context, negatives, kind, spearman, p_value, n,
            mixed
        FROM score_by_frequency ORDER BY ALL""",
    says="Spearman's correlation of F1 with the count is {spearman:.3f} (p = {p_value:.2g}, n = "
    "{n}).",
)
def score_frequency(base: alt.Chart) -> Any:
    """Are frequent features read out better?"""
    placed = base.encode(
        alt.X("count_from:Q", scale=LOG, title="Occurrences (lower edge of the bin)"),
        alt.Color("place:N", title=None),
    )
    y = {"scale": SHARE, "title": "F1 at natural frequency: median and quartiles"}
    band = placed.mark_area(opacity=0.15).encode(alt.Y("f1_q1:Q", **y), alt.Y2("f1_q3:Q"))  # type: ignore[arg-type]
    return band + placed.mark_line(point=True).encode(alt.Y("f1_median:Q", **y))  # type: ignore[arg-type]
