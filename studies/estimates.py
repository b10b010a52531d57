"""How well does each estimate agree with exact patching, and what does it cost?"""

import time

import numpy as np
import polars as pl
from page import DATA, GPT2, PILE, SMALL, open_store, table

METHODS, PROMPTS, CHOSEN = ("attribution", "relevance", "integrated"), 24, 8
TRAINING = f"FROM documents WHERE document < {PROMPTS}"
AGREEMENT = {"clean_prefix": "prompt", "patch_prefix": "counterfactual"}
AGREEMENT |= {"clean_answer": "answer", "patch_answer": "foil"}
TASKS = {
    "ioi": pl.read_csv(DATA / "tasks/ioi.csv"),
    "agreement": pl.read_ndjson(DATA / "tasks/agreement.jsonl").rename(AGREEMENT),
}


def ingest_task(store, name, model):
    """Its first prompts that are as long as their counterfactuals, and a few to hold out."""
    columns = {key: key for key in ("answer", "foil", "counterfactual")}
    rows = TASKS[name].select("prompt", *columns).head(80)
    store.ingest(rows, text_column="prompt", **columns, model=model, corpus=f"{name}-all")
    even = "FROM task_prompts WHERE corpus = ? AND len(prompt) = len(counterfactual) ORDER BY ALL"
    rows = rows[store.sql(even, [f"{name}-all"])["document"].sort()[: PROMPTS + 6]]
    rows = rows.with_columns(part=pl.Series(["train"] * PROMPTS + ["test"] * 6))
    store.ingest(rows, text_column="prompt", **columns, model=model, corpus=name)


def estimated(store, task, parts, method, sae):
    """Each part's estimated effect, and the processor's seconds for them all."""
    started = time.process_time()
    if parts == "edges":
        settings = {"sizes": 1, "randoms": 0, "check": 0, "split_column": "part"}
        run = store.circuit(corpus=task, level="edges", method=method, **settings)["run"][0]
        query = "SELECT component, score FROM circuit_parts"
    else:
        settings = {"sae": sae} if parts == "latents" else {}
        rows = store.patch(
            corpus=task, sql=TRAINING, over=parts, method=method, check=0, **settings
        )
        run, query = rows["run"][0], "SELECT component, effect FROM patch_effects"
    return dict(store.sql(query, run=run).rows()), time.process_time() - started


rows, seconds = [], []
for model in (SMALL, GPT2):
    store = open_store(f"estimates-{model.split('/')[1]}")
    store.ingest(PILE, model=model, corpus="pile", cut="head", length=64, max_documents=1000)
    training = {"latents": 1024, "sparsity": 16, "tokens": 40_000, "batch": 128}
    sae = store.sae.train(corpus="pile", depths=2, **training)["dictionary"][0]
    for task in TASKS:
        ingest_task(store, task, model)
        for parts in ("mlps", "neurons", "latents", "edges"):
            found = {method: estimated(store, task, parts, method, sae) for method in METHODS}
            # Each method is judged on the same parts: those that any of them ranks highest.
            names = {
                name
                for effects, _ in found.values()
                for name in sorted(effects, key=lambda name: -abs(effects[name]))[:CHOSEN]
            }
            swapped = {"ablate": sorted(names), "to": "counterfactual", "each": True, "randoms": 0}
            exact = store.behaviour(corpus=task, sql=TRAINING, **swapped)[2:]
            names, exact = exact["condition"].str.split(" ").list[1], exact["change"].to_numpy()
            row = {"Parts": parts, "Model": model.split("/")[1], "Task": task, "n": len(names)}
            for method, (effects, taken) in found.items():
                estimates = np.array([effects[name] for name in names])
                error = np.linalg.norm(estimates - exact) / np.linalg.norm(exact)
                row[method] = f"{np.corrcoef(estimates, exact)[0, 1]:.2f} ({error:.2f})"
                seconds.append((method, taken))
            rows.append(row)
table("estimates", pl.DataFrame(rows).sort("Parts", descending=True, maintain_order=True))
print(pl.DataFrame(seconds, ["method", "seconds"], orient="row").group_by("method").sum())
