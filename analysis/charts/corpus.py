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
    panels=("corpus", "model"),
    query="""FROM bigram_advantage WHERE unweighted IS NOT NULL
        QUALIFY row_number() OVER (PARTITION BY corpus, model, method ORDER BY rank) <= 3000""",
    answer="FROM advantage_agreement ORDER BY ALL",
    says="The model's {measure} advantage agrees with that from {other} at a Spearman "
    "correlation of {spearman:.2f} (n = {n}).",
)
def advantage(base: alt.Chart) -> Any:
    """How much does a bigram tell of the next token, beyond its second token?"""
    return base.mark_circle(size=14, opacity=0.45).encode(
        alt.X("count:Q", scale=LOG, title="Occurrences (the 3,000 commonest at most)"),
        alt.Y("unweighted:Q", title="Unweighted advantage (nats)"),
        alt.Color("method:N", sort=["model"], title="Measured from"),
        tooltip=["a_text:N", "b_text:N", "count:Q", "unweighted:Q"],
    )


@figure(
    "bigram_advantage",
    command="residb advantage",
    panels=("corpus", "model"),
    query="""SELECT *, a_text || '|' || b_text AS text FROM bigram_advantage WHERE method = 'model'
        QUALIFY row_number() OVER (PARTITION BY corpus, model ORDER BY weighted DESC) <= 15""",
    answer="""SELECT corpus, model, count(*) AS n, max(weighted) AS most,
            median(weighted) AS middle, arg_max(a_text || '|' || b_text, weighted) AS text
        FROM bigram_advantage WHERE method = 'model' GROUP BY ALL ORDER BY ALL""",
    says="Of {n} bigrams, {text} matters most, at {most} nats per token. The median is {middle}.",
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
