"""What follows a prompt, with and without an edit of a feature or a signal."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.accessibility.stored_probes import find_for_model, kind_with, median_norm
from analysis.experiment.declaration import Command
from analysis.signals.signal import Signal, check_widths, find_signals, require_directions
from analysis.usage.erasure import load_eraser
from analysis.usage.options import EditOptions, SteerOptions
from ingest.activations.passages import read_rows
from ingest.activations.sequences import at_most, every_position, list_sequences
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_model_for_text, typed_tokens
from ingest.text.vocabulary import Vocabulary, detokenizer
from store.errors import UserError
from store.folder import Folder
from store.run import Run

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.interventions import Edit
    from ingest.model.language_model import Model

log = logging.getLogger("residb")

NORM_TOKENS = 2000


def steer(store: Folder, options: SteerOptions) -> pl.DataFrame:
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    prompt = typed_tokens(vocabulary, model_config, options.prompt, options.generate or 0)
    edit = _edit(store, corpus, model_config, vocabulary, options)
    compare = _continuations if options.generate else _next_tokens
    return compare(model_config.load(), vocabulary, prompt, edit, options)


def _next_tokens(
    model: "Model", vocabulary: Vocabulary, prompt: list[int], edit: "Edit", options: SteerOptions
) -> pl.DataFrame:
    import torch

    from ingest.model.interventions import sweep
    from ingest.model.language_model import last_positions

    tokens = torch.tensor([prompt])
    swept = sweep(model, tokens, [[], [edit]], [model.final_site], last_positions(tokens))
    texts, columns = dict(vocabulary.table().select("token", "text").iter_rows()), {}
    for name, found in zip(("before", "after"), swept, strict=True):
        logprobs = model.log_probs(found[model.final_site])[0, : vocabulary.size]
        best, ids = logprobs.topk(min(options.k, vocabulary.size))
        columns[f"{name}_token"] = ids.tolist()
        columns[f"{name}_text"] = [texts.get(token) for token in ids.tolist()]
        columns[f"{name}_probability"] = best.exp().tolist()
    return pl.DataFrame(columns).with_row_index("rank", offset=1)


def _continuations(
    model: "Model", vocabulary: Vocabulary, prompt: list[int], edit: "Edit", options: SteerOptions
) -> pl.DataFrame:
    from ingest.model.generation import generate

    table = vocabulary.table()
    known = table["token"].to_numpy()

    def continued(edits: list["Edit"]) -> list[int]:
        rng = np.random.default_rng(options.seed)

        def choose(logprobs: "Tensor") -> int:
            """Gumbel's trick, by which the two texts stay together until the edit parts them."""
            noise = options.temperature * rng.gumbel(size=len(known))
            return int(known[np.argmax(logprobs.cpu().numpy()[known] + noise)])

        return generate(model, prompt, edits, options.generate or 0, choose)

    texts = [*map(detokenizer(table), (continued([]), continued([edit])))]
    return pl.DataFrame({"edit": ["without", "with"], "continuation": texts})


def hook(store: Folder, options: EditOptions) -> tuple[str, Callable]:
    edit = _edit(store, *find_model_for_text(store, options), options)
    return edit.site, lambda activation, hook=None: edit(activation)


def _edit(
    store: Folder,
    corpus: Run | None,
    model_config: ModelConfig,
    vocabulary: Vocabulary,
    options: EditOptions,
) -> "Edit":
    feature = options.feature or ""
    if options.bigram:
        feature = "bigram:{},{}".format(*map(vocabulary.token, options.bigram))
    if options.erase:
        if kind_with(feature) != "probe":
            raise UserError(f"{feature} has a direction to add, but no eraser. Leave out --erase.")
        site = model_config.checkpoint.site(options.depth)
        run = find_for_model(store, model_config, corpus, feature, site, options.run, eraser=True)
        log.info("Using the eraser of run %s", run.id)

        from analysis.methods.erasers import in_float32
        from ingest.model.interventions import erase

        eraser = load_eraser(run, feature)
        return erase(site.name, lambda x: in_float32(eraser, x.device)(x))

    if feature:
        model_config.checkpoint.site(options.depth)
    name = options.signal or f"probe:{feature}@{options.depth}"
    (signal,) = signals = find_signals(store, corpus, model_config, [name], options.run)
    require_directions(signals)
    if options.depth not in (EditOptions.depth, signal.site.depth):
        raise UserError(f"{name} is at depth {signal.site.depth}. Leave out --depth.")
    check_widths(model_config, signals)

    from analysis.signals.values import direction_of, setter
    from ingest.model.interventions import Edit, add

    at, last_only = signal.site.name, not options.everywhere
    if options.to is not None:
        return Edit(at, setter(signal, options.to), last_only)
    norm = (
        _median_norm(store, corpus, model_config, signal) if options.norm is None else options.norm
    )
    direction = direction_of(signal, model_config.widths([at])[at])
    return add(at, norm * direction / direction.norm(), last_only)


def _median_norm(
    store: Folder, corpus: Run | None, model_config: ModelConfig, signal: Signal
) -> float:
    """Of the activations at a signal's site, in training text, position 0 aside."""
    if signal.source and not signal.sae:
        return median_norm(store, signal.source)
    if corpus is None:
        raise UserError("Give --norm or --to, or name a --corpus to take the median norm from.")
    sequences = list_sequences(corpus, "train").filter(pl.col("length") > 1)
    rows = every_position(corpus, at_most(sequences, NORM_TOKENS, 0)).filter(pl.col("position") > 0)
    batches = read_rows(corpus, rows, model_config.load(), [site := signal.site.name])
    norm = float(np.median(np.concatenate([x[site].norm(dim=1).cpu() for _, x in batches])))
    log.info("The added vector has the median norm at %s, which is %.3g.", site, norm)
    return norm


STEER_COMMAND = Command(
    "usage steer",
    """Show the next tokens of a prompt, or continue it, with and without an edit.

    The edit adds the direction of a stored feature or of any signal, sets it, or erases it.

    Example: `residb usage steer "We met at the" --bigram " in" " the"`

    Example: `residb usage steer "I think" --signal vector:mine.npy@3 --norm 8 --generate 30`""",
    SteerOptions,
    steer,
)
