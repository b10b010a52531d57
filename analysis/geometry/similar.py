"""Vector search: embedding-similar bigrams (thesis 3.2.4), and the nearest probes and latents."""

import logging
import shlex
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.accessibility.directions import read_directions
from analysis.accessibility.examples import nearest_activations
from analysis.accessibility.stored_probes import (
    PAIR_PREFIX,
    describe,
    find_probe,
    find_probes,
    kind_with,
    model_flags,
    named_bigram,
    named_feature,
)
from analysis.dictionary.stored import all_saes, find_sae
from analysis.experiment.declaration import Command
from analysis.geometry.options import SimilarOptions
from ingest.activations.embeddings import embed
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
    vector = read_directions(run, [feature])[1][0].tolist()
    with connect(store) as database:
        own = {"own_run": run.id, "own_feature": feature, "own_model": run.model, "only_kind": kind}
        return database.query(
            "near_direction", **own, own_site=run.spec["site"], own_vector=vector, most=options.k
        ).pl()


def _by_latent(store: Folder, feature: str, options: SimilarOptions) -> pl.DataFrame:
    saes = [find_sae(store, options.sae)] if options.sae else all_saes(store)
    places = {(sae.run.model, sae.run.spec["site"]) for sae in saes}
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
    query, found = read_directions(run, [feature])[1][0], []
    for sae in saes:
        if (sae.run.model, sae.run.spec["site"]) == (run.model, run.spec["site"]):
            table, columns = VectorTable(sae.run.folder, "directions"), ["dictionary", "latent"]
            found.append(table.nearest(query, options.k, columns, dictionary=sae.name))
    nearest = pl.concat(found).sort("cosine", descending=True).head(options.k)
    return nearest.with_columns(site=pl.lit(run.spec["site"]))


SIMILAR_COMMAND = Command(
    "similar",
    """Find the nearest bigrams, probes, SAE latents or stored activations, by cosine.

    Example: `residb similar " to" " a"`""",
    SimilarOptions,
    similar,
)
