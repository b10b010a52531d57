"""The `examples` command: a signal's strongest positions in their text, or a probe's examples."""

import shlex

import polars as pl

from analysis.dictionary.stored import find_sae
from analysis.directions.examples import AFTER, BEFORE, nearest_activations, probe_examples
from analysis.directions.stored_probes import model_flags
from analysis.experiment.declaration import Command
from analysis.signals.finding import check_widths, find_signals, sae_names, site_of
from analysis.signals.names import is_feature, parse
from analysis.signals.options import ExamplesOptions
from analysis.signals.signal import unit_name
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus, find_corpus_and_model, find_model, read_sequences
from ingest.text.vocabulary import detokenizer
from store.database import connect
from store.errors import UserError
from store.folder import Folder


def examples(store: Folder, options: ExamplesOptions) -> pl.DataFrame:
    if options.at:
        return nearest_activations(store, options, options.at, options.exact)
    if options.feature and not options.nearest and _is_signal(store, options.feature):
        return _strongest(store, options, options.feature)
    return probe_examples(store, options, options.nearest, options.exact)


def _is_signal(store: Folder, typed: str) -> bool:
    """A bare word such as kl is a signal, unless the user has defined a feature of that name."""
    if typed in ("loss", "entropy", "kl"):
        return not any(
            n.endswith(f":{typed}") for run in store.current("define") for n in run.defines
        )
    return not is_feature(typed, sae_names(store))


def _strongest(store: Folder, options: ExamplesOptions, typed: str) -> pl.DataFrame:
    corpus, name = find_corpus(store, options.corpus), parse(typed, options.depth, sae_names(store))
    checkpoint, signal = find_model(store, corpus, options.model), name.text
    is_unit = name.kind in ("neuron", "unit")
    unit = unit_name(site_of(name, checkpoint), None, name.index or 0) if is_unit else signal
    if name.kind == "latent":
        find_sae(store, name.what)
    with connect(store, *filter(None, [options.run]), corpus=corpus.corpus) as database:
        database.set({"own_model": checkpoint.name, "names": [signal, unit], "most": options.k})
        rows = database.query("strongest").pl()
        measured = database.query("measured_signal").fetchall()
    if not measured:
        _, model_config = find_corpus_and_model(
            store, ModelOptions(corpus=corpus.corpus, model=checkpoint.name)
        )
        if is_unit or name.kind == "head":
            check_widths(model_config, find_signals(store, corpus, model_config, [signal]))
        command = shlex.join(["residb", "trace", signal, *model_flags(options)])
        whole = ""
        if is_unit or name.kind == "latent":
            whole = " `residb top` does all the units of a site at once."
        raise UserError(f"The store has no values of {signal}. Run `{command}`.{whole}")

    sequences = read_sequences(corpus, rows["sequence"]) if len(rows) else {}
    spell, pieces = detokenizer(corpus.read("tokens")), []
    for sequence, at in rows.select("sequence", "position").iter_rows():
        tokens = sequences[sequence].tolist()
        pieces.append(
            [*map(spell, (tokens[:at][-BEFORE:], [tokens[at]], tokens[at + 1 :][:AFTER]))]
        )
    return rows.hstack(
        pl.DataFrame(pieces, dict.fromkeys(["before", "text", "after"], str), orient="row")
    )


EXAMPLES_COMMAND = Command(
    "examples",
    """Show a signal's strongest positions, a probe's hits and errors, or the nearest activations.

    Example: `residb examples --feature neuron:2.100`

    Example: `residb examples " to" " a" --depth 1`""",
    ExamplesOptions,
    examples,
)
