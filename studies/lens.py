"""Does switching a bigram on make early predictions those of its positives (thesis 4.4)?"""

from page import LARGE, SMALL, claim, heads, latest, listed, query, table

large, small = heads(LARGE), heads(SMALL)
for store in (large, small):
    sizes = {"heldout": 10, "pool_tokens": 0, "validation_tokens": 0, "test_tokens": 2000}
    store.probe(top=49, depths=2, context="window", positives=100, **sizes)
    lens = {"later": 1, "lens_tokens": 16_000, "lens_steps": 120}
    for level in ["max"] if store is large else ["max", "mean"]:
        store.usage.lens(
            top=49, depth=2, windows=20, level=level, probes=latest(store, "probe"), **lens
        )

table("lens", large, small)
early = query(large, "lens").filter(Level="max")[:2]
claim("4.4.3: share", listed(shares := early["Ratios above 0"]), shares.min() > 0.5)
claim("4.4.3: median", listed(medians := early["Median ratio"]), medians.min() > 0.5)
