"""The edit that the options of `usage steer` and of `Store.hook` ask for."""

import logging
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from analysis.directions.erasers import load_eraser
from analysis.directions.stored_probes import LABEL_PREFIX, find_for_model, typical_norm
from analysis.interventions.edits import Ablation, Addition, Edit, Erasure
from analysis.interventions.label_eraser import label_eraser
from analysis.interventions.lengths import median_norm_at, readable_norm
from analysis.interventions.requests import setting_of
from analysis.signals.finding import check_widths, find_signals, sae_names, site_of, with_directions
from analysis.signals.names import parse
from analysis.tasks.documents import Tokens
from analysis.usage.options import HookOptions
from ingest.activations.passages import passages_of
from ingest.activations.positions import ALL, LAST
from ingest.activations.sequences import at_most, every_position, list_sequences
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus, find_model_for_text
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")

NORM_TOKENS = 2000


def hook(store: Folder, options: HookOptions) -> tuple[str, Callable]:
    from analysis.interventions.applying import engine_edits

    corpus, config, vocabulary = find_model_for_text(store, options)
    edit = edit_of(store, corpus, config, vocabulary, options)
    if isinstance(edit, Addition) and edit.norm is None:
        edit = replace(edit, norm=_median_norm(store, corpus, config, edit))
    (change,) = engine_edits(config, Tokens.typed([0]), [edit])
    return change.site.name, lambda activation, hook=None: change(activation)


def edit_of(
    store: Folder,
    corpus: Run | None,
    model_config: ModelConfig,
    vocabulary: Vocabulary,
    options: HookOptions,
) -> Edit:
    """An addition has no norm yet, unless the options give one."""
    typed = options.feature or options.signal or ""
    if options.bigram:
        typed = "bigram:{},{}".format(*map(vocabulary.token, options.bigram))
    name = parse(typed, options.depth, sae_names(store))
    if options.erase:
        if name.kind != "probe":
            raise UserError(f"{typed} has no eraser. Leave out --erase, or try --to 0.")
        site = site_of(name, model_config.checkpoint)
        if name.what.startswith(LABEL_PREFIX):
            corpus = corpus or find_corpus(store, None)
            stored = label_eraser(
                store.for_support(), corpus, model_config, name.what, site, options.run
            )
            run, feature = stored.run, stored.feature
        else:
            feature = name.what
            run = find_for_model(store, model_config, corpus, feature, site, options.run, True)
        log.info("Using the eraser of run %s", run.id)
        return Erasure.of(feature, site, load_eraser(run, feature))

    (signal,) = with_directions(find_signals(store, corpus, model_config, [name.text], options.run))
    if options.depth not in (HookOptions.depth, signal.site.depth):
        raise UserError(f"{name.text} is at depth {signal.site.depth}. Leave out --depth.")
    check_widths(model_config, [signal])
    at = ALL if options.everywhere else LAST
    if options.to is not None:
        return Ablation((signal,), setting_of(options.to), at=at)
    return Addition.of([signal], options.norm, at, model_config)


def with_readable_norm(store: Folder, corpus: Run | None, config: ModelConfig, edit: Edit) -> Edit:
    """The same edit. If it is an addition that has no norm, it gets one."""
    if not isinstance(edit, Addition) or edit.norm is not None:
        return edit
    source = edit.signals[0].source
    if corpus is None and source and source.corpus:
        corpus = find_corpus(store, source.corpus)
    if corpus is None:
        raise UserError("Give --norm or --to, or name a --corpus to choose the norm on.")
    return replace(edit, norm=readable_norm(config, corpus, edit))


def _median_norm(store: Folder, corpus: Run | None, config: ModelConfig, edit: Addition) -> float:
    """That of the activations at its site, in training text, position 0 aside."""
    (signal,) = edit.signals
    if signal.source and signal.kind in ("probe", "pair"):
        return typical_norm(store, signal.source)
    if corpus is None:
        raise UserError("Give --norm or --to, or name a --corpus to take the median norm from.")
    sequences = list_sequences(corpus, "train").filter(pl.col("length") > 1)
    rows = every_position(corpus, at_most(sequences, NORM_TOKENS, 0)).filter(pl.col("position") > 0)
    norm = median_norm_at(config.load(), passages_of(corpus, rows), signal.site)
    log.info("The added vector has the median norm at %s, which is %.3g.", signal.site.name, norm)
    return norm
