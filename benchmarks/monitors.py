"""Five folds of the attention probe against a plain loop, and on texts ten times as long."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from common import overhead, require, save_llama, sized, timed, zipf_ids

import residb
from analysis.labels.cross_validation import cross_validate
from analysis.labels.learned_pooling import AttentionScorer, StoredTokens
from analysis.methods.attention_training import BATCH, DECAY, RATE, steps_for
from analysis.methods.monitors import AttentionProbe
from analysis.samples.labelled.dataset import read_dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.pooling import pooled
from ingest.model.device import find_device
from ingest.text.corpus import find_corpus_and_model

TEXTS, SITE, FLAGGED = sized(2000, 100), "blocks.0.hook_resid_pre", sized(40_000, 200)


def prepared(store: residb.Store, model: str, scale: int) -> tuple:
    """Store the vectors of 15 to 45 tokens, times `scale`. One token gives the class."""
    rng, texts = np.random.default_rng(0), []
    for number in range(TEXTS):
        ids = zipf_ids(rng, (1, scale * rng.integers(*sized((15, 46), (2, 4)))), FLAGGED)[0]
        ids[rng.integers(len(ids))] = FLAGGED + number % 2
        texts.append(ids.tolist())
    rows = pl.DataFrame({"ids": texts, "label": np.arange(TEXTS) % 2})
    store.ingest(rows, tokens_column="ids", model=model, corpus=f"times-{scale}")
    options = LabelOptions("label", corpus=f"times-{scale}")
    corpus, config = find_corpus_and_model(store.folder, options)
    dataset = read_dataset(store.folder, [corpus], options)
    return dataset, [pooled(store.folder, *dataset.read[0], config, [SITE], "attention")]


def ours(dataset, vectors) -> float:
    scorer = AttentionScorer(dataset, 0, StoredTokens(vectors, SITE), find_device(None))
    (made,) = cross_validate(dataset, 0, [dataset.y], scorer, 0.01)
    return made.metrics(dataset.target)["accuracy"].value


def plain(x: list[torch.Tensor], y: torch.Tensor) -> None:
    """Padded batches of vectors that are in memory already, with the steps of one of our fits."""
    probe, device = AttentionProbe(x[0].shape[1]).to(find_device(None)), find_device(None)
    optimiser = torch.optim.AdamW(probe.parameters(), RATE, weight_decay=DECAY)
    for _ in range(steps_for(TEXTS * 16 // 25)):
        chosen = torch.randint(TEXTS, (BATCH,))
        texts = [x[number] for number in chosen]
        padded = torch.nn.utils.rnn.pad_sequence(texts, True).to(device)
        scores = probe(padded, torch.tensor([*map(len, texts)], device=device))
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            scores, y[chosen].to(device)
        ).backward()
        optimiser.step()


with tempfile.TemporaryDirectory() as folder:
    shape = {
        "hidden_size": sized(512, 16),
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 8,
    }
    model, store = save_llama(Path(folder, "model"), **shape), residb.open(Path(folder, "store"))
    short, long = (prepared(store, model, scale) for scale in (1, 10))
    accuracy, seconds = timed(lambda: ours(*short))
    require(accuracy > 0.9, note := f"an accuracy of {accuracy:.2f}")
    tokens = StoredTokens(short[1], SITE)
    x = torch.tensor(tokens.of(np.arange(TEXTS))).split(tokens.lengths.tolist())
    y = torch.tensor(short[0].y).float()
    _, baseline = timed(lambda: [plain(x, y) for _ in range(5)])
    overhead("Five folds", seconds, baseline, 1, note)
    accuracy, longer = timed(lambda: ours(*long))
    overhead("Ten times the length", longer, seconds, 12, f"an accuracy of {accuracy:.2f}")
