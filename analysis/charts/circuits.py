"""Charts of patching and of circuits."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

SWEEP = ("corpus", "model", "method", "direction")
KEYS = ", ".join(SWEEP)
SIZED = "coalesce(share, effect) AS size, if(share ISNULL, 'effect in nats', 'share') AS unit"
SHADES = alt.Scale(range=[PALETTE[1], "white", PALETTE[0]], domainMid=0, interpolate="rgb")
DRAWN_PARTS = 25


def _swept(view: str, where: str) -> str:
    """Without the few exact rows that only check an estimate, which would leave a grid full of
    gaps."""
    return f"""SELECT *, {SIZED} FROM (
            SELECT *, count(*) OVER (PARTITION BY {KEYS}, kind) AS parts FROM {view} WHERE {where}
        ) QUALIFY parts = max(parts) OVER (PARTITION BY corpus, model, direction, kind)"""


def _heat_map(base: alt.Chart, x: alt.X, y: alt.Y) -> Any:
    """An unseen mirror image keeps the scale even, so that a small loss is as pale as a small
    gain."""
    cells = base.encode(x, y)
    mirror = cells.transform_calculate(mirrored="-datum.size").mark_point(
        size=0, opacity=1, aria=False
    )
    drawn = cells.mark_rect(stroke="#eee", strokeWidth=0.5).encode(
        alt.Fill("size:Q", title=None, scale=SHADES)
    )
    return drawn + mirror.encode(alt.Fill("mirrored:Q", title=None))


HEADS = _swept("patch_effects", "kind = 'head' AND from_end ISNULL")


@figure(
    "patch_effects",
    command="residb patch --over heads",
    panels=(*SWEEP, "unit"),
    query=f"SELECT *, split_part(component, '.', 2)::INTEGER AS head FROM ({HEADS})",
    answer=f"""SELECT {KEYS}, any_value(unit) AS measure, any_value(n) AS n,
            string_agg(format('{{}} ({{:.2f}})', component, size), ', ' ORDER BY abs(size) DESC)
                AS strongest
        FROM (FROM ({HEADS}) QUALIFY row_number()
            OVER (PARTITION BY {KEYS} ORDER BY abs(size) DESC) <= 4)
        GROUP BY {KEYS} ORDER BY corpus, model, method <> 'exact', method, direction""",
    says="The strongest heads, each with its {measure}, are {strongest} (n = {n}).",
    is_finding=True,
)
def patch_heads(base: alt.Chart) -> Any:
    """Which attention heads carry the task?"""
    x = alt.X("head:O", title="Head", axis={"labelAngle": 0, "labelOverlap": True})
    y = alt.Y("depth:O", title="Block", axis={"labelOverlap": True})
    return _heat_map(base, x, y)


STRONGEST = f"""SELECT *, CASE WHEN kind IN ('head', 'mlp', 'attention', 'rest') THEN
        'heads, MLPs and others'
        WHEN kind = 'error' THEN 'latents' WHEN kind = 'residual' THEN 'the residual'
            ELSE kind || 's' END AS family
    FROM ({_swept("patch_effects", "from_end ISNULL")})
    QUALIFY row_number() OVER (PARTITION BY {KEYS}, family
        ORDER BY abs(effect) DESC, component) <= 14"""


@figure(
    "patch_effects",
    command="residb patch",
    panels=(*SWEEP, "family"),
    query=f"SELECT *, abs(effect) AS strength FROM ({STRONGEST})",
    answer=f"""FROM ({STRONGEST})
        QUALIFY 1 = row_number() OVER (PARTITION BY {KEYS}, family ORDER BY abs(effect) DESC)
        ORDER BY {KEYS}, family""",
    says="{component} has the largest effect on the margin, {effect:.2f} nats ([[95% interval "
    "{low:.2f} to {high:.2f}, ]]n = {n}).",
    is_finding=True,
)
def patch_strongest(base: alt.Chart) -> Any:
    """Which parts matter most, and how surely?"""
    order = alt.EncodingSortField("strength", "max", "descending")
    placed = base.encode(alt.Y("component:N", title=None, sort=order))
    x = alt.X("low:Q", title="Effect on the margin (nats), with a 95% interval")
    zero = base.mark_rule(color=GREY).encode(x=alt.datum(0))
    dots = placed.mark_circle(size=50, opacity=1).encode(alt.X("effect:Q"))
    return placed.mark_rule(strokeWidth=2).encode(x, alt.X2("high:Q")) + dots + zero


POSITIONS = f"""SELECT {KEYS}, kind, unit, depth, from_end, sum(size) AS size, any_value(n) AS n,
        if(from_end = 0, 'the answer', any_value(token_text) || if(any_value(token_share) < 0.5,
            '*', ''))
            || '[' || from_end || ']' AS position_text
    FROM ({_swept("patch_positions", "from_end <= 30 AND kind <> 'error'")})
    GROUP BY {KEYS}, kind, unit, depth, from_end
    QUALIFY 2 * any_value(n) >= max(any_value(n)) OVER (PARTITION BY {KEYS}, kind)"""
"""Without the positions that under half of the prompts are long enough to have."""


@figure(
    "patch_positions",
    command="residb patch --over residual --by position",
    panels=(*SWEEP, "kind", "unit"),
    query=f"{POSITIONS} ORDER BY from_end DESC",
    answer=f"""SELECT *, unit AS measure FROM ({POSITIONS})
        QUALIFY 1 = row_number() OVER (PARTITION BY {KEYS}, kind ORDER BY abs(size) DESC, depth)
        ORDER BY {KEYS}, kind""",
    says="The largest {measure} is {size:.2f}, at depth {depth}. That is at token {from_end}, "
    "counted from the end (n = {n}).",
)
def patch_positions(base: alt.Chart) -> Any:
    """At which depth and token does the task's information sit?"""
    title = ["Commonest token [its place from the end]", "(* where most prompts have another)"]
    x = alt.X("position_text:N", sort=None, title=title, axis={"labelAngle": -60})
    y = alt.Y("depth:O", title="Depth (a block's parts are summed)", axis={"labelOverlap": True})
    return _heat_map(base, x, y)


@figure(
    "patch_checks",
    command="residb patch --method attribution",
    panels=SWEEP,
    answer=f"""SELECT *,
            CASE WHEN r >= 0.9 AND slope BETWEEN 0.8 AND 1.25 THEN 'The estimates hold'
                WHEN r >= 0.9 THEN 'The estimates have the right order, but not the right size'
                ELSE 'The estimates are rough' END AS verdict
        FROM (
            SELECT {KEYS}, count(*) AS n, corr(exact, estimate) AS r,
                regr_slope(exact, estimate) AS slope
            FROM patch_checks GROUP BY {KEYS}
        ) WHERE isfinite(r) ORDER BY {KEYS}""",
    says="{verdict}: over {n} checked parts their correlation with exact patching is {r:.3f}, "
    "and the slope is {slope:.2f}.",
)
def patch_check(base: alt.Chart) -> Any:
    """Do the estimates agree with exact patching?"""
    x = alt.X("estimate:Q", title="Estimated effect (nats); the line is equality")
    dots = base.mark_circle(size=45, opacity=0.7).encode(
        x,
        alt.Y("exact:Q", title="Exact effect (nats)"),
        alt.Color("checked:N", title=None, sort=["strongest"]),
    )
    return base.mark_line(color=GREY, strokeWidth=1).encode(x, y="estimate:Q") + dots


@figure(
    "circuit_faithfulness",
    command="residb circuit",
    apart=("level",),
    panels=("corpus", "model", "level"),
    query="""SELECT corpus, model, level, size,
            if(control = 'none', 'the circuit', 'random circuits') AS circuit,
            unnest(['only it is kept', 'only it is removed']) AS run_with,
            unnest([faithfulness, "left"]) AS value,
            unnest([low, NULL]) AS low, unnest([high, NULL]) AS high
        FROM circuit_faithfulness WHERE size > 0 AND faithfulness NOTNULL""",
    answer="""SELECT *, level AS parts, if(faithfulness >= 0.8,
        'Of the sizes that were tried, the smallest that does 80% of the task',
            'No size that was tried does 80% of the task. The best') AS lead
        FROM (
            SELECT *, max(faithfulness) FILTER (control = 'random')
                OVER (PARTITION BY corpus, model, level, size) AS random
            FROM circuit_faithfulness WHERE size > 0 QUALIFY control = 'none'
        ) QUALIFY 1 = row_number() OVER (
            PARTITION BY corpus, model, level ORDER BY least(faithfulness, 0.8) DESC, size)
        ORDER BY corpus, model, level""",
    says="{lead} has {size} {parts}. Its faithfulness on held-out prompts is {faithfulness:.2f} "
    "([[95% interval {low:.2f} to {high:.2f}, ]]n = {n})[[, against {random:.2f} for random "
    "circuits]]. Without it, {left:.2f} of the task is left.",
    is_finding=True,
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


def _height(name: str) -> str:
    """The embedding is lowest, an MLP lies above its block's heads, and the logits are on top."""
    block = f"try_cast(regexp_extract({name}, '[0-9]+') AS INTEGER)"
    return f"""CASE {name} WHEN 'embedding' THEN -1 WHEN 'logits' THEN 1e6
        ELSE 2 * {block} + ({name} LIKE 'mlp%')::INTEGER END"""


GRAPH = f"""WITH top AS (FROM circuit_parts WHERE rank <= {DRAWN_PARTS}),
    names AS (SELECT DISTINCT corpus, model, level,
        unnest([source, coalesce(target, source)]) AS name FROM top),
    rows AS (SELECT *, dense_rank() OVER (PARTITION BY corpus, model, level
        ORDER BY {_height("name")}) AS y FROM names),
    nodes AS (
        SELECT *, (row_number() OVER (PARTITION BY corpus, model, level, y ORDER BY name) - 0.5)
            / count(*) OVER (PARTITION BY corpus, model, level, y) * 0.7 + 0.3 * (y * 0.618 % 1) AS
                x
        FROM rows
    )
    SELECT top.corpus, top.model, top.level, rank, abs(score) AS strength,
        if(score <= 0, 'for the answer', 'against it') AS works,
        coalesce(input, 'node') AS input,
        source, a.x, a.y,
        coalesce(target, source) AS target, b.x AS x2, b.y AS y2
    FROM top JOIN nodes a ON (a.corpus, a.model, a.level, a.name) = (top.corpus, top.model,
        top.level, source)
    JOIN nodes b ON (b.corpus, b.model, b.level, b.name) = (top.corpus, top.model, top.level,
        coalesce(target, source))"""


@figure(
    "circuit_parts",
    command="residb circuit --level edges",
    panels=("corpus", "model", "level"),
    query=GRAPH,
    apart=("corpus", "model", "level"),
    answer=f"""SELECT corpus, model, level, level AS parts, count(*) AS drawn,
            string_agg(concat_ws(' → ', source,
                target || nullif(' (' || input || ')', ' (residual)'),
                if(input = 'residual', target, NULL)), ', ' ORDER BY rank)
                    FILTER (rank <= 3) AS strongest
        FROM circuit_parts WHERE rank <= {DRAWN_PARTS} GROUP BY ALL ORDER BY ALL""",
    says="Of the {drawn} {parts} that are drawn, the strongest are {strongest}.",
)
def circuit_graph(base: alt.Chart) -> Any:
    """How do the circuit's strongest parts lie, from the embedding up to the logits?"""
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-0.05, 1.05]))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(zero=False, nice=False, padding=16))
    sides = alt.Scale(domain=["for the answer", "against it"], range=PALETTE[:2])
    works = alt.Color("works:N", title=["Works", "(size: its effect)"], scale=sides)
    nodes = base.transform_filter("datum.input == 'node'").mark_circle(opacity=0.3)
    layers = [
        nodes.encode(x, y, works, alt.Size("strength:Q", scale={"range": [20, 1200]}, legend=None))
    ]
    # A long edge bows out, so that it does not seem to pass through the parts on its way.
    bow = "(datum.x + datum.x2) / 2 + (datum.y2 - datum.y > 1) * (datum.x < 0.5 ? -0.1 : 0.1)"
    paths = base.transform_filter("datum.input != 'node'").transform_calculate(
        across=f"[datum.x, {bow}, datum.x2]", up="[datum.y, (datum.y + datum.y2) / 2, datum.y2]"
    )
    inputs = alt.Scale(
        domain=["residual", "value", "key", "query"], range=[[1, 0], [8, 3], [4, 3], [1, 3]]
    )
    edges = (
        paths.transform_flatten(["across", "up"])
        .mark_line(interpolate="basis", opacity=0.6)
        .encode(
            alt.X("across:Q", axis=None),
            alt.Y("up:Q", axis=None),
            works,
            alt.Order("up:Q"),
            alt.Detail("rank:N"),
            alt.StrokeDash(
                "input:N", title="An edge enters as", scale=inputs, legend={"symbolSize": 400}
            ),
            alt.StrokeWidth("strength:Q", scale=alt.Scale(range=[0.7, 5]), legend=None),
        )
    )
    layers.append(edges)
    for name, at in (
        ("source", (x, y)),
        ("target", (alt.X("x2:Q", axis=None), alt.Y("y2:Q", axis=None))),
    ):
        named = base.encode(*at, text=f"{name}:N")
        halo = named.transform_filter("datum.input != 'node'").mark_text(
            stroke="white", strokeWidth=5
        )
        layers += [halo, named.mark_text(color="black")]
    return alt.layer(*layers).properties(width=400, height=380)
