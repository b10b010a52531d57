"""Walk back through GPT-2's circuit for indirect objects, as Wang et al. (2023) did."""

import polars as pl
from page import DATA, FIGURES, GPT2, claim_near, open_store, table

MOVERS, INHIBITORS = "head:9.9,head:9.6,head:10.0", "head:7.3,head:7.9,head:8.6,head:8.10"
PUBLISHED = {"head:9.9": -0.67, "head:9.6": -0.28, "head:10.0": -0.21}
PUBLISHED |= {"head:10.7": 0.46, "head:11.10": 0.24}
"""Their changes in the margin, as fractions of it, for the first step."""


def inputs(heads, end):
    return [f"{head}.{end}" for head in heads.split(",")]


store = open_store("ioi-paths")
columns = {"text_column": "prompt", "answer": "answer", "foil": "foil", "counterfactual": "abc"}
store.ingest(DATA / "tasks/ioi_roles.csv", model=GPT2, spans="io,s", max_documents=60, **columns)
margin, rows = store.behaviour()["margin"][0], []
steps = {
    "Into the logits": {"over": "head:7-11.*", "into": "logits", "at": "last"},
    "Into the name movers' queries": {
        "over": "head:0-9.*",
        "into": inputs(MOVERS, "q"),
        "at": "last",
    },
    "Into the inhibitors' values": {
        "over": "head:0-7.*",
        "into": inputs(INHIBITORS, "v"),
        "at": "s2",
    },
}
for step, settings in steps.items():
    run = store.patch(**settings, through="mlps")["run"][0]
    strongest = store.sql("FROM patch_effects ORDER BY abs(effect) DESC LIMIT 5", run=run)
    rows += [
        {
            "Path": step,
            "Sender": name,
            "Change over the margin": effect / margin,
            "95% interval": f"{low / margin:.2f} to {high / margin:.2f}",
            "Wang et al.": PUBLISHED.get(name) if settings["into"] == "logits" else None,
        }
        for name, effect, low, high in strongest["component", "effect", "low", "high"].rows()
    ]
table("ioi-paths", pl.DataFrame(rows))
first_step = {row["Sender"]: row["Change over the margin"] for row in rows if row["Wang et al."]}
claim_near("Five heads", [first_step[name] for name in PUBLISHED], [*PUBLISHED.values()])
store.chart("patch_senders", out=FIGURES / "ioi_paths.png")

store.patch(over="heads", method="direct")
store.patch(over="heads", method="direct", ablate=MOVERS)
table("ioi-backups", store)
store.heads()
store.behaviour(knockout="attention:*", each=True, keys="io", at="last", randoms=3)
store.chart("knockout_blocks", out=FIGURES / "ioi_knockout.png")

store = open_store("ioi-mib")
for corpus, counterfactual in (("ioi_roles", "abc"), ("ioi", "counterfactual")):
    task = columns | {"counterfactual": counterfactual, "corpus": corpus}
    store.ingest(DATA / f"tasks/{corpus}.csv", model=GPT2, max_documents=80, **task)
    for ranking in ("signed", "absolute"):
        store.circuit(corpus=corpus, level="edges", ranking=ranking, randoms=0, check=0)
table("ioi-mib", store)
