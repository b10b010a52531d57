"""Charts of n-gram statistics."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, LOG
from analysis.experiment.figure import figure


@figure(
    "rank_frequency",
    command="residb count",
    panels=("corpus",),
    answer="FROM power_law ORDER BY corpus, alpha DESC",
    says="Up to rank {max_rank}, {ngram} frequency falls as rank to the power of −{alpha:.2f} "
    "(r² = {r2:.3f}).",
)
def rank_frequency(base: alt.Chart) -> Any:
    """Do n-gram frequencies follow a power law?"""
    lines = base.encode(
        alt.X("rank:Q", scale=LOG, title="Rank", axis=alt.Axis(tickCount=6, format="~s")),
        alt.Y(
            "frequency:Q",
            scale=LOG,
            title="Frequency (dashed: fit)",
            axis=alt.Axis(format="~e", tickCount=6),
        ),
        alt.Color("ngram:N", sort=["unigram", "bigram", "trigram"], title=None),
    )
    fit = lines.transform_filter("datum.count >= 5").transform_regression(
        "rank", "frequency", method="pow", groupby=["ngram"]
    )
    return lines.mark_line() + fit.mark_line(strokeDash=[4, 3], strokeWidth=1)


@figure(
    "bigram_advantage",
    command="residb advantage",
    panels=("corpus", "model", "measure"),
    query="""WITH ranked AS (
            SELECT corpus, model, method, measure, a, b, a_text, b_text, rank, 100 * percent_rank()
                OVER (PARTITION BY corpus, model, method, measure ORDER BY nats) AS percentile
            FROM (UNPIVOT bigram_advantage ON unweighted, weighted INTO NAME measure VALUE nats)
        )
        SELECT x.*, y.percentile AS other_percentile,
            if(y.method = 'model', y.model, 'counts') AS other
        FROM ranked x JOIN ranked y USING (corpus, measure, a, b)
        WHERE x.method = 'model' AND if(y.method = 'model', x.model < y.model, x.model = y.model)
        QUALIFY row_number() OVER (PARTITION BY corpus, x.model, other, measure ORDER BY x.rank)
            <= 2000""",
    answer="FROM advantage_agreement ORDER BY ALL",
    says="The model's {measure} advantage and that from {other} have {correlation}.",
)
def advantage(base: alt.Chart) -> Any:
    """Do the model and the counts agree on which bigrams tell most of the next token?"""
    return base.mark_circle(size=14, opacity=0.45).encode(
        alt.X("percentile:Q", title="The model's advantage, as a percentile"),
        alt.Y("other_percentile:Q", title="The other advantage, as a percentile"),
        alt.Color("other:N", sort=["counts"], title="The other is from"),
        tooltip=["a_text:N", "b_text:N"],
    )


@figure(
    "bigram_advantage",
    command="residb advantage",
    panels=("corpus", "model"),
    query="""SELECT *, a_text || '|' || b_text AS text FROM bigram_advantage WHERE method = 'model'
        QUALIFY row_number() OVER (PARTITION BY corpus, model ORDER BY weighted DESC) <= 15""",
    answer="""SELECT corpus, model, count(*) AS n, max(weighted) AS most,
            arg_max(a_text || '|' || b_text, weighted) AS text
        FROM bigram_advantage WHERE method = 'model' GROUP BY ALL ORDER BY ALL""",
    says="Of {n} bigrams, {text} matters most, at {most} nats per token.",
)
def top_advantage(base: alt.Chart) -> Any:
    """Which bigrams matter most for predicting the next token?"""
    bars = base.encode(
        alt.X(
            "weighted:Q", title="Weighted advantage (nats per token); beside each bar, its count"
        ),
        alt.Y("text:N", sort=alt.SortField("weighted", "descending"), title=None),
    )
    counts = bars.mark_text(align="left", dx=3, color=GREY).encode(alt.Text("count:Q", format=","))
    return bars.mark_bar() + counts
