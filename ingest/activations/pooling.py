"""Store one vector for each labelled document or position, at every site, in one model pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from ingest.activations.capture import stored_activations, write_activations
from ingest.activations.passages import passages_of
from ingest.features.labels import LabelValues
from ingest.model.config import ModelConfig
from ingest.model.corrections import READING
from ingest.model.sites import Site
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind, Spec
from store.run import Run
from store.work import Shard, Work, ensure

SHARD_TOKENS, SHARD_VALUES = 65_536, 2**25
EVERY_POSITION_BYTES = 2**30
"""Up to this size, a label of some positions stores all of them, which later labels then share."""
LEARNED = "attention"
"""The pooling that a probe learns, for which every token's vector is stored."""
OUTLIER = 4
"""An activation is an outlier if its norm is over so many times the median."""


def _covers(stored: Spec, _: Spec, wanted: Spec) -> bool:
    more_sites = set(wanted["sites"]) <= set(stored["sites"])
    return more_sites and stored == {**wanted, "sites": stored["sites"]}


POOLED = Kind("pooled", READING, row_keys=("sites", "rows"), covers=_covers)


@dataclass(frozen=True)
class Pooled:
    """The vectors of some rows, which lie at `offsets` in a run's tables."""

    run: Run
    offsets: np.ndarray
    lengths: np.ndarray | None = None
    """If the pooling is learned, each row has so many tokens, which lie from its offset on."""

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
    drop_outliers: bool = False,
) -> Pooled:
    """The vectors of `rows`, which are some of the label's.

    The run has every document, or in a small corpus every position, so other labels can use it.
    """
    corpus, keys = labels.corpus, ["sequence", "position"]
    width = sum(Site.of(site).usual_width(model_config.checkpoint.d_model) for site in sites)
    sizes = corpus.scan("sequences").select(
        "sequence", "start", size=pl.col("tokens").list.len().cast(pl.Int32)
    )
    if labels.pooled is not None:
        last = labels.pooled.group_by("sequence").agg(pl.max("position"))
        name, wanted = json_digest(labels.pooled.write_csv()), last.lazy()
    elif labels.of_documents:
        name = "documents"
        wanted = sizes.filter(start=0).select("sequence", position=pl.col("size") - 1)
    elif 4 * width * corpus.facts["tokens"] <= EVERY_POSITION_BYTES:
        name = "positions"
        wanted = sizes.select("sequence", position=pl.int_ranges("size")).explode("position")
    else:
        wanted = labels.rows.select(keys).lazy()
        name = json_digest(labels.rows.select(keys).write_csv())
    if pool == LEARNED:
        wanted = labels.pooled_tokens(wanted.collect()).lazy()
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
        job = partial(
            _pool,
            replace(labels, rows=labels.rows.clear()),
            model_config,
            sites,
            pool,
            drop_outliers,
        )
        work.map("pool", job, parts)

    blocks = model_config.blocks_up_to(sites)
    cost = model_config.cost(
        int(read["tokens"].cast(pl.Int64).sum()), blocks, size=4 * width * len(stored)
    )
    spec = model_config.spec | {"sites": sorted(sites), "pool": pool, "rows": name}
    spec |= {"drop_outliers": True} if drop_outliers and pool in ("mean", "max") else {}
    defines = model_config.checkpoint.defines
    run = ensure(store, POOLED, spec, {"corpus": corpus}, build, defines, cost=cost)
    if pool == LEARNED:
        stretches = stored.group_by("sequence").agg(pl.min("row"), tokens=pl.len())
        found = rows.select("sequence").join(stretches, "sequence", maintain_order="left")
        return Pooled(run, *found["row", "tokens"].to_numpy().astype(np.int64).T)
    return Pooled(
        run, rows.join(stored, on=keys, maintain_order="left")["row"].to_numpy().astype(np.int64)
    )


def _pool(
    labels: LabelValues,
    model_config: ModelConfig,
    sites: list[str],
    pool: str,
    drop_outliers: bool,
    shard: Shard,
    rows: pl.DataFrame,
) -> None:
    from ingest.activations.pooled_readout import pooled_activation
    from ingest.model.engine.readouts import activation
    from ingest.model.language_model import UNEDITED

    read, readouts = rows, [*map(activation, sites)]
    if pool in ("mean", "max"):
        read = labels.pooled_tokens(rows)
        outlier = OUTLIER if drop_outliers else None
        readouts = [pooled_activation(Site.of(site), pool, outlier) for site in sites]
    results = model_config.load().collect(passages_of(labels.corpus, read), UNEDITED, readouts)
    write_activations(shard, rows, {site: x[0] for site, x in zip(sites, results, strict=True)})
