"""Does switching a bigram on make early predictions those of its positives (thesis 4.4)?

The thesis's set-up runs on both models. Then, in a quicker one, one setting changes at a time.
"""

import polars as pl
from page import LARGE, SMALL, claim, claim_near, heads, latest, listed, query, table

from residb import Store

PROBE = {"top": 100, "depths": 2, "context": "window", "positives": 800, "heldout": 10}
UNSCORED = {"pool_tokens": 0, "validation_tokens": 0, "test_tokens": 2000}
LENS = {"top": 100, "depth": 2, "windows": 20, "later": 2, "lens_steps": 120}
QUICK_PROBE, QUICK_LENS = {"positives": 100}, {"windows": 6}
CHANGES = {
    "nothing": ({}, {}),
    "the positives' mean, not their maximum": ({}, {"level": "mean"}),
    "800 training positives": ({"positives": 800}, {}),
    "the logit lens": ({}, {"lens_steps": 0}),
    "probes on whole documents": ({"context": "document"}, {}),
    "half-adversarial negatives": ({"negatives": "half-adversarial"}, {}),
}


def follow(store: Store, probe: dict, lens: dict) -> str:
    store.probe(**PROBE | UNSCORED | probe)
    store.usage.lens(probes=latest(store, "probe"), **LENS | lens)
    return latest(store, "lens")


large, small = heads(LARGE), heads(SMALL)
summaries = [query(store, "lens", follow(store, {}, {})) for store in (large, small)]
table("lens", *summaries)
early = summaries[0][:3]
claim_near("4.4.3: share", early["Ratios above 0"], (0.82, 0.91, 0.96))
intervals = [map(float, cell.split(" to ")) for cell in early["95% interval"]]
inside = [low <= own <= high for own, (low, high) in zip((0.7, 0.75, 0.84), intervals, strict=True)]
claim("4.4.3: median", listed(early["Median ratio"]), all(inside), "Each lies in our 95% interval")

rows = [
    query(large, "lens-changes", follow(large, QUICK_PROBE | probe, QUICK_LENS | lens), change=name)
    for name, (probe, lens) in CHANGES.items()
]
table("lens-changes", pl.concat(rows))
