"""Which neurons and which SAE latents carry subject-verb agreement in pythia-70m?"""

import polars as pl
from page import DATA, PILE, SMALL, open_store, table

store = open_store("agreement")
store.ingest(PILE, model=SMALL, corpus="pile", cut="head", length=128)
saes = [
    store.sae.train(corpus="pile", depths=depth, latents=2048, sparsity=32, tokens=300_000)[
        "dictionary"
    ][0]
    for depth in (2, 4)
]
rows = pl.read_ndjson(DATA / "tasks/agreement.jsonl")
# A prompt and its counterfactual differ in the subject, so they end alike and stay on one side.
ending = pl.col("clean_prefix").str.split(" ").list.slice(2).list.join(" ")
is_chosen_on = ending.rank("dense") % 2 == 0
for corpus, part in (("choose", rows.filter(is_chosen_on)), ("judge", rows.filter(~is_chosen_on))):
    store.ingest(
        part,
        model=SMALL,
        corpus=corpus,
        text_column="clean_prefix",
        answer="clean_answer",
        foil="patch_answer",
        counterfactual="patch_prefix",
    )
store.patch(corpus="choose", over="neurons", method="integrated")
store.patch(corpus="choose", over="latents", sae=saes, method="integrated")

ranked = store.sql("FROM patch_effects WHERE method = 'integrated' ORDER BY effect")
groups = {"neurons": ranked.filter(kind="neuron")} | {
    f"latents at depth {depth}": ranked.filter(kind="latent", depth=depth) for depth in (2, 4)
}
judged = []
for name, parts in groups.items():
    for size in (1, 5, 20, 100):
        found = store.behaviour(
            corpus="judge", ablate=parts["component"][:size], to="counterfactual", randoms=3
        )
        intact, other, edited, random = found.iter_rows(named=True)
        gap = other["margin"] - intact["margin"]
        judged.append(
            {
                "Parts": name,
                "Number": size,
                "Change in margin": edited["change"],
                "95% interval": f"{edited['change_low']:.2f} to {edited['change_high']:.2f}",
                "Share of the gap": edited["change"] / gap,
                "Share, random parts": random["change"] / gap,
                "Accuracy": edited["accuracy"],
            }
        )
table("agreement-parts", store)
table("agreement-circuit", pl.DataFrame(judged))
