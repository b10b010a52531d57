"""Charts of signals: their values, the units' activity, n-grams' share, and ablations."""

from typing import Any

import altair as alt

from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

MOST_SIGNALS = 8
NGRAMS = ["token", "additive", "bigram", "trigram"]


def _first_signals(view: str, rank: str = "signal") -> str:
    return f"""FROM {view}
        QUALIFY dense_rank() OVER (PARTITION BY corpus, model ORDER BY {rank}) <= {MOST_SIGNALS}"""


@figure(
    "signal_histogram",
    command="residb trace loss",
    panels=("corpus", "model", "signal"),
    query=_first_signals("signal_histogram"),
    apart=("signal",),
    answer="""SELECT corpus, model, signal, count(*) AS n, avg(value) AS mean,
            stddev_pop(value) AS sd, max(value) AS highest
        FROM signals WHERE position > 0 AND is_latest_versus(corpus, model, versus_model)
        GROUP BY ALL ORDER BY ALL""",
    says="Over {n} positions past 0, its mean is {mean}, with a standard deviation of {sd}. "
    "Its highest value is {highest}.",
)
def signal_distribution(base: alt.Chart) -> Any:
    """Which values does each traced signal take?"""
    count = alt.Y(
        "positions:Q",
        title="Positions",
        axis={"tickCount": 4},
        scale=alt.Scale(type="log", domainMin=0.7),
    )
    return base.mark_rect().encode(
        alt.X("low:Q", title="Value", scale=alt.Scale(zero=False)),
        alt.X2("high:Q"),
        count,
        y2=alt.datum(0.7),
    )


@figure(
    "unit_statistics",
    command="residb top --site blocks.0.mlp.hook_post",
    panels=("corpus", "model", "site", "dictionary"),
    query="""SELECT corpus, model, site, depth, dictionary, count(*) AS units,
            10 ** (least(-1, floor(log10(active) * 8)) / 8) AS low, low * 10 ** (1 / 8) AS high
        FROM unit_statistics WHERE active > 0
        GROUP BY corpus, model, site, depth, dictionary, low""",
    answer="""SELECT corpus, model, site, dictionary, count(*) AS units, max(positions) AS n,
            count(*) FILTER (active = 0) AS never, median(active) AS active
        FROM unit_statistics GROUP BY corpus, model, site, depth, dictionary
        ORDER BY corpus, model, depth, site, dictionary""",
    says="Of {units} units, the median one is above 0 at {active:.2%} of {n} positions, and "
    "{never} never are.",
)
def unit_activity(base: alt.Chart) -> Any:
    """How often is each neuron or latent active?"""
    share = alt.X(
        "low:Q",
        title="Share of positions above 0",
        scale=alt.Scale(type="log"),
        axis=alt.Axis(format="~%", tickCount=4),
    )
    return base.mark_rect().encode(
        share, alt.X2("high:Q"), alt.Y("units:Q", title="Units"), y2=alt.datum(0)
    )


@figure(
    "signal_ngrams",
    command="residb explain loss",
    panels=("corpus", "model"),
    query="""SELECT *, count(DISTINCT signal) OVER (PARTITION BY corpus, model) AS signals
        FROM signal_ngrams WHERE r2 NOTNULL""",
    answer="""SELECT corpus, model, signal, any_value(documents) AS documents,
            max(r2) FILTER (explained_by = 'token') AS token,
            max(r2) FILTER (explained_by = 'bigram') AS bigram,
            max(r2) FILTER (explained_by = 'trigram') AS trigram,
            max(low) FILTER (explained_by = 'trigram') AS trigram_low,
            max(high) FILTER (explained_by = 'trigram') AS trigram_high
        FROM signal_ngrams WHERE r2 NOTNULL GROUP BY corpus, model, signal
        ORDER BY corpus, model, signal""",
    says="R² is {token:.2f} from the token, {bigram:.2f} from the bigram and "
    "{trigram:.2f} from the trigram ([[95% interval {trigram_low:.2f} to "
    "{trigram_high:.2f}, ]]{documents} test documents).",
)
def signal_ngrams(base: alt.Chart) -> Any:
    """Is a signal only an n-gram detector?"""
    x = alt.X("explained_by:N", sort=NGRAMS, title="Predicted from", axis={"labelAngle": 0})
    scale = alt.Scale(domain=[0, 1], clamp=True)
    y = alt.Y("r2:Q", title="R² on test documents (0 if below)", scale=scale)
    few = base.transform_filter(f"datum.signals <= {MOST_SIGNALS}").encode(
        x, alt.Color("signal:N", title=None)
    )
    many = base.transform_filter(f"datum.signals > {MOST_SIGNALS}").encode(x, y)
    return (
        many.mark_line(opacity=0.15, color=GREY).encode(detail="signal:N")
        + many.mark_line(strokeWidth=3).encode(y=y.aggregate("median"))
        + few.mark_line(point=True).encode(y)
        + few.mark_rule().encode(alt.Y("low:Q", scale=scale), alt.Y2("high:Q"))
    )


@figure(
    "ablation_summary",
    command="residb usage ablation neuron:0.0",
    panels=("corpus", "model", "signal", "setting"),
    query=_first_signals("ablation_summary", "signal, setting"),
)
def ablation(base: alt.Chart) -> Any:
    """What does it cost the model to lose a neuron, latent or direction, and on which text?"""
    placed = base.encode(
        alt.Y("subset:N", title=None, sort=alt.EncodingSortField("change", order="descending"))
    )
    x = alt.X("low:Q", title="Change in loss (nats per token), with a 95% interval")
    edits = placed.transform_calculate(
        **{"the edit": "datum.change", "a random edit as large": "datum.random_change"}
    ).transform_fold(["the edit", "a random edit as large"], ["edit", "cost"])
    colours = alt.Scale(
        domain=["the edit", "a random edit as large"], range=[PALETTE[0], PALETTE[-1]]
    )
    return placed.mark_rule(color=PALETTE[0]).encode(x, alt.X2("high:Q")) + edits.mark_circle(
        size=50, opacity=1
    ).encode(alt.X("cost:Q"), alt.Color("edit:N", title=None, scale=colours))
