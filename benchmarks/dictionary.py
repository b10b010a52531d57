"""Scoring 4,096 latents against 2,000 bigrams on 400,000 positions, against the model pass
plus the encoding. Usage: python benchmarks/dictionary.py SOURCE..., with over 2M tokens of text.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.functional import normalize

import residb
from analysis.dictionary.stored import all_saes
from analysis.selection import find_subject
from ingest.capture import batch_tokens, batches
from ingest.options import ModelOptions

LATENTS, BIGRAMS, POSITIONS, WIDTH, K = 4096, 2000, 400_000, 512, 32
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


def main(sources: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = residb.open(Path(folder, "store"))
        store.ingest(*sources, cut="head")
        store.count()
        store.sae("import", source=write_sae(Path(folder)), device="cpu")

        start = time.process_time()
        store.sae("score", top=BIGRAMS, tokens=POSITIONS // 3, baselines="none", device="cpu")
        middle = time.process_time()
        corpus, subject = find_subject(store.folder, ModelOptions(device="cpu"))
        model, sae = subject.load(), all_saes(store.folder)[0].load()
        rows, fired = store.folder.current("sample")[0].read("rows"), 0
        for batch in batches(corpus, rows, batch_tokens(model)):
            tokens, line, column, _ = map(torch.from_numpy, batch)
            fired += int(sae.encode(model.read(tokens, [SITE], (line, column))[SITE]).gt(0).sum())
        end = time.process_time()

    if len(rows) < 0.99 * POSITIONS or fired != K * len(rows):
        raise SystemExit(f"{len(rows):,} positions gave {fired:,} latents. Give more text.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(
        f"dictionary: {middle - start:.0f} s against {end - middle:.0f} s of processor time, "
        f"{(middle - start) / (end - middle):.2f}x (target: at most 2x); "
        f"{peak / 1e9:.2f} GB at the peak, {peak / BUDGET:.2f} of the budget"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
