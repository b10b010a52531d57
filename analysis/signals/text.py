"""Signals on a text that the user types: a row for each token, and a page of shaded tokens."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

from analysis.signals.finding import check_widths, find_signals
from analysis.signals.options import TraceOptions
from analysis.signals.signal import Head
from ingest.model.config import ModelConfig
from ingest.model.engine.passages import Passages
from ingest.text.corpus import find_model_for_text, typed_tokens
from ingest.text.vocabulary import split_text
from store.escaping import printable
from store.execution import stop_dry_run
from store.export import write_file
from store.folder import Folder

MOST_DRAWN_TOKENS = 200
"""The longest text whose attention is drawn."""


def trace_text(store: Folder, options: TraceOptions) -> pl.DataFrame:
    model_config, tokens, signals, patterns = read_text(store, options)
    rows = tokens.drop("bytes").hstack(signals)
    for name, pattern in patterns.items():
        source = pattern.argmax(1) - (pattern.shape[1] - len(rows))
        rows = rows.with_columns(
            pl.Series(f"{name} source", source), pl.Series(f"{name} weight", pattern.max(1))
        )
    if options.out:
        page = _page(model_config.checkpoint.name, tokens["bytes"].to_list(), signals, patterns)
        write_file(Path(options.out).expanduser(), page.encode())
    return rows


def read_text(
    store: Folder, options: TraceOptions
) -> tuple[ModelConfig, pl.DataFrame, pl.DataFrame, dict[str, np.ndarray]]:
    """The model, the text's tokens, a column for each signal, and each head's pattern.

    A pattern is [position, source]. Where a BOS token was added, that is the first source.
    """
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    ids = typed_tokens(vocabulary, model_config, str(options.text), options)
    signals = find_signals(store, corpus, model_config, options.signals, options.probes)
    check_widths(model_config, signals)
    stop_dry_run(store, "trace", model_config.cost(len(ids), model_config.checkpoint.n_layers))

    from analysis.signals.values import signal_values
    from ingest.model.engine.readouts import activation
    from ingest.model.language_model import INTACT

    model, positions = model_config.load(), np.arange(len(ids))
    heads = [signal for signal in signals if isinstance(signal, Head)]
    readouts = [signal_values(model, signals, np.roll(ids, -1))]
    readouts += [activation(head.pattern) for head in heads]
    (values,), *patterns = model.collect(
        Passages.of([ids], (0 * positions, positions)), INTACT, readouts
    )
    tokens = pl.DataFrame({"position": positions, "token": ids})
    columns = [pl.Series(s.name, own) for s, own in zip(signals, values.T.numpy(), strict=True)]
    for signal, column in zip(signals, columns, strict=True):
        if signal.needs_next_token:
            column.scatter(len(ids) - 1, None)
    return (
        model_config,
        tokens.join(vocabulary.table(), "token", maintain_order="left"),
        pl.DataFrame(columns),
        {head.name: pattern[0].numpy() for head, pattern in zip(heads, patterns, strict=True)},
    )


def _page(
    model: str, tokens: list[bytes], signals: pl.DataFrame, patterns: dict[str, np.ndarray]
) -> str:
    import jinja2

    pieces = [
        printable(piece).replace("\\n", "\\n\n" if "\n" in piece else "\\n")
        for piece in split_text(tokens)
    ]
    # Position 0 is often an outlier, and would wash out the rest.
    scales = {own.name: own[len(own) > 2 :].abs().max() or 1 for own in signals}
    source = files("analysis.signals").joinpath("shaded.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    shaded = {own.name: list(zip(pieces, own, strict=True)) for own in signals}
    drawn = {name: p.tolist() for name, p in patterns.items() if len(p) <= MOST_DRAWN_TOKENS}
    return template.render(model=model, shaded=shaded, scales=scales, patterns=drawn, pieces=pieces)
