"""How a set of probe directions is laid out: cosines and dimensionality (thesis 3.3)."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from analysis.directions.search_options import ProbeChoice
from analysis.directions.stored import read_directions
from analysis.directions.stored_probes import (
    by_probe_count,
    describe,
    find_probes,
    matching_runs,
    probed_in,
)
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.geometry.options import GeometryOptions
from analysis.methods.geometry import (
    COSINE_BINS,
    cosine_bins,
    dimensionality,
    pair_blocks,
    random_directions,
)
from analysis.methods.neighbours import nearest_rows, unit
from analysis.samples.advantage import advantage_for
from ingest.activations.embeddings import embed, embedding_matrix
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

KEYS = ("site", "context", "negatives")
CLOSE_PAIRS = 1000
SUBSAMPLE_SHARES = (0.1, 0.25, 0.5, 0.75)
SUBSAMPLE_REPEATS = 5

GEOMETRY = Kind(
    "geometry",
    options=GeometryOptions,
    unsaved=(ProbeChoice,),
    once_borrowed=("advantage",),
    latest_by=KEYS,
    overlapping=False,
)


def geometry(store: Folder, options: GeometryOptions) -> list[Run] | pl.DataFrame:
    """A run for the widest set of probes of each site, context and kind of negatives chosen, and
    one for each site that has several directions of labels."""
    by_site: dict[str, dict[str, Run]] = {}
    for run in matching_runs(store, options, "labels"):
        if run.spec["k"] is None or options.run:
            by_site.setdefault(run.spec["site"], {})[run.spec["label"]] = run
    labelled = [
        [*at_site.values()]
        for at_site in by_site.values()
        if sum(len(probed_in(r)) for r in at_site.values()) > 1
    ]
    found = matching_runs(store, options, "probe")
    coded = {run.spec["site"]: run for run in matching_runs(store, options, "pairs")}
    if by_site and not (labelled or found or coded):
        raise UserError(
            "Geometry needs two directions at a site. Probe another label, or one of more classes."
        )
    runs = by_probe_count(found if labelled or coded else find_probes(store, options))
    widest = {tuple(_keys(run).values()): run for run in [*runs, *coded.values()]}
    for probes in [*widest.values(), *(run for at_site in labelled for run in at_site)]:
        log.info("Using the probes of run %s: %s", probes.id, describe(probes))
    done = [geometry_of(store, probes, options) for probes in widest.values()]
    of_labels = [_geometry_of_labels(store, probes, options) for probes in labelled]
    return done + of_labels if done else summary(store, *of_labels, name="label_geometry")


def _keys(run: Run) -> dict[str, str]:
    """What tells the geometry of one run of probes, or of pair codes, from that of another."""
    of_codes = {"context": "window", "negatives": "pairs"}
    return {key: (of_codes | run.spec)[key] for key in KEYS}


def _geometry_of_labels(store: Folder, runs: list[Run], options: GeometryOptions) -> Run:
    runs = sorted(runs, key=lambda run: run.spec["label"])

    def build(work: Work) -> None:
        frames, matrices = zip(*map(read_directions, runs), strict=True)
        names, w = pl.concat(frames)["feature"], np.concatenate(matrices)
        work.once(
            "pairs",
            partial(_pairs, names, w, lambda i, _: np.zeros((2, len(i)), bool), options.seed),
        )
        work.once("whole", partial(_dimensionalities, names, w, options.seed))
        row = pl.DataFrame({"probes": runs[0].id, "neighbours": None, "equal_positives": None})
        work.once("settings", lambda shard: shard.table("geometry_settings", row))

    spec = GEOMETRY.spec(options, site=runs[0].spec["site"], context="document", negatives="labels")
    return ensure(store, GEOMETRY, spec, {f"label {run.spec['label']}": run for run in runs}, build)


def geometry_of(store: Folder, probes: Run, options: GeometryOptions) -> Run:
    roles = ("sample", "capture") if probes.kind == "probe" else ("design", "pass")
    sample, capture = (store.get(probes.inputs[role]) for role in roles)
    reading = {"dtype": capture.spec["dtype"], "bos": capture.spec["bos"]}
    corpus, model_config = find_corpus_and_model(
        store, ModelOptions(corpus=probes.corpus, model=probes.model, **reading)
    )
    features, w = read_directions(probes)
    inputs = {"probes": probes, "embeddings": embed(store, corpus, model_config)}
    if len(pairs := features.select("a", "b").drop_nulls()):
        counts = store.get(sample.inputs["counts"])
        inputs["advantage"] = advantage_for(store, corpus, counts, model_config, pairs)

    settings = {"neighbours": options.neighbours, "equal_positives": options.equal_positives}

    def build(work: Work) -> None:
        related = _relations(features, embedding_matrix(inputs["embeddings"]), options.neighbours)
        work.once("pairs", partial(_pairs, features["feature"], w, related, options.seed))
        work.once("whole", partial(_dimensionalities, features["feature"], w, options.seed))
        # Codes are not fitted, and mining gives each probe its own number of rows.
        if _keys(probes)["negatives"] not in ("pairs", "mined"):
            site = probes.spec["site"]
            work.once("halves", partial(_halves, sample, capture, site, options.equal_positives))
        row = pl.DataFrame([settings | {"probes": probes.id}])
        work.once("settings", lambda shard: shard.table("geometry_settings", row))

    spec = GEOMETRY.spec(options, **_keys(probes))
    return ensure(store, GEOMETRY, spec, inputs, build)


def _relations(features: pl.DataFrame, embeddings: np.ndarray, k: int) -> Callable:
    """A test of pairs of features: do they share a token, and are the other tokens similar?"""
    a, b = (features[name].fill_null(-1).to_numpy().astype(np.int64) for name in "ab")
    tokens = np.setdiff1d([a, b], [-1])
    nearest, size = nearest_rows(embeddings, tokens, k), len(embeddings)
    near = np.union1d(tokens[:, None] * size + nearest, nearest * size + tokens[:, None])

    def related(i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sharing, similar = np.zeros((2, len(i)), dtype=bool)
        for same, other in ((a, b), (b, a)):
            at = np.flatnonzero((same[i] == same[j]) & (same[i] >= 0))
            sharing[at] = True
            similar[at] |= np.isin(other[i[at]] * size + other[j[at]], near)
        return sharing, similar

    return related


def _pairs(names: pl.Series, w: np.ndarray, related: Callable, seed: int, shard: Shard) -> None:
    kinds = ("pairs", "sharing_a_token", "embedding_similar", "random_pairs")
    counts = np.zeros((len(kinds), len(COSINE_BINS)), dtype=np.int64)
    closest = []
    for i, j, cosines in pair_blocks(w):
        bins, (sharing, similar) = cosine_bins(cosines), related(i, j)
        for total, chosen in zip(counts, (bins, bins[sharing], bins[similar]), strict=False):
            total += np.bincount(chosen, minlength=len(total))
        top = pl.DataFrame({"i": i, "j": j, "cosine": cosines, "embedding_similar": similar})
        closest.append(top.top_k(CLOSE_PAIRS, by="cosine"))
    for *_, cosines in pair_blocks(random_directions(np.random.default_rng(seed), *w.shape)):
        counts[-1] += np.bincount(cosine_bins(cosines), minlength=len(COSINE_BINS))
    shard.table("cosine_counts", pl.DataFrame(counts.T, kinds).with_columns(cosine=COSINE_BINS))
    top = pl.concat(closest).top_k(CLOSE_PAIRS, by="cosine")
    shard.table("close_pairs", top.with_columns(feature=names[top["i"]], other=names[top["j"]]))


def _estimate(names: pl.Series, w: np.ndarray, estimate: str) -> pl.DataFrame:
    both = {"normalised": dimensionality(w), "unnormalised": dimensionality(w, normalise=False)}
    return pl.DataFrame(both).fill_nan(None).with_columns(feature=names, estimate=pl.lit(estimate))


def _dimensionalities(names: pl.Series, w: np.ndarray, seed: int, shard: Shard) -> None:
    shard.table("dimensionalities", _estimate(names, w, "all"))
    rng = np.random.default_rng(seed)
    subsamples = []
    for size in sorted({round(share * len(w)) for share in SUBSAMPLE_SHARES} - {0, 1, 2}):
        for repeat in range(SUBSAMPLE_REPEATS):
            chosen = rng.choice(len(w), size, replace=False)
            values = {"feature": names[chosen], "normalised": dimensionality(w[chosen])}
            subsamples.append(pl.DataFrame(values).with_columns(size=size, repeat=repeat))
    if subsamples:
        shard.table("subsamples", pl.concat(subsamples).fill_nan(None))


def _halves(sample: Run, capture: Run, site: str, positives: int, shard: Shard) -> None:
    from analysis.geometry.halves import refit_halves

    names, first, second = refit_halves(sample, capture, site, positives)
    if len(names):
        estimates = [_estimate(names, first, "half-1"), _estimate(names, second, "half-2")]
        shard.table("dimensionalities", pl.concat(estimates))
        cosines = (unit(first) * unit(second)).sum(axis=1)
        shard.table("half_cosines", pl.DataFrame({"feature": names, "cosine": cosines}))


GEOMETRY_EXPERIMENT = Experiment(
    "geometry",
    """Compute cosines and dimensionalities for each site's widest set of probes, and pair codes.

    Example: `residb geometry --depth 1 --negatives matched`""",
    GeometryOptions,
    geometry,
    charts=(
        "cosines",
        "dimensionality_rank",
        "dimensionality_norm",
        "dimensionality_advantage",
        "dimensionality_correlations",
        "dimensionality_stability",
    ),
)
