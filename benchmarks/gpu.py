"""Commands on a GPU, for Llamas of 1 and 8 billion random weights, against Hugging Face's bare
pass.

MODELS=tiny in the environment rehearses it on any device.
"""

import os
import tempfile
from pathlib import Path

import torch
import transformers
from common import VOCABULARY, ingested, overhead, padded, require, save_llama, timed

from analysis.methods.sae_training import Recipe, Trainer
from ingest.model import loading
from ingest.model.device import find_device
from residb.api import Store

KEYS = (
    "hidden_size",
    "num_hidden_layers",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
SHAPES = {
    "1B": (2048, 16, 8192, 32, 8, 128_256),
    "8B": (4096, 32, 14_336, 32, 8, 128_256),
    "tiny": (64, 2, 128, 4, 2, VOCABULARY),
}
DEVICE = find_device(None)
DOCUMENTS, DTYPE = (20, "float32") if DEVICE.type == "cpu" else (1500, "bfloat16")
SAE_BATCH = 32 if DEVICE.type == "cpu" else 4096


@torch.no_grad()
def bare_passes(folder: str, sequences: list) -> tuple[float, float, float]:
    """Seconds without the logits and with them, and the mean loss of the longest sequence."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=DTYPE, device_map=DEVICE
    )
    batches = [batch.to(DEVICE) for batch in padded(sequences, 16_384)]
    loss = model(batches[0][:1], labels=batches[0][:1]).loss.item()

    def run(module: torch.nn.Module) -> float:
        return sum(module(batch, use_cache=False)[0][0, 0, 0] for batch in batches).item()

    return timed(lambda: run(model.model))[1], timed(lambda: run(model))[1], loss


def bare_training(width: int, tokens: int) -> float:
    trainer = Trainer(
        Recipe("topk", 8 * width, 32, False, 0), width, tokens // SAE_BATCH, 1e-3, DEVICE
    )
    x = torch.randn(SAE_BATCH, width, device=DEVICE)

    def loop() -> float:
        for _ in range(tokens // SAE_BATCH):
            trainer.update(x)
        return trainer.sae.b_dec.sum().item()

    return timed(loop)[1]


def compare(name: str, store: Store, folder: str) -> None:
    (width, last, *_), options = SHAPES[name], {"dtype": DTYPE}
    listed = store.sql("FROM sequences ORDER BY len(tokens) DESC, sequence")
    blocks, whole, loss = bare_passes(folder, listed["tokens"].to_list())
    tokens = listed["tokens"].list.len().sum()
    store.trace("loss", tokens=100, **options)  # loads the model, as the baseline has
    jobs = {
        "trace": (lambda: store.trace("loss", **options), whole, 1.25),
        "top": (
            lambda: store.top(sites=f"blocks.{last - 1}.mlp.hook_post", **options),
            blocks,
            1.25,
        ),
        "capture": (lambda: store.capture(depths=last, **options), blocks, 1.25),
        "ablation": (
            lambda: store.usage.ablation(
                "neuron:0.1", to="zero", split="all", tokens=tokens, **options
            ),
            None,
            1.25,
        ),
        "probe-labels": (
            lambda: store.probe_labels(
                "odd", sql="SELECT document, document % 2 AS value FROM documents", **options
            ),
            blocks,
            3,
        ),
        "sae train": (
            lambda: store.sae.train(
                depth=last, tokens=tokens, batch=SAE_BATCH, sparsity=32, **options
            ),
            blocks + bare_training(width, tokens),
            1.25,
        ),
    }
    for job, (run, baseline, limit) in jobs.items():
        _, ours = timed(run)
        if baseline is None:  # a pass for the intact model, one for the edit, one for its control
            baseline = 3 * whole
        overhead(f"{job}, {name}", ours, baseline, limit, f"{tokens:,} tokens on {DEVICE}")
    query = "SELECT avg(value) FROM signals WHERE signal = 'loss' AND sequence = ?"
    traced = store.sql(query, [listed["sequence"][0]]).item()
    require(abs(traced - loss) < 0.02, f"the loss is {traced:.3f} against {loss:.3f}.")


if __name__ == "__main__":
    names = os.environ.get("MODELS", "" if DEVICE.type == "cpu" else "1B,8B")
    if not names:
        print("gpu: this machine has none, so nothing is measured")
    for name in filter(None, names.split(",")):
        with tempfile.TemporaryDirectory() as temporary:
            folder = save_llama(
                Path(temporary), DTYPE, **dict(zip(KEYS, SHAPES[name], strict=True))
            )
            with ingested(model=folder, max_documents=DOCUMENTS) as store:
                compare(name, store, folder)
        loading.unload()
