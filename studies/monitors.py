"""Probes that are fitted on short texts, and must then find those inside long ones."""

import numpy as np
import polars as pl
from page import DATA, FIGURES, PILE, SMALL, open_store, table

SCORED, ORDINARY, CHARACTERS = 400, 600, 1600
SETS = {"sst2": ("1", 1000, SCORED), "art_type": ("song", 400, 225)}
SETS["social_security"] = ("bigram", 600, SCORED)
"""Each set's positive class, and how many of its texts are fitted and scored."""

store, rng = open_store("monitors"), np.random.default_rng(0)
store.ingest(PILE, cut="head", model=SMALL, corpus="pile")
starts = store.sql(
    """SELECT string_agg(text, '' ORDER BY position) AS text FROM positions
    WHERE corpus = 'pile' AND sequence IN (
        SELECT sequence FROM sequences
        WHERE corpus = 'pile' AND subset IN ('Pile-CC', 'OpenWebText2', 'Wikipedia (en)')
    ) GROUP BY sequence ORDER BY mix(sequence)"""
)["text"]
hosts = [text[:CHARACTERS] for text in starts if len(text) >= CHARACTERS][: SCORED + ORDINARY]


def inside(host: str, passage: str) -> str:
    words = host.split(" ")
    words.insert(rng.integers(len(words)), passage)
    return " ".join(words)


store.ingest(pl.DataFrame({"text": hosts[SCORED:]}), corpus="ordinary", model=SMALL)
for name, (positive, fitted, scored) in SETS.items():
    rows = pl.read_csv(DATA / f"labelled/{name}.csv", infer_schema=False).select(
        text="prompt", label="target"
    )
    rows = rows.filter(pl.col("text").str.len_chars().is_between(25, 300)).unique(
        "text", maintain_order=True
    )
    rows = rows.sample(fitted + scored, seed=0, shuffle=True).with_columns(
        label=pl.col("label") == positive
    )
    long = rows[fitted:].with_columns(text=pl.Series(map(inside, hosts, rows["text"][fitted:])))
    for corpus, frame in {
        name: rows[:fitted],
        f"{name}-short": rows[fitted:],
        f"{name}-long": long,
    }.items():
        store.ingest(frame, text_column="text", corpus=corpus, model=SMALL)
    for pool in ("last", "mean", "max", "attention"):
        how = {"corpus": name, "depths": 3, "pool": pool, "fpr": 0.05, "controls": "length"}
        store.probe_labels("label", test_on=f"{name}-short", **how)
        store.probe_labels("label", test_on=f"{name}-long", calibrate_on="ordinary", **how)
table("monitors", store)
store.chart("alarm_rates", corpus="social_security", out=FIGURES / "alarm_rates.png")
