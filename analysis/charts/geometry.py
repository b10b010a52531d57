"""Charts of how directions are laid out, and of the simulations."""

from typing import Any

import altair as alt

from analysis.charts.figure import GREY, LOG, PALETTE, PROBES, figure

DIMENSIONALITY = alt.Y("normalised:Q", title="Dimensionality", scale=alt.Scale(zero=False))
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
    answer="""SELECT * EXCLUDE (run, depth) FROM cosine_tail
        WHERE threshold IN (-1, 0.4, 0.6) ORDER BY ALL""",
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
    query=f"FROM dimensionality WHERE rank IS NOT NULL {SOME}",
)
def dimensionality_rank(base: alt.Chart) -> Any:
    """Do frequent bigrams get more of a dimension to themselves?"""
    return _scatter(base, alt.X("rank:Q", title="Rank by count"))


@figure(
    "dimensionality",
    command="residb geometry",
    panels=(*PROBES, "token"),
    query=f"""UNPIVOT (FROM dimensionality {SOME})
        ON a_norm AS "first token", b_norm AS "second token" INTO NAME token VALUE norm""",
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
)
def dimensionality_advantage(base: alt.Chart) -> Any:
    """Do bigrams with more advantage get more of a dimension to themselves?"""
    return _scatter(base, alt.X("percentile:Q", title="Advantage, as a percentile"))


@figure(
    "dimensionality_correlations",
    command="residb geometry",
    panels=PROBES,
    answer="""SELECT * EXCLUDE (run, depth) FROM dimensionality_correlations
        WHERE against IN ('unweighted', 'weighted') AND estimate <> 'unnormalised' ORDER BY ALL""",
)
def dimensionality_correlations(base: alt.Chart) -> Any:
    """What does dimensionality go with, also when all features have equally many rows?"""
    order = ["normalised", "unnormalised", "equal-size"]
    return base.mark_bar().encode(
        alt.X("spearman:Q", title="Spearman correlation with dimensionality"),
        alt.Y("against:N", title=None),
        alt.YOffset("estimate:N", sort=order),
        alt.Color("estimate:N", scale=alt.Scale(domain=order), title="Dimensionality"),
    )


@figure(
    "dimensionality_stability",
    command="residb geometry",
    panels=PROBES,
    answer="SELECT * EXCLUDE (run, depth) FROM dimensionality_reliability ORDER BY ALL",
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
)
def random_nearest(base: alt.Chart) -> Any:
    """How close does the nearest of many random vectors come to a fixed one?"""
    return _maxima(base, alt.X("d:Q", title="Dimension"))


@figure(
    "random_maxima",
    command="residb simulate",
    query="FROM random_maxima WHERE simulation = 'packing'",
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
    answer="""SELECT d, m, min(k) FILTER (strongest_absent > weakest_present) AS first_confused_k
        FROM binding GROUP BY ALL""",
)
def binding(base: alt.Chart) -> Any:
    """How many random directions can one vector hold before others seem present?"""
    return base.mark_line().encode(
        alt.X("k:Q", scale=LOG, title="Directions summed, k"),
        alt.Y("cosine:Q", title="Cosine with the sum"),
        alt.Color("direction:N", title=None),
    )
