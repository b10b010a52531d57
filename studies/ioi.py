"""GPT-2's circuit for indirect objects, beside the heads of Wang et al. (2023)."""

import polars as pl
from page import DATA, FIGURES, GPT2, PILE, open_store, query, table

ROLES = {
    "name mover": "9.9 9.6 10.0",
    "negative name mover": "10.7 11.10",
    "backup name mover": "9.0 9.7 10.1 10.2 10.6 10.10 11.2 11.9",
    "subject inhibition": "7.3 7.9 8.6 8.10",
    "induction": "5.5 5.8 5.9 6.9",
    "duplicate token": "0.1 0.10 3.0",
    "previous token": "2.2 4.11",
}
"""The 26 heads of their figure 2."""
published = pl.DataFrame(
    [(f"head:{head}", role) for role, own in ROLES.items() for head in own.split()],
    ["Head", "Role in the paper"],
    orient="row",
)

store, task = open_store("ioi"), {"corpus": "ioi"}
store.ingest(PILE, model=GPT2, corpus="pile", length=256, max_documents=200)
store.heads(corpus="pile", tokens=10_000)
store.ingest(
    DATA / "tasks/ioi.csv",
    model=GPT2,
    text_column="prompt",
    answer="answer",
    foil="foil",
    counterfactual="counterfactual",
    max_documents=200,
    **task,
)
store.behaviour(**task)
store.patch(over="heads", **task)
store.patch(over="heads", method="direct", **task)
store.circuit(sizes=[5, 10, 15, 20, 30, 50, 80], randoms=3, **task)
store.circuit(level="edges", sizes=[30, 100, 300, 1000, 3000], randoms=3, **task)

heads = query(store, "ioi-heads").join(published, "Head", "left", maintain_order="left")
table("ioi-heads", heads.head(16))
table(
    "ioi-roles",
    heads.group_by(pl.col("Role in the paper").fill_null("none"), maintain_order=True).agg(
        Heads=pl.len(),
        **{"Among our top 26": (pl.col("Rank") <= len(published)).sum()},
        **{"Summed share": pl.col("Share").sum()},
    ),
)
table("ioi-faithfulness", query(store, "faithfulness"))
store.chart("patch_heads", out=FIGURES / "ioi_heads.png", **task)
store.chart("circuit_faithfulness", out=FIGURES / "ioi_faithfulness.png", **task)
