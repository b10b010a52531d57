"""What residb itself costs beside a model as wide as Llama 8B. Its blocks are never run.

The argument is FILE:LABEL, with a label of two classes on about 5,000 texts.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import overhead, require, save_llama, sized, timed
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import residb
from analysis.methods.design import Design
from analysis.methods.penalised import fit_penalised
from analysis.samples.labelled.dataset import read_dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.capture import stored_activations
from ingest.text.corpus import find_corpus
from residb.api import Store

WIDTH, SITE = sized(4096, 16), "blocks.0.hook_resid_pre"
COPIES = 5
"""Of the file, so that a capture has many shards."""
SHAPE = {"hidden_size": WIDTH, "num_hidden_layers": 1, "intermediate_size": 8, "head_dim": 8}


def compare_probes(store: Store, label: str) -> None:
    options = {"depths": 0, "pool": "mean"}
    store.probe_labels(label, method="mean-difference", **options)  # this makes the model's pass
    scores, ours = timed(lambda: store.probe_labels(label, **options))
    dataset = read_dataset(store.folder, [find_corpus(store.folder, None)], LabelOptions(label))
    table = stored_activations(store.folder.current("pooled")[0], SITE)
    x, y = table.take(dataset.rows["sequence"].to_numpy()), dataset.y
    c = fit_penalised(Design(x), y, 2, dataset.held_out(0, np.arange(len(y))))[2]

    def five_fits() -> float:
        right = 0
        for _, train, test in dataset.splits(0):
            scaler = StandardScaler().fit(x[train])
            fit = LogisticRegression(C=c, max_iter=1000).fit(scaler.transform(x[train]), y[train])
            right += (fit.predict(scaler.transform(x[test])) == y[test]).sum()
        return right / len(y)

    (theirs, baseline), mine = timed(five_fits), scores["accuracy"].item()
    require(
        abs(theirs - mine) < sized(0.01, 0.03), f"the accuracy is {mine:.3f} against {theirs:.3f}."
    )
    note = f"{len(y):,} rows at C = {c:g}, with an accuracy of {mine:.3f} against {theirs:.3f}"
    overhead("one depth of probe-labels", ours, baseline, 6, note)


def compare_capture(store: Store, folder: Path) -> None:
    store.capture(depths=0, tokens=100, corpus="long")
    _, ours = timed(lambda: store.capture(depths=0, corpus="long"))
    _, flushing = timed(os.sync)
    table = stored_activations(store.folder.current("capture")[-1], SITE)
    x = table.span(0, table.dataset.count_rows())
    with (folder / "plain").open("wb") as file:
        _, writing = timed(lambda: file.write(x.data))
        _, syncing = timed(lambda: os.fsync(file.fileno()))
    require(x.dtype == np.float16 and x.any(axis=1).all(), "some rows were not stored.")
    note = f"{len(x):,} tokens, or {x.nbytes / 1e9:.2f} GB"
    overhead("capture, both flushed to the disk", ours + flushing, writing + syncing, 1.5, note)
    overhead(
        "capture, neither flushed", ours, writing, 1.5, f"{len(x) / ours:,.0f} tokens a second"
    )


if __name__ == "__main__":
    require(sys.argv[1:], "name a labelled file, as in `make bench LABELS=sst2.csv:target`.")
    path, label = sys.argv[1].rsplit(":", 1)
    with tempfile.TemporaryDirectory() as name:
        heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "tie_word_embeddings": True}
        store, model = (
            residb.open(Path(name, "store")),
            save_llama(Path(name, "wide"), **SHAPE, **heads),
        )
        store.ingest(path, model=model)
        compare_probes(store, label)
        store.ingest(pl.concat([pl.read_csv(path)] * COPIES), model=model, corpus="long")
        os.sync()
        compare_capture(store, Path(name))
