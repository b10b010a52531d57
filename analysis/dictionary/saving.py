"""Write SAEs into a run, with their decoder rows and how well they do on test text."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from safetensors.torch import save

from analysis.dictionary.quality import measure
from analysis.dictionary.stored import Sites
from analysis.methods.sae import Sae
from ingest.model.config import ModelConfig
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work


def save_saes(
    work: Work,
    corpus: Run,
    model_config: ModelConfig,
    saes: list[Sae],
    places: list[Sites],
    notes: list[dict[str, Any]],
) -> None:
    """`notes` has each SAE's columns of the table `dictionaries` that only the caller knows."""
    stem = work.folder.name[:6]
    kinds = ["transcoder" if sae.shape.transcodes else sae.shape.architecture for sae in saes]
    names = [f"{kind}-{stem}-{number}" for number, kind in enumerate(kinds)]
    work.facts["sites"] = {
        name: [site.name for site in sites] for name, sites in zip(names, places, strict=True)
    }
    work.facts["shapes"] = {name: asdict(sae.shape) for name, sae in zip(names, saes, strict=True)}

    def write(shard: Shard) -> None:
        quality = measure(corpus, model_config, saes, places)
        described = {
            "dictionary": names,
            "architecture": [sae.shape.architecture for sae in saes],
            "latents": [sae.shape.d_sae for sae in saes],
            "site": [sites.reads.name for sites in places],
            "writes": [sites.writes.name for sites in places],
            "depth": [sites.reads.depth for sites in places],
        }
        shard.table(
            "dictionaries", pl.DataFrame(described).hstack(quality).hstack(pl.DataFrame(notes))
        )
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
