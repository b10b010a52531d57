"""Charts of patching."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

SWEEP = (
    "corpus",
    "model",
    "given",
    "receivers",
    "method",
    "direction",
    "metric",
    "noise",
    "versus_model",
    "blocks",
)
KEYS = ", ".join(SWEEP)
WORSE_IF_HIGHER = "metric IN ('loss', 'kl', 'flipped')"
"""All other metrics are taken to be higher where the model does the task better."""
_FALLS = f"(direction = 'corrupt' AND method <> 'direct') <> ({WORSE_IF_HIGHER})"
SIZED = f"""coalesce(share, if({_FALLS}, -effect, effect)) AS size,
    if(share ISNULL, if({_FALLS}, 'fall in the ', 'rise in the ') || metric,
        if(method = 'direct', 'share of the margin', 'share of the gap')) AS unit"""
"""What a heat map shades. With a share or without, a part that works for the answer is above 0."""
SHADES = alt.Scale(range=[PALETTE[1], "white", PALETTE[0]], domainMid=0, interpolate="rgb")
NEARLY_ALL = 0.9
"""The share of the prompts that must have a token at a position, for it to name that position."""


KEY = ["Blue works", "for the answer"]


def _swept(view: str, where: str) -> str:
    """Without the few exact rows that only check an estimate, which would leave a grid full of
    gaps."""
    return f"""SELECT *, {SIZED} FROM (
            SELECT *, count(*) OVER (PARTITION BY {KEYS}, kind) AS parts FROM {view} WHERE {where}
        ) QUALIFY parts = max(parts)
            OVER (PARTITION BY {KEYS.replace("method, ", "")}, kind)"""


def heat_map(
    base: alt.Chart, x: alt.X, y: alt.Y, *tooltip: Any, key: Any = KEY, shades: alt.Scale = SHADES
) -> Any:
    """Shade the column `size`, on a scale that reaches at least to any column `reach`.

    Unseen marks keep the scale even about 0, so that a small loss is as pale as a small gain.
    """
    cells = base.encode(x, y)
    extent = cells.transform_calculate(
        highest="max(abs(datum.size), datum.reach || 0)", lowest="-datum.highest"
    ).mark_point(size=0, opacity=1, aria=False)
    drawn = cells.mark_rect(stroke="#eee", strokeWidth=0.5).encode(
        alt.Fill("size:Q", title=key, scale=shades),
        tooltip=[*tooltip, alt.Tooltip("size:Q", format=".3f", title="Shown")],
    )
    ends = [extent.encode(alt.Fill(f"{end}:Q", title=key)) for end in ("lowest", "highest")]
    return alt.layer(drawn, *ends)


HEADS = _swept("patch_effects", "kind = 'head' AND from_end ISNULL AND receivers ISNULL")


@figure(
    "patch_effects",
    command="residb patch --over heads",
    panels=(*SWEEP, "span", "unit"),
    # Panels with one unit get one scale, so that a sweep that finds nothing is pale.
    query=f"""SELECT *, split_part(component, '.', 2)::INTEGER AS head,
            given NOTNULL AS panel_order,
            if(share ISNULL, max(abs(effect)) OVER alike, max(abs(share)) OVER alike) AS reach
        FROM ({HEADS}) WINDOW alike AS (PARTITION BY corpus, model, metric)""",
    answer=f"""SELECT {KEYS}, span, any_value(unit) AS measure, any_value(n) AS n,
            string_agg(format('{{}} ({{:.2f}})', component, size), ', ' ORDER BY abs(size) DESC)
                AS strongest
        FROM (FROM ({HEADS}) QUALIFY row_number()
            OVER (PARTITION BY {KEYS}, span ORDER BY abs(size) DESC) <= 4)
        GROUP BY {KEYS}, span
        ORDER BY corpus, model, given NOTNULL, span NOTNULL, method <> 'exact', {KEYS}, span""",
    says="The strongest heads, each with its {measure}, are {strongest} (n = {n}).",
)
def patch_heads(base: alt.Chart) -> Any:
    """Which attention heads carry the task?"""
    x = alt.X("head:O", title="Head", axis={"labelAngle": 0, "labelOverlap": True})
    y = alt.Y("depth:O", title="Block", axis={"labelOverlap": True})
    ends = [alt.Tooltip(f"{end}:Q", format=".3f") for end in ("effect", "low", "high")]
    return heat_map(base, x, y, "component:N", *ends)


def _strongest(where: str) -> str:
    return f"""SELECT *, abs(effect) AS strength, 'Effect on the ' || metric AS x_title,
            CASE WHEN kind IN ('neuron', 'latent', 'edge') THEN kind || 's'
                WHEN kind = 'error' THEN 'latents' WHEN kind = 'residual' THEN 'the residual'
                ELSE 'heads, MLPs and others' END AS family
        FROM ({_swept("patch_effects", f"from_end ISNULL AND {where}")})
        QUALIFY row_number() OVER (PARTITION BY {KEYS}, span, family
            ORDER BY abs(effect) DESC, component) <= 14"""


def _with_intervals(base: alt.Chart) -> Any:
    order = alt.EncodingSortField("strength", "max", "descending")
    placed = base.encode(alt.Y("component:N", title=None, sort=order, axis={"labelLimit": 220}))
    widened = placed.mark_rule(opacity=0.45).encode(alt.X("chosen_low:Q"), alt.X2("chosen_high:Q"))
    plain = placed.mark_rule(strokeWidth=2.5).encode(alt.X("low:Q"), alt.X2("high:Q"))
    tooltip = [alt.Tooltip(f"{name}:Q", format=".3f") for name in ("effect", "share")]
    dots = placed.mark_circle(size=50, opacity=1).encode(alt.X("effect:Q"), tooltip=tooltip)
    return widened + plain + dots + base.mark_rule(color=GREY).encode(x=alt.datum(0))


STRONGEST = _strongest("receivers ISNULL AND span ISNULL AND kind <> 'edge'")
SENDERS = _strongest("(receivers NOTNULL OR kind = 'edge')")


@figure(
    "patch_effects",
    command="residb patch",
    panels=(*SWEEP, "family"),
    apart=("metric",),
    query=STRONGEST,
)
def patch_strongest(base: alt.Chart) -> Any:
    """Which parts matter most, and how surely? Thin lines allow for choosing among them."""
    return _with_intervals(base)


@figure(
    "patch_effects",
    command="residb patch --into head:0.0.q",
    panels=(*SWEEP, "span", "family"),
    apart=("metric",),
    query=SENDERS,
)
def patch_senders(base: alt.Chart) -> Any:
    """Which paths carry the task? Thin lines allow for choosing among them."""
    return _with_intervals(base)


NAMED_POSITIONS = f"""SELECT *, CASE WHEN from_end = 0 THEN 'the answer'
            WHEN token_share >= {NEARLY_ALL} THEN token_text
            WHEN span_share >= {NEARLY_ALL} THEN '<' || span || '>' ELSE '' END
        || '[' || from_end || ']' AS position_text
    FROM ({_swept("patch_positions", "from_end <= 30 AND kind <> 'error'")})"""
POSITIONS = f"""SELECT {KEYS}, kind, unit, depth, from_end, sum(size) AS size, any_value(n) AS n,
        any_value(position_text) AS position_text
    FROM ({NAMED_POSITIONS}) GROUP BY {KEYS}, kind, unit, depth, from_end
    QUALIFY 2 * any_value(n) >= max(any_value(n)) OVER (PARTITION BY {KEYS}, kind)"""
"""Without the positions that under half of the prompts are long enough to have."""
DEPTH = alt.Y("depth:O", title="Depth (a block's parts are summed)", axis={"labelOverlap": True})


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
    title = [
        "[Place from the end], after the token or <span> that nearly all",
        "prompts have there. For prompts of several shapes, patch --by span.",
    ]
    x = alt.X("position_text:N", sort=None, title=title, axis={"labelAngle": -60})
    return heat_map(base, x, DEPTH, "position_text:N", "depth:O", "n:Q")


SPANS = f"""SELECT {KEYS}, kind, unit, depth, span, sum(size) AS size, any_value(n) AS n,
        any_value(span_order) AS place
    FROM ({_swept("patch_effects", "span NOTNULL AND kind NOT IN ('error', 'edge')")})
    GROUP BY {KEYS}, kind, unit, depth, span"""


@figure(
    "patch_effects",
    command="residb patch --over residual --by span",
    panels=(*SWEEP, "kind", "unit"),
    query=f"{SPANS} ORDER BY place",
    answer=f"""SELECT * RENAME (span AS place_name), unit AS measure FROM ({SPANS})
        QUALIFY 1 = row_number() OVER (PARTITION BY {KEYS}, kind ORDER BY abs(size) DESC, depth)
        ORDER BY {KEYS}, kind""",
    says="The largest {measure} is {size:.2f}, at depth {depth} and {place_name} (n = {n}).",
)
def patch_spans(base: alt.Chart) -> Any:
    """At which depth and span does the task's information sit?"""
    x = alt.X(
        "span:N", sort=alt.EncodingSortField("place", "min"), title="Span", axis={"labelAngle": -35}
    )
    return heat_map(base, x, DEPTH, "span:N", "depth:O", "n:Q")


CHECKED = ("corpus", "model", "method", "direction", "metric", "given", "noise", "versus_model")


@figure(
    "patch_checks",
    command="residb patch --method attribution",
    panels=CHECKED,
    apart=("metric",),
    answer=f"""SELECT {", ".join(CHECKED)}, count(*) AS n, corr(exact, estimate) AS r,
            regr_slope(exact, estimate) AS slope
        FROM patch_checks GROUP BY ALL HAVING isfinite(r) ORDER BY ALL""",
    says="Over {n} checked parts, the estimates' correlation with exact patching is {r:.3f}, "
    "and the slope is {slope:.2f}.",
)
def patch_check(base: alt.Chart) -> Any:
    """Do the estimates agree with exact patching?"""
    x = alt.X("estimate:Q", title="Estimated effect; the line is equality")
    dots = base.mark_circle(size=45, opacity=0.7).encode(
        x,
        alt.Y("exact:Q", title="Exact effect"),
        alt.Color("checked:N", title=None, sort=["strongest"]),
    )
    return base.mark_line(color=GREY, strokeWidth=1).encode(x, y="estimate:Q") + dots
