"""Does adding a bigram's direction promote the token that follows it (thesis 4.2)?"""

from page import LARGE, PILE, SMALL, claim_near, heads, latest, open_store, query, table

small = heads(SMALL, "addition")
small.usage.addition(top=93, depth=2, windows=100)

large = open_store("addition-410m")
large.ingest(PILE, cut="head", model=LARGE, max_documents=1000)
large.probe(top=93, depths=2, validation_tokens=0, pool_tokens=20_000)
large.usage.addition(
    top=93, depth=2, norms=12.75, windows=20, randoms=2, probes=latest(large, "probe")
)

table("addition", small, large)
shares = query(large, "addition").filter(Vector="logreg").row(0)[3:6:2]
claim_near("4.2.4", shares, (0.94, 0.85))
