"""Write SAEs into a run, with their decoder rows and how well they do on test text."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from safetensors.torch import save

from analysis.dictionary.quality import measure
from analysis.methods.sae import Sae
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work


def save_saes(
    work: Work,
    corpus: Run,
    model_config: ModelConfig,
    site: Site,
    saes: list[Sae],
    notes: list[dict[str, Any]],
) -> None:
    """`notes` has each SAE's columns of the table `dictionaries` that only the caller knows."""
    stem = work.folder.name[:6]
    names = [f"{sae.shape.architecture}-{stem}-{number}" for number, sae in enumerate(saes)]
    work.facts["shapes"] = {name: asdict(sae.shape) for name, sae in zip(names, saes, strict=True)}

    def write(shard: Shard) -> None:
        quality = measure(corpus, model_config, site, saes)
        described = {
            "dictionary": names,
            "architecture": [sae.shape.architecture for sae in saes],
            "latents": [sae.shape.d_sae for sae in saes],
        }
        rows = pl.DataFrame(described | quality).hstack(pl.DataFrame(notes))
        shard.table("dictionaries", rows.with_columns(site=pl.lit(site.name), depth=site.depth))
        for number, (name, sae) in enumerate(zip(names, saes, strict=True)):
            shard.file(f"sae-{number}.safetensors", save(sae.cpu().state_dict()))
            if model_config.random_seed is None:
                shard.vectors("directions", _decoder_rows(name, sae))

    work.once("save", write)


def _decoder_rows(name: str, sae: Sae) -> pa.Table:
    size = sae.shape.d_sae
    columns = {
        "feature": [f"{name}/{latent}" for latent in range(size)],
        "kind": ["latent"] * size,
        "dictionary": [name] * size,
        "latent": np.arange(size, dtype=np.int32),
        "vector": vector_column(sae.W_dec.numpy()),
    }
    return pa.table(columns)
