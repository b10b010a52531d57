"""Mine negatives for a block of features, fit their probes, and score them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import torch

from analysis.directions.evaluate import Block, score_natural, score_probing
from analysis.directions.stored import read_directions
from analysis.methods.geometry import effective_rank
from analysis.methods.mining import HardestNegatives
from analysis.methods.probes import FEATURE_METHOD, Probe
from analysis.methods.scoring import ScoreAccumulator
from analysis.samples.sets import ProbingSet, probed_features, probing_sets
from analysis.samples.sources import RowCache, Source
from ingest.model.device import find_device, upload
from store.files import write_array
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work

BLOCK = 1024
"""Features that are scored in one pass over the rows."""
GROUP_BYTES = 1_000_000_000
"""About the most that is fetched at a time for fitting."""


@dataclass(frozen=True)
class Recipe:
    sample: Run
    source: Source
    device: str | None
    seed: int
    shuffled: bool
    mine: int
    matched: Run | None
    """The probes whose hardest negatives are mined, if any are."""


@dataclass(frozen=True)
class _Task:
    sets: dict[str, ProbingSet]
    mined: np.ndarray
    natural_positives: np.ndarray

    @property
    def rows(self) -> list[np.ndarray]:
        return [
            *(probing_set.rows for probing_set in self.sets.values()),
            self.mined,
            self.natural_positives,
        ]


def fit_and_score(work: Work, recipe: Recipe) -> None:
    features = probed_features(recipe.sample)
    blocks = [features.slice(start, BLOCK) for start in range(0, len(features), BLOCK)]
    files = work.map("probe", partial(_block, recipe, work.scratch), blocks)
    rank = effective_rank(np.concatenate([np.load(work.scratch / name) for name in files]))
    spectrum = pl.DataFrame({"features": [len(features)], "effective_rank": [rank]})
    work.once("spectrum", lambda shard: shard.table("spectra", spectrum))


def _block(recipe: Recipe, scratch: Path, shard: Shard, features: pl.DataFrame) -> str:
    device = find_device(recipe.device)
    block = Block(recipe.sample, recipe.source, features["slot"].to_list(), device)
    sets = probing_sets(recipe.sample, block.slots)
    positives, documents = block.natural_positives()
    mined = _mine(recipe, block, features, sets)
    tasks = [_Task(*parts) for parts in zip(sets, mined, positives, strict=True)]

    probes, logits = zip(*_fit_in_groups(recipe, tasks, features, device), strict=True)
    w, b = np.stack([probe.w for probe in probes]), np.array([probe.b for probe in probes])

    named = features.select("feature", "a", "b")
    directions = named.with_columns(kind=pl.lit(FEATURE_METHOD), bias=b)
    plain = pa.table(directions.to_arrow(compat_level=pl.CompatLevel.oldest()))
    shard.vectors("directions", plain.append_column("vector", vector_column(w)))
    fits = {
        "positives": [probing_set["train"].labels.sum() for probing_set in sets],
        "negatives": [(~probing_set["train"].labels).sum() for probing_set in sets],
        "mined": [len(rows) for rows in mined],
    } | {key: [getattr(p, key) for p in probes] for key in ("iterations", "converged", "loss")}
    shard.table("fits", named.hstack(pl.DataFrame(fits)))

    probing = score_probing(sets, logits)
    rounding = np.array([z["rounding"] for z in logits])
    natural = score_natural(block, w, b, ScoreAccumulator([z["natural"] for z in logits], rounding))
    natural = natural.with_columns(probing["probing_recall"], documents=documents)
    shard.table("scores", pl.concat([named.hstack(probing), named.hstack(natural)], how="diagonal"))
    write_array(scratch / f"{shard.name}.npy", w)
    return f"{shard.name}.npy"


def _mine(
    recipe: Recipe, block: Block, features: pl.DataFrame, sets: list[dict[str, ProbingSet]]
) -> list[np.ndarray]:
    """Each matched probe's hardest negatives that it has not been fitted on. Training rows only."""
    if recipe.matched is None:
        return [np.empty(0, dtype=np.int64) for _ in sets]
    earlier, w = read_directions(recipe.matched, features["feature"].to_list())
    hardest = HardestNegatives(len(w), recipe.mine, block.device)
    pool = (0, recipe.sample.facts["training_rows"])
    for first, logits, positive in block.logits(w, earlier["bias"].to_numpy(), *pool):
        hardest.update(
            logits, first, (upload(positive[0], block.device), upload(positive[1], block.device))
        )
    pairs = zip(hardest.result(), sets, strict=True)
    return [np.setdiff1d(rows, probing_set["train"].rows) for rows, probing_set in pairs]


def _fit_in_groups(
    recipe: Recipe, tasks: list[_Task], features: pl.DataFrame, device: torch.device
) -> list[tuple[Probe, dict[str, np.ndarray]]]:
    # Bigrams with a token in common have negatives in common, so fetch them together.
    order = features.select(pl.arg_sort_by("b", "a", "slot")).to_series().to_numpy()
    sizes = np.array([sum(map(len, tasks[i].rows)) for i in order]) * recipe.source.row_bytes
    results: dict[int, tuple[Probe, dict[str, np.ndarray]]] = {}
    for group in np.split(order, np.flatnonzero(np.diff(sizes.cumsum() // GROUP_BYTES)) + 1):
        members = [tasks[i] for i in group]
        vectors = RowCache.of(recipe.source, [rows for task in members for rows in task.rows])
        probes = vectors.fit([_training_rows(recipe, task) for task in members], device)
        for index, probe in zip(group, probes, strict=True):
            results[index] = probe, _held_out_logits(probe, vectors, tasks[index])
        del vectors  # before the next group's are fetched
    return [results[index] for index in range(len(tasks))]


def _training_rows(recipe: Recipe, task: _Task) -> tuple[np.ndarray, np.ndarray]:
    train = task.sets["train"]
    y = np.concatenate([train.labels, np.zeros(len(task.mined), dtype=bool)])
    if recipe.shuffled:
        y = np.random.default_rng([recipe.seed, len(y), y.sum()]).permutation(y)
    return np.concatenate([train.rows, task.mined]), y


def _held_out_logits(probe: Probe, vectors: RowCache, task: _Task) -> dict[str, np.ndarray]:
    held_out = {split: task.sets[split].rows for split in ("validation", "test")}
    natural = vectors[task.natural_positives]
    logits = {name: probe(vectors[rows]) for name, rows in held_out.items()}
    return logits | {"natural": probe(natural), "rounding": np.array(probe.rounding(natural))}
