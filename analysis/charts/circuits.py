"""Charts of circuits: their faithfulness by size, and their graphs."""

from typing import Any

import altair as alt

from analysis.charts.layered import laid_out
from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

KEYS = "corpus, model, level, metric, versus_model"
MOST_DRAWN = {"nodes": 40, "edges": 60, "units": 16, "links": 40}
NAMED_CIRCUIT = f"""FROM circuit_faithfulness WHERE size > 0 AND control = 'none'
    QUALIFY 1 = row_number()
        OVER (PARTITION BY {KEYS} ORDER BY least(faithfulness, 0.8) DESC, size)"""
"""The smallest circuit that does 80% of the task, or else the best."""


@figure(
    "circuit_faithfulness",
    command="residb circuit",
    apart=("level",),
    panels=("corpus", "model", "level", "metric", "versus_model"),
    query="""SELECT corpus, model, level, metric, versus_model, size,
            if(control = 'none', 'the circuit', 'random circuits') AS circuit,
            unnest(['only it is kept', 'only it is removed']) AS run_with,
            unnest([faithfulness, "left"]) AS value,
            unnest([low, NULL]) AS low, unnest([high, NULL]) AS high
        FROM circuit_faithfulness WHERE size > 0 AND faithfulness NOTNULL""",
)
def circuit_faithfulness(base: alt.Chart) -> Any:
    """How few parts are enough to do the task?"""
    x = alt.X(
        "size:Q",
        title="Parts in the circuit (log scale)",
        scale=alt.Scale(type="log", nice=False, padding=8),
    )
    placed = base.encode(
        x.axis(tickCount=4), alt.Color("circuit:N", title=None, sort=["the circuit"])
    )
    y = alt.Y("value:Q", title="Share of the task, with a 95% interval")
    dashes = alt.StrokeDash("run_with:N", title=None, legend={"symbolSize": 400})
    lines = placed.mark_line().encode(y, dashes) + placed.mark_circle(opacity=1).encode(y)
    return lines + placed.mark_rule().encode(alt.Y("low:Q"), alt.Y2("high:Q"))


DRAWN = f"""SELECT *, count(*) OVER (PARTITION BY {KEYS}) AS drawn,
        if(drawn < size, format('the strongest {{}} of the {{}} {{}}', drawn, size, level),
            format('{{}} {{}}', size, level)) || ', by estimated effect'
            || coalesce(' against ' || model_words(versus_model), '') AS circuit
    FROM circuit_parts JOIN (SELECT run, size FROM ({NAMED_CIRCUIT})) USING (run)
    WHERE rank <= least(size, if(level = 'nodes', {MOST_DRAWN["nodes"]},
        if(level = 'edges', {MOST_DRAWN["edges"]}, {MOST_DRAWN["units"]})))"""
LINKED = f"""WITH drawn AS ({DRAWN}),
    ends AS (SELECT run, circuit, list(source) AS names FROM drawn GROUP BY ALL)
    FROM drawn UNION ALL BY NAME (
        SELECT * EXCLUDE (names, weight) REPLACE (rank + {MOST_DRAWN["units"]} AS rank),
            weight AS score, 'residual' AS input
        FROM circuit_edges JOIN ends USING (run)
        WHERE (source = 'embedding' OR source IN names) AND (target = 'logits' OR target IN names)
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY rank) <= {MOST_DRAWN["links"]}
    )"""
"""The drawn parts, and after neurons or latents the strongest edges among those."""


@figure(
    "circuit_parts",
    command="residb circuit --level edges",
    panels=("corpus", "model", "metric", "circuit"),
    query=f"FROM ({LINKED}) ORDER BY {KEYS}, rank",
    arrange=laid_out,
    apart=("corpus", "model", "metric", "circuit"),
    answer=f"""SELECT corpus, model, metric, circuit, level AS parts,
            string_agg(replace(component, '->', ' → '), ', ' ORDER BY rank)
                FILTER (rank <= if(level = 'nodes', 12, if(level = 'edges', 3, 5))) AS strongest
        FROM ({DRAWN}) GROUP BY ALL ORDER BY ALL""",
    says="By their estimated effects, the first {parts} are {strongest}. A number in brackets is "
    "the estimated change in the metric if that part alone is patched.",
)
def circuit_graph(base: alt.Chart) -> Any:
    """Where do the circuit's parts lie?"""
    unit = alt.Scale(domain=[0, 1], nice=False)
    placed = base.encode(alt.X("x:Q", axis=None, scale=unit), alt.Y("y:Q", axis=None, scale=unit))
    sides = alt.Scale(domain=["for the answer", "against it"], range=PALETTE[:2])
    works = alt.Color("works:N", title="Works", scale=sides)

    def of_kind(kind: str) -> alt.Chart:
        return placed.transform_filter(alt.datum.kind == kind)

    blocks, nodes = of_kind("block"), of_kind("node")
    # A line's width cannot come from the data, so an edge is a trail.
    widths = alt.Scale(range=[0.6, 7], type="linear", zero=True)
    # A graph of nodes shows none of this legend. Vega fails on one that lacks even a blank title.
    key = {"tickCount": 3, "labelExpr": "'estimated effect of ' + datum.label"}
    edges = (
        of_kind("edge")
        .mark_trail(opacity=0.75)
        .encode(
            works,
            alt.Order("step:Q"),
            alt.Detail("rank:N"),
            alt.Size("strength:Q", title=" ", scale=widths, legend=key),
        )
    )
    boxes = nodes.encode(alt.X2("x2:Q"), alt.Y2("y2:Q"))
    centred = {
        "x": alt.X("middle:Q", axis=None, scale=unit),
        "y": alt.Y("level_y:Q", axis=None, scale=unit),
    }
    return alt.layer(
        blocks.mark_rule(color="#e4e4e4").encode(alt.X2("x2:Q")),
        blocks.mark_text(align="left", baseline="bottom", dy=-1, color=GREY, fontSize=10).encode(
            text="label:N"
        ),
        edges,
        boxes.mark_rect(fill="white", stroke=GREY, cornerRadius=3, strokeWidth=0.8),
        boxes.transform_filter("datum.works != null")
        .mark_rect(cornerRadius=3)
        .encode(works, alt.Opacity("shade:Q", scale=None)),
        nodes.mark_text(color="black", fontSize=10).encode(text="label:N", **centred),
        of_kind("input")
        .mark_text(fontSize=9, fontStyle="italic", color="black")
        .encode(text="label:N"),
    )
