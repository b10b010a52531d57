"""`probe-labels` at all depths with the default controls, against a careful script.

The script makes one batched pass with Hugging Face, and then fits scikit-learn on the same folds,
with the same search for the penalty. Each argument is FILE:LABEL. DEPTHS=3 in the environment fits
the script at only those depths, and scales that time up to all.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import command, report, require, sized, timed
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import residb
from analysis.labels.cross_validation import shuffled_labels, tokens_of
from analysis.methods.penalised import C_GRID
from analysis.samples.labelled.dataset import Dataset, read_dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.model.hub import DEFAULT_MODEL
from ingest.text.corpus import find_corpus

BATCH = 64


@torch.no_grad()
def hidden_states(dataset: Dataset) -> np.ndarray:
    """[depth, row, width], from batches of sequences of similar length."""
    model = transformers.AutoModel.from_pretrained(DEFAULT_MODEL, dtype=torch.float32).eval()
    model.final_layer_norm = torch.nn.Identity()
    rows = dataset.rows.with_row_index().with_columns(tokens=pl.Series(tokens_of(dataset)))
    texts = rows.group_by("sequence").agg("index", "position", pl.first("tokens"))
    x = torch.empty(model.config.num_hidden_layers + 1, len(rows), model.config.hidden_size)
    for batch in texts.sort(pl.col("tokens").list.len(), "sequence").iter_slices(BATCH):
        ids = torch.nn.utils.rnn.pad_sequence([t.to_torch().long() for t in batch["tokens"]], True)
        states = torch.stack(model(ids, output_hidden_states=True, use_cache=False).hidden_states)
        at = batch.with_row_index("line").explode("index", "position")
        x[:, at["index"].to_list()] = states[:, at["line"].to_list(), at["position"].to_list()]
    return x.numpy()


def cross_validated(dataset: Dataset, x: np.ndarray, y: np.ndarray) -> float:
    classes, predicted = range(len(dataset.target.classes)), np.empty_like(y)

    def new(c: float) -> LogisticRegression | Ridge:
        return LogisticRegression(C=c, max_iter=300, warm_start=True) if classes else Ridge(1 / c)

    def loss(model: LogisticRegression | Ridge, z: np.ndarray, truth: np.ndarray) -> float:
        if classes:
            return metrics.log_loss(truth, model.predict_proba(z), labels=classes, normalize=False)
        return np.square(truth - model.predict(z)).sum()

    for _, train, test in dataset.splits(0):
        scaler, inner, tried = StandardScaler().fit(x[train]), dataset.held_out(0, train), {}
        z, own, models = scaler.transform(x[train]), y[train], [new(1) for _ in inner]
        for c in C_GRID:
            tried[c] = 0
            for model, rows in zip(models, inner, strict=True):
                model.set_params(**new(c).get_params()).fit(z[~rows], own[~rows])
                tried[c] += loss(model, z[rows], own[rows])
            if tried[c] > min(tried.values()):
                break
        best = new(min(tried, key=tried.get)).fit(z, own)
        predicted[test] = best.predict(scaler.transform(x[test]))
    return (metrics.accuracy_score if classes else metrics.r2_score)(y, predicted)


def compare(path: str, label: str, folder: str) -> None:
    store = residb.open(folder)
    store.ingest(path)
    _, ours = timed(lambda: store.probe_labels(label))
    dataset = read_dataset(store.folder, [find_corpus(store.folder, None)], LabelOptions(label))
    x, passing = timed(lambda: hidden_states(dataset))
    depths = [int(depth) for depth in os.environ.get("DEPTHS", "").split(",") if depth] or range(
        len(x)
    )
    main = "control = 'none' AND metric IN ('accuracy', 'r2')"
    query = f"SELECT depth, value FROM label_scores WHERE {main}"
    scores, fitting, gap = dict(store.sql(query).rows()), 0.0, 0.0
    for depth in depths:
        both = (dataset.y, shuffled_labels(dataset, 0))
        (score, _), seconds = timed(
            lambda d=depth, b=both: [cross_validated(dataset, x[d], y) for y in b]
        )
        fitting, gap = (
            fitting + seconds * len(x) / len(depths),
            max(gap, abs(score - scores[depth])),
        )
    require(gap < sized(0.01, 0.03), f"a score differs by {gap:.3f}.")
    own_pass = store.folder.current("pooled")[0].facts["seconds"]
    note = f"passes {own_pass:.0f} s and {passing:.0f} s; scores at most {gap:.4f} apart"
    report(f"{Path(path).name}, {label}", ours, passing + fitting, 3, note)


def memory_by_depths(path: str, label: str) -> None:
    """With the method that needs least memory itself, so that any growth with the depths shows."""
    peaks = []
    for depths in ("6", "all"):
        with tempfile.TemporaryDirectory() as folder:
            residb.open(folder).ingest(path)
            line = ("probe-labels", label, "--depths", depths, "--method", "mean-difference")
            peaks.append(command(*line, "--store", folder)[1] / 1e9)
    print(f"{Path(path).name}: {peaks[0]:.2f} GB for one depth, and {peaks[1]:.2f} GB for all")


if __name__ == "__main__":
    require(sys.argv[1:], "name labelled files, as in `make bench LABELS=sst2.csv:target`.")
    warnings.simplefilter("ignore", ConvergenceWarning)
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as name:
            compare(*argument.rsplit(":", 1), name)
    memory_by_depths(*sys.argv[-1].rsplit(":", 1))
