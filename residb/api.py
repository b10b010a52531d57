"""`Store`: the Python twin of every command, and the ways out to other libraries."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import polars as pl

from analysis.commands import Command, Execution
from analysis.dictionary import commands as sae
from analysis.kinds import declare_all
from analysis.usage import experiments
from analysis.usage.options import EditOptions
from residb.commands import COMMANDS
from residb.keywords import options_from
from store.database import attach, select
from store.errors import unknown
from store.folder import Folder

if TYPE_CHECKING:
    import altair as alt

Pathish = str | os.PathLike[str]


class Store:
    """A residb store. Keyword arguments are the flags of the command of the same name.

    A method returns the rows that its command prints. A mistake raises `residb.UserError`.
    """

    def __init__(self, path: Pathish | None = None) -> None:
        self.folder = Folder(path)
        declare_all()

    def __repr__(self) -> str:
        return f"residb.open({str(self.folder.path)!r})"

    def _run(self, called: str, among: Iterable[Command] = COMMANDS, /, **keywords: Any) -> Any:
        by_name = {command.name: command for command in among}
        if (command := by_name.get(called)) is None:
            raise unknown("command", called, by_name)
        names = [field.name for field in fields(Execution) if command.kind == "job"]
        how = Execution(**{name: keywords.pop(name) for name in names if name in keywords})
        return command.run(self.folder, options_from(command.options, keywords), how)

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

    def attach(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        """Add every view and macro to a DuckDB connection of yours, until it closes.

        They show the runs that are finished now. Attach again to see later ones.
        """
        return attach(self.folder, connection)

    def vectors(self, rows: pl.DataFrame) -> np.ndarray:
        """The float32 vectors [row, width] of rows of the view `directions` or `activations`."""
        from residb.ways_out import vectors

        return vectors(self.folder, rows)

    def hook(self, **options: Any) -> tuple[str, Callable]:
        """A stored direction or eraser as an item of TransformerLens's `fwd_hooks`.

        The keywords are those of `residb usage steer`, such as `bigram`, `depth` and `erase`.
        """
        from analysis.usage.steer import hook

        return hook(self.folder, options_from(EditOptions, options))

    def demo(self, *sources: Pathish, **options: Any) -> pl.DataFrame:
        """Run the whole pipeline, small, and write the report."""
        return self._run("demo", sources=sources, **options)

    def ingest(self, *sources: Pathish, **options: Any) -> pl.DataFrame:
        """Tokenize files, folders or globs into a corpus."""
        return self._run("ingest", sources=sources, **options)

    def count(self, **options: Any) -> pl.DataFrame:
        """Count unigrams, bigrams and trigrams."""
        return self._run("count", **options)

    def define(self, name: str, **options: Any) -> pl.DataFrame:
        """Define a feature by a query or a label file that gives its positions."""
        return self._run("define", name=name, **options)

    def games(self, out: Pathish, **options: Any) -> None:
        """Write random legal games of Othello."""
        self._run("games", out=out, **options)

    def train(self, folder: Pathish, **options: Any) -> pl.DataFrame:
        """Train a small GPT on a corpus of games, and check its moves."""
        return self._run("train", folder=folder, **options)

    def legal(self, **options: Any) -> pl.DataFrame:
        """Measure how often a game model's likeliest move is legal."""
        return self._run("legal", **options)

    def advantage(self, **options: Any) -> pl.DataFrame:
        """Compute bigram advantage and consequent sets."""
        return self._run("advantage", **options)

    def probe(self, **options: Any) -> pl.DataFrame:
        """Capture activations, then fit and score probes."""
        return self._run("probe", **options)

    def superposition(self, **options: Any) -> pl.DataFrame:
        """d′, d′/d and the score at rank d+1, beside the controls."""
        return self._run("superposition", **options)

    def geometry(self, **options: Any) -> pl.DataFrame:
        """Compute the cosines and dimensionalities of stored probes."""
        return self._run("geometry", **options)

    def simulate(self, **options: Any) -> pl.DataFrame:
        """Run the three simulations of random directions."""
        return self._run("simulate", **options)

    def similar(self, *texts: str, **options: Any) -> pl.DataFrame:
        """Find the bigrams, probes or SAE latents nearest to a feature."""
        return self._run("similar", texts=texts, **options)

    def examples(self, *texts: str, **options: Any) -> pl.DataFrame:
        """Show a probe's hits and errors, or the nearest activations, in their text."""
        return self._run("examples", texts=texts, **options)

    def usage(self, experiment: str | None = None, **options: Any) -> pl.DataFrame:
        """Run one causal experiment, such as "addition", or a small version of each."""
        among = [*experiments.EXPERIMENTS, experiments.STEER, experiments.ALL]
        return self._run(experiment or experiments.ALL.name, among, **options)

    def steer(self, prompt: str, **options: Any) -> pl.DataFrame:
        """The likeliest next tokens, before and after adding or erasing a stored feature."""
        return self.usage("steer", prompt=prompt, **options)

    def sae(self, action: str, **options: Any) -> pl.DataFrame:
        """Run "train", "import", "export" or "score". Their arguments are keywords here."""
        return self._run(action, sae.COMMANDS, **options)

    def views(self) -> pl.DataFrame:
        """Every view, with its key and what one row is."""
        return self._run("views")

    def describe(self, view: str) -> pl.DataFrame:
        """A view's columns, with their types and meanings."""
        return self._run("describe", view=view)

    def chart(self, name: str | None = None, **options: Any) -> "alt.TopLevelMixin":
        """A named chart, or one of `sql`, as an Altair object. With `out`, it is saved too."""
        return self._run("chart", name=name, **options)

    def charts(self) -> pl.DataFrame:
        """Every named chart, with its view and the question that it answers."""
        return self._run("chart", list=True)

    def report(self, out: Pathish) -> None:
        """Write one HTML page with every result and a bigram explorer."""
        self._run("report", out=out)

    def export(self, query: str, out: Pathish, **options: Any) -> None:
        """Save the directions or activations that a query selects, as one matrix."""
        self._run("export", query=query, out=out, **options)

    def info(self) -> pl.DataFrame:
        """What the store holds, and what to run next."""
        return self._run("info")

    def runs(self) -> pl.DataFrame:
        """The runs, with their inputs and sizes."""
        return self._run("runs")

    def rm(self, *runs: str, yes: bool = False) -> pl.DataFrame:
        """Remove runs and, with `yes`, those that stand on them."""
        return self._run("rm", runs=runs, yes=yes)

    def gc(self) -> pl.DataFrame:
        """Clear what killed runs left."""
        return self._run("gc")

    def verify(self) -> pl.DataFrame:
        """The missing, truncated and altered files, each with the run to repeat."""
        return self._run("verify")
