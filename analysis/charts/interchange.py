"""Charts of swapped subspaces: where each method works, and what is read beside what is used."""

from typing import Any

import altair as alt

from analysis.charts.patching import heat_map
from analysis.charts.theme import GREY
from analysis.experiment.figure import figure

METHODS = ["whole", "das", "probe", "mean", "random"]
NAMED = f"""SELECT *, effect AS size, list_position({METHODS}, method) AS turn,
        method || if(max(rank) OVER (PARTITION BY run, method) > 1 AND method <> 'whole',
            ' of rank ' || max(rank) OVER (PARTITION BY run, method), '')
        || CASE control WHEN 'none' THEN '' WHEN 'arbitrary' THEN ', with unrelated answers'
            ELSE ', with random weights' END AS swapped,
        if(component LIKE 'residual:%', 'depth ' || depth, component) AS level
    FROM interchange_effects"""
VERDICT = """CASE WHEN low ISNULL THEN 'There are too few prompts to judge by'
    WHEN low * high <= 0 THEN 'No swap clearly changes the ' || metric
    WHEN method = 'whole' THEN 'Swapping the whole vector changes the ' || metric
    WHEN selectivity_low > 0 THEN 'The subspace moves these answers more than unrelated ones'
    ELSE 'The subspace moves the answers, but not clearly more than unrelated ones' END"""


@figure(
    "interchange_effects",
    command="residb interchange",
    panels=("corpus", "model", "metric", "swapped"),
    query=f"""FROM ({NAMED}) WHERE control <> 'arbitrary' OR method = 'das'
        ORDER BY control <> 'none', turn""",
    answer=f"""SELECT * RENAME (span AS place_name), {VERDICT} AS verdict, method AS swapped,
            if(component LIKE 'residual:%', 'depth ' || component[10:], component) AS level_name,
            if(method = 'whole', NULL, whole) AS of_whole
        FROM interchange_best WHERE control = 'none'
        ORDER BY corpus, model, metric, method <> 'das', list_position({METHODS}, method), rank""",
    says="{verdict}. Its largest effect is {effect:.2f}, at {level_name} and {place_name} "
    "([[95% interval {low:.2f} to {high:.2f}, which allows for choosing it, ]]n = {n}).[[ Swapping "
    "the whole vector there gives {of_whole:.2f}.]]",
    is_finding=True,
)
def interchange(base: alt.Chart) -> Any:
    """Do a few directions carry what the prompt and its counterfactual differ in?"""
    order = alt.EncodingSortField("place", "min")
    x = alt.X("span:N", sort=order, title="Where it is swapped", axis={"labelAngle": -35})
    y = alt.Y("level:N", sort=alt.EncodingSortField("depth", "min", "descending"), title=None)
    ends = [alt.Tooltip(f"{end}:Q", format=".3f") for end in ("low", "high", "selectivity")]
    return heat_map(base, x, y, "span:N", "component:N", *ends, key="Effect")


READ = f"FROM ({NAMED}) WHERE control = 'none' AND probe_accuracy NOTNULL"


@figure(
    "interchange_effects",
    command="residb interchange LABEL",
    panels=("corpus", "model", "metric"),
    apart=("metric",),
    query=f"SELECT *, 'Effect on the ' || metric AS y_title {READ} ORDER BY turn",
    answer=f"""SELECT corpus, model, metric, count(*) AS places,
            count(*) FILTER (probe_accuracy >= 0.9) AS readable,
            count(*) FILTER (probe_accuracy >= 0.9 AND abs(effect) >= strongest / 2) AS used
        FROM (
            SELECT *, max(abs(effect)) FILTER (method = 'whole')
                OVER (PARTITION BY corpus, model, metric) AS strongest {READ}
        ) WHERE method = 'probe' AND strongest NOTNULL GROUP BY ALL ORDER BY ALL""",
    says="The probe reads the label with an accuracy of 90% or more at {readable} of {places} "
    "places. At {used} of those, swapping its direction has at least half the largest effect of "
    "swapping a whole vector.",
)
def represented_and_used(base: alt.Chart) -> Any:
    """Where the label can be read, does the model use it?"""
    title = "Represented: the probe's accuracy at a span and depth"
    x = alt.X("probe_accuracy:Q", title=title, scale=alt.Scale(zero=False, padding=10))
    order = alt.EncodingSortField("turn", "min")
    placed = base.encode(x, alt.Color("swapped:N", title="Used: what is swapped", sort=order))
    spread = placed.mark_rule(opacity=0.4).encode(alt.Y("low:Q"), alt.Y2("high:Q"))
    dots = placed.mark_point(size=40, filled=True, opacity=0.8).encode(
        alt.Y("effect:Q"), tooltip=["swapped:N", "span:N", "component:N"]
    )
    return base.mark_rule(color=GREY).encode(y=alt.datum(0)) + spread + dots
