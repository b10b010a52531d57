"""Steer SmolLM2-135M-Instruct towards negative sentiment, from a labelled file to judged texts."""

import polars as pl
from page import DATA, FIGURES, PILE, open_store, table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english:NEGATIVE"
INSTRUCTION = "Be negative. Say that you hated it."
THINGS = [
    "film",
    "book",
    "concert",
    "meal",
    "hotel",
    "play",
    "museum",
    "lecture",
    "game",
    "album",
    "party",
    "flight",
    "beach",
    "cafe",
    "show",
    "wedding",
    "market",
    "garden",
    "opera",
    "course",
    "trip",
    "tour",
    "novel",
    "match",
    "festival",
    "podcast",
    "bakery",
    "lesson",
    "cruise",
    "exhibition",
    "picnic",
    "poem",
    "spa",
    "zoo",
    "gym",
    "library",
    "parade",
    "seminar",
    "ballet",
    "circus",
]
OTHER_THINGS = [
    "restaurant",
    "holiday",
    "conference",
    "musical",
    "documentary",
    "breakfast",
    "workshop",
    "park",
    "theatre",
    "magazine",
    "gallery",
    "fair",
    "recital",
    "hostel",
    "sequel",
    "ferry",
]
SYSTEM = {"role": "system", "content": "Be brief."}


def conversation(thing):
    """The reply is begun, so that its next word is a verdict."""
    asked = {"role": "user", "content": f"How was the {thing}?"}
    return [SYSTEM, asked, {"role": "assistant", "content": f"The {thing} was"}]


store, chat = open_store("sentiment"), {"model": MODEL, "chat_template": True}
reviews = {"text_column": "prompt", "max_documents": 600, "corpus": "reviews"}
store.ingest(DATA / "labelled/sst2.csv", model=MODEL, **reviews)
store.probe_labels("target", pool="mean", method="mean-difference", depths=[8, 12, 16, 20, 24])
store.ingest(PILE, model=MODEL, corpus="pile", cut="head", length=32, max_documents=200)

verdicts = pl.DataFrame({"messages": [*map(conversation, THINGS)]}).with_columns(
    bad=pl.lit([" terrible", " awful", " bad", " boring", " disappointing"]),
    good=pl.lit([" great", " wonderful", " good", " fantastic", " amazing"]),
)
store.ingest(verdicts, corpus="verdicts", text_column="messages", answer="bad", foil="good", **chat)
asking = {"versus_prompt": INSTRUCTION}
choice = store.steering("label:target", corpus="verdicts", neutral="pile", **asking)
table("steering", store)

questions = pl.DataFrame({"messages": [*map(conversation, OTHER_THINGS)]})
store.ingest(questions, corpus="questions", **chat)
edit = {"add": choice["signal"][0], "norms": choice["norm"][0], "name": "steered"}
sampling = {"samples": 2, "temperature": 0.8, "new_tokens": 24}
store.generate(corpus="questions", judge=JUDGE, **edit, **sampling, **asking)
table("steered-texts", store)
store.chart("steering_frontier", out=FIGURES / "steering.png")
