"""Does a model have a feature for the bigram itself?"""

from page import FIGURES, LARGE, SMALL, heads, table

small, large = heads(SMALL, "pairs"), heads(LARGE, "pairs")
small.pairs(top=1500, depths=[1, 2, 3, 4])
small.usage.pairs(top=1500, depth=2, windows=6)
large.pairs(top=300, depths=[1, 2, 3])
large.usage.pairs(top=300, depth=2, windows=6)
small.probe(top=1500, depths=2, positives=100, pool_tokens=0, validation_tokens=0, test_tokens=1000)
small.geometry(negatives="matched")

for name in ("size", "use", "correlations", "counts", "layout"):
    table(f"pair-{name}", small, large)
small.chart("pair_variance", out=FIGURES / "pair_variance.png")
