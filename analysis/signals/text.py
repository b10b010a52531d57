"""Signals on a text that the user types: a row for each token, and a page of shaded tokens."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

from analysis.signals.finding import check_widths, find_signals
from analysis.signals.options import TraceOptions
from ingest.text.corpus import find_model_for_text, typed_tokens
from ingest.text.vocabulary import split_text
from store.escaping import printable
from store.execution import stop_dry_run
from store.export import write_file
from store.folder import Folder


def trace_text(store: Folder, options: TraceOptions) -> pl.DataFrame:
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    ids = typed_tokens(vocabulary, model_config, str(options.text), options)
    signals = find_signals(store, corpus, model_config, options.signals, options.probes)
    check_widths(model_config, signals)

    stop_dry_run(store, "trace", model_config.cost(len(ids), model_config.checkpoint.n_layers))

    from analysis.signals.values import signal_values
    from ingest.model.engine.passages import Passages
    from ingest.model.language_model import INTACT

    model, columns = model_config.load(), np.arange(len(ids))
    readout = signal_values(model, signals, np.roll(ids, -1))
    values = model.collect(Passages.of([ids], (0 * columns, columns)), INTACT, [readout])[0][
        0
    ].T.numpy()
    table = vocabulary.table()
    rows = pl.DataFrame({"position": range(len(ids)), "token": ids}).join(
        table.select("token", "text"), "token", maintain_order="left"
    )
    for signal, own in zip(signals, values, strict=True):
        column = pl.Series(signal.name, own)
        rows.insert_column(
            rows.width, column.scatter(len(ids) - 1, None) if signal.needs_next_token else column
        )
    if options.out:
        spelled = dict(table.select("token", "bytes").iter_rows())
        page = _page(model_config.checkpoint.name, [spelled[token] for token in ids], rows[:, 3:])
        write_file(Path(options.out).expanduser(), page.encode())
    return rows


def _page(model: str, tokens: list[bytes], signals: pl.DataFrame) -> str:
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
    return template.render(model=model, shaded=shaded, scales=scales)
