"""How many bigrams can be read out, and how their directions lie (thesis, chapter 3)."""

import math

from page import FIGURES, LARGE, PILE, SMALL, claim, heads, listed, open_store, query, table

store = heads(LARGE, "probes")
probed = {"top": 1980, "depths": [1, 2, 5], "model": LARGE}
store.probe(**probed, controls="all")
store.probe(**probed, negatives="mined", controls="additive")
for model in (SMALL, LARGE):
    store.advantage(top=1980, model=model)
store.geometry(model=LARGE)
table("superposition", rows := query(store, "superposition"))
table("probe-controls", store)
table("dimensionality", correlations := query(store, "dimensionality"))
store.chart("rank_performance", out=FIGURES / "rank_performance.png")
f1 = rows.filter(Negatives="matched")["F1 at rank d+1"][:2]
claim("3.2.3", listed(f1), f1[0] < 0.9 <= f1[1], "Under 0.9 at depth 1, and not at 2")
unweighted = correlations.filter(Against="unweighted", Estimate="normalised").row(0)[2:]
claim(
    "3.3.8",
    listed(unweighted),
    0.11 <= min(unweighted) <= max(unweighted) <= 0.39,
    "Each is within 0.1 of the range",
)

laws = store.sql("FROM power_law WHERE ngram <> 'trigram' ORDER BY ngram DESC")
fit = math.floor(100 * laws["r2"].min()) / 100
claim("2.2.2", f"Exponents {listed(laws['alpha'])}, r² ≥ {fit}", fit > 0.9, "r² is over 0.9")
mean, chance, similar, sharing = query(store, "cosines").row(0)
tail = f"{similar:.0%} of the tail is similar, and {sharing:.1%} shares a token"
claim(
    "3.3.1",
    f"Mean {mean:.3f}; {tail}",
    abs(mean) < 0.1 and similar > 10 * chance,
    "The mean is within 0.1 of 0, and the tail is similar 10 times as often as all pairs",
)
half = store.sql("""FROM dimensionality_stability WHERE negatives = 'matched'
    QUALIFY abs(size / max(size) OVER (PARTITION BY site) - 0.5 / 0.75) < 0.05""")["spearman"]
claim("3.3.2", f"{half.min():.3f} to {half.max():.3f}", half.min() > 0.98, "Each is over 0.98")
followed = store.sql(
    "SELECT count(DISTINCT (a, b)) FROM consequents WHERE model = ?", [LARGE]
).item()
claim("4.2.1", f"{followed:,}", abs(followed / 1423 - 1) < 0.1, "It is within 10%")

whole = open_store("whole-70m")
whole.ingest(PILE, model=SMALL)
whole.probe(supported=True, depths=1, negatives="mined")
table("supported", query(whole, "superposition")["Negatives", "d′", "d′/d"])

case = heads(LARGE, "case")
settings = {"bigram": (" to", " a"), "depths": 1, "validation_tokens": 0}
for negatives in ("matched", "half-adversarial"):
    case.probe(**settings, context="window", pool_tokens=0, negatives=negatives)
case.probe(**settings, negatives="mined")
table("case", scores := query(case, "case"))
areas = scores.filter(Context="window")["AUC-PR"]
claim("3.2.4", listed(areas, ".3f"), areas[1] > areas[0] + 0.5, "It rises by 0.5")
