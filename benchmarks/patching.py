"""Patching on GPT-2: exact against TransformerLens, and estimates against the bare pass."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import command, padded, report, require, sized, timed
from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

import residb
from analysis.circuits.levels import find_level
from analysis.circuits.options import CircuitOptions
from analysis.circuits.ranking import RankingMethod, ranking
from analysis.interventions.metrics import MARGIN
from analysis.tasks.task import find_task
from residb.api import Store

GPT2 = "openai-community/gpt2"
TASK = {"model": GPT2, "text_column": "prompt", "answer": "answer", "foil": "foil"}
TASK["counterfactual"] = "counterfactual"
EXACT_PROMPTS = sized(16, 2)


def compare_exact(store: Store, rows: pl.DataFrame) -> None:
    """The prompts have one length, so that TransformerLens needs no padding."""
    lengths = store.sql("FROM task_prompts WHERE corpus = 'all' ORDER BY document")["prompt"]
    lengths = lengths.list.len()
    store.ingest(rows.filter(lengths == lengths.median()).head(EXACT_PROMPTS), corpus="few", **TASK)
    _, ours = timed(lambda: store.patch(corpus="few", over="heads"))

    task = find_task(store.folder, CircuitOptions(corpus="few"))
    bridge = task.model_config.load().bridge
    prompts, others, answers, foils = (
        torch.tensor(task.rows[name].to_list()).flatten(1)
        for name in ("prompt", "counterfactual", "answers", "foils")
    )

    def margin(logits: torch.Tensor) -> torch.Tensor:
        return (logits[:, -1].gather(1, answers) - logits[:, -1].gather(1, foils)).mean()

    def sweep() -> torch.Tensor:
        _, cache = bridge.run_with_cache(others)
        patched = get_act_patch_attn_head_out_all_pos(bridge, prompts, cache, margin)
        return patched - margin(bridge(prompts))

    expected, baseline = timed(sweep)
    found = dict(store.sql("FROM patch_effects WHERE corpus = 'few'")["component", "effect"].rows())
    gap = max(abs(found[f"head:{b}.{h}"] - own) for (b, h), own in np.ndenumerate(expected.numpy()))
    require(gap < 1e-3, note := f"the effects differ by {gap:.1g}")
    report("exact patching of heads", ours, baseline, 6, note)


def compare_estimates(store: Store) -> None:
    """The bare pass is plain Hugging Face over the prompts, with the last position's logits."""
    options = CircuitOptions(corpus="all", level="edges", method="attribution")
    task, plain = find_task(store.folder, options), transformers.AutoModelForCausalLM
    plain = plain.from_pretrained(GPT2).eval()
    batches = padded([own.to_numpy() for own in task.rows["prompt"]])
    _, bare = timed(lambda: [plain(b, use_cache=False, logits_to_keep=1) and None for b in batches])
    over = ["heads", "mlps", "neurons"]
    for method in ("attribution", "relevance"):
        _, nodes = timed(partial(store.patch, corpus="all", over=over, method=method, check=0))
        report(method, nodes, bare, 0.25, f"{nodes / bare:.2f} bare passes")
    level = find_level(store.folder, task.model_config, options.level, options.sae)
    how = RankingMethod(options.level, options.method, options.ranking, None)
    run, edges = timed(lambda: ranking(store.folder, task.aligned(), level, MARGIN, how))
    note = f"{edges / bare:.2f} bare passes for {run.facts['parts']:,} edges"
    report("attribution of edges", edges, bare, round(1 / 6, 3), note)


def compare_memory(folder: Path, rows: pl.DataFrame) -> None:
    peaks = []
    for copies in (1, 4):
        numbered = pl.concat(
            rows.with_columns(
                (f"{n}. " + pl.col(name)).alias(name) for name in ("prompt", "counterfactual")
            )
            for n in range(copies)
        )
        residb.open(path := folder / f"copies-{copies}").ingest(numbered, **TASK)
        flags = ["--over", "heads,mlps,neurons", "--method", "attribution", "--check", 0]
        peaks.append(command("patch", "--store", path, *flags)[1])
    print(f"attribution, four times the prompts: {peaks[1] / peaks[0]:.2f}x the memory")


if __name__ == "__main__":
    require(sys.argv[1:], "name a CSV file with the columns prompt, answer, foil, counterfactual.")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        store, rows = residb.open(Path(scratch, "store")), pl.read_csv(sys.argv[1])
        store.ingest(rows.head(2), corpus="warm", **TASK)
        store.behaviour(corpus="warm")
        store.ingest(rows, corpus="all", **TASK)
        compare_estimates(store)
        compare_exact(store, rows)
        compare_memory(Path(scratch), rows)
