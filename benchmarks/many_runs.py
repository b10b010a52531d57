"""A query and the report in a store of 1,000 runs, beside the same in one of 50."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import command, save_llama

import residb

LABELS, DEPTHS, TEXTS = 20, 50, 60

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        shape = {"hidden_size": 16, "num_hidden_layers": DEPTHS - 1, "intermediate_size": 8}
        model = save_llama(
            Path(name, "model"), **shape, num_attention_heads=1, num_key_value_heads=1
        )
        store, rng, seconds = residb.open(path := Path(name, "store")), np.random.default_rng(0), []
        labels = {f"label{n}": rng.permutation(TEXTS) % 2 for n in range(LABELS)}
        store.ingest(
            pl.DataFrame({"text": [f"text {n}" for n in range(TEXTS)]} | labels), model=model
        )
        jobs = {
            "FROM directions": ["sql", "FROM directions"],
            "report": ["report", "--out", f"{name}/r.html"],
        }
        for some in ([*labels][:1], [*labels][1:]):
            for label in some:
                store.probe_labels(label, method="mean-difference", folds=2)
            seconds.append([command(*line, "--store", path)[0] for line in jobs.values()])
        for job, few, many in zip(jobs, *seconds, strict=True):
            print(f"{job}: {many:.1f} s, which is {many / few:.1f} times as long")
