"""Causal tracing (Meng et al., 2022) of the facts that GPT-2 knows."""

from page import DATA, FIGURES, GPT2, open_store, table

store = open_store("tracing")
facts = {"text_column": "prompt", "spans": "subject", "answer": "attribute", "separator": " "}
store.ingest(DATA / "tasks/known_facts.jsonl", model=GPT2, **facts)
store.behaviour()
store.patch(
    sql="FROM behaviour_scores WHERE correct",
    over="residual",
    by="span",
    at="subject.first,subject.last,last",
    noise="subject",
    direction="restore",
    metric="prob",
)
table("tracing", store)
store.chart("patch_spans", out=FIGURES / "tracing.png")
