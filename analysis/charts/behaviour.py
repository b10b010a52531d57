"""Charts of a task's margin: by condition, against an added norm, and over training."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

READERS = ["the model", "random edits", "random-weights", "trigram-counts"]
READER = alt.Color("reader:N", title=None, sort=READERS)
NAMED = """SELECT * REPLACE (
        condition_words(condition, noise, versus_model) AS condition,
        if(edit ISNULL, NULL, condition_words(edit, noise, versus_model)) AS edit
    ),
    CASE control WHEN 'none' THEN 'the model' WHEN 'random' THEN 'random edits'
        ELSE control END AS reader,
    CASE condition WHEN 'intact' THEN 0 WHEN 'counterfactual' THEN 1 ELSE 2 END AS turn,
    'Mean ' || metric || if(metric IN ('margin', 'logprob', 'kl', 'loss'), ' (nats)', '')
        AS x_title,
    CASE WHEN control = 'none' THEN if(turn = 1 AND versus_model ISNULL,
        format('{:.0f}% flipped', 100 - 100 * accuracy), format('{:.0f}% right', 100 * accuracy)
    ) END AS note
    FROM behaviour_summary"""
BY_BLOCK = "regexp_matches(condition, '^knock out attention:[0-9]+ from')"


@figure(
    "behaviour_summary",
    command="residb behaviour",
    panels=("corpus", "model", "metric"),
    apart=("metric",),
    query=f"FROM ({NAMED}) WHERE norm ISNULL AND NOT {BY_BLOCK} ORDER BY turn, condition",
    answer=f"""SELECT corpus, model, metric, metric_words(metric) AS words, value, n,
            if(turn = 0, 'With no edit', 'On the counterfactuals') AS run_on
        FROM ({NAMED}) WHERE control = 'none' AND turn < 2 AND (metric, turn) <> ('kl', 0)
        ORDER BY corpus, model, metric <> 'margin', metric, turn""",
    says="{run_on}, the mean {words} is {value:.2f} (n = {n}).",
)
def behaviour(base: alt.Chart) -> Any:
    """Does the model do the task, and does an edit change that?"""
    order = alt.EncodingSortField("turn", "min")
    placed = base.encode(
        alt.Y("condition:N", title=None, sort=order, axis={"labelLimit": 280}),
        alt.YOffset("reader:N", sort=READERS, scale={"paddingOuter": 1}),
        READER,
    )
    spread = placed.mark_rule(strokeWidth=2).encode(
        alt.X("low:Q", scale={"padding": 30}), alt.X2("high:Q")
    )
    zero = base.mark_rule(color=GREY).encode(x=alt.datum(0))
    dots = placed.mark_circle(size=60, opacity=1).encode(alt.X("value:Q"))
    right = placed.transform_filter("isValid(datum.note)").mark_text(dy=-9, fontSize=10)
    right = right.encode(alt.X("value:Q"), text="note:N")
    return spread + dots + right + zero


CHANGES = f"""SELECT * EXCLUDE (x_title), 'Change in ' || x_title[6:] AS y_title FROM ({NAMED})"""


def _changes_along(base: alt.Chart, x: alt.X) -> Any:
    placed = base.encode(x, READER)
    spread = placed.mark_rule().encode(alt.Y("change_low:Q"), alt.Y2("change_high:Q"))
    zero = base.mark_rule(color=GREY).encode(y=alt.datum(0))
    return zero + spread + placed.mark_line(point=True).encode(alt.Y("change:Q"))


@figure(
    "behaviour_summary",
    command="residb behaviour --add DIRECTION",
    panels=("corpus", "model", "edit", "metric"),
    apart=("metric",),
    query=f"FROM ({CHANGES}) WHERE norm NOTNULL",
)
def behaviour_norm(base: alt.Chart) -> Any:
    """How does the model follow the length of an added direction?"""
    return _changes_along(base, alt.X("norm:Q", title="Norm of the added vector"))


KNOCKOUTS = f"""SELECT *, regexp_extract(condition, '[0-9]+')::INTEGER AS block,
        regexp_replace(condition, '^knock out attention:[0-9]+ from', 'no attention to') AS barred
    FROM ({CHANGES}) WHERE {BY_BLOCK}"""


@figure(
    "behaviour_summary",
    command="residb behaviour --knockout attention:* --each --keys SPAN --at last",
    panels=("corpus", "model", "barred", "metric"),
    apart=("metric",),
    query=KNOCKOUTS,
)
def knockout_blocks(base: alt.Chart) -> Any:
    """In which block does the model need to attend to these positions?"""
    return _changes_along(base, alt.X("block:O", title="Block", axis={"labelAngle": 0}))


@figure(
    "training_curves",
    command="residb behaviour --model NAME@step1000,NAME@step2000",
    panels=("corpus", "series", "measure"),
    apart=("measure",),
    query="""SELECT * EXCLUDE (model), if(control = 'none', 'the model', control) AS reader
        FROM training_curves
        QUALIFY count(DISTINCT step) OVER (PARTITION BY corpus, series, measure) > 1""",
    answer="""SELECT corpus, series, measure, min(step) AS first, max(step) AS last,
            arg_min(value, step) AS early, arg_max(value, step) AS late
        FROM training_curves WHERE control = 'none' GROUP BY ALL
        HAVING last > first ORDER BY ALL""",
    says="It goes from {early} at step {first} to {late} at step {last}.",
)
def training_curves(base: alt.Chart) -> Any:
    """How does a result change during training?"""
    x = alt.X(
        "step:Q",
        title="Training step (log scale, with 0)",
        scale=alt.Scale(type="symlog", zero=False, padding=8),
    )
    colours = alt.Color("reader:N", title=None, sort=READERS, scale=alt.Scale(range=PALETTE))
    placed = base.encode(x.axis(values=[0, *(10**n for n in range(1, 8))], format="~s"), colours)
    y = alt.Y("low:Q", title="Value, with a 95% interval", scale=alt.Scale(zero=False))
    return placed.mark_rule().encode(y, alt.Y2("high:Q")) + placed.mark_line(point=True).encode(
        y="value:Q"
    )
