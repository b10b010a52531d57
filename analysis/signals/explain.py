"""How much of a signal mere n-grams predict."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.signals.options import ExplainOptions, SignalOptions
from analysis.signals.signal import Signal, find_signals, spec_of
from analysis.signals.trace import traced
from ingest.activations.sequences import choose_sequences, every_position
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import SPLITS
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from analysis.methods.ngram_means import NgramMeans

VALUES_AT_A_TIME = 2**22

EXPLAIN = Kind("explain", options=SignalOptions, latest_by=(), row_keys=("signals",))


def explain(store: Folder, options: ExplainOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    signals = find_signals(store, corpus, model_config, options.signals, options.probes)
    sequences = choose_sequences(store, corpus, options)
    for split in sorted(set(SPLITS) - set(sequences.filter(pl.col("length") > 2)["split"])):
        raise UserError(
            f"No {split} document is among those chosen. Raise --tokens, or ingest more text."
        )
    trace = traced(store.for_support(), corpus, model_config, signals, options)

    def build(work: Work) -> None:
        size = max(1, VALUES_AT_A_TIME // trace.facts["tokens"])
        blocks = [signals[start : start + size] for start in range(0, len(signals), size)]
        work.map("explain", partial(_explain, corpus, trace), blocks)
        _fitted.cache_clear()

    spec = EXPLAIN.spec(options, **spec_of(model_config, signals))
    return ensure(store, EXPLAIN, spec, {"corpus": corpus, "trace": trace}, build)


@lru_cache(maxsize=1)
def _fitted(
    corpus: Run, trace: Run, to_the_end: bool
) -> tuple[np.ndarray, np.ndarray, "NgramMeans"]:
    """Which rows are test rows, their documents, and the n-grams of all rows past position 0."""
    from analysis.methods.ngram_means import NgramMeans

    parts = []
    for path in trace.paths("read_sequences"):
        sequences = pl.read_parquet(path, glob=False).drop("run")
        earlier = pl.when(pl.col("position") > 1).then(pl.col("previous").shift(1)).otherwise(-1)
        rows = every_position(corpus, sequences).with_columns(earlier=earlier)
        rows = rows.filter(pl.col("position") > 0, pl.col("next").is_not_null() | to_the_end)
        parts.append(
            rows.select(
                "token", "previous", "earlier", "document", pl.col("split").cast(pl.Enum(SPLITS))
            )
        )
    rows = pl.concat(parts)
    train, validation, test = ((rows["split"] == split).arg_true().to_numpy() for split in SPLITS)
    means = NgramMeans(rows.select("token", "previous", "earlier").to_numpy(), train, validation)
    return test, rows["document"].to_numpy()[test], means


def _explain(corpus: Run, trace: Run, shard: Shard, signals: list[Signal]) -> None:
    wanted = pl.col("signal").is_in([signal.name for signal in signals]) & (pl.col("position") > 0)
    values = (
        trace.scan("signal_values")
        .filter(wanted)
        .sort("sequence", "position")
        .select("signal", "value")
        .collect()
    )
    by_signal, results = values.partition_by("signal", as_dict=True), []
    for signal in sorted(signals, key=lambda signal: signal.kind == "loss"):
        test, documents, means = _fitted(corpus, trace, signal.kind != "loss")
        y = by_signal[signal.name,]["value"].to_numpy().astype(np.float64)
        squares = {"document": documents, "total": np.square(y[test] - y[test].mean())}
        for name, predicted in means.predict(y).items():
            errors = pl.DataFrame(squares | {"error": np.square(y - predicted)[test]})
            sums = errors.group_by("document").agg(pl.sum("total", "error"), positions=pl.len())
            results.append(
                sums.sort("document").with_columns(
                    signal=pl.lit(signal.name), explained_by=pl.lit(name)
                )
            )
    shard.table("ngram_errors", pl.concat(results))


EXPLAIN_EXPERIMENT = Experiment(
    "explain",
    """Is a signal only an n-gram detector? Give the share of its variance that n-grams predict.

    Means of training positions, for the token, the bigram and the trigram, are scored on test
    documents. So is an additive code: a term for the token plus one for the token before. Each
    share is a lower estimate, which rises with --tokens.

    Example: `residb explain neuron:1.7 neuron:4.7 --tokens 500000`""",
    ExplainOptions,
    explain,
    charts=("signal_ngrams",),
)
