"""Charts of attention heads: their habits, and their attention on a text."""

from typing import Any

import altair as alt
import polars as pl

from analysis.charts.options import ChartOptions
from analysis.experiment.figure import figure
from analysis.look.options import LookOptions
from analysis.look.seen import look
from analysis.signals.names import parse, split_names
from store.errors import UserError
from store.folder import Folder

WEIGHT = alt.Scale(domain=[0, 1], range=["white", "#00456b"], interpolate="rgb")
HABITS = """UNPIVOT (SELECT corpus, model, component, depth, head, positions,
        previous AS "the previous token",
        induction AS "the token after a copy (induction)", duplicate AS "a copy of the token",
        first AS "the first token" FROM head_statistics)
    ON COLUMNS('token') INTO NAME habit VALUE weight"""


@figure(
    "head_statistics",
    command="residb heads",
    panels=("corpus", "model", "habit"),
    query=HABITS,
    answer=f"""FROM ({HABITS}) QUALIFY 1 = row_number()
        OVER (PARTITION BY corpus, model, habit ORDER BY weight DESC)
        ORDER BY corpus, model, habit""",
    says="{component} attends to it most, with a mean weight of {weight:.2f}.",
)
def head_habits(base: alt.Chart) -> Any:
    """What does each head attend to?"""
    return base.mark_rect(stroke="#eee", strokeWidth=0.5).encode(
        alt.X("head:O", title="Head", axis={"labelAngle": 0, "labelOverlap": True}),
        alt.Y("depth:O", title="Block", axis={"labelOverlap": True}),
        alt.Color("weight:Q", title="Mean attention", scale=WEIGHT),
    )


IS_NAMED = "span NOT LIKE 'after-%' AND span <> 'start'"
FROM_LAST = f"""FROM (
        SELECT *, max(weight) FILTER ({IS_NAMED})
            OVER (PARTITION BY corpus, model, component) AS strength
        FROM span_attention WHERE source = 'last'
    ) QUALIFY 12 >= dense_rank()
        OVER (PARTITION BY corpus, model ORDER BY strength DESC, component)"""


@figure(
    "span_attention",
    command="residb heads",
    panels=("corpus", "model"),
    query=FROM_LAST,
    answer=f"""SELECT * RENAME (span AS attended) FROM ({FROM_LAST})
        WHERE {IS_NAMED}
        QUALIFY 1 = row_number() OVER (PARTITION BY corpus, model, span ORDER BY weight DESC)
        ORDER BY corpus, model, span_order""",
    says="From the last token, {component} attends most to {attended}, with a mean weight of "
    "{weight:.2f} (n = {n}).",
)
def attention_spans(base: alt.Chart) -> Any:
    """Which spans does a head attend to from the last token?"""
    spans, blocks = (alt.EncodingSortField(field, "min") for field in ("span_order", "depth"))
    return base.mark_rect(stroke="#eee", strokeWidth=0.5).encode(
        alt.X("span:N", title="Attended to", sort=spans, axis={"labelAngle": -35}),
        alt.Y("component:N", title="The heads that attend most to a named span", sort=blocks),
        alt.Color("weight:Q", title="Mean attention", scale=WEIGHT),
        tooltip=["component:N", "span:N", alt.Tooltip("weight:Q", format=".3f")],
    )


FIRST_TEXT = """SELECT corpus, model, component, sequence, position, source, weight,
        text || ' ' || position AS position_text,
            coalesce(source_text || ' ' || source, 'BOS') AS source_text
    FROM attention WHERE position < 20
    QUALIFY sequence = min(sequence) OVER (PARTITION BY corpus, model, component)
        AND dense_rank() OVER (PARTITION BY corpus, model ORDER BY component) <= 6"""


@figure(
    "attention",
    command="residb trace head:0.0",
    panels=("corpus", "model", "component"),
    query=FIRST_TEXT,
    answer=f"""SELECT corpus, model, component, count(DISTINCT position) AS n,
            coalesce(sum(weight) FILTER (source = position), 0) / n AS itself,
            coalesce(sum(weight) FILTER (source = position - 1), 0) / n AS before,
            1 - itself - before AS rest
        FROM ({FIRST_TEXT}) WHERE position > 0 GROUP BY ALL ORDER BY ALL""",
    says="After the first token of this text, its mean weight is {itself:.2f} on the token itself, "
    "{before:.2f} on the one before, and {rest:.2f} on all others (n = {n}).",
)
def attention(base: alt.Chart) -> Any:
    """Where does a head look?"""
    ticks = {"labelOverlap": "greedy", "labelFontSize": 10}
    return base.mark_rect().encode(
        alt.X(
            "source_text:N",
            title="Attended to",
            sort=alt.EncodingSortField("source", "min"),
            axis=ticks,
        ),
        alt.Y(
            "position_text:N",
            title="From",
            sort=alt.EncodingSortField("position", "min"),
            axis=ticks,
        ),
        alt.Color("weight:Q", title="Attention", scale=WEIGHT),
    )


MOST_DRAWN_TOKENS = 200
"""The longest typed text whose attention is drawn."""


def attention_on_text(store: Folder, options: ChartOptions) -> pl.DataFrame:
    """Rows for `attention`, from a text that the user typed."""
    names = tuple(split_names(options.feature or ""))
    if not names or any(parse(name).kind != "head" for name in names):
        raise UserError("With --text, name the heads to draw, as in --feature head:4.11.")
    asked = LookOptions(str(options.text), model=options.model, corpus=options.corpus)
    seen = look(store, asked)
    tokens = seen.prompt.texts(seen.prompt.tokens)["text"]
    if len(tokens) > MOST_DRAWN_TOKENS:
        raise UserError(f"The text has {len(tokens)} tokens. Shorten it to {MOST_DRAWN_TOKENS}.")
    texts = {-1: "BOS"} | {n: f"{text} {n}" for n, text in enumerate(tokens)}
    rows = seen.attention(*names).filter(pl.col("weight") > 0)
    return rows.select(
        "component",
        "position",
        source=pl.col("key") - pl.min("key"),
        position_text=pl.col("position").replace_strict(texts),
        source_text=pl.col("key").replace_strict(texts),
        weight=pl.col("weight").cast(pl.Float64),
        corpus=pl.lit(None, pl.String),
        model=pl.lit(seen.prompt.config.checkpoint.name),
    )
