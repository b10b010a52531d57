"""The graph of one fact in GPT-2, and agreement in pythia-70m as circuits of units."""

import shutil
import tempfile
from pathlib import Path

import polars as pl
from page import DATA, FIGURES, GPT2, PILE, SMALL, open_store, table
from playwright.sync_api import sync_playwright

FACT = "The Eiffel Tower is located in the city of"

store = open_store("graphs")
seen = store.look(FACT, model=GPT2, answer=" Paris", foil=" London", show="graph")
texts = seen.tokens().select("position", Token="`" + pl.col("text") + "`")
neurons = seen.graph_nodes().filter(kind="neuron", checked="strongest").head(8)
promoted = [store.promotes(name, model=GPT2, k=3)["raised_text"] for name in neurons["component"]]
table(
    "fact-neurons",
    neurons.join(texts, "position", maintain_order="left").select(
        Neuron="component",
        Token="Token",
        Activation="activation",
        Estimated="estimate",
        Exact="exact",
        Promotes=pl.Series([" ".join(f"`{text}`" for text in row) for row in promoted]),
    ),
)
table("fact-check", seen.graph_check().drop("from_tokens").rename(str.capitalize))
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    (path := Path(folder, "page.html")).write_text(seen.page(), "utf-8")
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(path.as_uri())
    page.locator("#graph .graph").screenshot(path=FIGURES / "fact-graph.png")

store.ingest(PILE, model=SMALL, corpus="pile", cut="head", length=128)
transcoders = store.sae.train(transcode=True, corpus="pile", latents=2048, tokens=500_000)
rows = pl.read_ndjson(DATA / "tasks/agreement.jsonl")
# A prompt and its counterfactual differ in the subject, so they end alike and stay on one side.
store.ingest(
    rows.with_columns(ending=pl.col("clean_prefix").str.split(" ").list.slice(2).list.join(" ")),
    model=SMALL,
    corpus="agreement",
    text_column="clean_prefix",
    answer="clean_answer",
    foil="patch_answer",
    counterfactual="patch_prefix",
    group_by="ending",
)
for level, sae in (("neurons", ()), ("latents", transcoders["dictionary"])):
    run = store.circuit(corpus="agreement", level=level, sae=sae)["run"][0]
    store.chart("circuit_graph", run=run, out=FIGURES / f"agreement-{level}.png")
table("unit-circuits", store)
table("unit-circuits-transcoders", store)
