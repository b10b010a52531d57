"""`diff` against two bare passes, and its memory on ten times the text."""

import torch
import transformers
from common import LLAMA, command, ingested, overhead, padded, require, sized, timed

TUNED, TOKENS = f"{LLAMA}-Instruct", sized(8_000, 200)

with ingested(model=LLAMA) as store:
    store.diff(TUNED, tokens=TOKENS // 13, randoms=0)  # loads both
    rows, ours = timed(lambda: store.diff(TUNED, tokens=TOKENS, randoms=0))
    read = """FROM sequences WHERE sequence IN
        (SELECT sequence FROM stored.read_sequences WHERE run = ?)"""
    sequences = store.sql(read, [rows["run"][0]])
    texts = [tokens.to_numpy() for tokens in sequences["tokens"]]
    models = [
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        for name in (LLAMA, TUNED)
    ]
    with torch.inference_mode():
        _, bare = timed(lambda: [m(ids).logits.shape for ids in padded(texts) for m in models])
        first = torch.tensor(texts[0]).long()[None]
        p, q = (model(first).logits[0].log_softmax(-1) for model in models)
    query = "SELECT value FROM signals WHERE sequence = ? ORDER BY position"
    stored = store.sql(query, [sequences["sequence"][0]])
    gap = (stored["value"].to_torch() - (p.exp() * (p - q)).sum(1)).abs().max().item()
    require(gap < 1e-2, note := f"the KL divergences differ by {gap:.1g}")
    overhead(f"diff on {rows['positions'][0]:,} tokens", ours, bare, 1.2, note)
    line = ["diff", TUNED, "--randoms", 0, "--seed", 1, "--store", store.folder.path, "--tokens"]
    for tokens in (TOKENS // 2, 5 * TOKENS):
        print(f"Peak memory on {tokens:,} tokens: {command(*line, tokens)[1] / 1e9:.2f} GB")
