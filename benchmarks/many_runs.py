"""Two queries and the report in a store of 1,000 runs, beside a trivial query there."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from common import command, overhead, save_llama, sized

import residb

LABELS, DEPTHS, TEXTS = sized(20, 1), sized(50, 2), 60

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        shape = {"hidden_size": 16, "num_hidden_layers": DEPTHS - 1, "intermediate_size": 8}
        model = save_llama(
            Path(name, "model"), **shape, num_attention_heads=1, num_key_value_heads=1
        )
        store, rng = residb.open(path := Path(name, "store")), np.random.default_rng(0)
        labels = {f"label{n}": rng.permutation(TEXTS) % 2 for n in range(LABELS)}
        store.ingest(
            pl.DataFrame({"text": [f"text {n}" for n in range(TEXTS)]} | labels), model=model
        )

        def seconds(*line: str) -> float:
            return median(command(*line, "--store", path)[0] for _ in range(sized(3, 1)))

        alone = seconds("sql", "SELECT 1")
        for label in labels:
            store.probe_labels(label, method="mean-difference", folds=2)
        trivial = seconds("sql", "SELECT 1")
        print(f"SELECT 1: {trivial:.2f} s, and {alone:.2f} s with one run in the store")
        for query in ("FROM directions", "FROM findings"):
            overhead(query, seconds("sql", query), trivial, 5, f"{len(store.sql(query)):,} rows")
        print(
            f"The report: {command('report', '--out', f'{name}/r.html', '--store', path)[0]:.1f} s"
        )
