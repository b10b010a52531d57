"""`behaviour` against batched Hugging Face that runs each answer whole, and its growth."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import command, padded, report, require, sized, timed

import residb
from ingest.model.hub import DEFAULT_MODEL

COLUMNS = {"text_column": "prompt", "answer": "answer", "foil": "foil"}


def plain_margins(model: torch.nn.Module, rows: pl.DataFrame) -> np.ndarray:
    """Each prompt runs once with its answer and once with its foil, in batches by length."""
    items = [
        (prompt + answer, len(prompt))
        for prompt, answers, foils in rows["prompt", "answers", "foils"].rows()
        for (answer,) in (answers, foils)
    ]
    order = iter(sorted(range(len(items)), key=lambda n: len(items[n][0]), reverse=True))
    logprobs = np.zeros(len(items))
    for batch in padded([np.array(tokens) for tokens, _ in items]):
        for logits, n in zip(model(batch, use_cache=False).logits, order, strict=False):
            tokens, start = items[n]
            read = logits[start - 1 : len(tokens) - 1].log_softmax(-1)
            logprobs[n] = read[range(len(read)), tokens[start:]].sum()
    return logprobs[::2] - logprobs[1::2]


def compare_speed(folder: Path, rows: pl.DataFrame) -> None:
    store = residb.open(folder / "speed")
    store.ingest(rows.head(2), corpus="warm", **COLUMNS)
    store.behaviour(corpus="warm")
    store.ingest(rows, corpus="task", **COLUMNS)
    _, ours = timed(lambda: store.behaviour(corpus="task"))
    model = transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype="float32")
    prompts, found = (
        store.sql(f"FROM {view} WHERE corpus = 'task' ORDER BY document")
        for view in ("task_prompts", "behaviour_scores")
    )
    expected, baseline = timed(lambda: plain_margins(model.eval(), prompts))
    gaps = np.abs(expected - found["margin"].to_numpy())
    note = f"the margins differ by {gaps.mean():.1g} on average and {gaps.max():.1g} at most"
    # On this model, Hugging Face's own float32 margins lie up to 0.02 to either side of float64's.
    require(gaps.mean() < 0.005 and gaps.max() < 0.04, note)
    report("behaviour", ours, baseline, 2, note)


def compare_growth(folder: Path, rows: pl.DataFrame) -> None:
    measured = []
    for copies in sized((1, 10), (1, 1)):
        numbered = pl.concat(
            rows.with_columns(prompt=f"{n}. " + pl.col("prompt")) for n in range(copies)
        )
        residb.open(path := folder / f"copies-{len(measured)}").ingest(numbered, **COLUMNS)
        measured.append(command("behaviour", "--store", path))
    time, memory = np.divide(measured[1], measured[0])
    verdict = "met" if time <= 12 and memory <= 1.5 else "NOT MET"
    print(
        f"behaviour, ten times the prompts: {time:.2f}x the time and {memory:.2f}x the memory "
        f"(targets 12x and 1.5x: {verdict})"
    )


if __name__ == "__main__":
    require(sys.argv[1:], "name a CSV file with the columns prompt, answer and foil.")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        compare_speed(Path(scratch), task := pl.read_csv(sys.argv[1]))
        compare_growth(Path(scratch), task)
