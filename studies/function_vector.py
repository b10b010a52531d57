"""A function vector for antonyms in SmolLM2-135M (Todd et al., 2024)."""

import numpy as np
import polars as pl
from page import open_store, table

MODEL, SHOTS = "HuggingFaceTB/SmolLM2-135M", 6
WORDS = """
    hot cold big small fast slow good bad high low light dark rich poor strong weak early late
    hard soft wet dry full empty open closed happy sad young old long short thick thin true false
    clean dirty wide narrow deep shallow loud quiet sweet sour sharp dull tight loose safe dangerous
    cheap expensive win lose buy sell push pull give take love hate start stop rise fall laugh cry
    day night up down left right north south east west before after inside outside above below
    always never first last more less yes no male female black white friend enemy war peace
    question answer success failure summer winter top bottom front back public private major minor
    positive negative simple complex rough smooth asleep awake alive dead"""
pairs = np.array(WORDS.split()).reshape(-1, 2)
rng = np.random.default_rng(0)
shown, unseen = np.array_split(rng.permutation(pairs), 2)


def prompt(words: np.ndarray, answers: np.ndarray, query: str) -> str:
    return (
        "".join(f"Q: {q}\nA: {a}\n\n" for q, a in zip(words, answers, strict=True))
        + f"Q: {query}\nA:"
    )


few = []
for number, (query, answer) in enumerate(shown):
    words, answers = rng.choice(np.delete(shown, number, 0), SHOTS, replace=False).T
    few.append(
        (prompt(words, answers, query), prompt(words, np.roll(answers, 1), query), f" {answer}")
    )
zero = [
    (prompt([], [], query), f" {answer}", pair[0])
    for pair in unseen
    for query, answer in (pair, pair[::-1])
]

store, task = (
    open_store("function-vector"),
    {"text_column": "prompt", "answer": "answer", "model": MODEL},
)
rows = pl.DataFrame(few, ["prompt", "shuffled", "answer"], orient="row")
store.ingest(rows, counterfactual="shuffled", corpus="few-shot", **task)
rows = pl.DataFrame(zero, ["prompt", "answer", "pair"], orient="row")
store.ingest(rows, group_by="pair", corpus="zero-shot", **task)
store.behaviour(corpus="few-shot")
store.patch(corpus="few-shot", over="heads", at="last", direction="restore")
strongest = "SELECT component FROM patch_effects ORDER BY effect DESC LIMIT 10"
store.mean("antonym", of=strongest, at="last", corpus="few-shot")
depths = [f"vector:antonym@{depth}" for depth in (5, 10, 15, 20, 25)]
store.behaviour(corpus="zero-shot", add=depths, each=True, norms="own", at="last", randoms=20)
print(store.sql(strongest)["component"].to_list())
table("function-vector", store)
