"""What does a retrained probe still find after erasure, and after the next block (4.3, 4.5, 4.6)?

Both models get the same settings, so that what differs is due to the model.
"""

from page import LARGE, SMALL, claim, heads, listed, query, table

BIGRAMS = [(" in", " the"), (" to", " a")]

large, small = heads(LARGE), heads(SMALL)
for store in (large, small):
    store.usage.erasure(bigram=BIGRAMS, depth=4, curve=True, positives=1000, retrain_rows=1000)
    store.usage.recovery(
        top=632, spread=6, depth=3, later=1, positives=300, retrain_rows=500, tokens=40_000
    )
    store.usage.loss(top=4, depths=2, positives=400, retrain_rows=200, tokens=3000)
longer = heads(LARGE, "more-rows")
longer.usage.erasure(bigram=BIGRAMS[0], depth=4, curve=True, positives=1850, retrain_rows=1000)

table("erasure", large, small, longer)
table("recovery", large, small)
table("loss", large, small)
curve = query(longer, "erasure").row(0, named=True)
claim(
    "4.6",
    listed(late := [curve[rows] for rows in ("2,000", "4,000", "8,000")]),
    all(abs(f1 - 0.53) <= 0.1 for f1 in late),
    "Each is within 0.1",
)
after = query(large, "recovery").filter(**{"Read at": "blocks.4.hook_resid_pre"}).row(0)[-2:]
claim(
    "4.3.4",
    listed(f1 := [float(cell.split()[0]) for cell in after]),
    f1[0] > 2 * f1[1],
    "Without attention it is under half",
)
costs = query(large, "loss")
clear = sum(float(cell.split()[0]) > 0 for cell in costs["95% interval of the difference"])
ours = f"{costs['Erased'].min():.2f} to {costs['Erased'].max():.2f}; above a random edit"
claim(
    "4.5",
    f"{ours} for {clear} of {len(costs)}",
    2 * clear > len(costs),
    "Most cost clearly more than a random edit as large",
)
