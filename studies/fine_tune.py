"""What instruction tuning changed in SmolLM2-135M, on the Pile."""

from page import FIGURES, PILE, open_store, table

BASE = "HuggingFaceTB/SmolLM2-135M"

store = open_store("fine-tune")
store.ingest(PILE, cut="head", length=64, model=BASE)
store.diff(f"{BASE}-Instruct", tokens=12_000, randoms=4)
for name in ("fine-tune", "fine-tune-depths", "fine-tune-tokens", "fine-tune-weights"):
    table(name, store)
store.chart("diff_depths", out=FIGURES / "diff_depths.png")
