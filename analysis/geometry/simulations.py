"""What random directions do in high dimensions: the three simulations of thesis appendix B."""

from functools import partial

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.geometry.options import SimulateOptions
from analysis.methods.geometry import COSINE_BINS, cosine_bins, cosine_blocks, random_directions
from analysis.methods.neighbours import unit
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

DIMENSIONS = (10, 32, 100, 256, 512, 1024, 2048, 4096)
PACKING_DIMENSION = 1024
BINDING_DIMENSION = 1000
MOST_BOUND = 500

SIMULATE = Kind("simulate", options=SimulateOptions, latest_by=(), overlapping=False)


def simulate(store: Folder, options: SimulateOptions) -> Run:
    def build(work: Work) -> None:
        work.map("concentration", partial(_concentration, options), DIMENSIONS)
        work.map("packing", partial(_packing, options), range(options.repeats))
        work.map("binding", partial(_binding, options), range(options.repeats))

    return ensure(store, SIMULATE, SIMULATE.spec(options), {}, build)


def _concentration(options: SimulateOptions, shard: Shard, d: int) -> None:
    """B.1: the cosines of random vectors with a fixed one."""
    rng = np.random.default_rng([options.seed, 1, d])
    vectors = random_directions(rng, options.vectors, d)
    cosines = random_directions(rng, options.repeats, d) @ vectors.T
    counts = np.bincount(cosine_bins(cosines).ravel(), minlength=len(COSINE_BINS))
    histogram = pl.DataFrame({"cosine": COSINE_BINS, "vectors": counts})
    shard.table("random_cosines", histogram.with_columns(d=d))
    maxima = pl.DataFrame({"cosine": cosines.max(axis=1)}).with_row_index("repeat")
    named = maxima.with_columns(simulation=pl.lit("nearest"), d=d, m=options.vectors)
    shard.table("random_maxima", named)


def _packing(options: SimulateOptions, shard: Shard, repeat: int) -> None:
    """B.2: the closest pair among the first m vectors."""
    rng = np.random.default_rng([options.seed, 2, repeat])
    vectors = random_directions(rng, options.vectors, PACKING_DIMENSION)
    to_earlier = [
        np.where(np.tril(np.ones_like(block, bool), rows.start - 1), block, -1).max(axis=1)
        for rows, block in cosine_blocks(vectors)
    ]
    closest = np.maximum.accumulate(np.concatenate(to_earlier))
    round_sizes = np.outer(10 ** np.arange(1, 7), [1, 2, 3, 5, 7])
    sizes = np.union1d(round_sizes[round_sizes < options.vectors], [options.vectors])
    maxima = pl.DataFrame({"m": sizes, "cosine": closest[sizes - 1]})
    named = maxima.with_columns(simulation=pl.lit("packing"), d=PACKING_DIMENSION, repeat=repeat)
    shard.table("random_maxima", named)


def _binding(options: SimulateOptions, shard: Shard, repeat: int) -> None:
    """B.3: the sum of the first k directions, against those in it and those not."""
    rng = np.random.default_rng([options.seed, 3, repeat])
    directions = random_directions(rng, options.vectors, BINDING_DIMENSION)
    most = min(MOST_BOUND, options.vectors - 1)
    cosines = unit(directions[:most].cumsum(axis=0)) @ directions.T
    present = np.tril(np.ones_like(cosines, bool))
    curves = {
        "k": np.arange(1, most + 1),
        "weakest_present": np.where(present, cosines, 1).min(axis=1),
        "strongest_absent": np.where(present, -1, cosines).max(axis=1),
    }
    frame = pl.DataFrame(curves).with_columns(d=BINDING_DIMENSION, m=options.vectors, repeat=repeat)
    shard.table("bindings", frame)


SIMULATE_EXPERIMENT = Experiment(
    "simulate",
    """Simulate how random directions concentrate, pack and bind.

    Example: `residb simulate`""",
    SimulateOptions,
    simulate,
    charts=("random_cosines", "random_nearest", "random_packing", "binding"),
)
