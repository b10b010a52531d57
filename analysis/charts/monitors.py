"""Charts of probes that flag texts at a fixed rate of false alarms."""

from typing import Any

import altair as alt

from analysis.charts.labels import KEYS, READERS, STUDY
from analysis.charts.theme import GREY, PALETTE
from analysis.experiment.figure import figure

COMMAND = "residb probe-labels LABEL --fpr 0.01"
MOST_DRAWN = 600
"""The most texts of each class whose scores are drawn."""


@figure(
    "label_curves",
    command=COMMAND,
    panels=(*STUDY, "site"),
    query=f"""SELECT {KEYS}, site, depth, asked, fpr, avg(recall) AS recall,
            avg(false_alarms) AS false_alarms, if(control = 'none', 'the model', control) AS reader
        FROM (
            SELECT *, first(site ORDER BY control <> 'none', abs(ln(fpr / asked)),
                false_alarms - recall, depth) OVER (PARTITION BY {KEYS}) AS best
            FROM label_curves WHERE k ISNULL
        ) WHERE site = best AND false_alarms > 0 GROUP BY ALL""",
)
def alarm_rates(base: alt.Chart) -> Any:
    """How many positives does a probe flag, for each rate of false alarms?"""
    x = alt.X(
        "false_alarms:Q",
        title="False alarms (log scale). Dashes: chance, and the rate asked for",
        scale=alt.Scale(type="log", nice=False, padding=6),
        axis={"format": "~%", "tickCount": 4},
    )
    y = alt.Y("recall:Q", title="Recall", scale=alt.Scale(domain=[0, 1]))
    reader = alt.Color("reader:N", sort=READERS, title=None)
    dashes: dict[str, Any] = {"color": GREY, "strokeDash": [3, 3], "strokeWidth": 1}
    return (
        base.mark_line(**dashes).encode(x, alt.Y("false_alarms:Q"))
        + base.mark_rule(**dashes).encode(alt.X("min(asked):Q"))
        + base.mark_line(point={"size": 12}).encode(x, y, reader, order="fpr:Q")
    )


@figure(
    "label_scores",
    command="residb probe-labels LABEL --test-on A,B",
    panels=("model", "label", "pool", "method", "site"),
    query="""SELECT *, format('{:.2f}', recall) AS flagged,
            format('{:.1f}% false', 100 * false_alarms) AS wrongly
        FROM (
            SELECT model, label, pool, method, site, depth, corpus AS fitted,
                coalesce(test_corpus, corpus) AS scored, test_corpus NOTNULL AS is_transfer,
                avg(value) FILTER (metric = 'recall_at_fpr') AS recall,
                avg(value) FILTER (metric = 'false_alarms') AS false_alarms
            FROM label_scores WHERE control = 'none' AND k ISNULL GROUP BY ALL
        ) WHERE recall NOTNULL
        QUALIFY bool_or(is_transfer) OVER (PARTITION BY model, label, pool, method, site)""",
    answer="""SELECT model, label, pool, corpus AS fitted, test_corpus AS scored, fpr,
            avg(value) FILTER (metric = 'false_alarms') AS false_alarms
        FROM label_scores WHERE control = 'none' AND k ISNULL AND test_corpus NOTNULL
        GROUP BY model, label, pool, corpus, test_corpus, fpr, method, site
        HAVING false_alarms NOTNULL
        QUALIFY 1 = row_number() OVER (PARTITION BY model, label, pool
            ORDER BY false_alarms DESC, fitted, scored, site)
        ORDER BY ALL""",
    says="A threshold for {fpr:.1%} false alarms gives at most {false_alarms:.1%}, when it is "
    "carried from {fitted} to {scored}.",
)
def alarm_transfer(base: alt.Chart) -> Any:
    """Does a probe's threshold carry over to another corpus?"""
    cells = base.encode(
        alt.X("scored:N", title="Scored on (by folds, on the diagonal)", axis={"labelAngle": -30}),
        alt.Y("fitted:N", title="Fitted on"),
    )
    shade = alt.Color("recall:Q", title="Recall", scale=alt.Scale(domain=[0, 1], scheme="blues"))
    ink = alt.when("datum.recall > 0.6").then(alt.value("white")).otherwise(alt.value("black"))
    return (
        cells.mark_rect().encode(shade)
        + cells.mark_text(dy=-8).encode(text="flagged:N", color=ink)
        + cells.mark_text(dy=8).encode(text="wrongly:N", color=ink)
    )


@figure(
    "label_predictions",
    command=COMMAND,
    panels=(*STUDY, "site"),
    apart=("label", "pool", "site"),
    query=f"""SELECT {KEYS}, site, depth, position + 1 AS length, score, truth FROM (
            SELECT * FROM (
                SELECT *, avg((truth = predicted)::INTEGER) OVER (PARTITION BY run, seed) AS fit
                FROM label_predictions WHERE k ISNULL AND flagged NOTNULL
            ) QUALIFY 1 = dense_rank() OVER (PARTITION BY {KEYS} ORDER BY fit DESC, run, seed)
        ) QUALIFY {MOST_DRAWN} >= row_number()
            OVER (PARTITION BY run, truth ORDER BY mix(sequence), position)""",
    answer=f"""SELECT {KEYS}, max(abs(correlation)) AS largest FROM (
            SELECT {KEYS}, nullif(corr(score, ln(position + 1)), 'nan') AS correlation
            FROM label_predictions WHERE k ISNULL AND flagged NOTNULL GROUP BY {KEYS}, run, truth
        ) GROUP BY ALL HAVING largest NOTNULL ORDER BY ALL""",
    says="Within a class, the score's correlation with the log of the length is at most "
    "{largest:.2f} in size.",
)
def score_by_length(base: alt.Chart) -> Any:
    """Does a text's score depend on its length?"""
    return base.mark_circle(size=14, opacity=0.5).encode(
        alt.X(
            "length:Q",
            title="Tokens read (log scale)",
            scale=alt.Scale(type="log", nice=False, padding=6),
            axis={"tickCount": 4},
        ),
        alt.Y("score:Q", title="Held-out score"),
        alt.Color("truth:N", title="Class", scale=alt.Scale(range=PALETTE)),
    )
