"""How far bfloat16 moves a task's margins and the effects of patching its heads."""

import sys
import tempfile

import numpy as np
import polars as pl
from common import require, sized

import residb
from ingest.model import loading

PROMPTS, PATCHED = 100, sized(4, 1)
MODELS = ("openai-community/gpt2", "EleutherAI/pythia-70m-deduped")
COLUMNS = {
    "text_column": "prompt",
    "answer": "answer",
    "foil": "foil",
    "counterfactual": "counterfactual",
}


def measured(path: str, model: str, dtype: str) -> tuple[pl.Series, pl.Series]:
    with tempfile.TemporaryDirectory() as folder:
        store, few = residb.open(folder), {"corpus": "few", "dtype": dtype}
        store.ingest(path, model=model, corpus="all", max_documents=PROMPTS, **COLUMNS)
        store.ingest(path, model=model, corpus="few", max_documents=PATCHED, **COLUMNS)
        store.behaviour(corpus="all", dtype=dtype, controls="none")
        store.patch(over="heads", method="exact", **few)
        margins = store.sql("FROM behaviour_scores WHERE condition = 'intact' ORDER BY document")
        return margins["margin"], store.sql("FROM patch_effects ORDER BY component")["effect"]


if __name__ == "__main__":
    require(sys.argv[1:], "name a task, as in `make bench TASK=ioi.csv`.")
    loading.MOST_NATS = float("inf")  # otherwise the model that is moved most would be refused
    for model in MODELS:
        both = [measured(sys.argv[1], model, dtype) for dtype in ("float32", "bfloat16")]
        for name, exact, reduced in zip(("margins", "effects of heads"), *both, strict=True):
            change = (reduced - exact).to_numpy()
            print(
                f"{model}, {len(change)} {name} of up to {exact.abs().max():.2f} nats: mean change "
                f"{change.mean():+.4f}, mean size {np.abs(change).mean():.4f}, largest "
                f"{np.abs(change).max():.4f}, correlation {np.corrcoef(exact, reduced)[0, 1]:.4f}"
            )
