"""Capture against `run_with_cache`, and the vector index against an exact scan."""

import numpy as np
import torch
from common import captured, has_bfloat16, ingested, natural_rows, report, require, timed
from torch.nn.utils.rnn import pad_sequence

from ingest.activations.capture import stored_activations
from ingest.activations.vector_index import searchable
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model, read_sequences
from residb.api import Store

SITES = {1: "blocks.1.hook_resid_pre", 2: "blocks.2.hook_resid_pre"}
BATCH, QUERIES, K = 4, 30, 10


def compare_capture(store: Store) -> None:
    sample = natural_rows(store, 50_000)
    corpus, model_config = find_corpus_and_model(store.folder, ModelOptions(device="cpu"))
    rows, bridge = sample.read("rows"), model_config.load().bridge
    sequences = read_sequences(corpus, rows["sequence"].unique())
    order = sorted(sequences, key=lambda number: len(sequences[number]))

    @torch.no_grad()
    def cache(numbers: list[int]) -> torch.Tensor:
        tokens = pad_sequence([torch.tensor(sequences[n]).long() for n in numbers], True)
        wanted = ["blocks.0.hook_resid_post", "blocks.1.hook_resid_post"]
        return bridge.run_with_cache(tokens, names_filter=wanted, stop_at_layer=2)[1][wanted[1]]

    def cache_all() -> None:
        for start in range(0, len(order), BATCH):
            cache(order[start : start + BATCH])

    expected = cache(order[-1:])[0, 1:].numpy()
    _, baseline = timed(cache_all)
    targets = {"float32": 1.0}
    if has_bfloat16():
        targets["bfloat16"] = 1.7
    else:
        print("capture in bfloat16: this CPU has no instructions for it")
    for dtype, target in targets.items():
        run, ours = timed(lambda d=dtype: captured(store, sample, [1, 2], device="cpu", dtype=d))
        own = rows.filter(sequence=order[-1])["row"].to_numpy()
        found = stored_activations(run, SITES[2]).take(own)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        require(error < (0.002 if dtype == "float32" else 0.1), f"they differ by {error:.2g}.")
        note = f"{len(rows):,} positions at depths 1 and 2, relative difference {error:.1g}"
        report(f"capture in {dtype}", ours, baseline, target, note)


def compare_search(store: Store) -> None:
    run = captured(store, natural_rows(store, 350_000), [1])
    table = stored_activations(run, SITES[1])
    indexed, building = timed(lambda: searchable(store.folder, run, SITES[1]))
    size = table.dataset.count_rows()
    require(size > 950_000, f"the text gives only {size:,} activations.")
    queries = table.take(np.random.default_rng(0).choice(size, QUERIES))
    exact, baseline = timed(lambda: [table.nearest(q, K, ["row"]) for q in queries])
    found, ours = timed(lambda: [indexed.nearest(q, K, ["row"]) for q in queries])
    # Rows of the same text have the same vector, so a neighbour is right if it is near enough.
    pairs = zip(found, exact, strict=True)
    recall = np.mean([(f["cosine"] >= e["cosine"].min() - 1e-6).sum() / K for f, e in pairs])
    require(recall >= 0.95, f"recall@{K} is only {recall:.3f}.")
    note = f"{QUERIES} queries in {size:,} rows, recall@{K} {recall:.3f}, index in {building:.0f} s"
    report("nearest activations", ours, baseline, 10, note)


if __name__ == "__main__":
    with ingested() as store:
        compare_capture(store)
        compare_search(store)
