"""Charts of pair codes: their share of the residual, their size, their use and their layout."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

DEPTH = alt.X("depth:O", title="Depth", axis={"labelAngle": 0})
WEIGHTS = "if(control = 'none', 'trained', 'random') AS weights"
DASHES = alt.StrokeDash("weights:N", sort=["trained", "random"], legend=None)
SHAPE = alt.Shape("weights:N", sort=["trained", "random"], title="Weights (dashed: random)")
BESIDE = """SELECT trained.*, other.pair_share AS random_share, other.ratio AS random_ratio,
        other.distinct_codes AS random_distinct
    FROM pair_summary trained LEFT JOIN (FROM pair_summary WHERE control <> 'none') other
        USING (corpus, model, site)
    WHERE trained.control = 'none' AND trained.depth > 0"""


@figure(
    "pair_variance",
    command="residb pairs",
    panels=("corpus", "model"),
    query=f"""SELECT corpus, model, depth, {WEIGHTS}, part, share
        FROM (UNPIVOT (FROM pair_variance) ON second AS "the token", first AS "the token before",
            context AS "the context", pair AS "the pair" INTO NAME part VALUE share)
        WHERE share > 1e-6""",
    answer=f"""FROM ({BESIDE})
        JOIN (SELECT run, contexts, reference_tokens FROM pair_runs) USING (run)
        ORDER BY corpus, model, depth""",
    says="The pair itself has {pair_share:.1%} of the variance[[, against {random_share:.2%} "
    "with random weights]] ({reference_tokens} by {reference_tokens} tokens, {contexts} "
    "contexts).",
)
def pair_variance(base: alt.Chart) -> Any:
    """How much of the residual belongs to the pair, and to neither token alone?"""
    parts = ["the pair", "the token", "the token before", "the context"]
    share = alt.Y(
        "share:Q",
        title="Share of the variance",
        scale=alt.Scale(type="log"),
        axis={"format": "~%", "tickCount": 4},
    )
    placed = base.encode(DEPTH, share, alt.Color("part:N", sort=parts, title="Due to"))
    return placed.mark_line().encode(DASHES) + placed.mark_point(filled=True, opacity=1).encode(
        SHAPE
    )


@figure(
    "pair_summary",
    command="residb pairs",
    panels=("corpus", "model"),
    query=f"SELECT *, {WEIGHTS} FROM pair_summary WHERE ratio NOTNULL",
)
def pair_norms(base: alt.Chart) -> Any:
    """Are the codes of real bigrams larger than those of pairs that never occur?"""
    placed = base.encode(DEPTH, alt.Color("weights:N", sort=["trained", "random"], title="Weights"))
    y = alt.Y(
        "low:Q",
        title=["Norm, real over unattested,", "with a 95% interval"],
        scale=alt.Scale(zero=False),
    )
    level = base.mark_rule(color=GREY, strokeDash=[3, 3]).encode(y=alt.datum(1))
    return (
        placed.mark_rule().encode(y, alt.Y2("high:Q"))
        + placed.mark_line(point=True).encode(y="ratio:Q")
        + level
    )


@figure(
    "pair_usage",
    command="residb usage pairs",
    panels=("corpus", "model"),
    query="""SELECT * REPLACE (CASE edit WHEN 'own' THEN 'its own code'
            WHEN 'other' THEN 'another bigram''s code' ELSE 'a random vector' END AS edit)
        FROM pair_usage WHERE edit NOT LIKE 'own less%'""",
)
def pair_removal(base: alt.Chart) -> Any:
    """Does the model use the pairs' codes?"""
    edits = ["its own code", "another bigram's code", "a random vector"]
    colours = alt.Scale(domain=edits, range=[PALETTE[0], PALETTE[5], PALETTE[-1]])
    placed = base.encode(DEPTH, alt.XOffset("edit:N", sort=edits))
    y = alt.Y("change:Q", title=["Change in loss (nats),", "with a 95% interval"])
    bars = placed.mark_bar().encode(y, alt.Color("edit:N", title="Subtracted", scale=colours))
    return bars + placed.mark_rule(color="black").encode(y="low:Q", y2="high:Q")


@figure(
    "pair_correlations",
    command="residb pairs",
    panels=("corpus", "model", "measure"),
    query="FROM pair_correlations WHERE control = 'none' AND measure <> 'cost' AND n >= 3",
    answer="""SELECT corpus, model, site, against, n, spearman, p_value,
            if(measure = 'norm', 'A code''s norm', 'The excess cost of removing it') AS what,
            (SELECT format('{:.2f} (p = {:.2g}, n = {})', spearman, p_value, n)
                .regexp_replace('^-', '−')
            FROM pair_correlations w WHERE w.among <> 'all bigrams'
                AND (w.corpus, w.model, w.site, w.control, w.measure, w.against)
                    = (c.corpus, c.model, c.site, c.control, c.measure, c.against)) AS inside
        FROM pair_correlations c
        WHERE control = 'none' AND among = 'all bigrams' AND measure <> 'cost'
        ORDER BY corpus, model, depth, measure DESC, against""",
    says="{what} and the bigram's {against} have {correlation}.[[ Among bigrams with the same "
    "first token, the correlation is {inside}.]]",
)
def pair_correlations(base: alt.Chart) -> Any:
    """Are codes larger, or more used, for frequent bigrams or for those with a high advantage?"""
    y = alt.Y("spearman:Q", title="Spearman's correlation", scale=alt.Scale(domain=[-1, 1]))
    placed = base.transform_calculate(series="datum.against + datum.among").encode(
        DEPTH,
        y,
        alt.Color("against:N", title="With"),
        alt.XOffset("series:N", scale={"paddingOuter": 1}),
    )
    level = base.mark_rule(color=GREY).encode(y=alt.datum(0))
    return (
        placed.mark_line().encode(alt.StrokeDash("among:N", legend=None))
        + placed.mark_point(filled=True, opacity=1).encode(alt.Shape("among:N", title="Among"))
        + level
    )


@figure(
    "pair_superposition",
    command="residb pairs",
    panels=("corpus", "model", "site"),
    query="""SELECT * REPLACE (if(control = 'none', codes, 'attested, random weights') AS codes)
        FROM pair_superposition WHERE control = 'none' OR codes = 'attested'""",
    answer=f"""SELECT *, bigrams <= d AS unanswered,
            if(unanswered, 'So few bigrams cannot show more codes than dimensions', NULL) AS caution
        FROM ({BESIDE}) ORDER BY corpus, model, depth""",
    says="{distinct_codes} of {bigrams} codes are reliable and longer than 95% of the unattested "
    "ones, in {d} dimensions.[[ With random weights, {random_distinct} are.]][[ {caution}.]]",
)
def pair_superposition(base: alt.Chart) -> Any:
    """Are the pairs' codes in superposition?"""
    order = ["attested", "distinct", "unattested", "attested, random weights", "probes"]
    measures = base.transform_calculate(
        **{"effective rank": "datum.effective_rank"}
    ).transform_fold(["directions", "effective rank"])
    bars = measures.mark_bar().encode(
        alt.Y("codes:N", sort=order, title=None),
        alt.YOffset("key:N"),
        alt.X("value:Q", title="Directions or dimensions; the line is the model's width, d"),
        alt.Color("key:N", title=None),
    )
    return bars + base.mark_rule(color="black").encode(x="max(d):Q")
