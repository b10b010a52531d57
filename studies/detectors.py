"""How many of the most active neurons and SAE latents are mere token or bigram detectors?"""

import torch
import transformers
from page import PILE, SMALL, STORES, open_store, query, table

MOST_ACTIVE = """SELECT signal FROM unit_statistics
    QUALIFY row_number() OVER (PARTITION BY site, dictionary ORDER BY mean DESC) <= 50 ORDER BY 1"""

if not (untrained := STORES / "random-70m").exists():
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(SMALL)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(untrained)
    transformers.AutoTokenizer.from_pretrained(SMALL).save_pretrained(untrained)

rows = []
for weights, model in {"trained": SMALL, "random": untrained}.items():
    store = open_store(f"detectors-{weights}")
    store.ingest(PILE, cut="head", length=200, model=model)
    for depth in (1, 3, 5):
        store.sae.train(depths=depth, latents=1024, sparsity=16, tokens=130_000, batch=256)
    saes = store.sql("SELECT dictionary FROM dictionaries")["dictionary"]
    store.top(sites="mlp", sae=saes, split="train", tokens=20_000)
    store.explain(*store.sql(MOST_ACTIVE)["signal"], tokens=400_000)
    rows.append(query(store, "detectors", weights=weights))
table(
    "detectors",
    rows[0].vstack(rows[1]).sort("Units", "Depth", "Weights", descending=[True, False, True]),
)
