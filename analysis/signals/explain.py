"""How much of a signal mere n-grams predict."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.signals.finding import find_signals, spec_of
from analysis.signals.options import ExplainOptions, SignalOptions
from analysis.signals.signal import Signal
from analysis.signals.trace import traced
from ingest.activations.sequences import choose_sequences, every_position
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import SPLITS
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

VALUES_AT_A_TIME = 2**22
NGRAM = ["token", "previous", "earlier"]

EXPLAIN = Kind(
    "explain",
    options=SignalOptions,
    latest_by=(),
    meanings=itemgetter("signals"),
    row_keys=("signals",),
)


def explain(store: Folder, options: ExplainOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    names = sorted(options.signals)  # any order is the same run, and may resume it
    signals = find_signals(store, corpus, model_config, names, options.probes)
    sequences = choose_sequences(store, corpus, options)
    if empty := set(SPLITS) - set(sequences.filter(pl.col("length") > 2)["split"]):
        split = min(empty)
        raise UserError(
            f"No {split} document is among those chosen. Raise --tokens, or ingest more text."
        )
    trace = traced(store.for_support(), corpus, model_config, signals, options)

    def build(work: Work) -> None:
        held = int(sequences.filter(pl.col("split") != "train")["length"].sum())
        size = max(1, VALUES_AT_A_TIME // (held + len(corpus.read("tokens"))))
        others = [signal for signal in signals if not signal.needs_next_token]
        blocks = [others[start : start + size] for start in range(0, len(others), size)]
        blocks += [
            [signal] for signal in signals if signal.needs_next_token
        ]  # these have fewer rows
        work.map("explain", partial(_explain, corpus, trace), blocks)

    spec = EXPLAIN.spec(options, **spec_of(model_config, signals))
    return ensure(store, EXPLAIN, spec, {"corpus": corpus, "trace": trace}, build)


def _explain(corpus: Run, trace: Run, shard: Shard, signals: list[Signal]) -> None:
    from analysis.methods.ngram_means import NgramMeans

    pieces, values = zip(*_rows(corpus, trace, signals, training=False), strict=True)
    held = pl.concat(pieces)
    test, vocabulary = held["test"].to_numpy(), len(corpus.read("tokens"))
    means = NgramMeans(held[NGRAM].to_numpy(), ~test, vocabulary, len(signals))
    for rows, y in _rows(corpus, trace, signals, training=True):
        means.add(rows[NGRAM].to_numpy(), y)

    results = []
    for index, signal in enumerate(signals):
        y = np.concatenate([piece[index] for piece in values])
        squares = {
            "document": held["document"].filter(test),
            "total": (y[test] - y[test].mean()) ** 2,
        }
        for name, predicted in means.predict(index, y).items():
            errors = pl.DataFrame(squares | {"error": np.square(y - predicted)[test]})
            sums = errors.group_by("document").agg(pl.sum("total", "error"), positions=pl.len())
            results.append(
                sums.sort("document").with_columns(
                    signal=pl.lit(signal.name), explained_by=pl.lit(name)
                )
            )
    shard.table("ngram_errors", pl.concat(results))


def _rows(
    corpus: Run, trace: Run, signals: list[Signal], training: bool
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """The training or the held-out positions past 0, and their values [signal, row], by shard."""
    names = [signal.name for signal in signals]
    for listed, stored in zip(*map(trace.paths, ("read_sequences", "signal_values")), strict=True):
        sequences = pl.read_parquet(listed, glob=False).drop("run")
        sequences = sequences.filter((pl.col("split") == "train") == training)
        if sequences.is_empty():
            continue
        wanted = pl.col("signal").is_in(names), pl.col("sequence").is_in([*sequences["sequence"]])
        values = pl.scan_parquet(stored, glob=False).filter(*wanted, pl.col("position") > 0)
        wide = values.collect().pivot("signal", index=["sequence", "position"], values="value")
        earlier = pl.col("token").shift(2, fill_value=-1).over("sequence")
        rows = every_position(corpus, sequences).with_columns(earlier=earlier)
        rows = rows.join(wide, ["sequence", "position"], maintain_order="left")
        y = rows[names].to_numpy(order="fortran").T.astype(float)
        yield rows.select(*NGRAM, "document", test=pl.col("split") == "test"), y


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
