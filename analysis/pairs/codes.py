"""The model pass of pair codes: the reference grid, each token's means, then blocks of pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.methods.interaction import pair_codes, variance_shares
from analysis.pairs.design import reference_tokens
from analysis.pairs.grid import grid_residuals
from ingest.model.config import ModelConfig
from store.files import atomic_write
from store.folder import Folder
from store.kinds import Kind, Spec
from store.run import Run
from store.vectors import VectorTable, to_matrix, vector_column
from store.work import SCRATCH, Shard, Work, ensure

BLOCK_TOKENS, BLOCK_PAIRS = 128, 512


def _covers(stored: Spec, _: Spec, wanted: Spec) -> bool:
    more = set(wanted["depths"]) <= set(stored["depths"])
    return more and stored == {**wanted, "depths": stored["depths"]}


PAIR_PASS = Kind("pair_pass", row_keys=("depths",), covers=_covers)


@dataclass(frozen=True)
class _Pass:
    design: Run
    model_config: ModelConfig
    depths: list[int]

    @property
    def sizes(self) -> np.ndarray:
        """The contexts in each half. Those with even numbers are the first."""
        return np.bincount(np.arange(self.design.spec["contexts"]) % 2)

    def references(self, role: str) -> np.ndarray:
        return reference_tokens(self.design, role)[:, 0]

    def residuals(
        self, firsts: np.ndarray, seconds: np.ndarray
    ) -> Iterator[tuple[int, slice, slice, np.ndarray]]:
        """A context's half, ranges of firsts and of seconds, and [depth, first, second,
        d_model]."""
        seconds = np.broadcast_to(seconds, (len(firsts), seconds.shape[-1]))
        model, contexts = self.model_config.load(), reference_tokens(self.design, "context")
        for context, first, part, x in grid_residuals(
            model, contexts, firsts, seconds, self.depths
        ):
            on_host = x.cpu().numpy()
            for number in np.unique(context):
                lines = np.flatnonzero(context == number)
                span = slice(first[lines[0]], first[lines[-1]] + 1)
                yield number % 2, span, part, on_host[:, lines[0] : lines[-1] + 1]

    def zeros(self, *shape: int) -> np.ndarray:
        """[half, depth, *shape, d_model]"""
        return np.zeros((2, len(self.depths), *shape, self.model_config.checkpoint.d_model))

    def averaged(self, sums: np.ndarray) -> np.ndarray:
        return np.divide(sums.T, self.sizes, out=sums.T).T


def pair_pass(store: Folder, design: Run, model_config: ModelConfig, depths: Sequence[int]) -> Run:
    """A run with the codes of all the design's pairs at these depths, and perhaps at others."""
    job, pairs = _Pass(design, model_config, sorted(set(depths))), design.read("chosen_pairs")
    outside = {
        role: np.setdiff1d(pairs[key], job.references(role))
        for role, key in (("first", "a"), ("second", "b"))
    }

    def build(work: Work) -> None:
        (work.facts["depths"],) = work.map("grid", partial(_grid, job), [None])
        blocks = [
            (role, tokens[start : start + BLOCK_TOKENS])
            for role, tokens in outside.items()
            for start in range(0, len(tokens), BLOCK_TOKENS)
        ]
        work.map("tokens", partial(_token_means, job), blocks)
        work.map(
            "pairs", partial(_codes, job), list(pairs.select("a", "b").iter_slices(BLOCK_PAIRS))
        )

    size = design.spec["references"]
    tokens = design.spec["contexts"] * (
        size * (size + sum(map(len, outside.values()))) + 2 * len(pairs)
    )
    written = 4 * len(pairs) * len(job.depths) * model_config.checkpoint.d_model
    cost = model_config.cost(tokens, max(depths), size=written)
    spec, defines = model_config.spec | {"depths": job.depths}, model_config.checkpoint.defines
    return ensure(store, PAIR_PASS, spec, {"design": design}, build, defines, cost)


def read_codes(run: Run, depth: int) -> tuple[np.ndarray, pl.Series]:
    """The codes [pair, d_model] and their reliabilities, in the order of `chosen_pairs`."""
    table = VectorTable(run.folder, f"codes_{depth}").read()
    return to_matrix(table["vector"]), pl.Series("reliability", table["reliability"])


def _means_file(shard: Shard, name: str) -> Path:
    return shard.folder / SCRATCH / "means" / f"{name}.npy"


def _keep(shard: Shard, name: str, means: np.ndarray) -> None:
    with atomic_write(_means_file(shard, name)) as path, path.open("wb") as file:
        np.save(file, means)


def _grid(job: _Pass, shard: Shard, _: None) -> dict[int, dict[str, Any]]:
    firsts, seconds = job.references("first"), job.references("second")
    sums, norms = job.zeros(len(firsts), len(seconds)), []
    for half, some_firsts, some_seconds, x in job.residuals(firsts, seconds):
        sums[half, :, some_firsts, some_seconds] += x
        norms.append(np.einsum("dijw,dijw->dij", x, x, dtype=float).reshape(len(x), -1))
    means, squares = job.averaged(sums), np.concatenate(norms, axis=1)
    _keep(shard, "overall", means.mean((2, 3)))
    for role, tokens, own in (("first", firsts, means.mean(3)), ("second", seconds, means.mean(2))):
        for number, token in enumerate(tokens):
            _keep(shard, f"{role}-{token}", own[:, :, number])
    return {
        depth: {
            "shares": variance_shares(np.average(means[:, i], 0, job.sizes), squares[i].mean()),
            "median_norm": float(np.median(squares[i]) ** 0.5),
        }
        for i, depth in enumerate(job.depths)
    }


def _token_means(job: _Pass, shard: Shard, block: tuple[str, np.ndarray]) -> None:
    """Keep each token's mean over the reference tokens in the other role."""
    role, tokens = block
    sums = job.zeros(len(tokens))
    if role == "first":
        for half, part, _, x in job.residuals(tokens, job.references("second")):
            sums[half, :, part] += x.sum(2, dtype=float)
    else:
        for half, _, part, x in job.residuals(job.references("first"), tokens):
            sums[half, :, part] += x.sum(1, dtype=float)
    means = job.averaged(sums) / job.design.spec["references"]
    for number, token in enumerate(tokens):
        _keep(shard, f"{role}-{token}", means[:, :, number])


def _codes(job: _Pass, shard: Shard, pairs: pl.DataFrame) -> None:
    sums = job.zeros(len(pairs))
    for half, part, _, x in job.residuals(pairs["a"].to_numpy(), pairs["b"].to_numpy()[:, None]):
        sums[half, :, part] += x[:, :, 0]
    of_first, of_second = (
        np.stack([np.load(_means_file(shard, f"{role}-{token}")) for token in pairs[key]], axis=2)
        for role, key in (("first", "a"), ("second", "b"))
    )
    overall = np.load(_means_file(shard, "overall"))[:, :, None]
    codes, cosines = pair_codes(job.averaged(sums), of_first, of_second, overall, job.sizes)
    for depth, own, reliability in zip(job.depths, codes.astype(np.float32), cosines, strict=True):
        columns = {
            "reliability": pa.array(reliability, from_pandas=True),
            "vector": vector_column(own),
        }
        shard.vectors(f"codes_{depth}", pa.table(columns))
