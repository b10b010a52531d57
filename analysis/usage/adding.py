"""The work of an addition run: one feature's vectors, added to its test windows."""

import numpy as np
import polars as pl
import torch

from analysis.accessibility.sets import labels, probing_sets
from analysis.accessibility.sources import Captured
from analysis.directions import list_directions, read_directions
from analysis.methods.candidates import latent_vector
from analysis.methods.geometry import random_directions
from analysis.methods.neighbours import unit
from analysis.usage.groundwork import Groundwork, feature_rng, held_out_windows
from analysis.usage.options import VECTORS, AdditionOptions
from analysis.usage.passes import sweep_rows
from ingest.interventions import Edit, add
from store.folder import Folder
from store.run import Run
from store.work import Shard

NORM_ROWS = 20_000


def median_norm(store: Folder, probes: Run) -> float:
    """Of the residual stream at the probes' site, in ordinary training text, position 0 aside."""
    sample, capture = (store.get(probes.inputs[role]) for role in ("sample", "capture"))
    stop = sample.facts["natural"]["train"][1] or sample.facts["training_rows"]
    rows = np.unique(np.linspace(0, stop - 1, NORM_ROWS).astype(np.int64))
    vectors = Captured(capture, probes.spec["site"]).take(rows)
    return float(np.median(np.linalg.norm(vectors, axis=1)))


def add_to_windows(
    ground: Groundwork, options: AdditionOptions, norms: list[float], shard: Shard, feature: dict
) -> None:
    model = ground.subject.load()
    names: list[tuple[str, int, float]] = [("none", 0, 0.0)]
    conditions: list[list[Edit]] = [[]]
    for (kind, draw), vector in _vectors(ground, options, feature).items():
        for norm in norms:
            names.append((kind, draw, norm))
            conditions.append([add(ground.site.name, norm * torch.tensor(vector))])

    rows = held_out_windows(ground.windows, feature["slot"], "2-negative", options.windows)
    results = []
    finals = sweep_rows(model, ground.corpus, rows, conditions, [model.final_site])
    predictions = model.each_log_probs([found[model.final_site] for found in finals])
    for (kind, draw, norm), logprobs in zip(names, predictions, strict=True):
        own = logprobs[:, feature["target"]]
        rank = 1 + (logprobs > own[:, None]).sum(1)
        measured = {"logprob": own.clone().cpu().numpy(), "rank": rank.cpu().numpy()}
        frame = rows.select("sequence", "position").with_columns(**measured)
        results.append(frame.with_columns(vector_kind=pl.lit(kind), draw=draw, norm=float(norm)))
    shard.table("additions", pl.concat(results).with_columns(feature=pl.lit(feature["feature"])))


def _vectors(
    ground: Groundwork, options: AdditionOptions, feature: dict
) -> dict[tuple[str, int], np.ndarray]:
    """Unit vectors by kind and draw. All come from training rows."""
    source = Captured(ground.capture, ground.site.name)
    train = probing_sets(ground.probe_sample, [feature["probe_slot"]])[0]["train"]
    positives = source.take(train.of("positive"))
    rng = feature_rng(options.seed, feature["feature"])
    ordinary_rng, other_rng, random_rng = rng.spawn(3)

    def candidate(kind: str) -> np.ndarray | None:
        if kind == "logreg":
            return read_directions(ground.probes, [feature["feature"]])[1][0]
        if kind == "xmeanpos":
            return positives.mean(axis=0)
        if kind == "other":
            differs = [pl.col(key).ne_missing(feature[key]) | pl.col(key).is_null() for key in "ab"]
            others = list_directions(ground.probes).filter(
                pl.col("feature") != feature["feature"], *differs
            )
            if others.is_empty():
                return None
            other = others["feature"][int(other_rng.choice(len(others)))]
            return read_directions(ground.probes, [other])[1][0]
        if kind == "latvec":
            rows = train.of("2-negative")[: len(positives)]
        else:
            rows = _ordinary_negatives(ground, feature["probe_slot"], len(positives), ordinary_rng)
        return latent_vector(positives, source.take(rows)) if len(rows) > 1 else None

    found = {(kind, 0): candidate(kind) for kind in VECTORS if kind in options.vectors}
    randoms = random_directions(random_rng, options.randoms, source.width)
    vectors = {name: unit(vector) for name, vector in found.items() if vector is not None}
    return vectors | {("random", draw): vector for draw, vector in enumerate(randoms)}


def _ordinary_negatives(
    ground: Groundwork, slot: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    start, stop = ground.probe_sample.facts["natural"]["train"]
    present = labels(ground.probe_sample, [slot], start, stop).collect()["row"]
    absent = np.setdiff1d(np.arange(start, stop), present.to_numpy())
    return rng.choice(absent, min(count, len(absent)), replace=False)
