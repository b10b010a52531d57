"""Train a model of Othello, and repeat the review's comparison of SAEs on its board."""

from page import FIGURES, STORES, claim, claim_near, listed, open_store, query, table

SPARSITIES = {
    ("standard", "no"): [0.06, 0.09, 0.125, 0.19],
    ("standard", "yes"): [0.04, 0.06, 0.09, 0.125],
    ("gated", "no"): [0.06, 0.11, 0.18, 0.28],
    ("gated", "yes"): [0.03, 0.06, 0.1, 0.16],
}

store = open_store("othello")
store.games(STORES / "othello.txt", count=10_000, seed=1)
store.ingest(STORES / "othello.txt", game="othello", length=59)
shape = {"layers": 5, "width": 192, "mlp_width": 384, "heads": 8, "turn_heads": True}
store.train(STORES / "othello-gpt", **shape, games=500_000, batch=48, targets="legal")
for (architecture, anneal), sparsity in SPARSITIES.items():
    sizes = {"depths": 3, "latents": 512, "tokens": 700_000, "batch": 512, "seeds": [0, 1, 2]}
    store.sae.train(architecture=architecture, anneal=anneal, sparsity=sparsity, **sizes)
store.sae.score(
    sae=store.sql("SELECT dictionary FROM dictionaries WHERE control = 'none' ORDER BY 1")[
        "dictionary"
    ]
)

table("othello", scores := query(store, "othello"))
table("othello-sweep", store)
table("othello-differences", differences := query(store, "othello-differences"))
store.chart("coverage", out=FIGURES / "othello.png")
cover, rebuilt = (
    dict(scores["Dictionary", name].rows()) for name in ("Coverage", "Reconstruction")
)
best, probes, random = (
    next(name for name in cover if "best" in name),
    "Linear probes",
    "SAE, random weights",
)
claim_near("Othello: linear", [cover[probes], rebuilt[probes]], (0.99, 0.99))
claim(
    "Othello: SAEs beat",
    listed([cover[best], cover[random]]),
    cover[best] > cover[random] + 0.1,
    "They lead by 0.1",
)
claim_near("Othello: SAEs' rec", [rebuilt[best]], (0.95,))
for start, other in {"p-annealing helps": "standard", "With p-annealing": "gated"}.items():
    cells = differences.filter(Difference=f"standard, p-annealed less {other}")["Coverage"]
    gaps = [[*map(float, cell.split(" ± "))] for cell in cells]
    holds = [gap > margin if other == "standard" else gap + margin >= 0 for gap, margin in gaps]
    claim(
        start,
        ", ".join(cells),
        all(holds),
        "Each interval lies above 0" if other == "standard" else "No interval lies below 0",
    )
