"""Store one vector for each labelled document or position, at every site, in one model pass."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ingest.activations.capture import activations_table, stored_activations
from ingest.activations.passages import read_rows
from ingest.features.labels import LabelValues
from ingest.model.config import ModelConfig
from ingest.model.sites import usual_width
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind, Spec
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work, ensure

SHARD_TOKENS, SHARD_VALUES = 65_536, 2**25
EVERY_POSITION_BYTES = 2**30
"""Up to this size, a label of some positions stores all of them, which later labels then share."""


def _covers(stored: Spec, _: Spec, wanted: Spec) -> bool:
    more_sites = set(wanted["sites"]) <= set(stored["sites"])
    return more_sites and stored == {**wanted, "sites": stored["sites"]}


POOLED = Kind("pooled", row_keys=("sites", "rows"), covers=_covers)


@dataclass(frozen=True)
class Pooled:
    """The vectors of some rows, which lie at `offsets` in a run's tables."""

    run: Run
    offsets: np.ndarray

    def at(self, site: str) -> np.ndarray:
        """[row, width]"""
        return stored_activations(self.run, site).take(self.offsets)


def pooled(
    store: Folder,
    labels: LabelValues,
    rows: pl.DataFrame,
    model_config: ModelConfig,
    sites: list[str],
    pool: str,
) -> Pooled:
    """The vectors of `rows`, which are some of the label's.

    The run has every document, or in a small corpus every position, so other labels can use it.
    """
    corpus, keys = labels.corpus, ["sequence", "position"]
    width = sum(usual_width(site, model_config.checkpoint.d_model) for site in sites)
    sizes = corpus.scan("sequences").select(
        "sequence", "start", size=pl.col("tokens").list.len().cast(pl.Int32)
    )
    if labels.of_documents:
        name, wanted = (
            "documents",
            sizes.filter(start=0).select("sequence", position=pl.col("size") - 1),
        )
    elif 4 * width * corpus.facts["tokens"] <= EVERY_POSITION_BYTES:
        name, wanted = (
            "positions",
            sizes.select("sequence", position=pl.int_ranges("size")).explode("position"),
        )
    else:
        wanted = labels.rows.select(keys).lazy()
        name = json_digest(labels.rows.select(keys).write_csv())
    stored = wanted.cast({"position": pl.Int32}).sort(keys).with_row_index("row").collect()
    read = (
        stored.group_by("sequence")
        .agg(tokens=pl.max("position") + 1, rows=pl.len())
        .sort("sequence")
    )
    load = pl.col("tokens") / SHARD_TOKENS + pl.col("rows").cast(pl.Int64) * width / SHARD_VALUES
    shards = read.select("sequence", shard=load.cum_sum().floor())

    def build(work: Work) -> None:
        parts = stored.join(shards, on="sequence", maintain_order="left").partition_by("shard")
        work.map("pool", partial(_pool, corpus, model_config, sites, pool), parts)

    blocks = model_config.blocks_up_to(sites)
    cost = model_config.cost(
        int(read["tokens"].cast(pl.Int64).sum()), blocks, size=4 * width * len(stored)
    )
    spec = model_config.spec | {"sites": sorted(sites), "pool": pool, "rows": name}
    defines = model_config.checkpoint.defines
    run = ensure(store, POOLED, spec, {"corpus": corpus}, build, defines, cost=cost)
    return Pooled(
        run, rows.join(stored, on=keys, maintain_order="left")["row"].to_numpy().astype(np.int64)
    )


def _pool(
    corpus: Run,
    model_config: ModelConfig,
    sites: list[str],
    pool: str,
    shard: Shard,
    rows: pl.DataFrame,
) -> None:
    import torch

    model, read = model_config.load(), rows.with_row_index("target")
    if pool != "last":
        read = read.with_columns(position=pl.int_ranges(pl.col("position") + 1)).explode("position")
    read = read.with_columns(start=0, swap_position=None, swap_token=None)
    targets = read["target"].cast(pl.Int64).to_torch()
    vectors: dict[str, Any] = {}
    for index, found in read_rows(corpus, read, model, sites):
        # A batch holds whole sequences, so each row is reduced in one step.
        own, inverse = targets[index].unique(return_inverse=True)
        for site, x in found.items():
            if site not in vectors:
                vectors[site] = torch.empty(len(rows), x.shape[1])
            if pool == "last":
                vectors[site][targets[index]] = x.cpu()
            else:
                spread, how = inverse[:, None].expand_as(x), "amax" if pool == "max" else "mean"
                reduced = torch.empty(len(own), x.shape[1])
                vectors[site][own] = reduced.scatter_reduce_(
                    0, spread, x.cpu(), how, include_self=False
                )
    keys = pa.table(rows.select("row", "sequence", "position").to_arrow())
    for site, x in vectors.items():
        shard.vectors(
            activations_table(site), keys.append_column("vector", vector_column(x.numpy()))
        )
