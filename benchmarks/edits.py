"""`behaviour` under a user's function and under many conditions, with its whole bookkeeping."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from common import overhead, report, require, sized, timed

import residb
from residb.plugins import TaskOptions, find_task

COLUMNS = {"text_column": "prompt", "answer": "answer", "foil": "foil"}
PROMPTS, RANDOMS = 32, 3
HEADS = [(block, head) for block in range(1, 6) for head in range(4)][: sized(None, 2)]


def compare_function(store: residb.Store) -> None:
    edits = residb.ablate("mlp:2", to="zero"), residb.edit("mlp:2", torch.zeros_like)
    (named, baseline), (own, ours) = (
        timed(lambda edit=edit: store.behaviour(corpus="all", edits=edit, randoms=RANDOMS))
        for edit in edits
    )
    gap = abs(own["change"][1] - named["change"][1])
    require(gap < 1e-3, note := f"the changes differ by {gap:.1g}")
    overhead("a user's edit function", ours, baseline, 1.2, note)


def compare_conditions(store: residb.Store, rows: pl.DataFrame) -> None:
    """The prompts have one length, so that TransformerLens needs no padding."""
    lengths = store.sql("FROM task_prompts WHERE corpus = 'all' ORDER BY document")["prompt"]
    lengths = lengths.list.len()
    store.ingest(rows.filter(lengths == lengths.median()).head(PROMPTS), corpus="few", **COLUMNS)
    names = [f"head:{block}.{head}" for block, head in HEADS]
    settings = {"ablate": names, "to": "zero", "each": True, "randoms": RANDOMS}
    table, ours = timed(lambda: store.behaviour(corpus="few", **settings))

    task = find_task(store.folder, TaskOptions(corpus="few"))
    bridge = task.model_config.load().bridge
    prompts, answers, foils = (
        torch.tensor(task.rows[name].to_list()).flatten(1)
        for name in ("prompt", "answers", "foils")
    )

    def margin(block: int, head: int) -> float:
        hooks = [
            (f"blocks.{block}.attn.hook_z", lambda z, hook: z.index_fill(2, torch.tensor(head), 0))
        ]
        logits = bridge.run_with_hooks(prompts, fwd_hooks=hooks)[:, -1]
        return (logits.gather(1, answers) - logits.gather(1, foils)).mean().item()

    def loop() -> np.ndarray:
        """Each head, and then as many others of its block as it has controls."""
        return np.array([[margin(b, h + n) for n in range(1 + RANDOMS)] for b, h in HEADS])

    expected, baseline = timed(loop)
    gap = np.abs(table.filter(control="none")["margin"][1:].to_numpy() - expected[:, 0]).max()
    require(gap < 0.02, note := f"the margins differ by {gap:.1g}")
    report(f"{len(HEADS)} conditions with controls", ours, baseline, 3, note)


if __name__ == "__main__":
    require(sys.argv[1:], "name a CSV file with the columns prompt, answer and foil.")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        store, rows = residb.open(Path(scratch, "store")), pl.read_csv(sys.argv[1])
        store.ingest(rows.head(3), corpus="warm", **COLUMNS)
        store.behaviour(corpus="warm", ablate="head:0.0", to="zero")
        store.ingest(rows, corpus="all", **COLUMNS)
        compare_function(store)
        compare_conditions(store, rows)
