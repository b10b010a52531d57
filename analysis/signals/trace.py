"""Store signals at every position, from one pass of the model."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.experiment.summaries import summary
from analysis.signals.finding import check_widths, described, find_signals, inputs_of, spec_of
from analysis.signals.options import SignalOptions, TraceOptions
from analysis.signals.signal import Head, Signal
from ingest.activations.passages import passages_of
from ingest.activations.sequences import (
    IGNORED_POSITIONS,
    choice_of,
    choose_sequences,
    every_position,
    in_shards,
)
from ingest.model.config import ModelConfig
from ingest.model.corrections import READING, ROUNDING
from ingest.text.corpus import find_corpus_and_model
from ingest.text.second_model import find_pair
from store.cost import Cost
from store.errors import UserError
from store.folder import Folder
from store.kinds import Correction, Kind, Spec
from store.run import Run
from store.work import Shard, Work, ensure

HOW_CHOSEN = ("split", "tokens", "sql", "seed")
BYTES_PER_VALUE = 5
_COMPONENTS = ("head:", "attention:", "mlp:", "residual:", "embedding")


def _has_signals(stored: Spec, wanted: Spec) -> bool:
    """Whether a trace has these signals at these positions, however those were chosen."""
    keys = (stored.keys() | wanted.keys()) - {"signals", *HOW_CHOSEN}
    same = all(stored.get(key) == wanted.get(key) for key in keys)
    return same and wanted["signals"].items() <= stored["signals"].items()


TRACE = Kind(
    "trace",
    (
        *READING,
        IGNORED_POSITIONS,
        ROUNDING,
        Correction(
            "a component's value held what it adds to all logits alike",
            lambda spec: any(name.startswith(_COMPONENTS) for name in spec["signals"]),
        ),
    ),
    options=SignalOptions,
    latest_by=(),
    meanings=itemgetter("signals"),
    overlapping=False,
    row_keys=("signals", *HOW_CHOSEN, "sequences", "positions", "versus_model"),
    covers=lambda stored, _, wanted: _has_signals(stored, wanted) and _has_signals(wanted, stored),
    includes=_has_signals,
)


def trace_corpus(store: Folder, options: TraceOptions) -> pl.DataFrame:
    corpus, model_config = find_corpus_and_model(store, options)
    if options.versus_model:
        model_config, other = find_pair(model_config, options.versus_model)
        if corpus.facts["longest"] + other.bos > other.checkpoint.context:
            raise UserError(
                f"{other.checkpoint.name} reads at most {other.checkpoint.context} tokens. Ingest "
                "the corpus with a lower --length."
            )
    signals = find_signals(store, corpus, model_config, options.signals, options.probes)
    run = traced(store, corpus, model_config, signals, options)
    rows = summary(store, run)
    named = described(model_config, signals).select("signal", "source")
    table = named.join(rows, "signal", "left", maintain_order="left")
    return table.select(pl.exclude("source", "run"), "source", "run")


def traced(
    store: Folder,
    corpus: Run,
    model_config: ModelConfig,
    signals: Sequence[Signal],
    options: SignalOptions,
) -> Run:
    """A run that has these signals, and perhaps others, on the sequences that are chosen."""
    sequences = choose_sequences(store, corpus, options)
    tokens = int(sequences["length"].sum())

    def cost() -> Cost:
        check_widths(model_config, signals)
        blocks = model_config.blocks_up_to([signal.site.name for signal in signals])
        if any(signal.needs_logits for signal in signals):
            blocks = model_config.checkpoint.n_layers
        unembeds = any(signal.kind in ("loss", "entropy", "kl") for signal in signals)
        unembedded = tokens if unembeds else 0
        models, size = 1 + bool(model_config.beside), BYTES_PER_VALUE * tokens * len(signals)
        return model_config.cost(models * tokens, blocks, models * unembedded, size)

    def build(work: Work) -> None:
        work.map(
            "trace",
            partial(_trace, corpus, model_config, signals),
            in_shards(sequences, model_config.checkpoint.d_model),
        )
        listed = described(model_config, signals)
        work.once("signals", lambda shard: shard.table("traced_signals", listed))
        work.facts |= {"tokens": tokens} | model_config.checkpoint.facts

    spec = TRACE.spec(options, **spec_of(model_config, signals), **choice_of(sequences))
    inputs, defines = inputs_of(corpus, signals), model_config.checkpoint.defines
    if model_config.beside:
        defines |= model_config.beside.checkpoint.defines
    return ensure(store, TRACE, spec, inputs, build, defines, cost)


def _trace(
    corpus: Run,
    model_config: ModelConfig,
    signals: Sequence[Signal],
    shard: Shard,
    sequences: pl.DataFrame,
) -> None:
    from analysis.signals.patterns import strongest_sources
    from analysis.signals.values import signal_values
    from ingest.model.language_model import UNEDITED

    model, rows = model_config.load(), every_position(corpus, sequences).filter("asked")
    heads = [signal for signal in signals if isinstance(signal, Head)]
    readouts = [signal_values(model, signals, rows["next"].fill_null(0).to_numpy())]
    readouts += [strongest_sources(head.pattern) for head in heads]
    passages = passages_of(corpus, rows)
    if model_config.partner:
        passages = passages.read_by_both(model_config, model_config.partner)
    (by_row,), *sources = model.collect(passages, UNEDITED, readouts)
    values = by_row.T.contiguous().numpy()
    if heads:
        pairs = zip(heads, sources, strict=True)
        shard.table(
            "attention_sources", pl.concat(_attention(rows, h, x[0].numpy()) for h, x in pairs)
        )
    places = {key: rows[key].to_numpy() for key in ("sequence", "position")}
    predicts = pa.array(rows["next"].is_not_null().to_numpy())

    def batch(signal: Signal, column: np.ndarray) -> pa.RecordBatch:
        found = pa.record_batch(
            {"signal": pa.repeat(signal.name, len(column)), **places, "value": column}
        )
        return found.filter(predicts) if signal.needs_next_token else found

    schema = batch(signals[0], values[0]).schema
    shard.table(
        "signal_values", pa.RecordBatchReader.from_batches(schema, map(batch, signals, values))
    )
    shard.table("read_sequences", sequences)


def _attention(rows: pl.DataFrame, head: Head, sources: np.ndarray) -> pl.DataFrame:
    """From [row, source, 2], the rows of `attention_sources`."""
    positions, weights = sources.reshape(-1, 2).T
    repeated = rows["sequence", "position"][np.arange(len(rows)).repeat(sources.shape[1])]
    named = repeated.with_columns(
        signal=pl.lit(head.name), source=positions.astype(int), weight=weights
    )
    return named.filter(pl.col("weight") > 0)
