"""Signals on a text that the user types: a row for each token, and a page of shaded tokens."""

from importlib.resources import files
from pathlib import Path

import polars as pl

from analysis.signals.options import TraceOptions
from analysis.signals.signal import check_widths, find_signals
from ingest.text.corpus import find_model_for_text, typed_tokens
from ingest.text.vocabulary import split_text
from store.escaping import printable
from store.export import write_file
from store.folder import Folder


def trace_text(store: Folder, options: TraceOptions) -> pl.DataFrame:
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    ids = typed_tokens(vocabulary, model_config, str(options.text))
    signals = find_signals(store, corpus, model_config, options.signals, options.probes)
    check_widths(model_config, signals)

    import torch

    from analysis.signals.values import signal_values

    model, tokens, columns = model_config.load(), torch.tensor(ids), torch.arange(len(ids))
    sites = list(dict.fromkeys(signal.site.name for signal in signals))
    found = model.read(tokens[None], sites, (torch.zeros_like(columns), columns))
    values = signal_values(model, signals, found, tokens.roll(-1)).T.numpy()
    table = vocabulary.table()
    rows = pl.DataFrame({"position": range(len(ids)), "token": ids}).join(
        table.select("token", "text"), "token", maintain_order="left"
    )
    for signal, own in zip(signals, values, strict=True):
        column = pl.Series(signal.name, own)
        rows.insert_column(
            rows.width, column.scatter(len(ids) - 1, None) if signal.kind == "loss" else column
        )
    if options.out and not store.is_dry_run:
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
