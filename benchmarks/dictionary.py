"""Scoring 4,096 latents against 2,000 bigrams, against the model pass plus the encoding."""

import json
from pathlib import Path

import torch
from common import ingested, peak_bytes, report, require, sized, timed
from safetensors.torch import save_file
from torch.nn.functional import normalize

from analysis.dictionary.stored import all_saes
from ingest.activations.passages import passages_of
from ingest.model.engine.readouts import activation
from ingest.model.language_model import UNEDITED
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model
from residb.api import Store

LATENTS, BIGRAMS, POSITIONS, WIDTH, K = sized((4096, 2000, 400_000, 512, 32), (64, 5, 900, 32, 4))
SITE, BUDGET = "blocks.2.hook_resid_pre", 6e9


def write_sae(folder: Path) -> Path:
    """Random top-k weights cost as much to score as trained ones."""
    rows = normalize(torch.randn(LATENTS, WIDTH, generator=torch.Generator().manual_seed(0)))
    weights = {"W_enc": rows.T.contiguous(), "W_dec": rows}
    weights |= {"b_enc": torch.zeros(LATENTS), "b_dec": torch.zeros(WIDTH)}
    save_file(weights, folder / "sae_weights.safetensors")
    config = {"architecture": "topk", "k": K, "d_in": WIDTH, "d_sae": LATENTS, "hook_name": SITE}
    (folder / "cfg.json").write_text(json.dumps(config))
    return folder


def main(store: Store) -> None:
    store.count()
    store.sae.import_(source=write_sae(store.folder.path.parent), device="cpu")
    options = {"top": BIGRAMS, "tokens": POSITIONS // 3, "controls": "none", "device": "cpu"}
    _, ours = timed(lambda: store.sae.score(**options))
    corpus, model_config = find_corpus_and_model(store.folder, ModelOptions(device="cpu"))
    model, sae = model_config.load(), all_saes(store.folder)[0].load()
    rows = store.folder.current("sample")[0].read("rows")
    batches = model.run(passages_of(corpus, rows), UNEDITED, [activation(SITE)])
    latents = (sae.encode(x[0]) for _, (x,) in batches)
    fired, baseline = timed(lambda: sum(int(f.count_nonzero()) for f in latents))
    require(
        len(rows) > sized(0.99, 0.5) * POSITIONS, f"the text gives only {len(rows):,} positions."
    )
    require(fired == K * len(rows), f"{fired:,} latents fire at {len(rows):,} positions.")
    peak = peak_bytes()
    note = f"{len(rows):,} positions in {peak / 1e9:.2f} GB, {peak / BUDGET:.2f} of the budget"
    report("dictionary", ours, baseline, 0.5, note)


if __name__ == "__main__":
    with ingested() as store:
        main(store)
