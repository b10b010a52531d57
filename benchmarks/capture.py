"""Capture into the store, against plain Hugging Face and `run_with_cache`, which write nothing."""

import numpy as np
import torch
from common import (
    LLAMA,
    captured,
    has_bfloat16,
    ingested,
    natural_rows,
    padded,
    plain_model,
    report,
    require,
    sized,
    timed,
)

from ingest.activations.capture import stored_activations
from ingest.model.hub import DEFAULT_MODEL
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model, read_sequences
from residb.api import Store

TOKENS = sized(20_000, 300)
TARGETS = {
    (LLAMA, 2): {"float32": 1.4, "bfloat16": 1.2},
    (LLAMA, 10): {"float32": 1.0, "bfloat16": 0.85},
    (DEFAULT_MODEL, 2): {"bfloat16": 1.2},
}
"""By model and depth."""


@torch.no_grad()
def compare(store: Store, name: str, depth: int, dtype: str) -> None:
    sample, options = natural_rows(store, TOKENS), {"device": "cpu", "dtype": dtype}
    corpus, model_config = find_corpus_and_model(store.folder, ModelOptions(**options))
    rows, bridge = sample.read("rows"), model_config.load().bridge
    sequences = read_sequences(corpus, rows["sequence"].unique())
    batches, plain, seen = padded([*sequences.values()]), plain_model(name, depth, dtype), {}
    plain.layers[-1].register_forward_hook(lambda *own: seen.update(x=own[2]))
    plain(torch.tensor(sequences[rows["sequence"][0]]).long()[None], use_cache=False)
    expected = seen["x"][0, 1:].float().numpy()

    def run_plain() -> None:
        for batch in batches:
            plain(batch, use_cache=False)

    def run_cached() -> None:
        for batch in batches:
            bridge.run_with_cache(
                batch, names_filter=f"blocks.{depth - 1}.hook_resid_post", stop_at_layer=depth
            )

    _, baseline = timed(run_plain)
    run, ours = timed(lambda: captured(store, sample, [depth - 1, depth], **options))
    found = stored_activations(run, f"blocks.{depth}.hook_resid_pre").take(
        rows.filter(sequence=rows["sequence"][0])["row"].to_numpy()
    )
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    require(error < (0.002 if dtype == "float32" else 0.1), f"they differ by {error:.2g}.")
    note = f"{len(rows):,} positions at two depths, relative difference {error:.1g}"
    title = f"capture to depth {depth}, {name} in {dtype}"
    report(title, ours, baseline, TARGETS[name, depth].get(dtype), note)
    if dtype == "float32":
        report("the same against run_with_cache", ours, timed(run_cached)[1], 1, name)


if __name__ == "__main__":
    if not has_bfloat16():
        print("capture in bfloat16: this CPU has no instructions for it")
    for name, depth in TARGETS:
        with ingested(model=name, max_documents=1000) as store:
            for dtype in ["float32", "bfloat16"][: 1 + has_bfloat16()]:
                compare(store, name, depth, dtype)
