"""Charts of SAEs and their baselines."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, LOG, PALETTE, SHARE
from analysis.experiment.figure import figure

TRIAL = ("corpus", "model", "site", "feature_set")
FAMILY = (
    "if(kind = 'sae', architecture || if(annealed IS TRUE, ', p-annealed', ''), kind) AS family"
)
AGAINST_L0 = f"SELECT *, {FAMILY} FROM dictionary_scores WHERE variant = 'held-out'"
BEST_SAE = """kind <> 'sae'
    OR dictionary = arg_max(dictionary, if(kind = 'sae', validation_coverage, NULL))
        OVER (PARTITION BY corpus, model, site, feature_set)"""
"""Of the SAEs, keeps the one of highest coverage on validation documents."""
KINDS = ["sae", "probes", "neurons", "token", "random-weights"]


def _against_l0(base: alt.Chart, metric: str) -> Any:
    y = alt.Y(f"{metric}:Q", scale=SHARE, title=f"{metric.capitalize()} on test documents")
    saes = base.transform_filter("datum.kind == 'sae' && datum.l0 > 0").encode(
        alt.X("l0:Q", scale=LOG, title="L0 (latents that fire at a position)"),
        y,
        alt.Color("family:N", title="SAE"),
    )
    lines = saes.mark_line(strokeWidth=1, point=True).encode(
        detail=["seed:N", "latents:N", "tokens:N"]
    )
    dashes = alt.Scale(domain=KINDS[1:], range=[[1, 0], [8, 3], [2, 2], [8, 3, 2, 3]])
    baselines = base.transform_filter("datum.kind != 'sae'").mark_rule(color=GREY)
    stroke = alt.StrokeDash("kind:N", title="Baseline", scale=dashes, legend={"symbolSize": 500})
    return baselines.encode(y, stroke) + lines


_MEANS = f"""WITH covered AS (
        SELECT f1 AS x,
            struct_pack({", ".join(TRIAL)}, kind, dictionary := if(kind = 'sae', dictionary, ''))
                AS study
        FROM (FROM feature_coverage QUALIFY {BEST_SAE}) WHERE counted
    ),
    means AS (
        FROM (SELECT unnest(study), count(*) AS n, avg(x) AS mean FROM covered GROUP BY study)
        LEFT JOIN mean_interval_by('covered') USING ({", ".join(TRIAL)}, kind, dictionary)
    )"""


@figure(
    "dictionary_scores",
    command="residb sae score",
    panels=TRIAL,
    query=f"""{_MEANS}
        SELECT s.*, low, high FROM ({AGAINST_L0}) s
        LEFT JOIN means USING ({", ".join(TRIAL)}, kind, dictionary)""",
)
def coverage(base: alt.Chart) -> Any:
    """Does an SAE have one latent for each known feature?"""
    best = base.transform_filter("datum.kind == 'sae' && datum.l0 > 0 && isValid(datum.low)")
    interval = best.mark_rule().encode(x="l0:Q", y="low:Q", y2="high:Q", color="family:N")
    return _against_l0(base, "coverage") + interval


@figure(
    "dictionary_scores",
    command="residb sae score",
    panels=TRIAL,
    query=AGAINST_L0,
    answer="""SELECT corpus, model, site, feature_set, max(features) AS n,
            count(*) FILTER (kind = 'sae') AS saes,
            max(reconstruction) FILTER (kind = 'sae') AS best,
            string_agg(format('{} {:.3f}', kind, reconstruction), ', ' ORDER BY reconstruction DESC)
                FILTER (kind <> 'sae') AS baselines
        FROM dictionary_scores WHERE variant = 'held-out' GROUP BY ALL ORDER BY ALL""",
    says="Over {n} features, the highest reconstruction among {saes} SAEs is {best:.3f}."
    "[[ The baselines: {baselines}.]]",
)
def reconstruction(base: alt.Chart) -> Any:
    """Can the known features be read back from an SAE's precise latents?"""
    return _against_l0(base, "reconstruction")


@figure(
    "feature_coverage",
    command="residb sae score --feature board",
    panels=(*TRIAL, "dictionary", "side"),
    query=f"""SELECT
            {", ".join(TRIAL)}, depth, dictionary, feature[1] AS file, feature[2] AS row,
            split_part(feature[4:], '_', 1) AS side, avg(f1) AS f1
        FROM (FROM feature_coverage WHERE kind IN ('sae', 'probes') QUALIFY {BEST_SAE})
        WHERE counted AND regexp_matches(feature, '^[a-h][1-8]:') GROUP BY ALL""",
    answer="""SELECT corpus, model, site, feature_set, dictionary, count(*) AS n,
            count(*) FILTER (f1 >= 0.9) AS good
        FROM feature_coverage WHERE counted AND regexp_matches(feature, '^[a-h][1-8]:')
        GROUP BY ALL ORDER BY corpus, model, site, good DESC""",
    says="{dictionary} covers {good} of {n} properties at an F1 of 0.9.",
)
def board(base: alt.Chart) -> Any:
    """Which squares do the best SAE and the probes cover?"""
    squares = base.encode(
        alt.X("file:O", title="File", scale={"domain": list("abcdefgh")}, axis={"labelAngle": 0}),
        alt.Y("row:O", title="Rank", scale={"domain": list("87654321")}),
    )
    shade = alt.Color("f1:Q", title="Test F1", scale={"domain": [0, 1], "scheme": "viridis"})
    ink = alt.when("datum.f1 > 0.6").then(alt.value("black")).otherwise(alt.value("white"))
    numbers = squares.mark_text(fontSize=10).encode(alt.Text("f1:Q", format=".2f"), color=ink)
    return squares.mark_rect().encode(shade) + numbers


def _in_tenths(column: str) -> str:
    return f"""SELECT {", ".join(TRIAL)}, depth, kind, median({column}) AS middle, avg(f1) AS f1
        FROM (
            SELECT *, ntile(10) OVER (PARTITION BY run ORDER BY {column}, feature) AS tenth
            FROM (FROM feature_coverage QUALIFY {BEST_SAE})
            WHERE counted AND a IS NOT NULL AND {column} IS NOT NULL
        )
        GROUP BY {", ".join(TRIAL)}, depth, kind, tenth"""


def _by_tenth(base: alt.Chart, title: str, scale: alt.Scale) -> Any:
    legend = alt.Legend(title=None, labelExpr="datum.label == 'sae' ? 'best SAE' : datum.label")
    return base.mark_line(point=True).encode(
        alt.X("middle:Q", scale=scale, title=f"{title} (median of each tenth)"),
        alt.Y("f1:Q", scale=SHARE, title="Mean test F1 of the best latent"),
        alt.Color("kind:N", scale=alt.Scale(domain=KINDS, range=PALETTE), legend=legend),
    )


@figure(
    "feature_coverage",
    command="residb sae score",
    panels=TRIAL,
    query=_in_tenths("count"),
    answer="""FROM coverage_correlations WHERE against = 'count' AND measure = 'f1'
        ORDER BY ALL""",
    says="For {dictionary}, F1 and how often a bigram occurs have {correlation}.",
)
def coverage_frequency(base: alt.Chart) -> Any:
    """Do SAEs find frequent bigrams first?"""
    return _by_tenth(base, "Occurrences", LOG)


@figure(
    "feature_coverage",
    command="residb advantage; residb sae score",
    panels=TRIAL,
    query=_in_tenths("unweighted"),
    answer="""FROM coverage_correlations WHERE against = 'unweighted' AND measure = 'f1'
        ORDER BY ALL""",
    says="For {dictionary}, F1 and advantage have {correlation}.",
)
def coverage_advantage(base: alt.Chart) -> Any:
    """Do SAEs find high-advantage bigrams first?"""
    return _by_tenth(base, "Unweighted advantage, nats", alt.Scale(zero=True))
