"""The peak memory of `circuit --level edges` against its plan, with 24 blocks of 16 heads."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil
from common import peak_bytes, require, save_llama, sized, zipf_ids

import residb
from ingest.model.engine import planning, running
from ingest.model.hub import DEFAULT_MODEL
from ingest.text.vocabulary import Vocabulary

BLOCKS, HEADS, WIDTH, PROMPTS, LENGTH = sized((24, 16, 256, 40, 128), (2, 2, 16, 20, 8))


def prompts() -> pl.DataFrame:
    """A counterfactual differs in its first token, so that every position has edges."""
    texts, rng = Vocabulary(DEFAULT_MODEL).table()["text"], np.random.default_rng(0)
    words = texts.filter(texts.str.contains("^ [a-z]+$")).to_numpy()
    ends = ["".join(row) for row in words[zipf_ids(rng, (PROMPTS, LENGTH - 1), len(words))]]
    sides = {"prompt": " cat", "other": " dog"}
    rows = pl.DataFrame({side: [first + end for end in ends] for side, first in sides.items()})
    return rows.with_columns(answer=pl.lit(" one"), foil=pl.lit(" two"))


with tempfile.TemporaryDirectory() as folder:
    shape = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_hidden_layers": BLOCKS}
    model = save_llama(Path(folder, "model"), **shape, num_attention_heads=HEADS)
    store, plans = residb.open(Path(folder, "store")), []
    columns = {"text_column": "prompt", "counterfactual": "other", "answer": "answer"}
    store.ingest(prompts(), model=model, foil="foil", **columns)
    store.look(" a", model=model, device="cpu").next()
    before = psutil.Process().memory_info().rss

    def noted(job: planning.Job) -> planning.Plan:
        plans.append(planning.plan_of(job))
        return plans[-1]

    how = {"sizes": 5, "steps": 1, "randoms": 1, "check": 2, "device": "cpu"}
    store.circuit(level="nodes", **how)
    of_nodes = peak_bytes() - before
    with patch.object(running, "plan_of", noted):
        store.circuit(level="edges", **how)
    grown, plan = peak_bytes() - before, max(plans, key=lambda plan: plan.bytes)
    checks = store.sql("SELECT corr(score, exact) FROM circuit_parts WHERE level = 'edges'").item()
    require(checks > 0.9, "the estimates of the edges are not their exact effects.")
    verdict, unit = "met" if grown <= 1.5 * plan.bytes else "NOT MET", 4 * BLOCKS * HEADS * WIDTH
    print(
        f"edges: {grown / 1e9:.2f} GB against a plan of {plan.bytes / 1e9:.2f} GB for "
        f"{plan.tokens:,} tokens, {grown / plan.bytes:.2f} times (at most 1.5: {verdict})\n"
        f"In blocks × heads × width floats for each token, that is {grown / plan.tokens / unit:.1f}"
        f", of which a circuit of nodes needs {of_nodes / plan.tokens / unit:.1f}"
    )
