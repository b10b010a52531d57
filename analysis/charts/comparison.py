"""Charts of what sets two models apart."""

from typing import Any

import altair as alt

from analysis.charts.theme import PALETTE
from analysis.experiment.figure import figure

PAIR = ("corpus", "model", "versus_model")
KEYS = ", ".join(PAIR)
COMMAND = "residb diff OTHER_MODEL"
OTHER, RANDOM = "the other model", "random changes as large"
WHICH = alt.Color(
    "which:N", title=None, scale=alt.Scale(domain=[OTHER, RANDOM], range=[PALETTE[0], PALETTE[-1]])
)


def _beside_random(column: str) -> str:
    return f"unnest(['{OTHER}', '{RANDOM}']) AS which, unnest([{column}, random_{column}]) AS value"


@figure(
    "diff_summary",
    command=COMMAND,
    panels=PAIR,
    query=f"""FROM (SELECT {KEYS}, subset, kl, low, high, {_beside_random("kl")} FROM diff_summary)
        WHERE value NOTNULL
        QUALIFY dense_rank() OVER (PARTITION BY {KEYS} ORDER BY kl DESC) <= 24""",
)
def diff_subsets(base: alt.Chart) -> Any:
    """On which kinds of text does the other model differ most?"""
    placed = base.encode(
        alt.Y("subset:N", title=None, sort=alt.EncodingSortField("kl", "max", order="descending"))
    )
    x = alt.X("low:Q", title="Mean KL divergence (nats), with a 95% interval")
    interval = placed.mark_rule(color=PALETTE[0]).encode(x, alt.X2("high:Q"))
    return interval + placed.mark_circle(size=50, opacity=1).encode(alt.X("value:Q"), WHICH)


@figure(
    "diff_depths",
    command=COMMAND,
    panels=(*PAIR, "measure"),
    apart=("measure",),
    query=f"""FROM (
            SELECT {KEYS}, depth, 'KL divergence of the logit lenses (nats)' AS measure,
                {_beside_random("kl")} FROM diff_depths
            UNION ALL SELECT {KEYS}, depth, 'distance, as a share of the residual',
                {_beside_random("distance")} FROM diff_depths
        ) WHERE value NOTNULL""",
    texts="""SELECT model_words(versus_model) AS against, depth::VARCHAR AS depth,
            array_to_string(raises, ' | ') AS "the mean difference promotes"
        FROM diff_depths WHERE raises NOTNULL
        QUALIFY (max(diff_depths.depth) OVER (PARTITION BY run) - diff_depths.depth)
            % greatest(1, max(diff_depths.depth) OVER (PARTITION BY run) // 5) = 0
        ORDER BY run, diff_depths.depth""",
    answer=f"""SELECT {KEYS}, depth, distance FROM diff_depths WHERE distance NOTNULL
        QUALIFY 1 = row_number() OVER (PARTITION BY {KEYS} ORDER BY distance DESC, depth)
        ORDER BY ALL""",
    says="The residuals are furthest apart at depth {depth}, by {distance:.2f} of their length.",
)
def diff_depths(base: alt.Chart) -> Any:
    """At which depth do the two models part?"""
    depth = alt.X("depth:Q", title="Depth", axis={"tickMinStep": 1, "format": "d"})
    return base.mark_line(point=True).encode(depth, alt.Y("value:Q", title=None), WHICH)


@figure(
    "token_shifts",
    command=COMMAND,
    panels=PAIR,
    query=f"""FROM (
            SELECT {KEYS}, rank, text, {_beside_random("shift")} FROM token_shifts WHERE rank <= 15
        ) WHERE value NOTNULL""",
    answer=f"""SELECT {KEYS}, max(shift) AS shift,
            string_agg('“' || text || '”', ', ' ORDER BY rank) AS first
        FROM token_shifts WHERE rank <= 3 GROUP BY ALL ORDER BY ALL""",
    says="The tokens that rise most are {first}, by up to {shift:.2f} nats on average.",
)
def token_shifts(base: alt.Chart) -> Any:
    """Which tokens does the other model raise most?"""
    return base.mark_circle(size=50, opacity=1).encode(
        alt.Y("text:N", title=None, sort=alt.EncodingSortField("rank", "min")),
        alt.X("value:Q", title="Mean rise in log-probability (grey: the token of that rank)"),
        WHICH,
    )


@figure(
    "diff_weights",
    command=COMMAND,
    panels=PAIR,
    query="""SELECT *, CASE kind WHEN 'mlp' THEN 'MLP' ELSE kind END AS part FROM diff_weights
        WHERE kind IN ('head', 'attention', 'mlp')""",
    answer=f"""SELECT {KEYS}, component, change FROM diff_weights
        WHERE kind IN ('head', 'attention', 'mlp')
        QUALIFY 1 = row_number() OVER (PARTITION BY {KEYS} ORDER BY change DESC, component)
        ORDER BY ALL""",
    says="The weights of {component} moved most, by {change:.1%} of their norm.",
)
def diff_weights(base: alt.Chart) -> Any:
    """Which heads' and MLPs' weights moved?"""
    return base.mark_circle(size=30, opacity=0.7).encode(
        alt.X("depth:Q", title="Block", axis={"tickMinStep": 1, "format": "d"}),
        alt.Y("change:Q", title="Change, as a share of the weights' norm"),
        alt.Color("part:N", title=None),
        tooltip=["component:N", "change:Q"],
    )
