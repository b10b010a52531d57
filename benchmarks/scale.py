"""Each job on ten times the text, features, latents and runs, and the trigrams of 200M tokens.

The text is synthetic. AXES=features,runs in the environment measures only those axes.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import VOCABULARY, command, require, sized, zipf_ids

import residb
from ingest.model.hub import DEFAULT_MODEL
from ingest.text.vocabulary import Vocabulary
from residb.api import Store

SMALL, LARGEST, LENGTH, BUDGET = (
    sized(2_000_000, 1000),
    sized(200_000_000, 5000),
    sized(500, 50),
    4e9,
)
FIXED, FEATURES, LATENTS, RUNS = sized((500_000, 100, 512, 30), (5000, 1, 10, 1))
"""The tokens on which the other axes grow, and where each of those starts."""
JOBS = {
    "count": ["count"],
    "advantage": ["advantage", "--top", FEATURES],
    "probe": ["probe", "--top", FEATURES, "--depths", 1],
    "addition": ["usage", "addition", "--top", 5, "--depth", 1, "--target", " the"],
}


def small_model(folder: Path) -> Path:
    """With a model this small, the time is that of handling the data, which is what may grow."""
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1}
    config = transformers.GPTNeoXConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **shape)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    return folder


def write_text(path: Path, tokens: int) -> Path:
    texts = Vocabulary(DEFAULT_MODEL).table()["text"]
    words, rng = texts.filter(texts.str.contains("^ [a-z]+$")).to_numpy(), np.random.default_rng(0)
    with path.open("w") as file:
        for _ in range(tokens // LENGTH):
            text = "".join(words[zipf_ids(rng, (1, LENGTH), len(words))[0]])
            print(json.dumps({"text": text}), file=file)
    return path


def compare(name: str, few: tuple, many: tuple, limits: tuple = (12, 1.5)) -> None:
    (time, memory), (more_time, more_memory) = few, many
    print(
        f"{name}: {time:.1f} s and {more_time:.1f} s, {more_time / time:.1f}x (at most "
        f"{limits[0]}x); {memory / 1e9:.2f} GB and {more_memory / 1e9:.2f} GB, "
        f"{more_memory / memory:.2f}x (at most {limits[1]}x)",
        flush=True,
    )


def grow_text(folder: Path) -> None:
    model, measured = small_model(folder / "model"), []
    for tokens in (SMALL, 10 * SMALL):
        jobs = {
            "ingest": ["ingest", write_text(folder / "a.jsonl", tokens), "--model", model]
        } | JOBS
        store = ["--store", folder / str(tokens)]
        measured.append({name: command(*line, *store) for name, line in jobs.items()})
    for name in jobs:
        compare(f"{name} of {SMALL:,} tokens and ten times that", *(m[name] for m in measured))


def grow_signals(folder: Path) -> None:
    """The loss is left out, since its time would all be the unembedding's."""
    model, measured = small_model(folder / "model"), []
    for tokens in (FIXED // 5, 2 * FIXED):
        store = residb.open(folder / str(tokens))
        store.ingest(write_text(folder / "a.jsonl", tokens), model=model)
        jobs = {
            "trace": ["trace", *(f"neuron:1.{unit}" for unit in range(10))],
            "top": ["top", "--site", "mlp"],
            "capture": ["capture", "--depths", 1],
            "explain": ["explain", "neuron:1.0", "neuron:1.1"],
            "ablation": ["usage", "ablation", "neuron:1.0", "--to", 0, "--tokens", tokens // 50],
            "pairs": ["pairs", "--top", tokens // 500, "--references", 8, "--controls", "none"],
        }
        measured.append(
            {name: command(*line, "--store", store.folder.path) for name, line in jobs.items()}
        )
    for name in jobs:
        compare(f"{name} on {FIXED // 5:,} tokens and ten times that", *(m[name] for m in measured))


def small_store(folder: Path) -> Store:
    store = residb.open(folder / "base")
    store.ingest(write_text(folder / "a.jsonl", FIXED), model=small_model(folder / "model"))
    store.count()
    return store


def in_a_copy(store: Store, *line: object) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        return command(*line, "--store", shutil.copytree(store.folder.path, Path(folder, "s")))


def grow_features(folder: Path) -> None:
    """The defined features are the same bigrams, so they have the same positives."""
    store, measured = small_store(folder), []
    for count in (FEATURES, 10 * FEATURES):
        query = f"""SELECT sequence, position, rank AS feature FROM positions
            JOIN bigrams ON (a, b) = (previous, token) WHERE rank <= {count}"""
        store.define(f"top{count}", sql=query)
        top, defined = ["--top", count], ["--feature", f"top{count}"]
        jobs = {
            "probe of bigrams": ["probe", *top, "--depths", 1],
            "probe of defined features": ["probe", *defined, "--depths", 1],
            "addition": [
                "usage",
                "addition",
                *top,
                "--target",
                " the",
                *("--windows", 2, "--depth", 1, "--vectors", "other", "--randoms", 2),
            ],
        }
        measured.append({name: in_a_copy(store, *line) for name, line in jobs.items()})
    for name in jobs:
        compare(f"{name}, {FEATURES} and ten times that", *(m[name] for m in measured))
    bigrams, defined = (measured[1][f"probe of {kind}"] for kind in ("bigrams", "defined features"))
    compare(f"{10 * FEATURES} bigrams and as many defined features", bigrams, defined, (2, 2))


def grow_latents(folder: Path) -> None:
    store, measured = small_store(folder), []
    for latents in (LATENTS, 10 * LATENTS):
        name = store.sae("train", depth=1, latents=latents, sparsity=8, tokens=20_480)["dictionary"]
        measured.append(in_a_copy(store, "sae", "score", "--sae", name[0], "--controls", "none"))
    compare(f"sae score, {LATENTS} latents and ten times that", *measured)


def grow_runs(folder: Path) -> None:
    store, measured = small_store(folder), []
    for runs in (RUNS, 10 * RUNS):
        for number in range(len(store.folder.runs()), runs):
            store.define(f"f{number}", sql=f"SELECT 0 AS sequence, {number} AS position")
        jobs = {"sql": ["sql", "SELECT count(*) FROM defined_positions"], "probe": JOBS["probe"]}
        measured.append({name: in_a_copy(store, *line) for name, line in jobs.items()})
    for name in jobs:
        compare(f"{name} among {RUNS} runs and ten times that", *(m[name] for m in measured))


def count_largest(folder: Path) -> None:
    rng, parts, commonest = np.random.default_rng(0), sized(100, 2), 0
    (source := folder / "ids").mkdir()
    for part in range(parts):
        ids = zipf_ids(rng, (LARGEST // parts // LENGTH, LENGTH), sized(50_000, 200))
        commonest += ((ids[:, :-2] | ids[:, 1:-1] | ids[:, 2:]) == 0).sum()
        column = pl.Series("ids", ids).arr.to_list()
        column.to_frame().write_parquet(source / f"{part:03}.parquet")
    store = residb.open(folder / "largest")
    command("ingest", source, "--tokens-column", "ids", "--store", store.folder.path)
    seconds, memory = command("count", "--store", store.folder.path)
    totals = "count(*), sum(count), max(rank), max(count) FILTER (a + b + c = 0)"
    distinct, *found = store.sql(f"SELECT {totals} FROM stored.trigram_counts").row(0)
    require(found == [LARGEST // LENGTH * (LENGTH - 2), distinct, commonest], f"counts {found}.")
    print(
        f"count of {LARGEST:,} tokens, with {distinct:,} distinct trigrams: {seconds:.0f} s, "
        f"{memory / 1e9:.2f} GB, {memory / BUDGET:.2f} of the budget"
    )


AXES = {
    "signals": grow_signals,
    "features": grow_features,
    "latents": grow_latents,
    "runs": grow_runs,
    "text": grow_text,
    "largest": count_largest,
}

if __name__ == "__main__":
    for axis in os.environ.get("AXES", ",".join(AXES)).split(","):
        with tempfile.TemporaryDirectory() as name:
            AXES[axis](Path(name))
