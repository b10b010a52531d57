"""The vectors that `mean` and `diff` store, with each fold's sums, so that one can be left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from store.run import Run
from store.work import Shard

KINDS = ("mean", "diff")
_FILE = "sums.safetensors"


@dataclass(frozen=True)
class FoldSums:
    """Sums of activations, for a mean or for the difference of two.

    Attributes:
        sums: [side, fold, vector, width]. A second side is subtracted from the first.
        counts: [side, fold], the positions in each sum.
    """

    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, run: Run) -> "FoldSums":
        from safetensors.numpy import load_file

        return cls(**load_file(run.folder / _FILE))

    def vectors(self, without: Sequence[int] = ()) -> np.ndarray:
        """Compute [vector, width] without some folds. It is NaN if no position is left."""
        kept = ~np.isin(np.arange(self.counts.shape[1]), without)
        with np.errstate(invalid="ignore"):
            means = self.sums[:, kept].sum(1) / self.counts[:, kept].sum(1)[:, None, None]
        return (means[0] - means[1:].sum(0)).astype(np.float32)

    def write(
        self, shard: Shard, name: str, depths: Sequence[int | None], rows: pl.DataFrame
    ) -> None:
        """Store the sums and their vectors, with the document, sequence and fold of these rows."""
        from safetensors.numpy import save

        shard.file(_FILE, save({key: np.ascontiguousarray(x) for key, x in vars(self).items()}))
        vectors = self.vectors()
        listed = {
            "name": name,
            "depth": pl.Series(depths, dtype=pl.Int32),
            "vector": vectors.tolist(),
        }
        sizes = {"norm": np.linalg.norm(vectors, axis=1), "positions": int(self.counts[0].sum())}
        shard.table("mean_vectors", pl.DataFrame(listed | sizes))
        shard.table("mean_folds", rows.select("document", "sequence", "fold"))


def at_depth(run: Run, depth: int, withouts: Sequence[Sequence[int]] = ((),)) -> list[np.ndarray]:
    """Give a run's vector for a depth, once for each set of folds that is to be left out.

    If the run has only one vector, that serves at any depth.
    """
    depths, sums = run.spec["depths"], FoldSums.of(run)
    index = depths.index(depth) if depths[1:] else 0
    return [sums.vectors(without)[index] for without in withouts]
