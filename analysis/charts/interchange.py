"""Charts of swapped subspaces: where each method works, and what is read beside what is used."""

from typing import Any

import altair as alt

from analysis.charts.patching import heat_map
from analysis.charts.theme import PALETTE
from analysis.experiment.figure import figure

METHODS = ["whole", "das", "probe", "mean", "random"]
NAMED = f"""SELECT *, effect AS size,
        list_position({METHODS}, method) AS turn,
        method || if(max(rank) OVER (PARTITION BY run, method) > 1 AND method <> 'whole',
            ' of rank ' || max(rank) OVER (PARTITION BY run, method), '')
        || CASE control WHEN 'none' THEN '' WHEN 'arbitrary' THEN ', with unrelated answers'
            ELSE ', with random weights' END AS swapped,
        if(component LIKE 'residual:%', 'depth ' || depth, component) AS level
    FROM interchange_effects"""


@figure(
    "interchange_effects",
    command="residb interchange",
    panels=("corpus", "model", "label", "metric", "swapped"),
    query=f"""FROM ({NAMED}) WHERE control <> 'arbitrary' OR method = 'das'
        ORDER BY control <> 'none', turn""",
)
def interchange(base: alt.Chart) -> Any:
    """Do a few directions carry what the prompt and its counterfactual differ in?"""
    order = alt.EncodingSortField("place", "min")
    x = alt.X("span:N", sort=order, title="Where it is swapped", axis={"labelAngle": -35})
    y = alt.Y("level:N", sort=alt.EncodingSortField("depth", "min"), title=None)
    ends = [
        alt.Tooltip(f"{end}:Q", format=".3f") for end in ("effect", "low", "high", "selectivity")
    ]
    shades = alt.Scale(range=[PALETTE[0], "white", PALETTE[1]], domainMid=0, interpolate="rgb")
    key = ["Change in the metric", "by the swap"]
    return heat_map(base, x, y, "span:N", "component:N", *ends, key=key, shades=shades)


READ = f"FROM ({NAMED}) WHERE control = 'none' AND probe_accuracy NOTNULL"


@figure(
    "interchange_effects",
    command="residb interchange LABEL",
    panels=("corpus", "model", "label", "metric", "span", "question"),
    apart=("question",),
    query=f"""SELECT DISTINCT corpus, model, label, metric, span, component, depth, level,
            place AS panel_order, 'represented: the probe''s accuracy' AS question,
            'probe' AS swapped, list_position({METHODS}, 'probe') AS turn, probe_accuracy AS value,
            NULL AS low, NULL AS high, 0 AS lowest, 1 AS highest {READ}
        UNION ALL SELECT corpus, model, label, metric, span, component, depth, level, place,
            'used: the effect of a swap', swapped, turn, effect, low, high,
            min(least(low, effect, 0)) OVER study, max(greatest(high, effect, 0)) OVER study {READ}
        WINDOW study AS (PARTITION BY corpus, model, label, metric)""",
    answer=f"""SELECT corpus, model, label, metric, count(*) AS places,
            count(*) FILTER (probe_accuracy >= 0.9) AS readable,
            count(*) FILTER (probe_accuracy >= 0.9 AND abs(effect) >= strongest / 2) AS used
        FROM (
            SELECT *, max(abs(effect)) FILTER (method = 'whole')
                OVER (PARTITION BY corpus, model, label, metric) AS strongest {READ}
        ) WHERE method = 'probe' AND strongest NOTNULL GROUP BY ALL ORDER BY ALL""",
    says="The probe reads the label with an accuracy of 90% or more at {readable} of {places} "
    "places. At {used} of those, swapping its direction has at least half the largest effect of "
    "swapping a whole vector.",
)
def represented_and_used(base: alt.Chart) -> Any:
    """Where the label can be read, does the model use it?"""
    x = alt.X("level:N", sort=alt.EncodingSortField("depth", "min"), title=None)
    colour = alt.Color("swapped:N", title="Subspace", sort=alt.EncodingSortField("turn", "min"))
    placed = base.encode(x.axis(labelAngle=0, labelOverlap=True), colour)
    lines = placed.mark_line(point=True).encode(
        alt.Y("value:Q", title=None),
        tooltip=["swapped:N", "component:N", alt.Tooltip("value:Q", format=".3f")],
    )
    spread = placed.mark_rule().encode(alt.Y("low:Q", title=None), alt.Y2("high:Q"))
    # This unseen rule gives all the panels of one question the same axis.
    extent = base.mark_rule(opacity=0).encode(alt.Y("lowest:Q", title=None), alt.Y2("highest:Q"))
    return (extent + spread + lines).properties(width=300, height=110)
