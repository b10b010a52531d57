"""Charts of a task's margin: by condition, against an added norm, and over training."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

MARGIN = "Mean margin (nats), with a 95% interval"
READERS = ["the model", "random edits", "random-weights", "trigram-counts"]
READER = alt.Color("reader:N", title=None, sort=READERS)
NAMED = """SELECT *, CASE control WHEN 'none' THEN 'the model' WHEN 'random' THEN 'random edits'
        ELSE control END AS reader,
    CASE condition WHEN 'intact' THEN 0 WHEN 'counterfactual' THEN 1 ELSE 2 END AS turn
    FROM behaviour_summary"""
VERDICT = """CASE WHEN excess IS NULL THEN 'No random edit was run beside it'
    WHEN excess_low IS NULL THEN 'There are too few prompts to judge by'
    WHEN change_high < 0 AND excess_high < 0 AND change < lowest_random
        THEN 'The edit lowers the margin more than any random edit'
    WHEN change_low > 0 AND excess_low > 0 AND change > highest_random
        THEN 'The edit raises the margin more than any random edit'
    ELSE 'The edit does no more than random edits do' END"""


@figure(
    "behaviour_summary",
    command="residb behaviour",
    panels=("corpus", "model"),
    query=f"FROM ({NAMED}) WHERE norm ISNULL ORDER BY turn, condition",
    answer=f"""SELECT *, change - excess AS random_change,
            if(turn = 2, {VERDICT}, if(turn = 0, 'Intact', 'On the counterfactuals')) AS verdict,
            if(turn = 2, condition, NULL) AS edit_made, if(turn = 2, change, NULL) AS moved
        FROM ({NAMED}) WHERE control = 'none' AND norm ISNULL
        ORDER BY corpus, model, turn = 1, turn DESC, abs(change) DESC, condition""",
    says="{verdict}[[ ({edit_made})]]: the margin is {margin:.2f} nats ([[95% interval {low:.2f} "
    "to {high:.2f}, ]]n = {n}).[[ That is a change of {moved:.2f}, against {random_change:.2f} for "
    "random edits.]]",
    is_finding=True,
)
def behaviour(base: alt.Chart) -> Any:
    """Does the model do the task, and does an edit change that?"""
    order = alt.EncodingSortField("turn", "min")
    placed = base.encode(
        alt.Y("condition:N", title=None, sort=order, axis={"labelLimit": 280}),
        alt.YOffset("reader:N", sort=READERS, scale={"paddingOuter": 1}),
        READER,
    )
    spread = placed.mark_rule(strokeWidth=2).encode(alt.X("low:Q", title=MARGIN), alt.X2("high:Q"))
    zero = base.mark_rule(color=GREY).encode(x=alt.datum(0))
    return spread + placed.mark_circle(size=60, opacity=1).encode(alt.X("margin:Q")) + zero


@figure(
    "behaviour_summary",
    command="residb behaviour --add DIRECTION",
    panels=("corpus", "model", "edit"),
    query=f"FROM ({NAMED}) WHERE norm NOTNULL",
    answer=f"""SELECT corpus, model, edit, norm AS length, change, change_low, change_high, n,
            change - excess AS random_change, {VERDICT} AS verdict
        FROM behaviour_summary WHERE control = 'none' AND norm NOTNULL
            ORDER BY corpus, model, edit, norm""",
    says="{verdict}: at a norm of {length:g} it changes by {change:.2f} nats ([[95% interval "
    "{change_low:.2f} to {change_high:.2f}, ]]n = {n})[[, against {random_change:.2f}]].",
)
def behaviour_norm(base: alt.Chart) -> Any:
    """How does the margin follow the length of an added direction?"""
    placed = base.encode(alt.X("norm:Q", title="Norm of the added vector"), READER)
    y = alt.Y("change_low:Q", title="Change in the margin (nats), with a 95% interval")
    spread = placed.mark_rule().encode(y, alt.Y2("change_high:Q"))
    zero = base.mark_rule(color=GREY).encode(y=alt.datum(0))
    return zero + spread + placed.mark_line(point=True).encode(alt.Y("change:Q"))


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
