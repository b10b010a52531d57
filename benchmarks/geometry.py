"""Peak memory of the pairwise geometry of 20,000 directions, against a budget of 4 GB."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import peak_bytes, require, sized

from analysis.geometry import layout
from analysis.methods.geometry import random_directions
from store.work import Shard

DIRECTIONS, WIDTH, VOCABULARY, BUDGET = sized(20_000, 300), sized(1024, 16), 50_000, 4e9


def main() -> None:
    rng = np.random.default_rng(0)
    w = random_directions(rng, DIRECTIONS, WIDTH)
    features = pl.DataFrame({token: rng.integers(2000, size=DIRECTIONS) for token in "ab"})
    names = pl.int_range(DIRECTIONS, eager=True).cast(pl.String)
    with tempfile.TemporaryDirectory() as folder:
        shard = Shard(Path(folder), "pairs")
        related = layout._relations(features, random_directions(rng, VOCABULARY, WIDTH), 20)
        layout._pairs(names, w, related, 1, shard)
        layout._dimensionalities(names, w, 1, shard)
        pairs = pl.read_parquet(Path(folder, "cosine_counts"))["pairs"].sum()
    require(pairs == DIRECTIONS * (DIRECTIONS - 1) // 2, f"{pairs} pairs were counted.")
    peak = peak_bytes()
    print(f"geometry: {peak / 1e9:.2f} GB at the peak, {peak / BUDGET:.2f} of the budget")


if __name__ == "__main__":
    main()
