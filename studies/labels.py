"""Linear probes of public labelled sets at every depth, beside a bag of tokens."""

from page import DATA, open_store, table

SETS = ["sst2", "movie_sentiment", "art_type", "world_latitude", "high_school", "social_security"]
LABELS = {f"{name}.csv": "target" for name in SETS} | {"en_ewt-ud-dev.conllu": "upos"}

stores = [open_store(f"labels-{file.split('.')[0]}") for file in LABELS]
for store, (file, label) in zip(stores, LABELS.items(), strict=True):
    store.ingest(DATA / "labelled" / file)
    store.probe_labels(label, controls=["baseline", "shuffled", "tokens"])
table("labels", *stores)
