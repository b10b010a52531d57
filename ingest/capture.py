"""The shared model pass: run each passage once, and store the chosen rows at every site."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from ingest.checkpoint import Checkpoint, Site
from ingest.options import ModelOptions
from store.errors import UserError
from store.execution import Cost
from store.folder import Folder
from store.kinds import Kind, Spec
from store.run import Run
from store.vectors import VectorTable, vector_column
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from ingest.model import Model

log = logging.getLogger("residb")

SHARD_TOKENS = 65_536
PASSAGE = ("sequence", "start", "swap_position", "swap_token")
"""Rows that agree in these columns are read from one forward pass."""

FLOAT16_MAX = float(np.finfo(np.float16).max)


def _covers(run: Run, spec: Spec) -> bool:
    """A capture of more sites will do. One in float32 only where float16 would overflow."""
    if not spec["sites"].keys() <= run.spec["sites"].keys():
        return False
    largest = run.facts.get("largest", {})
    overflows = any(largest.get(site, 0) > FLOAT16_MAX for site in spec["sites"])
    storage = "float32" if overflows else spec["storage"]
    return run.spec == {**spec, "sites": run.spec["sites"], "storage": storage}


CAPTURE = Kind(
    "capture", latest_by=("random_seed",), overlapping=False, row_keys=("sites",), covers=_covers
)


class _OverflowError(UserError):
    pass


@dataclass(frozen=True)
class Subject:
    """A model, and how it is run."""

    checkpoint: Checkpoint
    options: ModelOptions
    random_seed: int | None = None

    @property
    def spec(self) -> dict[str, Any]:
        return {
            "model": self.checkpoint.spec,
            "dtype": self.options.dtype,
            "bos": self.options.bos,
            "random_seed": self.random_seed,
        }

    def cost(self, tokens: float, blocks: float, unembedded: float = 0, size: float = 0) -> Cost:
        """Of running tokens through so many blocks, and unembedding so many positions."""
        width = self.checkpoint.d_model
        flops = (
            24 * width**2 * tokens * blocks + 2 * width * self.checkpoint.vocabulary * unembedded
        )
        return Cost(round(tokens), size, flops)

    def check(self, sites: Sequence[Site] = ()) -> None:
        """Refuse a device, a BOS or a site that would fail, before any run is made for it."""
        if self.options.device:
            from ingest.device import find_device

            find_device(self.options.device)
        if self.options.bos and not self.checkpoint.has_bos:
            raise UserError(f"{self.checkpoint.name} names no BOS token. Leave out --bos.")
        if unusual := [s.name for s in sites if s != self.checkpoint.site(s.depth)]:
            self.load().site_widths(unusual)

    def load(self) -> "Model":
        from ingest.model import Model  # torch takes seconds to import; a finished run needs none

        return Model(self.checkpoint, self.options, self.random_seed)


def capture(
    store: Folder, corpus: Run, sample: Run, subject: Subject, sites: Sequence[Site], storage: str
) -> Run:
    """Store the activations of the sample's `rows`, unless a finished run has them already."""
    inputs = {"corpus": corpus, "sample": sample}
    depths = {site.name: site.depth for site in sorted(sites, key=lambda s: (s.depth, s.name))}

    def cost() -> Cost:
        widths = [4 if re.search(r"mlp\.hook_(pre|post)", name) else 1 for name in depths]
        size = sample.facts["rows"] * sum(widths) * subject.checkpoint.d_model
        blocks = max(site.depth + (site != subject.checkpoint.site(site.depth)) for site in sites)
        return subject.cost(_plan(sample)[1], blocks, size=size * np.dtype(storage).itemsize)

    def build(work: Work) -> None:
        ranges, tokens = _plan(sample)
        job = partial(_capture, corpus, sample, subject, list(depths), storage)
        shards = work.map("capture", job, ranges)
        largest = {site: max(shard["largest"][site] for shard in shards) for site in depths}
        work.facts |= {"tokens": tokens, "device": shards[0]["device"], "largest": largest}
        sites = {"site": list(depths), "depth": list(depths.values())}
        listed = pl.DataFrame(sites).with_columns(sample=pl.lit(sample.id))
        work.once("sites", lambda shard: shard.table("captured_sites", listed))

    spec = subject.spec | {"sites": depths, "storage": storage}
    try:
        return ensure(store, CAPTURE, spec, inputs, build, subject.checkpoint.defines, cost=cost)
    except _OverflowError:
        log.info("capture: the activations do not fit float16, so they are kept in float32")
        return capture(store, corpus, sample, subject, sites, "float32")


def stored_activations(run: Run, site: str) -> VectorTable:
    """A capture's table for one site. Row r of the sample is at offset r."""
    return VectorTable(run.folder, _table(site))


def _table(site: str) -> str:
    return "activations_" + "".join(c if c.isalnum() else "_" for c in site)


def _plan(sample: Run) -> tuple[list[tuple[int, int]], int]:
    """Ranges of rows that each cost about `SHARD_TOKENS`, and the total cost."""
    passages = (
        sample.scan("rows")
        .group_by(PASSAGE)
        .agg(
            first=pl.min("row"),
            last=pl.max("row"),
            cost=(pl.col("position") - pl.col("start")).max() + 1,
        )
        .sort("first")
        .collect()
    )
    shard = (pl.col("cost").cast(pl.Int64).cum_sum() - 1) // SHARD_TOKENS
    starts = passages.group_by(shard).agg(pl.min("first")).sort("first")["first"].to_list()
    stops = [*starts[1:], sample.facts["rows"]]
    return list(zip(starts, stops, strict=True)), int(passages["cost"].cast(pl.Int64).sum())


def _capture(
    corpus: Run,
    sample: Run,
    subject: Subject,
    sites: list[str],
    storage: str,
    shard: Shard,
    span: tuple[int, int],
) -> dict[str, Any]:
    import torch

    from ingest.passages import read_rows

    model = subject.load()
    rows = sample.scan("rows").filter(pl.col("row").is_between(*span, closed="left")).collect()
    kept: dict[str, torch.Tensor] = {}
    dtype, largest = getattr(torch, storage), dict.fromkeys(sites, 0.0)
    for index, found in read_rows(corpus, rows, model, sites):
        for site, values in found.items():
            largest[site] = max(largest[site], values.abs().max().item())
            if largest[site] > torch.finfo(dtype).max:
                raise _OverflowError(f"The activations at {site} do not fit {storage}.")
            if site not in kept:
                kept[site] = torch.empty(len(rows), values.shape[1], dtype=dtype)
            kept[site][index] = values.to("cpu", dtype)
    keys = rows.select("row", "sequence", "position").to_arrow()
    for site, values in kept.items():
        shard.vectors(
            _table(site), pa.table(keys).append_column("vector", vector_column(values.numpy()))
        )
    return {"device": str(model.device), "largest": largest}
