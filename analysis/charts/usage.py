"""Charts of the causal experiments."""

from typing import Any

import altair as alt

from analysis.charts.figure import GREY, SHARE, figure

KINDS = ["logreg", "xmeanpos", "latvec", "latvec2", "other", "random"]
KIND = alt.Color("vector_kind:N", scale=alt.Scale(domain=KINDS), title="Vector")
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
    answer="""SELECT corpus, model, depth, negatives, targets, norm, vector_kind, features,
            logprob_up, rank_down, logprob_up_vs_random, rank_down_vs_random
        FROM addition_summary ORDER BY ALL""",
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
    query=WITH_N,
)
def addition_gain(base: alt.Chart) -> Any:
    """By how much does an added vector raise the next token's log-probability?"""
    rows = base.encode(alt.Y("vector_kind:N", sort=KINDS, title=None), KIND)
    title = "Mean gain in nats, with a 95% interval"
    spread = rows.mark_rule(strokeWidth=2).encode(
        alt.X("gain_low:Q", title=title), alt.X2("gain_high:Q")
    )
    zero = base.mark_rule(color=GREY).encode(x=alt.datum(0))
    return spread + rows.mark_circle(size=70, opacity=1).encode(alt.X("gain:Q")) + zero


@figure(
    "addition_sweep",
    command="residb usage addition --sweep",
    panels=("corpus", "model", "site", "negatives", "targets", "path_text", "measure"),
    query="""UNPIVOT (
            SELECT *, text || '→' || target_text AS path_text, log10(rank) AS log_rank
            FROM addition_sweep QUALIFY dense_rank() OVER (PARTITION BY run ORDER BY feature) <= 4
        ) ON logprob AS "mean log-probability", log_rank AS "log10 of median rank"
        INTO NAME measure VALUE value""",
)
def addition_sweep(base: alt.Chart) -> Any:
    """How does the next token respond as the added vector grows?"""
    return base.mark_line(point=True).encode(
        alt.X("norm:Q", title="Norm of the added vector"),
        alt.Y("value:Q", title="The panel's measure", scale=alt.Scale(zero=False)),
        KIND,
    )
