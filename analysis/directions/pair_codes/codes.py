"""The model pass of pair codes: the reference grid, each token's means, then blocks of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.directions.pair_codes.design import reference_tokens
from analysis.directions.pair_codes.grid import grid_residuals
from analysis.methods.interaction import pair_codes, variance_shares
from ingest.model.config import ModelConfig
from store.files import write_array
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

    def sums(
        self, firsts: np.ndarray, seconds: np.ndarray, by: str, squares: list | None = None
    ) -> np.ndarray:
        """The residuals summed over each half's contexts: [half, depth, first, second, d_model].

        `by` is first, second or both. Any other axis is summed too, and has length 1. `squares`
        gets the squared norms [depth, cell] of all the residuals.
        """
        import torch

        seconds = np.broadcast_to(seconds, (len(firsts), seconds.shape[-1]))
        model, contexts = self.model_config.load(), reference_tokens(self.design, "context")
        lines = 1 if by == "second" else len(firsts)
        columns = 1 if by == "first" else seconds.shape[1]
        shape = len(self.depths), 2 * lines, columns, self.model_config.checkpoint.d_model
        total = torch.zeros(shape, dtype=model.precise, device=model.device)
        for context, first, part, x in grid_residuals(
            model, contexts, firsts, seconds, self.depths
        ):
            x = x.to(model.precise)
            if squares is not None:
                squares.append(x.square().sum(-1).flatten(1))
            x, part = (x.sum(2, keepdim=True), slice(1)) if by == "first" else (x, part)
            total[:, :, part].index_add_(1, model.put(context % 2 * lines + first % lines), x)
        if squares is not None:
            squares[:] = [torch.cat(squares, dim=1).cpu().numpy()]
        return total.unflatten(1, (2, lines)).transpose(0, 1).cpu().double().numpy()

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
        names = work.map("tokens", partial(_token_means, job), blocks)
        files = {role: {role: job.references(role)} for role in outside}
        for name, (role, tokens) in zip(names, blocks, strict=True):
            files[role][name] = tokens
        parts = list(pairs.select("a", "b").iter_slices(BLOCK_PAIRS))
        work.map("pairs", partial(_codes, job, files), parts)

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
    return shard.folder / SCRATCH / f"means-{name}.npy"


def _keep(shard: Shard, name: str, means: np.ndarray) -> None:
    """Save [half, depth, token, d_model] by token, so that one token's can be read alone."""
    write_array(_means_file(shard, name), np.ascontiguousarray(np.moveaxis(means, 2, 0)))


def _grid(job: _Pass, shard: Shard, _: None) -> dict[int, dict[str, Any]]:
    norms: list[np.ndarray] = []
    means = job.averaged(job.sums(job.references("first"), job.references("second"), "both", norms))
    (squares,) = norms
    _keep(shard, "overall", means.mean((2, 3))[:, :, None])
    _keep(shard, "first", means.mean(3))
    _keep(shard, "second", means.mean(2))
    return {
        depth: {
            "shares": variance_shares(np.average(means[:, i], 0, job.sizes), squares[i].mean()),
            "median_norm": float(np.median(squares[i]) ** 0.5),
        }
        for i, depth in enumerate(job.depths)
    }


def _token_means(job: _Pass, shard: Shard, block: tuple[str, np.ndarray]) -> str:
    """Keep each token's mean over the reference tokens in the other role."""
    role, tokens = block
    if role == "first":
        sums = job.sums(tokens, job.references("second"), role)[:, :, :, 0]
    else:
        sums = job.sums(job.references("first"), tokens, role)[:, :, 0]
    _keep(shard, shard.name, job.averaged(sums) / job.design.spec["references"])
    return shard.name


def _kept_means(shard: Shard, files: dict[str, np.ndarray], tokens: np.ndarray) -> np.ndarray:
    """[half, depth, token, d_model], from the files that hold these lists of tokens."""
    by_token: dict[int, np.ndarray] = {}
    for name, held in files.items():
        if len(rows := np.flatnonzero(np.isin(held, tokens))):
            means = np.load(_means_file(shard, name), mmap_mode="r")[rows]
            by_token |= dict(zip(held[rows], means, strict=True))
    return np.stack([by_token[token] for token in tokens], axis=2)


def _codes(
    job: _Pass, files: dict[str, dict[str, np.ndarray]], shard: Shard, pairs: pl.DataFrame
) -> None:
    a, b = pairs["a"].to_numpy(), pairs["b"].to_numpy()
    sums = job.sums(a, b[:, None], "both")[:, :, :, 0]
    of_first = _kept_means(shard, files["first"], a)
    of_second = _kept_means(shard, files["second"], b)
    overall = np.moveaxis(np.load(_means_file(shard, "overall")), 0, 2)
    codes, cosines = pair_codes(job.averaged(sums), of_first, of_second, overall, job.sizes)
    for depth, at_depth, reliability in zip(
        job.depths, codes.astype(np.float32), cosines, strict=True
    ):
        columns = {
            "reliability": pa.array(reliability, from_pandas=True),
            "vector": vector_column(at_depth),
        }
        shard.vectors(f"codes_{depth}", pa.table(columns))
