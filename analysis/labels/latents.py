"""An SAE's latents at a label's rows, stored and held as a sparse matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.signals.units import Units
from ingest.activations.passages import passages_of
from ingest.activations.pooling import OUTLIER
from ingest.features.labels import LabelValues
from ingest.model.config import ModelConfig
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from torch import Tensor

SHARD_TOKENS, DENSE_VALUES = 32_768, 2**24
"""The second is how many latents of a batch may be held densely on a CPU."""

POOLED_LATENTS = Kind("pooled_latents", row_keys=("rows",))


@dataclass(frozen=True)
class PooledLatents:
    run: Run
    offsets: np.ndarray

    def matrix(self) -> Any:
        """[row, latent], as SciPy's sparse array."""
        from scipy.sparse import csr_array

        rows, latents, values = (column.to_numpy() for column in self.run.read("active_latents"))
        return csr_array((values, (rows, latents)), self.run.facts["shape"])[self.offsets]


def pooled_latents(
    store: Folder,
    labels: LabelValues,
    rows: pl.DataFrame,
    model_config: ModelConfig,
    units: Units,
    pool: str,
    drop_outliers: bool,
) -> PooledLatents:
    """Each position is encoded before a document's are pooled. `rows` are some of the label's."""
    assert units.sae
    corpus, keys = labels.corpus, ["sequence", "position"]
    stored, latents = labels.rows.select(keys).with_row_index("row"), units.sae.latents
    read = stored.group_by("sequence").agg(tokens=pl.max("position") + 1).sort("sequence")
    shards = read.select(
        "sequence", shard=pl.col("tokens").cast(pl.Int64).cum_sum() // SHARD_TOKENS
    )

    def build(work: Work) -> None:
        parts = stored.join(shards, "sequence", maintain_order="left").partition_by("shard")
        work.map(
            "latents", partial(_encode, labels, model_config, units, pool, drop_outliers), parts
        )
        work.facts["shape"] = len(stored), latents

    spec = model_config.spec | {"sae": units.sae.name, "pool": pool, "drop_outliers": drop_outliers}
    spec["rows"] = json_digest(
        stored.write_csv() + ("" if labels.pooled is None else labels.pooled.write_csv())
    )
    cost = model_config.cost(int(read["tokens"].cast(pl.Int64).sum()), units.site.blocks_needed)
    run = ensure(
        store, POOLED_LATENTS, spec, {"corpus": corpus, "sae": units.sae.run}, build, cost=cost
    )
    return PooledLatents(run, rows.join(stored, keys, maintain_order="left")["row"].to_numpy())


def _encode(
    labels: LabelValues,
    model_config: ModelConfig,
    units: Units,
    pool: str,
    drop_outliers: bool,
    shard: Shard,
    rows: pl.DataFrame,
) -> None:
    from analysis.methods.sparse_rows import sparse_rows
    from ingest.activations.pooled_readout import pooled_activation
    from ingest.model.engine.readouts import Readout
    from ingest.model.language_model import UNEDITED

    assert units.sae
    model, read = model_config.load(), rows
    if pool == "last":
        readout = Readout([units.reads], lambda reading: units.of(reading.at(units.reads)))
    else:
        read = labels.pooled_tokens(rows)
        readout = pooled_activation(units.reads, pool, OUTLIER if drop_outliers else None, units.of)
    readout = replace(readout, weight=max(1, 1280 * units.sae.latents / DENSE_VALUES))
    numbers = []

    def pieces() -> Iterator["Tensor"]:
        for batch, ((latents,),) in model.run(
            passages_of(labels.corpus, read), UNEDITED, [readout]
        ):
            numbers.append(batch.rows if pool == "last" else batch.members)
            yield latents

    active = sparse_rows(pieces()).tocoo()
    row = rows["row"].to_numpy()[np.concatenate(numbers)[active.row]]
    columns = {"row": row, "latent": active.col, "value": active.data}
    shard.table("active_latents", pl.DataFrame(columns))
