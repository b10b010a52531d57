"""The views of one prompt, warm and from a cold shell, and the memory of a long prompt."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from common import LLAMA, command, overhead, report, require, save_llama, sized, timed
from transformer_lens import TransformerBridge

import residb

MODELS = ("openai-community/gpt2", LLAMA)
PROMPT = (
    "When Anna and Paul left the hall after a long and rather dull talk, Paul gave his book to"[
        : sized(None, 20)
    ]
)
REPEATS, K = sized(9, 1), 5
PLAIN_SCRIPT = """
import sys, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="float32")
with torch.no_grad():
    logits = model(**tokenizer(sys.argv[2], return_tensors="pt")).logits
print(tokenizer.decode(logits[0, -1].softmax(-1).topk(10).indices))
"""


def in_turns(ours: Callable, baseline: Callable, gap: Callable[[Any, Any], float]) -> tuple:
    """Time two jobs alternately, and give their median times and a note on their difference."""
    difference = gap(ours(), baseline())
    require(difference < 2e-3, note := f"the results differ by {difference:.1g}")
    times = [(timed(ours)[1], timed(baseline)[1]) for _ in range(REPEATS)]
    return *map(median, zip(*times, strict=True)), note


def in_column(column: str) -> Callable[[Any, torch.Tensor], float]:
    return lambda rows, values: (rows[column].to_torch() - values.flatten()).abs().max().item()


def compare_next(store: residb.Store, name: str, ids: torch.Tensor) -> None:
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    edits = [residb.ablate("head:5.5", to="zero")]

    def bare() -> torch.Tensor:
        return plain(ids).logits[0, -1].softmax(-1)

    def gap(rows: Any, probs: torch.Tensor) -> float:
        return in_column("intact_prob")(rows, probs[rows["token"].to_list()])

    for label, own, limit in (("next", [], 1.5), ("next under an edit", edits, 3)):
        ours, baseline, note = in_turns(
            lambda own=own: store.look(PROMPT, model=name, edits=own).next(), bare, gap
        )
        overhead(f"{name}, {label}", ours, baseline, limit, note)


def compare_views(store: residb.Store, name: str, ids: torch.Tensor) -> None:
    bridge = TransformerBridge.boot_transformers(name, device="cpu")
    blocks = range(bridge.cfg.n_layers)

    def cached(*hooks: str) -> list[torch.Tensor]:
        cache = bridge.run_with_cache(ids, names_filter=[*hooks])[1]
        return [cache[hook][0] for hook in hooks]

    def lens() -> torch.Tensor:
        after = (f"blocks.{block}.hook_resid_post" for block in blocks)
        residuals = torch.stack(cached("blocks.0.hook_resid_pre", *after))
        return bridge.unembed(bridge.ln_final(residuals)).softmax(-1).topk(K).values

    def attention() -> torch.Tensor:
        patterns = torch.cat(cached(*(f"blocks.{block}.attn.hook_pattern" for block in blocks)))
        return patterns[:, *torch.tril_indices(*patterns.shape[1:])]

    def units() -> torch.Tensor:
        neurons = cached(*(f"blocks.{block}.mlp.hook_post" for block in blocks))
        return torch.cat(neurons, 1).topk(K).values / 100

    for baseline, column in ((lens, "prob"), (attention, "weight"), (units, "value")):

        def view(view: str = baseline.__name__) -> Any:
            rows = getattr(store.look(PROMPT, model=name), view)()
            return rows.with_columns(rows["value"] / 100) if view == "units" else rows

        ours, theirs, note = in_turns(view, baseline, in_column(column))
        report(f"{name}, {baseline.__name__}", ours, theirs, 1, note)


def compare_cold(folder: str, name: str) -> None:
    def plain() -> float:
        started = time.perf_counter()
        line = [sys.executable, "-c", PLAIN_SCRIPT, name, PROMPT]
        subprocess.run(line, check=True, capture_output=True)
        return time.perf_counter() - started

    line = ("look", PROMPT, "--model", name, "--store", folder)
    ours, baseline = map(median, zip(*((command(*line)[0], plain()) for _ in "123"), strict=True))
    overhead(f"{name}, from a cold shell", ours, baseline, 1.2, "the medians of three")


def measure_memory(folder: str) -> None:
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    shape |= {
        "num_hidden_layers": 8,
        "vocab_size": sized(128_000, 320),
        "max_position_embeddings": 2048,
    }
    line = ("--model", save_llama(Path(folder, "wide"), **shape), "--store", Path(folder, "store"))
    (_, short), (seconds, long) = (
        command("look", " a" * tokens, "--show", "lens", "--format", "csv", *line)
        for tokens in (20, sized(2000, 30))
    )
    print(
        f"The lens of 2,000 tokens takes {seconds:.0f} s, and {(long - short) / 1e9:.2f} GB more "
        f"than that of 20. All its logits would take {9 * 2000 * 128_000 * 4 / 1e9:.1f} GB."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        store = residb.open(Path(scratch, "store"))
        for model in MODELS:
            tokens = store.look(PROMPT, model=model).tokens()["token"].to_torch()[None]
            require(sized(tokens.shape[1] == 20, True), "the prompt does not have 20 tokens")
            compare_next(store, model, tokens)
            compare_views(store, model, tokens)
        for model in sized(MODELS, ()):
            compare_cold(str(store.folder.path), model)
        measure_memory(scratch)
