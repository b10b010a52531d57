"""The shared model pass: run each passage once, and store the chosen rows at every site."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from ingest.activations.passages import PASSAGE, passages_of
from ingest.model.config import ModelConfig
from ingest.model.corrections import READING
from ingest.model.sites import Site
from store.cost import Cost
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind, Spec
from store.run import Run
from store.vectors import VectorTable, vector_column
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.buffers import Buffers

log = logging.getLogger("residb")

SHARD_TOKENS, SHARD_VALUES = 65_536, 2**27
"""A shard ends at so many tokens read, or so many numbers stored."""
FEWEST_ROWS = 4096

FLOAT16_MAX = float(np.finfo(np.float16).max)


def _covers(stored: Spec, facts: Spec, wanted: Spec) -> bool:
    """A capture of more sites will do. One in float32 only where float16 would overflow."""
    if not wanted["sites"].keys() <= stored["sites"].keys():
        return False
    largest = facts.get("largest", {})
    overflows = any(largest.get(site, 0) > FLOAT16_MAX for site in wanted["sites"])
    storage = "float32" if overflows else wanted["storage"]
    return stored == {**wanted, "sites": stored["sites"], "storage": storage}


CAPTURE = Kind(
    "capture",
    READING,
    latest_by=("random_seed",),
    overlapping=False,
    row_keys=("sites",),
    covers=_covers,
)


class _OverflowError(UserError):
    pass


def capture(
    store: Folder,
    corpus: Run,
    sample: Run,
    model_config: ModelConfig,
    sites: Sequence[Site],
    storage: str,
) -> Run:
    """Store the activations of the sample's `rows`, unless a finished run has them already."""
    inputs = {"corpus": corpus, "sample": sample}
    depths = {site.name: site.depth for site in sorted(sites, key=lambda s: (s.depth, s.name))}

    width = sum(site.usual_width(model_config.checkpoint.d_model) for site in set(sites))

    def cost() -> Cost:
        size = sample.facts["rows"] * width
        blocks = model_config.blocks_up_to(list(depths))
        return model_config.cost(
            _plan(sample, width)[1], blocks, size=size * np.dtype(storage).itemsize
        )

    def build(work: Work) -> None:
        from ingest.model.engine.buffers import Buffers

        ranges, tokens = _plan(sample, width)
        job = partial(_capture, corpus, sample, model_config, list(depths), storage, Buffers())
        shards = work.map("capture", job, ranges)
        largest = {site: max(shard["largest"][site] for shard in shards) for site in depths}
        work.facts |= {"tokens": tokens, "device": shards[0]["device"], "largest": largest}
        sites = {"site": list(depths), "depth": list(depths.values())}
        listed = pl.DataFrame(sites).with_columns(sample=pl.lit(sample.id))
        work.once("sites", lambda shard: shard.table("captured_sites", listed))

    spec = model_config.spec | {"sites": depths, "storage": storage}
    try:
        return ensure(
            store, CAPTURE, spec, inputs, build, model_config.checkpoint.defines, cost=cost
        )
    except _OverflowError:
        log.info("capture: the activations do not fit float16, so they are kept in float32")
        return capture(store, corpus, sample, model_config, sites, "float32")


def stored_activations(run: Run, site: str) -> VectorTable:
    """A capture's table for one site. Row r of the sample is at offset r."""
    return VectorTable(run.folder, activations_table(site))


def activations_table(site: str) -> str:
    return "activations_" + "".join(c if c.isalnum() else "_" for c in site)


def write_activations(shard: Shard, rows: pl.DataFrame, by_site: Mapping[str, "Tensor"]) -> None:
    """Store vectors [row, width] of the host's, where `stored_activations` finds them."""
    keys = pa.table(rows.select("row", "sequence", "position").to_arrow())
    for site, x in by_site.items():
        column = vector_column(x.numpy())
        shard.vectors(activations_table(site), keys.append_column("vector", column))


def _plan(sample: Run, width: int) -> tuple[list[tuple[int, int]], int]:
    """Each shard's range of rows, and the tokens that all of them read."""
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
    by_tokens = (pl.col("cost").cast(pl.Int64).cum_sum() - 1) // SHARD_TOKENS
    rows = max(FEWEST_ROWS, SHARD_VALUES // width)
    shard = by_tokens + (pl.col("first") // rows if rows < SHARD_TOKENS else 0)
    starts = passages.group_by(shard).agg(pl.min("first")).sort("first")["first"].to_list()
    stops = [*starts[1:], sample.facts["rows"]]
    return list(zip(starts, stops, strict=True)), int(passages["cost"].cast(pl.Int64).sum())


def _capture(
    corpus: Run,
    sample: Run,
    model_config: ModelConfig,
    sites: list[str],
    storage: str,
    buffers: "Buffers",
    shard: Shard,
    span: tuple[int, int],
) -> dict[str, Any]:
    import torch

    from ingest.model.engine.readouts import Readout, activation
    from ingest.model.language_model import UNEDITED

    model, dtype = model_config.load(), getattr(torch, storage)
    rows = sample.scan("rows").filter(pl.col("row").is_between(*span, closed="left")).collect()
    parsed = [Site.of(site) for site in sites]

    def peaks(reading: Any) -> torch.Tensor:
        ends = [torch.maximum(x.amax(-1), -x.amin(-1)) for x in map(reading.at, parsed)]
        return torch.stack(ends, -1)

    readouts = [Readout(parsed, peaks), *(activation(site, dtype) for site in parsed)]
    (highest,), *vectors = model.collect(passages_of(corpus, rows), UNEDITED, readouts, buffers)
    largest = dict(zip(sites, highest.amax(0).tolist(), strict=True))
    if (site := max(sites, key=largest.__getitem__)) and largest[site] > torch.finfo(dtype).max:
        raise _OverflowError(f"The activations at {site} do not fit {storage}.")
    write_activations(shard, rows, {site: x[0] for site, x in zip(sites, vectors, strict=True)})
    return {"device": str(model.device), "largest": largest}
