"""The edit that the options of `usage steer` and of `Store.hook` ask for."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.directions.erasers import load_eraser
from analysis.directions.stored_probes import LABEL_PREFIX, find_for_model, typical_norm
from analysis.interventions.label_eraser import label_eraser
from analysis.signals.finding import check_widths, find_signals, sae_names, site_of, with_directions
from analysis.signals.names import parse
from analysis.signals.signal import Scalar
from analysis.usage.options import EditOptions
from ingest.activations.passages import passages_of
from ingest.activations.sequences import at_most, every_position, list_sequences
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus, find_model_for_text
from ingest.text.splits import shuffled
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.edits import Edit

log = logging.getLogger("residb")

NORM_TOKENS = 2000
MOST_NATS = 0.5
"""How far the default norm may move the predictions, as a mean KL divergence."""
TRIAL_SEQUENCES, TRIAL_TOKENS = 8, 24
SHARES = 2 ** -(np.arange(13) / 2)
"""The norms that are tried, as shares of the site's median."""


@dataclass(frozen=True)
class Addition:
    """A direction to add, whose length is still to be chosen."""

    of_length: Callable[[float], "Edit"]
    readable_norm: Callable[[], float]
    median_norm: Callable[[], float]


def hook(store: Folder, options: EditOptions) -> tuple[str, Callable]:
    edit = edit_of(store, *find_model_for_text(store, options), options)
    if isinstance(edit, Addition):
        edit = edit.of_length(edit.median_norm() if options.norm is None else options.norm)
    return edit.site.name, lambda activation, hook=None: edit(activation)


def edit_of(
    store: Folder,
    corpus: Run | None,
    model_config: ModelConfig,
    vocabulary: Vocabulary,
    options: EditOptions,
) -> "Edit | Addition":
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
            stored = label_eraser(store.for_support(), corpus, model_config, name.what, site)
            run, feature = stored.run, stored.feature
        else:
            feature = name.what
            run = find_for_model(store, model_config, corpus, feature, site, options.run, True)
        log.info("Using the eraser of run %s", run.id)

        from analysis.methods.erasers import in_float32
        from ingest.model.engine.edits import transform

        eraser = load_eraser(run, feature)
        return transform(site, lambda x: in_float32(eraser, x.device)(x))

    (signal,) = with_directions(find_signals(store, corpus, model_config, [name.text], options.run))
    if options.depth not in (EditOptions.depth, signal.site.depth):
        raise UserError(f"{name.text} is at depth {signal.site.depth}. Leave out --depth.")
    check_widths(model_config, [signal])

    import torch

    from analysis.signals.values import set_level
    from ingest.model.engine.batches import everywhere, last
    from ingest.model.engine.edits import add

    where = everywhere if options.everywhere else last
    if options.to is not None:
        return set_level(signal, options.to, where)
    direction = torch.tensor(signal.direction(model_config.widths([at := signal.site.name])[at]))
    unit = direction / direction.norm()
    return Addition(
        lambda norm: add(at, norm * unit, where),
        lambda: _readable_norm(store, corpus, model_config, signal, unit),
        lambda: _median_norm(store, corpus, model_config, signal),
    )


def _median_norm(
    store: Folder, corpus: Run | None, model_config: ModelConfig, signal: Scalar
) -> float:
    """Of the activations at a signal's site, in training text, position 0 aside."""
    from ingest.model.engine.readouts import activation

    if signal.source and signal.kind != "latent":
        return typical_norm(store, signal.source)
    if corpus is None:
        raise UserError("Give --norm or --to, or name a --corpus to take the median norm from.")
    sequences = at_most(
        list_sequences(corpus, "train").filter(pl.col("length") > 1), NORM_TOKENS, 0
    )
    passages = passages_of(corpus, every_position(corpus, sequences).filter(pl.col("position") > 0))
    ((x,),) = model_config.load().collect(passages, [[]], [activation(signal.site)])
    norm = float(np.median(x.norm(dim=1)))
    log.info("The added vector has the median norm at %s, which is %.3g.", signal.site.name, norm)
    return norm


def _readable_norm(
    store: Folder, corpus: Run | None, model_config: ModelConfig, signal: Scalar, unit: "Tensor"
) -> float:
    """The longest of `SHARES` that moves the predictions of training text by at most `MOST_NATS`.

    The vector is added in the second half of each text, as it is while a prompt is continued.
    """
    import torch

    from ingest.model.engine.batches import chosen
    from ingest.model.engine.edits import add
    from ingest.model.engine.readouts import activation

    if not (corpus := corpus or (signal.source and find_corpus(store, signal.source.corpus))):
        raise UserError("Give --norm or --to, or name a --corpus to choose the norm on.")
    texts = shuffled(corpus, "train", 0).head(TRIAL_SEQUENCES).sort("sequence")
    rows = every_position(corpus, texts).filter(pl.col("position") < TRIAL_TOKENS)
    edited = rows.select(2 * pl.col("position") >= pl.len().over("sequence")).to_series()
    model, passages = model_config.load(), passages_of(corpus, rows.filter(edited))
    ((x,),) = model.collect(passages, [[]], [activation(signal.site)])
    median = x.norm(dim=1).median().item()
    norms = [float(f"{median * share:.3g}") for share in SHARES]
    conditions = [[add(signal.site, norm * unit, chosen(edited.to_numpy()))] for norm in norms]
    (finals,) = model.collect(passages, [[], *conditions], [activation(model.final)])
    intact = model.log_probs(finals[0])
    moved = [(intact.exp() * (intact - model.log_probs(x))).sum(1).mean() for x in finals[1:]]
    nats = torch.stack(moved).tolist()
    best = next((n for n, value in enumerate(nats) if value <= MOST_NATS), len(nats) - 1)
    log.info(
        "The added vector has a norm of %.3g, which moves the predictions of training text by %.2f "
        "nats. The site's median norm is %.3g. --norm sets another.",
        *(norms[best], nats[best], median),
    )
    return norms[best]
