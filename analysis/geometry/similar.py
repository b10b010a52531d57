"""Vector search: embedding-similar bigrams (thesis 3.2.4), and the nearest probes and latents."""

import logging
import shlex
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.dictionary.stored import all_saes, find_sae
from analysis.directions.examples import nearest_activations
from analysis.directions.stored import read_directions
from analysis.directions.stored_probes import (
    PAIR_PREFIX,
    describe,
    find_probe,
    find_probes,
    kind_with,
    model_flags,
    named_bigram,
    named_feature,
)
from analysis.experiment.declaration import Command
from analysis.geometry.options import SimilarOptions
from analysis.signals.finding import check_widths, find_signals, sae_names, with_directions
from analysis.signals.names import is_feature
from analysis.signals.signal import Scalar
from analysis.signals.trained_subspaces import axes_of, by_axis
from ingest.activations.embeddings import embed
from ingest.model.config import ModelConfig
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus, find_corpus_and_model
from ingest.text.counts import count
from store.database import connect
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.vectors import VectorTable

log = logging.getLogger("residb")


def similar(store: Folder, options: SimilarOptions) -> pl.DataFrame:
    corpus = find_corpus(store, options.corpus)
    if options.at:
        if options.texts or options.ids or options.feature or options.by != "embedding":
            raise UserError("--at goes without a feature and without --by.")
        return nearest_activations(store, options, options.at, exact=False)
    stored_kind = kind_with(options.feature) != "probe" and "@" not in str(options.feature)
    if options.feature and not (stored_kind or is_feature(options.feature, sae_names(store))):
        return _near_signal(store, options.feature, options)
    if options.by == "latent":
        return _by_latent(store, named_feature(corpus, options), options)
    if options.sae:
        raise UserError("--sae goes with --by latent.")
    if options.by == "pair":
        feature = named_feature(corpus, options).replace("bigram:", PAIR_PREFIX)
        return _among_all_kinds(store, feature, options, "pair")
    if kind_with(options.feature) != "probe":
        return _among_all_kinds(store, named_feature(corpus, options), options)
    if options.by == "direction":
        return _by_direction(store, named_feature(corpus, options), options)
    if options.feature or options.site or options.run or options.depth is not None:
        raise UserError("--feature, --depth, --site and --run choose a probe. Add --by direction.")
    return _by_embedding(store, corpus, named_bigram(corpus, options), options)


def _by_embedding(
    store: Folder, corpus: Run, bigram: tuple[int, int], options: SimilarOptions
) -> pl.DataFrame:
    """Type A keeps the first token and varies the second; type B does the reverse."""
    _, model_config = find_corpus_and_model(
        store, ModelOptions(corpus=options.corpus, model=options.model)
    )
    table = VectorTable(embed(store, corpus, model_config).folder, "embeddings")

    def near(token: int) -> pl.DataFrame:
        found = table.nearest(table.take(np.array([token]))[0], options.k + 1, ["token"])
        return found.filter(pl.col("token") != token).head(options.k)

    a, b = bigram
    type_a = near(b).select(type=pl.lit("A"), a=pl.lit(a, pl.Int32), b="token", cosine="cosine")
    type_b = near(a).select(type=pl.lit("B"), a="token", b=pl.lit(b, pl.Int32), cosine="cosine")
    with connect(store, count(store, corpus)) as database:
        database.connection.register("found", pl.concat([type_a, type_b]))
        return database.query("similar_bigrams").pl()


def _by_direction(store: Folder, feature: str, options: SimilarOptions) -> pl.DataFrame:
    run = find_probe(store, options, feature, widest=True)
    log.info("Searching the probes of run %s: %s", run.id, describe(run))
    query = read_directions(run, [feature])[1][0]
    found = VectorTable(run.folder, "directions").nearest(query, options.k + 1, ["feature"])
    with connect(store, run) as database:
        others = found.filter(pl.col("feature") != feature).head(options.k)
        database.connection.register("found", others)
        return database.query("similar_directions", probes=run.id).pl()


def _among_all_kinds(
    store: Folder, feature: str, options: SimilarOptions, kind: str | None = None
) -> pl.DataFrame:
    """Among all probes and pair codes at its site, or one kind, in every corpus of the model."""
    run = find_probe(store, options, feature)
    log.info("Using the direction of run %s: %s", run.id, describe(run))
    vector, place = read_directions(run, [feature])[1][0], (str(run.model), run.spec["site"])
    return _near_vector(store, vector, place, options.k, (run.id, feature), kind)


def _near_signal(store: Folder, name: str, options: SimilarOptions) -> pl.DataFrame:
    """For a direction in any spelling, such as a latent's or a file's."""
    corpus, model_config = find_corpus_and_model(
        store, ModelOptions(corpus=options.corpus, model=options.model)
    )
    signals = find_signals(store, corpus, model_config, [name], options.run, options.depth)
    check_widths(model_config, signals)
    if len(signals) > 1:
        raise UserError(f"{name} names {len(signals)} signals. Name one.")
    axes = with_directions(axes_of(signals[0]))
    return by_axis([_near_direction(store, model_config, axis, options) for axis in axes])


def _near_direction(
    store: Folder, model_config: ModelConfig, signal: Scalar, options: SimilarOptions
) -> pl.DataFrame:
    model = model_config.checkpoint.name
    vector = signal.direction(model_config.widths([signal.site.name])[signal.site.name])
    if options.by == "latent":
        return _near_latents(store, vector, (model, signal.site.name), options)
    feature = signal.name.removeprefix("probe:").rpartition("@")[0]
    itself = (
        signal.source.id if signal.source else "",
        signal.name if signal.kind == "das" else feature,
    )
    kind = "pair" if options.by == "pair" else None
    return _near_vector(store, vector, (model, signal.site.name), options.k, itself, kind)


def _near_vector(
    store: Folder,
    vector: np.ndarray,
    place: tuple[str, str],
    k: int,
    itself: tuple[str, str],
    kind: str | None,
) -> pl.DataFrame:
    """`place` is a model and a site, and `itself` the run and feature to leave out."""
    if not vector.any():
        raise UserError(f"{itself[1]} is all zeros, so it has no cosine with any other direction.")
    names = ("own_model", "own_site", "own_run", "own_feature")
    with connect(store) as database:
        database.set(dict(zip(names, (*place, *itself), strict=True)))
        return database.query(
            "near_direction", own_vector=vector.tolist(), most=k, only_kind=kind
        ).pl()


def _by_latent(store: Folder, feature: str, options: SimilarOptions) -> pl.DataFrame:
    saes = [find_sae(store, options.sae)] if options.sae else all_saes(store)
    places = {(sae.run.model, sae.sites.writes.name) for sae in saes}
    shared = [
        r for r in find_probes(store, options, feature) if (r.model, r.spec["site"]) in places
    ]
    if not shared:
        site = find_probe(store, options, feature).spec["site"]
        command = shlex.join(["residb", "sae", "train", "--site", site, *model_flags(options)])
        advice = "Leave out --sae" if options.sae else f"Run `{command}`"
        raise UserError(f"No SAE reads the same site as these probes. {advice}.")
    run = find_probe(store, replace(options, depth=None, site=shared[-1].spec["site"]), feature)
    log.info("Using the probe of run %s: %s", run.id, describe(run))
    query = read_directions(run, [feature])[1][0]
    return _near_latents(store, query, (str(run.model), run.spec["site"]), options)


def _near_latents(
    store: Folder, vector: np.ndarray, place: tuple[str, str], options: SimilarOptions
) -> pl.DataFrame:
    saes = [find_sae(store, options.sae)] if options.sae else all_saes(store)
    candidates = [
        VectorTable(sae.run.folder, "directions").nearest(
            vector, options.k, ["dictionary", "latent"], dictionary=sae.name
        )
        for sae in saes
        if (sae.run.model, sae.sites.writes.name) == place
    ]
    if not candidates:
        raise UserError(f"No such SAE reads {place[1]}. Make one with `residb sae train`.")
    nearest = pl.concat(candidates).sort("cosine", descending=True).head(options.k)
    return nearest.with_columns(site=pl.lit(place[1]))


SIMILAR_COMMAND = Command(
    "similar",
    """Find the nearest bigrams, probes, SAE latents or stored activations, by cosine.

    Example: `residb similar " to" " a"`""",
    SimilarOptions,
    similar,
)
