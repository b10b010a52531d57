"""Charts of generated texts under edits, and of the choice of how to steer."""

from typing import Any

import altair as alt

from analysis.charts.patching import heat_map
from analysis.charts.theme import GREY
from analysis.experiment.figure import figure

WRITTEN = """SELECT *, if(control = 'none', 'the model', 'random edits') AS reader,
        CASE metric WHEN 'score' THEN 'score by ' || regexp_replace(judge, '.*/', '')
            WHEN 'logprob' THEN 'log-probability under the intact model'
            ELSE 'share of repeated trigrams' END AS measure,
        (condition <> 'intact')::INTEGER + (edit NOTNULL)::INTEGER AS turn
    FROM generation_summary WHERE metric IN ('score', 'logprob', 'repetition')"""


@figure(
    "generation_summary",
    command="residb generate",
    panels=("corpus", "model", "measure"),
    apart=("measure",),
    query=f"{WRITTEN} ORDER BY turn, edit, norm",
    texts="""SELECT edited.condition AS Condition,
            if(len(prompt) > 90, '…', '') || right(prompt, 90) AS Prompt,
            intact.text AS "Intact, it goes on", edited.text AS "Under the condition"
        FROM generations edited
        JOIN (SELECT corpus, model, document, sample, text FROM generations
            WHERE condition = 'intact') intact USING (corpus, model, document, sample)
        WHERE condition <> 'intact' AND control = 'none' AND sample = 0
        QUALIFY row_number() OVER (PARTITION BY corpus, model, condition ORDER BY document) <= 4
        ORDER BY corpus, model, edit, norm, condition, document LIMIT 40""",
)
def generation(base: alt.Chart) -> Any:
    """How does an edit change what the model writes?"""
    readers = ["the model", "random edits"]
    placed = base.encode(
        alt.Y("condition:N", title=None, sort=None, axis={"labelLimit": 280}),
        alt.YOffset("reader:N", sort=readers, scale={"paddingOuter": 1}),
        alt.Color("reader:N", title=None, sort=readers),
    )
    x = alt.X("low:Q", title="Mean, with a 95% interval", scale=alt.Scale(zero=False, padding=10))
    spread = placed.mark_rule(strokeWidth=2).encode(x, alt.X2("high:Q"))
    return spread + placed.mark_circle(size=60, opacity=1).encode(alt.X("value:Q"))


SWEEP = ("corpus", "model", "direction", "metric")


@figure(
    "steering_sweep",
    command="residb steering DIRECTION --neutral TEXT",
    panels=SWEEP,
    apart=("metric",),
    query="SELECT *, greatest(kl, 1e-5) AS cost, norm > 0 AS is_added FROM steering_sweep",
)
def steering_frontier(base: alt.Chart) -> Any:
    """What does steering gain at each depth, and what does it cost?"""
    title = "KL on neutral text (nats, log scale); the dashed line is the budget"
    x = alt.X("cost:Q", title=title, scale=alt.Scale(type="log"), axis={"format": "~g"})
    y = alt.Y("change:Q", title="Change on the training prompts; the ring is the choice")
    lines = base.mark_line(point=True, strokeWidth=1.2).encode(
        x,
        y,
        alt.Color("depth:O", title="Depth", scale=alt.Scale(scheme="viridis")),
        detail=["is_added:N", "depth:N"],
        tooltip=["depth:Q", "norm:Q"],
    )
    budget = base.transform_filter("datum.max_kl > 0").mark_rule(color=GREY, strokeDash=[4, 3])
    ring = base.transform_filter("datum.chosen").mark_point(size=220, color="black", filled=False)
    return budget.encode(x="max_kl:Q") + lines + ring.encode(x, y)


@figure(
    "steering_sweep",
    command="residb steering DIRECTION --neutral TEXT",
    panels=SWEEP,
    query="""SELECT *, change AS size, metric AS unit,
            if(count(DISTINCT norm) OVER whole = count(*) OVER (whole_depth),
                format('{:g}', norm),
                if(norm < 0, '−1/', '1/') || round(2 ** -round(log2(abs(share))))::INT
            ) AS length,
            rank() OVER (whole_depth ORDER BY norm) AS turn
        FROM steering_sweep
        WINDOW whole AS (PARTITION BY run), whole_depth AS (PARTITION BY run, depth)""",
    answer="""SELECT corpus, model, direction, metric, count(*) AS tried,
            count(*) FILTER (within) AS affordable
        FROM steering_sweep GROUP BY ALL ORDER BY ALL""",
    says="Of {tried} depths and norms, {affordable} keep within the budget.",
)
def steering_grid(base: alt.Chart) -> Any:
    """At which depth and norm does steering work?"""
    title = [
        "Norm, or share of the depth's median norm.",
        "× is over the budget, and ○ the choice.",
    ]
    order = alt.EncodingSortField("turn", "min")
    x = alt.X("length:N", sort=order, title=title, axis={"labelAngle": 0})
    y = alt.Y("depth:O", title="Depth", sort="descending", axis={"labelOverlap": True})
    marks = base.transform_calculate(mark="datum.chosen ? '○' : datum.within ? '' : '×'")
    cells = heat_map(base, x, y, "depth:O", "norm:Q", "kl:Q", key="Change")
    return cells + marks.mark_text(fontSize=13).encode(x, y, text="mark:N")
