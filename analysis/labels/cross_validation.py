"""Predict each test row from a probe, or from a control, that was fitted without its document."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import log_softmax

from analysis.labels.dataset import Dataset
from analysis.labels.targets import Target
from analysis.methods.label_metrics import class_metrics, number_metrics
from analysis.methods.probes import ProbeMethod, TrainingSet, probe_methods
from ingest.text.corpus import read_sequences

log = logging.getLogger("residb")

Scorer = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]
"""From training and test rows to the test rows' scores, for each version of the labels."""


@dataclass(frozen=True)
class Predictions:
    rows: np.ndarray
    """Indices into the data set."""
    folds: list[int | None]
    truth: np.ndarray
    scores: np.ndarray
    """[row], or [row, class] for more than two classes."""

    def predicted(self, target: Target) -> np.ndarray:
        if self.scores.ndim == 2:
            return self.scores.argmax(axis=1)
        return (self.scores > 0).astype(np.int64) if target.classes else self.scores

    @property
    def comparable_scores(self) -> np.ndarray:
        """Several classes' scores as log-probabilities, so that rows can be ranked by them."""
        return log_softmax(self.scores, axis=1) if self.scores.ndim == 2 else self.scores

    def metrics(self, dataset: Dataset) -> pl.DataFrame:
        clusters = np.unique(dataset.rows["group"].to_numpy()[self.rows], return_inverse=True)[1]
        predicted = self.predicted(dataset.target)
        if dataset.target.classes:
            found = class_metrics(self.truth, predicted, self.comparable_scores, clusters)
        else:
            found = number_metrics(self.truth, predicted, clusters)
        rows = [
            (name, *(float(x) if np.isfinite(x) else None for x in own))
            for name, own in found.items()
        ]
        schema = {"metric": str, "value": float, "low": float, "high": float}
        return pl.DataFrame(rows, schema, orient="row").with_columns(n=len(self.rows))


def cross_validate(
    dataset: Dataset, seed: int, labels: Sequence[np.ndarray], scorer: Scorer
) -> list[Predictions]:
    """Predictions for each version of the labels, such as the real and the shuffled ones."""
    splits = list(dataset.splits(seed))
    scores = zip(*(scorer(train, test) for _, train, test in splits), strict=True)
    rows = np.concatenate([test for *_, test in splits])
    folds = [fold for fold, _, test in splits for _ in test]
    pairs = zip(labels, scores, strict=True)
    return [Predictions(rows, folds, y[rows], np.concatenate(own, dtype=float)) for y, own in pairs]


def probe_scorer(
    dataset: Dataset, seed: int, labels: Sequence[np.ndarray], x: Any, method: ProbeMethod
) -> Scorer:
    def score(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
        rows = training_set(dataset, seed, x, train)
        probes = [method.fit(replace(rows, y=y[train])) for y in labels]
        if not all(probe.converged for probe in probes):
            log.warning("A fit stopped at its limit of steps, so its score may be a little low.")
        return [probe(x[test]) for probe in probes]

    return score


def training_set(dataset: Dataset, seed: int, x: Any, train: np.ndarray) -> TrainingSet:
    classes, held_out = len(dataset.target.classes), dataset.held_out(seed, train)
    return TrainingSet(x[train], dataset.y[train], classes=classes, held_out=held_out)


def shuffled_labels(dataset: Dataset, seed: int) -> np.ndarray:
    """The labels permuted, among the training rows and among any separate test rows."""
    y, rng = dataset.y.copy(), np.random.default_rng(seed)
    for side in (dataset.trainable, ~dataset.trainable):
        y[side] = rng.permutation(y[side])
    return y


def commonest_scorer(dataset: Dataset, keys: np.ndarray) -> Scorer:
    """Predicts the commonest training class, or the mean, of the rows that share a row's key.

    A key that training lacks gets that of all rows. Scores are 1 for the class predicted.
    """
    y, classes, size = dataset.y, len(dataset.target.classes), keys.max() + 1

    def score(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
        if not classes:
            sums, counts = (np.bincount(keys[train], w, size) for w in (y[train], None))
            return [np.where(counts, sums / np.maximum(counts, 1), y[train].mean())[keys[test]]]
        table = np.bincount(keys[train] * classes + y[train], None, size * classes).reshape(
            size, -1
        )
        best = (table + table.sum(axis=0) / (len(train) + 1)).argmax(axis=1)[keys[test]]
        return [2.0 * best - 1 if classes == 2 else np.eye(classes)[best]]

    return score


def baseline_metrics(dataset: Dataset, seed: int) -> pl.DataFrame:
    """It gives all rows of a fold one score, so it ranks none: AUC is 0.5, and Spearman null."""
    scorer = commonest_scorer(dataset, np.zeros(len(dataset.rows), dtype=np.int64))
    metrics = cross_validate(dataset, seed, [dataset.y], scorer)[0].metrics(dataset)
    metric, numbers = pl.col("metric"), pl.col("value", "low", "high")
    ranks_none = pl.when(metric == "auc_roc").then(numbers * 0 + 0.5).when(metric != "spearman")
    return metrics.with_columns(ranks_none.then(numbers))


def token_metrics(dataset: Dataset, seed: int) -> pl.DataFrame:
    """What needs no model: a bag of tokens for a document, and its own word for a position."""
    tokens = tokens_of(dataset)
    if dataset.sources[0].of_documents:
        distinct = [np.unique(own) for own in tokens]
        columns = np.unique(np.concatenate(distinct), return_inverse=True)[1]
        bags = csr_array(
            (np.ones(len(columns), np.float32), columns, np.cumsum([0, *map(len, distinct)]))
        )
        scorer = probe_scorer(dataset, seed, [dataset.y], bags, probe_methods()["linear"])
    else:
        at = [own[position] for own, position in zip(tokens, dataset.rows["position"], strict=True)]
        words = dataset.rows.get_column("word", default=pl.Series(at))
        scorer = commonest_scorer(dataset, words.rank("dense").to_numpy().astype(np.int64) - 1)
    return cross_validate(dataset, seed, [dataset.y], scorer)[0].metrics(dataset)


def tokens_of(dataset: Dataset) -> list[np.ndarray]:
    """The tokens of each row's sequence."""
    tokens = []
    for number, source in enumerate(dataset.sources):
        sequences = dataset.of_source(number)["sequence"]
        found = read_sequences(source.corpus, sequences.unique())
        tokens += [found[sequence] for sequence in sequences]
    return tokens
