"""The review's metrics on a small, weak model of chess."""

from page import DATA, STORES, open_store, query, table

store = open_store("chess")
store.ingest(DATA / "games/chess_lichess.pgn.xz", game="chess")
store.train(STORES / "chess-gpt", layers=2, width=64, heads=4, epochs=2, batch=16)
saes = store.sae.train(depths=1, latents=256, sparsity=16, tokens=400_000)
store.sae.score(sae=saes["dictionary"])
table("chess", query(store, "dictionaries"))
