"""The command `trace`, which reads a corpus, or a typed text as the view tokens of `look`."""

from pathlib import Path

import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.look import reading
from analysis.look.seen import preset
from analysis.signals.options import TraceOptions
from analysis.signals.signal import Head
from analysis.signals.trace import trace_corpus
from ingest.text.retokenizing import for_each_model
from store.export import write_file
from store.folder import Folder


@for_each_model
def trace(store: Folder, options: TraceOptions) -> pl.DataFrame:
    if options.text is None:
        return trace_corpus(store, options)
    names = [*options.signals]
    seen = preset(store, options.text, options, show="tokens", of=names, probes=options.probes)
    rows = reading.token_values(seen.prompt, names)
    heads = [
        signal for signal in reading.named_signals(seen.prompt, names) if isinstance(signal, Head)
    ]
    for head in heads:
        (weights,) = reading.patterns(seen.prompt, [head])
        source = weights.argmax(1) - (weights.shape[1] - len(rows))
        rows = rows.with_columns(
            pl.Series(f"{head.name} source", source),
            pl.Series(f"{head.name} weight", weights.max(1)),
        )
    if options.out:
        from analysis.look.page import page_of

        page = page_of(seen, ["tokens", *["attention"] * bool(heads)], heads)
        write_file(Path(options.out).expanduser(), page.encode())
    return rows


TRACE_EXPERIMENT = Experiment(
    "trace",
    """Store the loss, heads, neurons or probes at every position, for the view `signals`.

    Its summary includes position 0. With --text it stores nothing. It gives each token's values,
    and with `--out page.html` a page of shaded tokens. A head also gives its attention.
    --model takes several.

    Example: `residb trace loss neuron:2.100 --tokens 200000`""",
    TraceOptions,
    trace,
    charts=("signal_distribution", "attention"),
)
