"""Add a feature's direction where the feature is absent, and watch its target (thesis 4.2)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from analysis.directions.pair_codes.options import CodeOptions
from analysis.directions.pair_codes.runs import codes_for
from analysis.directions.stored import list_directions, read_directions
from analysis.directions.stored_probes import PAIR_PREFIX
from analysis.experiment.declaration import Experiment
from analysis.interventions.edits import Addition
from analysis.interventions.lengths import rounded
from analysis.interventions.measuring import Condition, measure
from analysis.interventions.metrics import TARGET
from analysis.methods.geometry import random_directions
from analysis.methods.latent_vector import latent_vector
from analysis.methods.neighbours import unit
from analysis.samples.options import WINDOW
from analysis.samples.sets import labels, probing_sets
from analysis.tasks.documents import Tokens
from analysis.usage.direction_windows import prepare_any
from analysis.usage.options import VECTORS, AdditionOptions
from analysis.usage.preparation import (
    DEFAULT_TOP,
    FeatureSetup,
    InterventionSetup,
    feature_rng,
    list_features,
)
from ingest.activations.positions import LAST
from ingest.features.options import FeatureOptions
from ingest.model.corrections import LOG_PROBABILITIES, ROUNDING
from ingest.model.options import ModelOptions
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.options import inherited
from store.run import Run
from store.work import Shard, Work, ensure

SWEEP = (0.25, 0.5, 0.75, 1, 1.5, 2, 3)

ADDITION = Kind(
    "addition",
    (LOG_PROBABILITIES, ROUNDING),
    options=AdditionOptions,
    unsaved=("probes", "advantage", "pairs", "norms"),
    latest_by=("site", "negatives", "targets"),  # different --norm flags can give one norm
    once_borrowed=("probes", "advantage"),
    row_keys=("norm", "sweep"),
)


def addition(store: Folder, options: AdditionOptions) -> Run:
    if options.pairs or any(n.startswith(PAIR_PREFIX) and "@" not in n for n in options.feature):
        names = [name.replace(PAIR_PREFIX, "bigram:") for name in options.feature]
        options = replace(options, feature=names, vectors=(*options.vectors, "pair"))
    setup = prepare_any(store, options)
    if not isinstance(setup, FeatureSetup):
        if options.vectors != VECTORS:
            raise UserError("--vectors chooses among a feature's vectors. A direction has one.")
        options = replace(options, vectors=())
    if "pair" in options.vectors:
        choice = inherited(options, ModelOptions) | inherited(options, FeatureOptions)
        choice |= {
            "top": options.top
            or (None if options.bigram or options.feature or options.supported else DEFAULT_TOP)
        }
        codes = codes_for(
            store, CodeOptions(**choice, seed=options.seed), options.depth, options.pairs
        )
        setup = replace(setup, inputs=setup.inputs | {"pairs": codes})
    norm = sorted({float(norm) for norm in options.norms})
    vectors = [kind for kind in (*VECTORS, "pair") if kind in options.vectors]
    spec = ADDITION.spec(options, **setup.spec, norm=norm, vectors=vectors)

    def build(work: Work) -> None:
        median = work.facts["median_norm"] = setup.median_norm(store)
        scales = SWEEP if options.sweep else (1,)
        norms = sorted(set(options.norms)) or rounded(median, scales, 3)
        work.map("addition", partial(add_to_windows, setup, options, norms), setup.usable)
        list_features(work, "addition", setup.targets, spec)

    lengths = len(SWEEP) if options.sweep else max(1, len(options.norms))
    conditions = 1 + lengths * (len(options.vectors) + options.randoms)
    windows, layers = len(setup.usable) * options.windows, setup.model_config.checkpoint.n_layers
    cost = setup.model_config.cost(windows * (WINDOW + conditions), layers, windows * conditions)
    return ensure(store, ADDITION, spec, setup.inputs, build, cost=cost)


def add_to_windows(
    setup: InterventionSetup,
    options: AdditionOptions,
    norms: list[float],
    shard: Shard,
    feature: dict,
) -> None:
    conditions, norm_of = [Condition("none")], [0.0]
    for (kind, draw), vector in _vectors(setup, options, feature).items():
        for norm in norms:
            added = Addition(((setup.site, vector),), norm, at=LAST)
            conditions.append(Condition(kind, (added,), draw=draw))
            norm_of.append(float(norm))
    rows = setup.test_windows(feature, "2-negative", options.windows)
    windows = Tokens.of(setup.corpus, rows, feature["target"])
    found = measure(setup.model_config, windows, conditions, [TARGET], ["sequence", "position"])
    about: dict[str, Any] = {
        "norm": np.repeat(norm_of, len(rows)),
        "feature": pl.lit(feature["feature"]),
    }
    shard.table("additions", found.with_columns(**about, vector_kind="condition"))


def _vectors(
    setup: InterventionSetup, options: AdditionOptions, feature: dict
) -> dict[tuple[str, int], np.ndarray]:
    """Unit vectors by kind and draw. All come from training rows."""
    from analysis.samples.sources import Captured

    ordinary_rng, other_rng, random_rng = feature_rng(options.seed, feature["feature"]).spawn(3)
    direction = setup.direction(feature)
    drawn = random_directions(random_rng, options.randoms, len(direction))
    randoms = {("random", draw): vector for draw, vector in enumerate(drawn)}
    if not isinstance(setup, FeatureSetup):
        return {("direction", 0): unit(direction)} | randoms
    source, positives = Captured(setup.capture, setup.site.name), setup.training_positives(feature)
    train = probing_sets(setup.probe_sample, [feature["probe_slot"]])[0]["train"]

    def candidate(kind: str) -> np.ndarray | None:
        if kind == "logreg":
            return direction
        if kind == "pair":
            codes, name = setup.inputs["pairs"], f"{PAIR_PREFIX}{feature['a']},{feature['b']}"
            return read_directions(codes, [name])[1][0] if name in codes.facts["features"] else None
        if kind == "xmeanpos":
            return positives.mean(axis=0)
        if kind == "other":
            differs = [pl.col(key).ne_missing(feature[key]) | pl.col(key).is_null() for key in "ab"]
            others = list_directions(setup.probes).filter(
                pl.col("feature") != feature["feature"], *differs
            )
            if others.is_empty():
                return None
            other = others["feature"][int(other_rng.choice(len(others)))]
            return read_directions(setup.probes, [other])[1][0]
        if kind == "latvec":
            rows = train.of("2-negative")[: len(positives)]
        else:
            rows = _ordinary_negatives(setup, feature["probe_slot"], len(positives), ordinary_rng)
        return latent_vector(positives, source.take(rows)) if len(rows) > 1 else None

    kinds = {(kind, 0): candidate(kind) for kind in (*VECTORS, "pair") if kind in options.vectors}
    return {name: unit(vector) for name, vector in kinds.items() if vector is not None} | randoms


def _ordinary_negatives(
    setup: FeatureSetup, slot: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    start, stop = setup.probe_sample.facts["natural"]["train"]
    present = labels(setup.probe_sample, [slot], start, stop).collect()["row"]
    absent = np.setdiff1d(np.arange(start, stop), present.to_numpy())
    return rng.choice(absent, min(count, len(absent)), replace=False)


ADDITION_EXPERIMENT = Experiment(
    "usage addition",
    """Add a feature's direction where it is absent. Does what follows it get likelier?

    For a bigram (a, b), the vector is added at the end of windows that end in b but not in
    (a, b), and compared with adding nothing and with adding random vectors.

    Example: `residb usage addition --top 30 --depth 2`""",
    AdditionOptions,
    addition,
    charts=("addition", "addition_gain"),
    small={"top": 30, "windows": 60},
)
