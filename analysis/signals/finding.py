"""What a name stands for in a store and a model, and what a run records of that."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
import polars as pl

from analysis.dictionary.stored import all_saes, find_sae_for
from analysis.directions.stored import read_directions
from analysis.directions.stored_probes import describe, find_for_model, no_direction
from analysis.samples.holding_out import choices_behind
from analysis.signals import signal as kinds
from analysis.signals.monitors import LearnedProbe
from analysis.signals.names import Name, parse, split_names
from analysis.signals.own_vectors import find_vectors
from analysis.signals.signal import Direction, Scalar, Signal, in_all_heads, require_index
from analysis.signals.trained_subspaces import find_subspace
from ingest.activations.positions import is_query
from ingest.model.checkpoint import Checkpoint
from ingest.model.config import ModelConfig
from ingest.model.ranges import expanded
from ingest.model.sites import Part, Site
from ingest.text.second_model import require_finite_kl
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.queries import select
from store.run import Run

log = logging.getLogger("residb")

Named = TypeVar("Named", bound=Any)

_PARTS = {"neuron": Part.NEURONS, "head": Part.HEADS, "attention": Part.ATTENTION, "mlp": Part.MLP}
_PARTS |= {kind.kind: part for kind, part in kinds.HEAD_VECTORS.values()}
_BY_SITE_ALONE = {
    kind.kind: kind
    for kind in (
        kinds.Loss,
        kinds.Entropy,
        kinds.Attention,
        kinds.Mlp,
        kinds.Residual,
        kinds.Embedding,
    )
}


def sae_names(store: Folder) -> set[str]:
    return {sae.name for sae in all_saes(store)}


def site_of(name: Name, checkpoint: Checkpoint) -> Site:
    """Where a name says that it is read, unless it belongs to an SAE."""
    if name.kind == "embedding":
        return checkpoint.site(0)
    if name.kind in _PARTS:
        return checkpoint.site(Site(name.block, _PARTS[name.kind]).name)
    return checkpoint.site(checkpoint.n_layers if name.where is None else name.where)


def listed_names(store: Folder, corpus: Run | None, typed: Sequence[str]) -> list[str]:
    """The names in lists with commas, and in the column `component` of queries."""
    names = []
    for text in typed:
        if not is_query(text):
            of_text = split_names(text)
        else:
            found = select(
                store, text, corpus=corpus.corpus if corpus else None, columns=["component"]
            )
            if found.columns != ["component"] or found["component"].dtype != pl.String:
                raise UserError("A query of names must return them in a column `component`.")
            of_text = found["component"].drop_nulls().to_list()
        if not of_text:
            raise UserError(
                f"{text!r} names nothing. Name a part such as head:0.0, or leave it out."
            )
        names += of_text
    return names


def with_choices(
    store: Folder,
    corpus: Run | None,
    typed: Sequence[str],
    resolve: Callable[[list[str]], Sequence[Named]],
) -> list[Named]:
    """Resolve names, and note in each result the texts on which a query chose it.

    `resolve` takes names without queries, and returns signals or erasures. They come back each
    once, in the order of their names.
    """
    plain = [text for text in typed if not is_query(text)]
    found = (
        {name.name: name for name in resolve(listed_names(store, corpus, plain))} if plain else {}
    )
    for query in filter(is_query, typed):
        chosen = resolve(listed_names(store, corpus, [query]))
        choices = choices_behind(store, corpus, query)
        for choice in chosen:
            found[choice.name] = replace(
                choice, trainings=found.get(choice.name, choice).trainings + choices
            )
    return [found[name] for name in sorted(found)]


def find_signals(
    store: Folder,
    corpus: Run | None,
    model_config: ModelConfig,
    typed: Sequence[str],
    probes: str | None = None,
    depth: int | None = None,
) -> list[Signal]:
    """What each name means, without repeats. Lists, ranges and queries stand for their names.

    `probes` names the run that has the probes, and `depth` completes a name that lacks one.
    """
    find_sae = cache(lambda n: find_sae_for(store, n, model_config))
    checkpoint = model_config.checkpoint

    def find(name: Name) -> Signal:
        index = name.index or 0
        if name.kind in ("latent", "error"):
            sae = find_sae(name.what)
            site = sae.sites.writes
            if name.kind == "error":
                return kinds.SaeError(name.text, site, sae, source=sae.run)
            require_index(name.text, index, sae.latents, f"units of {sae.name}")
            return kinds.Latent(name.text, site, index, sae, source=sae.run)
        if name.kind in ("das", "class-mean", "class-probe"):
            return find_subspace(store, corpus, model_config, name.text, probes)
        site = site_of(name, checkpoint)
        if name.kind == "logit":
            require_index(name.text, index, checkpoint.vocabulary, "ids of tokens")
            return kinds.Logit(name.text, site, index)
        if name.kind == "kl":
            if not (other := model_config.partner):
                raise UserError(
                    "The signal kl compares two models. Give `trace` or `look` --versus-model."
                )
            require_finite_kl(checkpoint, other.checkpoint)
            return kinds.Divergence(name.text, site, other)
        if name.kind in ("probe", "pair"):
            run = find_for_model(
                store, model_config, corpus, name.what, site, probes, or_learned=True
            )
            log.info(
                "%s is that of run %s, on %s: %s", name.text, run.id, run.corpus, describe(run)
            )
            if "learned" in run.facts:
                return LearnedProbe(name.text, site, source=run)
            rows, (vector,) = read_directions(run, [name.what])
            stored = kinds.Probe if name.kind == "probe" else kinds.PairCode
            vector = in_all_heads(site, vector, checkpoint.heads)
            return stored(name.text, site.all_heads, vector, rows["bias"][0] or 0, source=run)
        if name.kind == "vector":
            vectors, source = find_vectors(store, name.what, site.depth)
            vectors = in_all_heads(site, vectors, checkpoint.heads)
            return kinds.direction_or_subspace(name.text, site.all_heads, vectors, source)
        if name.kind in ("head", "query", "key", "value"):
            require_index(name.text, index, checkpoint.require_heads(), "heads of a block")
            if name.kind != "head":
                return kinds.head_vector(site.depth, index, name.text[-1])
            return kinds.Head.at(site.depth, index)
        if name.kind in _BY_SITE_ALONE:
            return _BY_SITE_ALONE[name.kind](name.text, site)
        if (head := site.head) is not None:
            width = model_config.widths([site.name])[site.name]
            require_index(name.text, index, width, f"units of {site.name}")
            site, index = site.all_heads, head * width + index
        return (kinds.Neuron if name.kind == "neuron" else kinds.Unit)(name.text, site, index)

    def neurons(block: int) -> int:
        name = checkpoint.site(f"neuron:{block}.*").name
        return model_config.widths([name])[name]

    listed = listed_names(store, corpus, typed)
    texts = [
        name
        for text in listed
        for name in expanded(text, checkpoint.n_layers, checkpoint.heads, neurons)
    ]
    saes = sae_names(store) if any("/" in text for text in texts) else ()
    return [*map(find, dict.fromkeys(parse(text, depth, saes) for text in texts))]


def check_widths(model_config: ModelConfig, signals: Sequence[Signal]) -> None:
    """Refuse a unit or a vector that does not fit its site. This may load the model."""
    widths = model_config.widths([signal.site.name for signal in signals])
    for signal in signals:
        signal.require_fit(widths[signal.site.name])


def require_editable(signals: Sequence[Signal]) -> None:
    for signal in signals:
        if isinstance(signal, LearnedProbe):
            raise no_direction(signal.name)
        if isinstance(signal, kinds.Loss | kinds.Entropy | kinds.Divergence | kinds.Logit):
            raise UserError(
                f"{signal.name} has no direction to edit. Name a neuron, latent, probe or vector."
            )
        if signal.site.is_after_blocks:
            raise UserError(
                f"residb edits nothing after the last block, where {signal.name} is. Name a depth, "
                "or a site inside a block."
            )
        if isinstance(signal, Direction) and not np.linalg.norm(signal.vector):
            raise UserError(f"{signal.name} is all zeros, and so has no direction to edit.")


def with_directions(signals: Sequence[Signal]) -> list[Scalar]:
    """The same signals, if each has a direction along which it can be edited."""
    require_editable(signals)
    if whole := [signal.name for signal in signals if not isinstance(signal, Scalar)]:
        raise UserError(
            f"{whole[0]} is a whole vector, with no one direction. Name a neuron, latent, probe or "
            "vector."
        )
    return [signal for signal in signals if isinstance(signal, Scalar)]


def spec_of(model_config: ModelConfig, signals: Sequence[Signal]) -> dict[str, Any]:
    named = {"signals": {signal.name: signal.meaning for signal in signals}}
    others = [signal.other for signal in signals if isinstance(signal, kinds.Divergence)]
    return (
        model_config.spec | named | ({"versus_model": others[0].checkpoint.spec} if others else {})
    )


def inputs_of(corpus: Run, signals: Sequence[Signal]) -> dict[str, Run]:
    """The corpus comes first, which makes it the run's own."""
    return {"corpus": corpus} | {f"source {s.source.id}": s.source for s in signals if s.source}


def described(model_config: ModelConfig, signals: Sequence[Signal]) -> pl.DataFrame:
    """A row for each. Runs that agree in a signal's `definition` measured the same thing."""
    rows = [
        (
            *(s.name, s.kind, s.reads.name, s.site.depth),
            json_digest([s.meaning, model_config.spec]),
            s.source and s.source.id,
        )
        for s in signals
    ]
    schema = {
        "signal": str,
        "kind": str,
        "site": str,
        "depth": int,
        "definition": str,
        "source": str,
    }
    return pl.DataFrame(rows, schema, orient="row")
