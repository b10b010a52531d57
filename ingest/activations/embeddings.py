"""A model's token embeddings, without the rows that only pad its matrix."""

import numpy as np
import polars as pl
import pyarrow as pa

from ingest.model.config import ModelConfig
from ingest.text.vocabulary import Vocabulary
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.vectors import VectorTable, to_matrix, vector_column
from store.work import Shard, ensure

EMBED = Kind("embed")


def embed(store: Folder, corpus: Run, model_config: ModelConfig) -> Run:
    checkpoint = model_config.checkpoint

    def write(shard: Shard) -> None:
        size = Vocabulary(corpus.spec["model"]).size
        matrix = model_config.load().token_embeddings()[:size].numpy()
        tokens = np.arange(len(matrix), dtype=np.int32)
        shard.vectors("embeddings", pa.table({"token": tokens, "vector": vector_column(matrix)}))
        norms = np.linalg.norm(matrix, axis=1)
        shard.table("embedding_norms", pl.DataFrame({"token": tokens, "norm": norms}))

    spec = {"model": checkpoint.spec}
    return ensure(store, EMBED, spec, {}, lambda w: w.once("embed", write), checkpoint.defines)


def embedding_matrix(run: Run) -> np.ndarray:
    """[token, d_model]"""
    return to_matrix(VectorTable(run.folder, "embeddings").read()["vector"])
