"""Capture beside SAELens's cache, and counts beside tokengrams.

The counts are compared only if tokengrams is installed.
"""

from importlib.util import find_spec

import numpy as np
import polars as pl
from common import captured, ingested, natural_rows, report, require, sized, timed
from datasets import Dataset
from sae_lens import CacheActivationsRunner, CacheActivationsRunnerConfig

from ingest.activations.capture import stored_activations
from ingest.model.hub import DEFAULT_MODEL
from ingest.text.corpus import find_corpus, read_sequences
from residb.api import Store

LENGTH, BATCH, SITE = sized(256, 32), 8, "blocks.2.hook_resid_pre"

WIDTH = sized(512, 32)


def compare_cache(store: Store) -> None:
    """Both get sequences of one length and a loaded model, and write float16."""
    captured(store, natural_rows(store, LENGTH), [2], device="cpu")
    sample = natural_rows(store, sized(127, 7) * (LENGTH - 1) + 1)
    rows = sample.read("rows")
    sequences = read_sequences(find_corpus(store.folder, None), rows["sequence"].unique())
    order = rows["sequence"].unique(maintain_order=True)
    config = CacheActivationsRunnerConfig(
        dataset_path="given",
        model_name=DEFAULT_MODEL,
        model_batch_size=BATCH,
        hook_name=SITE,
        d_in=WIDTH,
        training_tokens=len(order) * LENGTH,
        context_size=LENGTH,
        new_cached_activations_path=str(store.folder.path.parent / "cache"),
        buffer_size_gb=len(order) * LENGTH * WIDTH * 2.001 / 1e9,
        shuffle=False,
        prepend_bos=False,
        dtype="float16",
        device="cpu",
    )
    text = Dataset.from_dict({"tokens": [sequences[number] for number in order]})
    cache, baseline = timed(CacheActivationsRunner(config, text).run)
    run, ours = timed(lambda: captured(store, sample, [2], device="cpu"))
    expected = np.array(cache[0][SITE])[1:]
    found = stored_activations(run, SITE).take(np.arange(LENGTH - 1))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    require(error < 0.01 and len(cache) == len(order), f"they differ by {error:.2g}.")
    note = f"{len(rows):,} positions, relative difference {error:.1g}"
    report("capture beside SAELens", ours, baseline, None, note)


def compare_index(store: Store) -> None:
    """tokengrams builds a suffix array, which counts any given n-gram but lists none."""
    from tokengrams import InMemoryIndex

    apart = pl.col("tokens").list.concat(2**16 - 1).explode()
    tokens = store.sql("SELECT tokens FROM sequences").select(apart)["tokens"].to_list()
    index, baseline = timed(lambda: InMemoryIndex(tokens))
    _, ours = timed(store.count)
    top = store.sql("SELECT [a, b, c], count FROM trigrams WHERE rank <= 10000").rows()
    require(all(index.count(ids) == count for ids, count in top), "the counts differ.")
    report("counts beside tokengrams", ours, baseline, None, f"{len(top):,} trigrams agree")


if __name__ == "__main__":
    if find_spec("tokengrams"):
        with ingested() as store:
            compare_index(store)
    with ingested(length=LENGTH, min_length=LENGTH) as store:
        compare_cache(store)
