"""Do small SAEs have latents for bigrams, and for which ones first?"""

from page import SMALL, heads, query, table

store = heads(SMALL, "latents")
saes = store.sae.train(depths=1, latents=2048, sparsity=[8, 32], tokens=600_000)
store.advantage(top=300)
store.sae.score(sae=saes["dictionary"], top=300, tokens=150_000)
table("bigram-latents", query(store, "dictionaries"))
table("latent-correlations", store)
