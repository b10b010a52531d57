"""`Store`: the Python twin of every command."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.accessibility.examples import examples
from analysis.accessibility.options import ProbeOptions
from analysis.accessibility.probe import probe
from analysis.charts.options import ChartOptions
from analysis.geometry import options as choices
from analysis.geometry.advantage import advantage
from analysis.geometry.layout import geometry
from analysis.geometry.similar import similar
from analysis.geometry.simulations import simulate
from analysis.summaries import summary
from analysis.usage import experiments
from analysis.usage.options import SteerOptions, UsageOptions
from ingest.capture import stored_activations
from ingest.corpus import find_corpus, ingest
from ingest.counts import count
from ingest.definitions import define_labels, define_query
from ingest.options import IngestOptions
from residb.demo import demo
from residb.keywords import options_from
from store.database import connect, select
from store.errors import UserError
from store.folder import Folder
from store.reference import describe_view, list_views

if TYPE_CHECKING:
    import altair as alt

Pathish = str | os.PathLike[str]


class Store:
    """A residb store. Keyword arguments are the flags of the command of the same name.

    A job returns the rows that its command prints. A mistake raises `residb.UserError`.
    """

    def __init__(self, path: Pathish | None = None) -> None:
        self.folder = Folder(path)

    def __repr__(self) -> str:
        return f"residb.open({str(self.folder.path)!r})"

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        run: str | None = None,
        **settings: Any,
    ) -> pl.DataFrame:
        """Answer a query. With `run`, the views hold that run and what it stands on.

        `settings` are `min_positives` and `min_documents`, which decide what scores count.
        """
        return select(self.folder, query, params, [run] if run else [], settings)

    def views(self) -> pl.DataFrame:
        """Every view, with its key and what one row is."""
        return list_views()

    def describe(self, view: str) -> pl.DataFrame:
        """A view's columns, with their types and meanings."""
        with connect(self.folder) as database:
            return describe_view(database, view)

    def activations(self, rows: pl.DataFrame) -> np.ndarray:
        """The vectors [row, width], in float32, of rows of the view `activations`."""
        if rows.is_empty() or not {"run", "site", "row"} <= set(rows.columns):
            raise UserError("Pass some rows of the view activations, with run, site and row.")
        parts, order = [], []
        for (run, site), part in rows.with_row_index("_order").group_by("run", "site"):
            table = stored_activations(self.folder.get(str(run)), str(site))
            parts.append(table.take(part["row"].to_numpy()))
            order += part["_order"].to_list()
        if len({part.shape[1] for part in parts}) > 1:
            raise UserError("These activations differ in width. Select one model and site.")
        return np.concatenate(parts, dtype=np.float32)[np.argsort(order)]

    def ingest(self, *sources: Pathish, **options: Any) -> pl.DataFrame:
        """Tokenize files, folders or globs into a corpus."""
        run = ingest(self.folder, sources, options_from(IngestOptions, options))
        return summary(self.folder, run)

    def count(self, *, corpus: str | None = None) -> pl.DataFrame:
        """Count unigrams, bigrams and trigrams."""
        return summary(self.folder, count(self.folder, find_corpus(self.folder, corpus)))

    def define(
        self,
        name: str,
        *,
        sql: str | None = None,
        labels: Pathish | None = None,
        corpus: str | None = None,
        encoding: str = "utf-8",
    ) -> pl.DataFrame:
        """Define a feature by a query or a label file that gives its positions."""
        found = find_corpus(self.folder, corpus)
        if sql and not labels:
            return summary(self.folder, define_query(self.folder, found, name, sql))
        if labels and not sql:
            run = define_labels(self.folder, found, name, Path(labels), encoding)
            return summary(self.folder, run)
        raise UserError("Give either --sql or --labels.")

    def advantage(self, **options: Any) -> pl.DataFrame:
        """Compute bigram advantage and consequent sets."""
        run = advantage(self.folder, options_from(choices.AdvantageOptions, options))
        return summary(self.folder, run)

    def probe(self, **options: Any) -> pl.DataFrame:
        """Capture activations, then fit and score probes."""
        return summary(self.folder, *probe(self.folder, options_from(ProbeOptions, options)))

    def superposition(
        self, *, metric: str = "f1", threshold: float = 0.9, **settings: Any
    ) -> pl.DataFrame:
        """d', d'/d and the score at rank d+1, beside the controls."""
        criteria = self.sql("SELECT DISTINCT metric, threshold FROM superposition")
        if criteria.is_empty():
            raise UserError("The store has no probes. Run `residb probe`.")
        if (metric, threshold) not in criteria.rows():
            metrics, thresholds = (", ".join(map(str, sorted(set(c)))) for c in criteria)
            raise UserError(f"Choose --metric from {metrics} and --threshold from {thresholds}.")
        query = (
            "SELECT * EXCLUDE (metric, threshold) FROM superposition "
            "WHERE metric = ? AND threshold = ? "
            "ORDER BY corpus, model, kind, depth, site, context, negatives, "
            "control <> 'none', control"
        )
        return self.sql(query, [metric, threshold], **settings)

    def geometry(self, **options: Any) -> pl.DataFrame:
        """Compute the cosines and dimensionalities of stored probes."""
        runs = geometry(self.folder, options_from(choices.GeometryOptions, options))
        return summary(self.folder, *runs)

    def simulate(self, **options: Any) -> pl.DataFrame:
        """Run the three simulations of random directions."""
        run = simulate(self.folder, options_from(choices.SimulateOptions, options))
        return summary(self.folder, run)

    def similar(self, *texts: str, **options: Any) -> pl.DataFrame:
        """Find the bigrams nearest to one, by embedding or by probe direction."""
        return similar(self.folder, texts, options_from(choices.SimilarOptions, options))

    def examples(self, *texts: str, **options: Any) -> pl.DataFrame:
        """Show a probe's hits and errors, or the nearest activations, in their text."""
        return examples(self.folder, texts, options_from(choices.ExamplesOptions, options))

    def usage(self, experiment: str | None = None, **options: Any) -> pl.DataFrame:
        """Run one causal experiment, such as "addition", or a small version of each."""
        if experiment is None:
            return experiments.run_all(self.folder, options_from(UsageOptions, options))
        chosen = experiments.find(experiment)
        return chosen.run(self.folder, options_from(chosen.options, options))

    def steer(self, prompt: str, **options: Any) -> pl.DataFrame:
        """The likeliest next tokens, before and after adding or erasing a stored feature."""
        from analysis.usage.steer import steer

        return steer(self.folder, prompt, options_from(SteerOptions, options))

    def chart(
        self, name: str | None = None, *, out: Pathish | None = None, **options: Any
    ) -> "alt.TopLevelMixin":
        """A named chart, or one of `sql`, as an Altair object. With `out`, it is saved too."""
        from analysis.charts.drawing import draw
        from analysis.charts.export import save

        chart = draw(self.folder, name, options_from(ChartOptions, options))
        if out:
            save(chart, Path(out))
        return chart

    def charts(self) -> pl.DataFrame:
        """Every named chart, with its view and the question that it answers."""
        from analysis.charts.drawing import list_charts

        return list_charts()

    def report(self, out: Pathish) -> None:
        """Write one HTML page with every chart that has data."""
        from analysis.charts.report import write_report

        write_report(self.folder, Path(out))

    def demo(self, *sources: Pathish, out: Pathish = "residb-report.html") -> pl.DataFrame:
        """Run the whole pipeline, small, and write the report."""
        rows = demo(self.folder, sources)
        self.report(out)
        return rows
