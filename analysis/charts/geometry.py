"""Charts of how directions are laid out, and of the simulations."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, LOG, PALETTE, PROBES
from analysis.experiment.figure import figure

DIMENSIONALITY = alt.Y("normalised:Q", title="Dimensionality", scale=alt.Scale(zero=False))
AGAINST = """CASE against WHEN 'a_norm' THEN 'the first token''s embedding norm'
    WHEN 'b_norm' THEN 'the second token''s embedding norm' WHEN 'count' THEN 'the count'
    ELSE against || ' advantage' END"""
CORRELATIONS = f"""SELECT * REPLACE ({AGAINST} AS against), against AS code
    FROM dimensionality_correlations WHERE against <> 'rank'"""
SOME = "QUALIFY row_number() OVER (PARTITION BY run ORDER BY hash(feature)) <= 3000"


@figure(
    "cosine_histogram",
    command="residb geometry",
    panels=PROBES,
    query="""FROM (
            UNPIVOT cosine_histogram ON pairs AS "all pairs", random_pairs AS "random directions",
                sharing_a_token AS "sharing a token", embedding_similar AS "embedding-similar"
            INTO NAME kind VALUE number
        ) QUALIFY sum(number) OVER (PARTITION BY run, kind ORDER BY cosine
            ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) > 0
            OR (cosine > 0 AND kind <> 'random directions')""",
    answer="""SELECT * REPLACE (
            if(negatives = 'labels', NULL, sharing_a_token) AS sharing_a_token
        ) FROM cosine_tail WHERE threshold = 0.4 ORDER BY ALL""",
    says="{pairs} pairs have a cosine of 0.4 or more, against {random_pairs} among as many "
    "random directions.[[ Of those, {sharing_a_token:.0%} share a token and "
    "{embedding_similar:.0%} are embedding-similar.]]",
)
def cosines(base: alt.Chart) -> Any:
    """Are the directions nearly orthogonal, and which are not?"""
    kinds = ["all pairs", "sharing a token", "embedding-similar", "random directions"]
    ticks = alt.Axis(values=[0, *(10**power for power in range(1, 10))], format=",d")
    return base.mark_line(interpolate="step-after", strokeWidth=1.5).encode(
        alt.X("cosine:Q", title="Cosine of two directions"),
        alt.Y(
            "number:Q", scale=alt.Scale(type="symlog"), axis=ticks, title="Pairs in a bin of 0.01"
        ),
        alt.Color("kind:N", scale=alt.Scale(domain=kinds, range=[*PALETTE[:3], GREY]), title=None),
    )


def _scatter(base: alt.Chart, x: alt.X) -> Any:
    return base.mark_circle(size=14, opacity=0.4).encode(x, DIMENSIONALITY, tooltip=["text:N"])


@figure(
    "dimensionality",
    command="residb geometry",
    panels=PROBES,
    query=f"""FROM dimensionality WHERE rank IS NOT NULL {SOME}""",
    answer="""FROM dimensionality_correlations
        WHERE estimate = 'normalised' AND against = 'count' ORDER BY ALL""",
    says="Dimensionality and how often a bigram occurs have {correlation}.",
)
def dimensionality_rank(base: alt.Chart) -> Any:
    """Do frequent bigrams get more of a dimension to themselves?"""
    return _scatter(base, alt.X("count:Q", scale=LOG, title="Occurrences"))


@figure(
    "dimensionality",
    command="residb geometry",
    panels=(*PROBES, "token"),
    query=f"""UNPIVOT (FROM dimensionality {SOME})
        ON a_norm AS "first token", b_norm AS "second token" INTO NAME token VALUE norm""",
    answer=f"""FROM ({CORRELATIONS})
        WHERE estimate = 'normalised' AND code LIKE '%norm' ORDER BY ALL""",
    says="Dimensionality and {against} have {correlation}.",
)
def dimensionality_norm(base: alt.Chart) -> Any:
    """Does dimensionality follow the norm of a token's embedding?"""
    return _scatter(base, alt.X("norm:Q", title="Embedding norm", scale=alt.Scale(zero=False)))


@figure(
    "dimensionality",
    command="residb geometry",
    panels=(*PROBES, "measure"),
    query=f"""SELECT *,
            100 * percent_rank() OVER (PARTITION BY run, measure ORDER BY advantage) AS percentile
        FROM (
            UNPIVOT (FROM dimensionality {SOME})
            ON unweighted, weighted INTO NAME measure VALUE advantage
        )""",
    answer="""FROM dimensionality_correlations
        WHERE estimate = 'normalised' AND against LIKE '%weighted' ORDER BY ALL""",
    says="Dimensionality and {against} advantage have {correlation}.",
)
def dimensionality_advantage(base: alt.Chart) -> Any:
    """Do bigrams with more advantage get more of a dimension to themselves?"""
    return _scatter(base, alt.X("percentile:Q", title="Advantage, as a percentile"))


@figure(
    "dimensionality_correlations",
    command="residb geometry",
    panels=PROBES,
    answer=f"""FROM ({CORRELATIONS}) WHERE estimate = 'equal-size' ORDER BY ALL""",
    says="At equal sizes, dimensionality and {against} have {correlation}.",
    query=f"""FROM ({CORRELATIONS})""",
)
def dimensionality_correlations(base: alt.Chart) -> Any:
    """What does dimensionality go with, also when all features have equally many rows?"""
    order = ["normalised", "unnormalised", "equal-size"]
    return base.mark_bar().encode(
        alt.X("spearman:Q", title="Spearman correlation with dimensionality"),
        alt.Y("against:N", title=None, axis={"labelLimit": 260}),
        alt.YOffset("estimate:N", sort=order),
        alt.Color("estimate:N", scale=alt.Scale(domain=order), title="Dimensionality"),
    )


@figure(
    "dimensionality_stability",
    command="residb geometry",
    panels=PROBES,
    answer="""SELECT corpus, model, site, context, negatives, size,
            min(spearman) AS least, count(*) AS n
        FROM dimensionality_stability GROUP BY ALL ORDER BY ALL""",
    says="In {n} subsets of {size} directions, Spearman's correlation with the whole is at least"
    " {least:.3f}.",
)
def dimensionality_stability(base: alt.Chart) -> Any:
    """Does the order of dimensionalities hold in a subset of the directions?"""
    return base.mark_circle(size=40).encode(
        alt.X("size:Q", title="Directions in the subset"),
        alt.Y("spearman:Q", title="Spearman with the whole set", scale=alt.Scale(zero=False)),
    )


@figure(
    "random_cosines",
    command="residb simulate",
    query="FROM random_cosines WHERE d IN (10, 100, 1024, 4096)",
    answer="""SELECT d, sum(share) FILTER (abs(cosine + 0.005) < 0.1) AS near FROM random_cosines
        WHERE d IN (10, 100, 1024, 4096) GROUP BY d ORDER BY d""",
    says="In {d} dimensions, {near:.1%} of the cosines lie within 0.1 of 0.",
)
def random_cosines(base: alt.Chart) -> Any:
    """How close to orthogonal are two random vectors?"""
    return base.mark_line(interpolate="step-after").encode(
        alt.X("cosine:Q", title="Cosine with a fixed vector"),
        alt.Y("share:Q", title="Share in a bin of 0.01"),
        alt.Color("d:N", title="Dimension"),
    )


def _maxima(base: alt.Chart, x: alt.X) -> Any:
    spread = base.mark_rule().encode(
        x, alt.Y("lowest:Q", title="Largest cosine"), alt.Y2("highest:Q")
    )
    return spread + base.mark_line(point=True).encode(x, alt.Y("cosine:Q"))


@figure(
    "random_maxima",
    command="residb simulate",
    query="FROM random_maxima WHERE simulation = 'nearest'",
    answer="FROM random_maxima WHERE simulation = 'nearest' QUALIFY d = max(d) OVER ()",
    says="Among {m} vectors in {d} dimensions, the nearest has a cosine of {cosine:.3f}.",
)
def random_nearest(base: alt.Chart) -> Any:
    """How close does the nearest of many random vectors come to a fixed one?"""
    return _maxima(base, alt.X("d:Q", title="Dimension"))


@figure(
    "random_maxima",
    command="residb simulate",
    query="FROM random_maxima WHERE simulation = 'packing'",
    answer="FROM random_maxima WHERE simulation = 'packing' QUALIFY m = max(m) OVER ()",
    says="Among {m} vectors in {d} dimensions, the closest pair has a cosine of {cosine:.3f}.",
)
def random_packing(base: alt.Chart) -> Any:
    """How close is the closest pair among m random vectors in 1,024 dimensions?"""
    return _maxima(base, alt.X("m:Q", title="Vectors, m"))


@figure(
    "binding",
    command="residb simulate",
    query="""UNPIVOT binding
        ON weakest_present AS "weakest in the sum", strongest_absent AS "strongest outside it"
        INTO NAME direction VALUE cosine""",
    answer="""SELECT d, m, min(k) FILTER (strongest_absent > weakest_present) AS k
        FROM binding GROUP BY ALL""",
    says="With {m} directions in {d} dimensions, the first sum in which an absent one seems "
    "present has {k} of them.",
)
def binding(base: alt.Chart) -> Any:
    """How many random directions can one vector hold before others seem present?"""
    return base.mark_line().encode(
        alt.X("k:Q", scale=LOG, title="Directions summed, k"),
        alt.Y("cosine:Q", title="Cosine with the sum"),
        alt.Color("direction:N", title=None),
    )
