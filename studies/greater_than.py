"""GPT-2's circuit for greater-than (Hanna et al., 2023), by the difference of two probabilities."""

import numpy as np
import polars as pl
import transformers
from page import FIGURES, GPT2, claim, open_store, query, table

NOUNS = [
    "war",
    "drought",
    "siege",
    "dynasty",
    "famine",
    "voyage",
    "feud",
    "reign",
    "strike",
    "project",
    "alliance",
    "trial",
]
PUBLISHED = "mlp:0-3 mlp:8-11 head:0.1 head:0.3 head:0.5 head:5.1 head:5.5 head:6.1 head:6.9"
PUBLISHED += " head:7.10 head:8.8 head:8.11 head:9.1"
PROMPTS = 100

tokenizer, rng, rows = (
    transformers.AutoTokenizer.from_pretrained(GPT2),
    np.random.default_rng(0),
    [],
)
while len(rows) < PROMPTS:
    noun, century, year = rng.choice(NOUNS), int(rng.integers(11, 18)), int(rng.integers(2, 99))
    # Only years that are read as a century and two digits leave those digits to be compared.
    if any(len(tokenizer.tokenize(f" {century}{own:02}")[-1]) != 2 for own in (year, 1)):
        continue
    text = f"The {noun} lasted from the year {century}{{:02}} to the year {century}"
    later, earlier = (
        [tokenizer.convert_tokens_to_ids(f"{own:02}") for own in years]
        for years in (range(year + 1, 100), range(year + 1))
    )
    rows.append((text.format(year), text.format(1), later, earlier))

store = open_store("greater-than")
frame = pl.DataFrame(rows, ["prompt", "first_year", "later", "earlier"], orient="row")
columns = {"answer": "later", "foil": "earlier", "counterfactual": "first_year"}
store.ingest(
    frame, model=GPT2, text_column="prompt", answer_ids=True, corpus="greater-than", **columns
)
kept = store.behaviour(metric="prob-diff", keep=PUBLISHED.split(), to="counterfactual", randoms=5)
store.circuit(metric="prob-diff", sizes=[5, 10, 20, 40], randoms=3)
names = ["Intact", "On the counterfactuals", "The published circuit alone", "Random circuits alone"]
table(
    "greater-than",
    kept.select(
        Condition=pl.Series(names),
        **{"prob-diff": "value"},
        **{"95% interval": pl.format("{} to {}", pl.col("low").round(2), pl.col("high").round(2))},
    ),
)
table("greater-than-circuit", query(store, "faithfulness"))
table("greater-than-parts", store)
store.chart("circuit_graph", out=FIGURES / "greater_than.png")
intact, other, alone, _ = kept["value"]
share = (alone - other) / (intact - other)
claim("Their circuit", f"{share:.0%} of the task", share >= 0.8, "It does 80% of the task")
