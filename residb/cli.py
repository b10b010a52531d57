"""The `residb` command: a thin layer over `residb.open`."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import residb
from analysis import console
from analysis.accessibility.options import ProbeOptions
from analysis.charts.options import ChartOptions
from analysis.console import TABLE, Flags, Rows, StorePath
from analysis.geometry import options as choices
from analysis.options import TokenText
from analysis.usage.cli import app as usage
from ingest.options import IngestOptions
from store.errors import UserError

app = console.new_app("residb", "A feature store for language-model interpretability.")
app.version = lambda: version("residb")
app.command(usage)


@app.command
def demo(*sources: str, out: Path = Path("residb-report.html"), store: StorePath = None) -> None:
    """Run the whole pipeline, small, and write a report.

    Example: `residb demo pile/00.jsonl.zst`

    Args:
        sources: Pile shards or other text. By default, Python's standard library.
        out: Where the report goes.
    """
    TABLE.show(residb.open(store).demo(*sources, out=out))
    print(
        f"The report is {out}. Try: residb sql 'FROM bigrams ORDER BY rank LIMIT 5'",
        file=sys.stderr,
    )


@app.command
def ingest(
    *sources: str,
    options: Annotated[IngestOptions, Flags] = IngestOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Tokenize documents into a corpus.

    Example: `residb ingest pile/ --cut head`

    Args:
        sources: Files, folders or globs: JSON Lines, JSON, CSV, TSV, Parquet, Arrow or text.
    """
    output.show(residb.open(store).ingest(*sources, **vars(options)))


@app.command
def count(*, corpus: str | None = None, store: StorePath = None, output: Rows = TABLE) -> None:
    """Count unigrams, bigrams and trigrams, and fit a power law to each.

    Example: `residb count`

    Args:
        corpus: Name of the corpus. It may be left out when the store has one.
    """
    output.show(residb.open(store).count(corpus=corpus))


@app.command
def define(
    name: str,
    /,
    *,
    sql: str | None = None,
    labels: Path | None = None,
    corpus: str | None = None,
    encoding: str = "utf-8",
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Define a feature by the positions where it is present.

    Example: `residb define open --sql "FROM positions WHERE previous_text = ' ('"`

    Args:
        name: The feature's name, for --feature.
        sql: A query that returns sequence and position, and feature if it defines several.
        labels: A CSV, JSON Lines or Parquet file with those columns, and perhaps label.
        corpus: Name of the corpus. It may be left out when the store has one.
        encoding: Encoding of the label file.
    """
    opened = residb.open(store)
    output.show(opened.define(name, sql=sql, labels=labels, corpus=corpus, encoding=encoding))


@app.command
def advantage(
    *,
    options: Annotated[choices.AdvantageOptions, Flags] = choices.AdvantageOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Measure what each bigram tells of the next token, and find its consequents.

    Without a choice of bigrams, it takes the top 1,980. Example: `residb advantage --top 1980`
    """
    output.show(residb.open(store).advantage(**vars(options)))


@app.command
def probe(
    *,
    options: Annotated[ProbeOptions, Flags] = ProbeOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Capture activations, then fit and score a linear probe for each feature.

    Without a choice of features, it takes the top 100 bigrams.
    Example: `residb probe --top 600 --depths 1,2 --negatives mined --controls all`
    """
    output.show(residb.open(store).probe(**vars(options)))


@app.command
def superposition(
    *,
    metric: Literal["f1", "auc_pr"] = "f1",
    threshold: float = 0.9,
    min_positives: int = 10,
    min_documents: int = 3,
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Show how many features are read out, against the dimension d and the controls.

    Example: `residb superposition --threshold 0.95 --min-positives 20`

    Args:
        metric: The natural-frequency score.
        threshold: The score to reach: 0.5, 0.8, 0.9, 0.95 or 0.99.
        min_positives: Test positives that a feature needs for its score to count.
        min_documents: Documents that those must come from.
    """
    support = {"min_positives": min_positives, "min_documents": min_documents}
    output.show(residb.open(store).superposition(metric=metric, threshold=threshold, **support))


@app.command
def geometry(
    *,
    options: Annotated[choices.GeometryOptions, Flags] = choices.GeometryOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Compute cosines and dimensionalities for the widest set of probes at each site.

    Example: `residb geometry --depth 1 --negatives matched`
    """
    output.show(residb.open(store).geometry(**vars(options)))


@app.command
def simulate(
    *,
    options: Annotated[choices.SimulateOptions, Flags] = choices.SimulateOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Simulate how random directions concentrate, pack and bind.

    Example: `residb simulate`
    """
    output.show(residb.open(store).simulate(**vars(options)))


@app.command
def similar(
    *texts: Annotated[str, TokenText],
    options: Annotated[choices.SimilarOptions, Flags] = choices.SimilarOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Find the bigrams nearest to one, by cosine.

    Example: `residb similar " to" " a"`

    Args:
        texts: The bigram's two tokens.
    """
    output.show(residb.open(store).similar(*texts, **vars(options)))


@app.command
def examples(
    *texts: Annotated[str, TokenText],
    options: Annotated[choices.ExamplesOptions, Flags] = choices.ExamplesOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Show a probe's true positives, false positives and misses in their text.

    Example: `residb examples " to" " a" --depth 1`

    Args:
        texts: The bigram's two tokens.
    """
    output.show(residb.open(store).examples(*texts, **vars(options)))


@app.command
def sql(
    query: Annotated[str, TokenText],
    /,
    *,
    run: str | None = None,
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Answer a query over the store's views.

    Example: `residb sql "SELECT a_text, b_text, count FROM bigrams ORDER BY rank LIMIT 5"`

    Args:
        query: DuckDB SQL, or - to read it from standard input.
        run: Show only this run, with what it stands on.
    """
    output.show(residb.open(store).sql(sys.stdin.read() if query == "-" else query, run=run))


@app.command
def views(*, store: StorePath = None, output: Rows = TABLE) -> None:
    """List the views.

    Example: `residb views`
    """
    output.show(residb.open(store).views())


@app.command
def describe(view: str, /, *, store: StorePath = None, output: Rows = TABLE) -> None:
    """Explain a view's columns.

    Example: `residb describe probe_scores`

    Args:
        view: The view's name.
    """
    output.show(residb.open(store).describe(view))


@app.command
def chart(
    name: str | None = None,
    /,
    *,
    out: Path | None = None,
    show_list: Annotated[bool, Parameter(name="--list")] = False,
    options: Annotated[ChartOptions, Flags] = ChartOptions(),
    store: StorePath = None,
) -> None:
    """Draw a view, or a query of your own.

    Example: `residb chart rank_performance --out figure.pdf`

    Args:
        name: The chart's name.
        out: The file to write: .html, .svg, .png, .pdf or .json.
        show_list: List the charts.
    """
    if show_list:
        TABLE.show(residb.open(store).charts())
    elif out is None:
        raise UserError("Name the file to write with --out, or list the charts with --list.")
    else:
        residb.open(store).chart(name, out=out, **vars(options))


@app.command
def report(*, out: Path = Path("residb-report.html"), store: StorePath = None) -> None:
    """Write one HTML page with every chart that has data. It works offline.

    Example: `residb report --out report.html`

    Args:
        out: Where the report goes.
    """
    residb.open(store).report(out)


def main(arguments: Sequence[str] | None = None) -> None:
    console.main(app, arguments)
