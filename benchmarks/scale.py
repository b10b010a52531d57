"""Each job on ten times the text, and the trigrams of 200M tokens. The text is synthetic."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import command, require, zipf_ids

import residb
from ingest.checkpoint import DEFAULT_MODEL
from ingest.vocabulary import Vocabulary

SMALL, LARGEST, LENGTH, BUDGET = 2_000_000, 200_000_000, 500, 4e9
JOBS = {
    "count": ["count"],
    "advantage": ["advantage", "--top", 100],
    "probe": ["probe", "--top", 100, "--depths", 1],
    "addition": ["usage", "addition", "--top", 5, "--depth", 1, "--target", " the"],
}


def small_model(folder: Path) -> Path:
    """With a model this small, the time is that of handling the data, which is what may grow."""
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1}
    config = transformers.GPTNeoXConfig(vocab_size=50_304, num_hidden_layers=2, **shape)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    return folder


def grow_tenfold(folder: Path) -> None:
    texts = Vocabulary(DEFAULT_MODEL).table()["text"]
    words, rng = texts.filter(texts.str.contains("^ [a-z]+$")).to_numpy(), np.random.default_rng(0)
    model, measured = small_model(folder / "model"), []
    for tokens in (SMALL, 10 * SMALL):
        with (source := folder / f"{tokens}.jsonl").open("w") as file:
            for _ in range(tokens // LENGTH):
                text = "".join(words[zipf_ids(rng, (1, LENGTH), len(words))[0]])
                print(json.dumps({"text": text}), file=file)
        jobs = {"ingest": ["ingest", source, "--model", model]} | JOBS
        store = ["--store", folder / str(tokens)]
        measured.append({name: command(*line, *store) for name, line in jobs.items()})
    for name in jobs:
        (time, memory), (more_time, more_memory) = (sizes[name] for sizes in measured)
        print(
            f"{name} of {SMALL:,} tokens and ten times that: {time:.0f} s and {more_time:.0f} s, "
            f"{more_time / time:.1f}x (at most 12x); {memory / 1e9:.2f} GB and "
            f"{more_memory / 1e9:.2f} GB, {more_memory / memory:.2f}x (at most 1.5x)"
        )


def count_largest(folder: Path) -> None:
    rng, parts, commonest = np.random.default_rng(0), 100, 0
    (source := folder / "ids").mkdir()
    for part in range(parts):
        ids = zipf_ids(rng, (LARGEST // parts // LENGTH, LENGTH), 50_000)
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        grow_tenfold(Path(name))
        count_largest(Path(name))
