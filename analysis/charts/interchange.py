"""Charts of swapped subspaces: where each method works, and what is read beside what is used."""

from typing import Any

import altair as alt

from analysis.charts.patching import WORSE_IF_HIGHER, heat_map
from analysis.experiment.figure import figure
from analysis.tasks.grouping import ENOUGH_CLUSTERS

METHODS = ["whole", "das", "probe", "mean", "random"]
NAMED = f"""SELECT *, if({WORSE_IF_HIGHER}, effect, -effect) AS size,
        list_position({METHODS}, method) AS turn,
        method || if(max(rank) OVER (PARTITION BY run, method) > 1 AND method <> 'whole',
            ' of rank ' || max(rank) OVER (PARTITION BY run, method), '')
        || CASE control WHEN 'none' THEN '' WHEN 'arbitrary' THEN ', with unrelated answers'
            ELSE ', with random weights' END AS swapped,
        if(component LIKE 'residual:%', 'depth ' || depth, component) AS level
    FROM interchange_effects"""
VERDICT = f"""CASE WHEN chosen_low ISNULL THEN 'There are too few prompts to judge by'
    WHEN chosen_low * chosen_high <= 0 AND groups < {ENOUGH_CLUSTERS}
        THEN format('The {{}} held-out groups of prompts are too few to tell', groups)
    WHEN chosen_low * chosen_high <= 0
        THEN 'Swapping ' || subject || ' does not clearly change the ' || metric
    WHEN method = 'whole' THEN 'Swapping the whole vector changes the ' || metric
    WHEN method IN ('probe', 'mean') AND effect * whole > 0 THEN format(
        'Swapping {{}} has {{:.0f}}% of the whole vector''s effect', subject, 100 * effect / whole)
    WHEN chosen_selectivity_low > 0
        THEN 'Swapping ' || subject || ' moves these answers more than unrelated ones'
    ELSE 'Swapping ' || subject || ' moves the answers, but not clearly more than unrelated ones'
    END"""
TRUST = """CASE WHEN method = 'das' AND chosen_selectivity_low > 0 THEN 0
    WHEN method IN ('probe', 'mean') THEN 1 WHEN method = 'das' THEN 2 WHEN method = 'whole' THEN 3
    ELSE 4 END"""
"""The order of the answers. A trained subspace leads only if it has passed its control."""
SUBJECT = """CASE method WHEN 'whole' THEN 'the whole vector' WHEN 'das' THEN 'a trained subspace'
    WHEN 'probe' THEN 'the probe''s subspace' WHEN 'mean' THEN 'the difference of means'
    ELSE 'a random subspace' END"""


@figure(
    "interchange_effects",
    command="residb interchange",
    panels=("corpus", "model", "label", "metric", "swapped"),
    query=f"""FROM ({NAMED}) WHERE control <> 'arbitrary' OR method = 'das'
        ORDER BY control <> 'none', turn""",
    answer=f"""SELECT * RENAME (span AS place_name), {SUBJECT} AS subject, {VERDICT} AS verdict,
            method AS swapped, if(method = 'das', abs(effect) - selectivity, NULL) AS unrelated,
            if(component LIKE 'residual:%', 'depth ' || component[10:], component) AS level_name,
            if(method = 'whole', NULL, whole) AS of_whole
        FROM interchange_best WHERE control = 'none'
        ORDER BY corpus, model, label, metric, {TRUST}, abs(effect) DESC, rank""",
    says="{verdict}. The largest effect of {subject} is {effect:.2f}, at {level_name} and "
    "{place_name} ([[95% interval {chosen_low:.2f} to {chosen_high:.2f}, which allows for choosing "
    "it, ]]n = {n}).[[ Swapping the whole vector there gives {of_whole:.2f}.]][[ Trained on "
    "unrelated answers, it moves those by {unrelated:.2f}.]]",
    is_finding=True,
    gist="{verdict}. After the swap, the foil wins in {flipped:.0%} of the prompts.",
)
def interchange(base: alt.Chart) -> Any:
    """Do a few directions carry what the prompt and its counterfactual differ in?"""
    order = alt.EncodingSortField("place", "min")
    x = alt.X("span:N", sort=order, title="Where it is swapped", axis={"labelAngle": -35})
    y = alt.Y("level:N", sort=alt.EncodingSortField("depth", "min"), title=None)
    ends = [
        alt.Tooltip(f"{end}:Q", format=".3f") for end in ("effect", "low", "high", "selectivity")
    ]
    return heat_map(
        base, x, y, "span:N", "component:N", *ends, key=["Shift towards the", "counterfactual"]
    )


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
            min(least(low, effect, 0)) OVER own, max(greatest(high, effect, 0)) OVER own {READ}
        WINDOW own AS (PARTITION BY corpus, model, label, metric)""",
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
