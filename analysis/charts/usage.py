"""Charts of the causal experiments."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, LOG, PALETTE, SHARE
from analysis.experiment.figure import figure

KINDS = ["logreg", "xmeanpos", "latvec", "latvec2", "other", "random", "pair", "direction"]
KIND = alt.Color("vector_kind:N", sort=KINDS, title="Vector")
VECTOR = """CASE vector_kind WHEN 'logreg' THEN 'a feature''s own probe direction'
    WHEN 'other' THEN 'another feature''s direction' WHEN 'pair' THEN 'a bigram''s own code'
    WHEN 'direction' THEN 'the direction'
    WHEN 'random' THEN 'a random vector' ELSE 'the ' || vector_kind || ' vector' END AS vector"""
CONDITION = alt.Color("condition:N", sort=["intact", "erased"], title=None)
WHOLE = alt.Axis(tickMinStep=1, labelExpr="datum.value % 1 ? '' : datum.value")
READ_DEPTH = alt.X("read_depth:Q", title="Depth read", axis=WHOLE, scale=alt.Scale(zero=False))
PLACE = ("corpus", "model", "site")
LENSES = (*PLACE, "negatives", "targets", "level")
ADDITIONS = ("corpus", "model", "site", "negatives", "targets", "norm", "n")
WITH_N = """SELECT *,
    max(features) OVER (PARTITION BY corpus, model, site, negatives, targets, norm) AS n
    FROM addition_summary"""


@figure(
    "addition_summary",
    command="residb usage addition",
    panels=ADDITIONS,
    query=f"""UNPIVOT ({WITH_N}) ON
            logprob_up AS "log-probability up", rank_down AS "rank down",
            logprob_up_vs_random AS "log-probability above random",
            rank_down_vs_random AS "rank below random"
        INTO NAME outcome VALUE share""",
    answer=f"""SELECT *, {VECTOR} FROM addition_summary
        WHERE vector_kind IN ('logreg', 'direction', 'pair', 'other', 'random') ORDER BY ALL""",
    says="Adding {vector} makes the next token likelier for {logprob_up:.0%} of {features} "
    "features, and does more than random vectors for {logprob_up_vs_random:.0%}.",
)
def addition(base: alt.Chart) -> Any:
    """Does adding a feature's direction make its next token likelier?"""
    order = ["log-probability up", "rank down", "log-probability above random"]
    bars = base.mark_bar().encode(
        alt.X("share:Q", scale=SHARE, title="Share of the features"),
        alt.Y("outcome:N", sort=order, title=None),
        alt.YOffset("vector_kind:N", sort=KINDS),
        KIND,
    )
    return bars + base.mark_rule(color=GREY, strokeDash=[4, 3]).encode(x=alt.datum(0.5))


@figure(
    "addition_summary",
    command="residb usage addition",
    panels=ADDITIONS,
    query=f"FROM ({WITH_N}) WHERE vector_kind <> 'random'",
)
def addition_gain(base: alt.Chart) -> Any:
    """By how much does an added vector raise the next token's log-probability?"""
    rows = base.encode(alt.Y("vector_kind:N", sort=KINDS, title=None), KIND)
    title = "Gain over random vectors (nats), with a 95% interval"
    spread = rows.mark_rule(strokeWidth=2).encode(
        alt.X("gain_vs_random_low:Q", title=title), alt.X2("gain_vs_random_high:Q")
    )
    zero = base.mark_rule(color=GREY).encode(x=alt.datum(0))
    return spread + rows.mark_circle(size=70, opacity=1).encode(alt.X("gain_vs_random:Q")) + zero


@figure(
    "addition_sweep",
    command="residb usage addition --sweep",
    apart=("measure",),
    panels=("corpus", "model", "site", "negatives", "targets", "path_text", "measure"),
    query="""UNPIVOT (
            SELECT *, text || '→' || target_text AS path_text, log10(rank) AS log_rank
            FROM addition_sweep QUALIFY dense_rank() OVER (PARTITION BY run ORDER BY feature) <= 4
        ) ON logprob AS "mean log-probability", log_rank AS "log10 of median rank"
        INTO NAME measure VALUE value""",
    answer="""SELECT corpus, model, site, negatives, targets, text, vector_kind,
            arg_max(norm, logprob) AS best, max(logprob) - arg_min(logprob, norm) AS gain
        FROM addition_sweep WHERE vector_kind IN ('logreg', 'random')
        GROUP BY ALL ORDER BY ALL""",
    says="For {text}, the {vector_kind} vector gains most, {gain:.2f} nats, at a norm of {best}.",
)
def addition_sweep(base: alt.Chart) -> Any:
    """How does the next token respond as the added vector grows?"""
    return base.mark_line(point=True).encode(
        alt.X("norm:Q", title="Norm of the added vector"),
        alt.Y("value:Q", title="The panel's measure", scale=alt.Scale(zero=False)),
        KIND,
    )


@figure(
    "erasure_curve",
    command="residb usage erasure --curve",
    panels=PLACE,
    query="""FROM (
            SELECT *, count(*) OVER (PARTITION BY run, feature) AS points FROM erasure_curve
        ) QUALIFY dense_rank() OVER (
            PARTITION BY corpus, model, site ORDER BY points DESC, feature) <= 8""",
    answer="""SELECT corpus, model, site, count(*) AS n, median(eraser_rows) AS rows,
            avg(intact_f1) AS intact, avg(validation_f1) AS erased, bool_or(mixed) AS mixed
        FROM erasure_scores GROUP BY ALL ORDER BY ALL""",
    says="With a median of {rows:,.0f} eraser rows, a retrained probe's mean F1 goes from "
    "{intact:.2f} to {erased:.2f} (n = {n}).",
)
def erasure(base: alt.Chart) -> Any:
    """How many rows does an eraser need before a retrained probe finds nothing?"""
    colour = alt.Color("text:N", title="Feature")
    title = ["Validation F1 of the retrained probe", "(dashed: with no eraser)"]
    curves = (
        base.transform_filter("datum.eraser_rows > 0")
        .mark_line(point=True)
        .encode(
            alt.X("eraser_rows:Q", scale=LOG, title="Rows that the eraser was fitted on"),
            alt.Y("validation_f1:Q", scale=SHARE, title=title),
            colour,
        )
    )
    intact = base.transform_filter("datum.eraser_rows == 0").mark_rule(strokeDash=[4, 3])
    return curves + intact.encode(alt.Y("validation_f1:Q"), colour)


@figure(
    "recovery_summary",
    command="residb usage recovery",
    panels=(*PLACE, "eval_set"),
    query="FROM recovery_summary WHERE NOT in_mlp",
    answer="""FROM recovery_summary WHERE eval_set = 'natural' AND read_depth = depth + 1
        ORDER BY ALL""",
    says="One depth on, mean F1 at natural frequency is {mean_f1:.2f} when {condition} (n = {n}).",
)
def recovery(base: alt.Chart) -> Any:
    """After erasure, can the feature be read out again at later depths?"""
    ablated = alt.when("datum.condition == 'erased, attention ablated'")
    return base.mark_line(point=True).encode(
        READ_DEPTH,
        alt.Y("mean_f1:Q", scale=SHARE, title="Mean F1"),
        CONDITION,
        # Wider, so that it shows where the line for plain erasure covers it.
        strokeWidth=ablated.then(alt.value(5)).otherwise(alt.value(2)),
    )


@figure(
    "recovery",
    command="residb usage recovery",
    panels=PLACE,
    query="""FROM recovery WHERE read_depth = depth + 1 AND eval_set = 'natural'
        AND rank IS NOT NULL AND f1 IS NOT NULL""",
    answer="""WITH pairs AS (
            SELECT struct_pack(corpus, model, site, mixed) AS study, -rank AS x, f1 AS y,
                [a, b] AS clusters
            FROM recovery
            WHERE read_depth = depth + 1 AND eval_set = 'natural' AND condition = 'erased'
        ) FROM spearman_by('pairs') ORDER BY ALL""",
    says="The recovered F1 and how often a bigram occurs have {correlation}.",
)
def recovery_rank(base: alt.Chart) -> Any:
    """Do frequent bigrams recover better?"""
    title = "F1 at natural frequency, one depth on"
    return base.mark_circle(size=40, opacity=0.8).encode(
        alt.X("rank:Q", title="Rank by count; commoner to the right", scale={"reverse": True}),
        alt.Y("f1:Q", scale=SHARE, title=title),
        CONDITION,
    )


@figure(
    "recovery_summary",
    command="residb usage recovery",
    panels=(*PLACE, "eval_set"),
    query="""SELECT *, regexp_replace(read_site, '^blocks.[0-9]+.', '') AS hook
        FROM recovery_summary WHERE read_depth = depth AND condition IN ('intact', 'erased')""",
    answer="""FROM recovery_summary WHERE eval_set = 'probing' AND read_site LIKE '%mlp.hook_post'
        AND condition IN ('intact', 'erased') ORDER BY ALL""",
    says="In the neurons, the median F1 on the probing set is {median_f1:.2f} when {condition} "
    "(n = {n}).",
)
def recovery_mlp(base: alt.Chart) -> Any:
    """Does the next MLP bring an erased feature back?"""
    order = ["hook_resid_pre", "ln2.hook_normalized", "mlp.hook_pre", "mlp.hook_post"]
    rows = base.encode(
        alt.Y("hook:N", sort=order, title=None), alt.YOffset("condition:N"), CONDITION
    )
    x = alt.X("f1_q1:Q", scale=SHARE, title="F1: median and quartiles")
    spread = rows.mark_rule(strokeWidth=2).encode(x, alt.X2("f1_q3:Q"))
    return spread + rows.mark_circle(size=70, opacity=1).encode(alt.X("median_f1:Q"))


@figure(
    "lens_quality",
    command="residb usage lens",
    panels=("corpus", "model"),
    query="""UNPIVOT lens_quality ON tuned_kl AS "tuned lens", logit_kl AS "logit lens"
        INTO NAME lens VALUE kl""",
    answer="FROM lens_quality ORDER BY ALL",
    says="At depth {depth}, KL is {tuned_kl:.2f} for the tuned lens and {logit_kl:.2f} for the "
    "logit lens ({positions} positions).",
)
def lens_quality(base: alt.Chart) -> Any:
    """How well does each lens foresee the model's prediction?"""
    return base.mark_line(point=True).encode(
        alt.X("depth:Q", title="Depth", axis=WHOLE),
        alt.Y("kl:Q", title="Held-out KL (nats)"),
        alt.Color("lens:N", sort=["tuned lens"], title=None),
    )


@figure(
    "lens_effects",
    command="residb usage lens",
    panels=(*LENSES, "path_text"),
    query="""UNPIVOT (
            SELECT *, text || '→' || target_text AS path_text FROM lens_effects
            QUALIFY dense_rank() OVER (PARTITION BY run ORDER BY feature) <= 4
        ) ON positive AS positives, negative AS "2-negatives", intervened
        INTO NAME windows VALUE logprob""",
    answer="FROM lens_summary QUALIFY read_depth = max(read_depth) OVER (PARTITION BY model)",
    says="At the output, positives are {delta_positive:.2f} nats above 2-negatives, and the "
    "intervention adds {delta_intervened:.2f} (n = {n}).",
)
def lens_trajectories(base: alt.Chart) -> Any:
    """Does setting the component move 2-negatives onto the positives' trajectory?"""
    return base.mark_line(point=True).encode(
        READ_DEPTH,
        alt.Y("logprob:Q", title="Mean log-probability", scale=alt.Scale(zero=False)),
        alt.Color("windows:N", sort=["positives", "intervened"], title=None),
    )


@figure(
    "lens_summary",
    command="residb usage lens",
    panels=LENSES,
    answer="FROM lens_summary ORDER BY ALL",
    says="At depth {read_depth}, the ratio is above 0 for {ratio_above_0:.0%} of {n} features, "
    "with a median of {median_ratio:.2f}"
    "[[ (95% interval {median_low:.2f} to {median_high:.2f})]].",
)
def lens_ratio(base: alt.Chart) -> Any:
    """How much of the gap between 2-negatives and positives does the intervention close?"""
    title = ["Effect ratio: median, interval and quartiles", "(in per cent: the share above 0)"]
    band = base.mark_area(opacity=0.15).encode(
        alt.Y("ratio_q1:Q", title=title), alt.Y2("ratio_q3:Q")
    )
    spread = base.mark_rule().encode(alt.Y("median_low:Q"), alt.Y2("median_high:Q"))
    medians = base.encode(alt.Y("median_ratio:Q"))
    shares = medians.mark_text(dx=4, dy=-8, align="left", color=GREY).encode(
        alt.Text("ratio_above_0:Q", format=".0%")
    )
    depth = alt.X(
        "read_depth:Q",
        title="Depth read (the last is the real output)",
        axis=WHOLE,
        scale=alt.Scale(zero=False),
    )
    return (band + spread + medians.mark_line(point=True) + shares).encode(depth)


@figure(
    "loss_effects",
    command="residb usage loss",
    panels=PLACE,
    query="""FROM loss_effects
        QUALIFY row_number() OVER (PARTITION BY corpus, model, site ORDER BY change DESC) <= 15
        ORDER BY change DESC""",
)
def loss(base: alt.Chart) -> Any:
    """Whose erasure costs the model most?"""
    title = [
        "Change in loss (nats per token), with a 95% interval",
        "Cross: a random edit as large",
    ]
    rows = base.encode(alt.Y("text:N", sort=None, title=None))
    spread = rows.mark_rule(color=GREY).encode(
        alt.X("change_low:Q", title=title), alt.X2("change_high:Q")
    )
    random = rows.mark_point(shape="cross", color=PALETTE[1], filled=True).encode(
        x="random_change:Q"
    )
    return spread + rows.mark_circle(size=60, opacity=1).encode(x="change:Q") + random


@figure(
    "loss_effects",
    command="residb usage loss",
    panels=("corpus", "model", "positions_of"),
    query="""UNPIVOT loss_effects
        ON own_change AS "at the feature's own positions", other_change AS "at all others"
        INTO NAME positions_of VALUE nats""",
    answer="""SELECT corpus, model, site, count(own_change) AS n, median(own_change) AS own,
            median(other_change) AS other, bool_or(mixed) AS mixed
        FROM loss_effects GROUP BY ALL ORDER BY ALL""",
    says="The median cost is[[ {own} nats at the feature's own positions (n = {n}) and]] {other} "
    "nats where the feature is absent.",
)
def loss_depth(base: alt.Chart) -> Any:
    """At which depths, and at which positions, does erasure cost most?"""
    return base.mark_line(point=True, opacity=0.4, strokeWidth=1).encode(
        alt.X(
            "depth:O", title="Depth of the erasure; a line for each feature", axis={"labelAngle": 0}
        ),
        alt.Y("nats:Q", title="Change in loss (nats per token)"),
        alt.Detail("feature:N"),
        tooltip=["text:N"],
    )
