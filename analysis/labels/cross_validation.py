"""Predict each test row from a probe, or from a control, that was fitted without its document."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from scipy.special import log_softmax

from analysis.methods.label_metrics import Dependence, Estimate, class_metrics, number_metrics
from analysis.methods.probes import Fold, ProbeMethod, probe_methods
from analysis.samples.labelled.dataset import Dataset
from analysis.samples.labelled.targets import Target
from ingest.model.device import HOST
from ingest.text.corpus import read_sequences

log = logging.getLogger("residb")

Split = tuple[np.ndarray, np.ndarray]
"""Training rows and test rows."""
Scorer = Callable[[Sequence[Split], np.ndarray], Iterable[np.ndarray]]
"""From the splits and every row's label to the scores of each split's test rows."""
Metrics = dict[str, Estimate]


@dataclass(frozen=True)
class Predictions:
    rows: np.ndarray
    """Indices into the data set."""
    folds: list[int | None]
    sampling: Dependence
    truth: np.ndarray
    scores: np.ndarray
    """[row], or for more than two classes their log-probabilities [row, class]."""
    training_means: np.ndarray | None
    """[row]: the mean label of the rows that its probe was fitted on, under cross-validation."""

    def predicted(self, target: Target) -> np.ndarray:
        if self.scores.ndim == 2:
            return self.scores.argmax(axis=1)
        return (self.scores > 0).astype(np.int64) if target.classes else self.scores

    def metrics(self, target: Target) -> Metrics:
        if target.classes:
            return class_metrics(self.truth, self.predicted(target), self.scores, self.sampling)
        return number_metrics(self.truth, self.scores, self.sampling, self.training_means)


def score_rows(by_control: dict[str, Metrics], sampling: Dependence) -> pl.DataFrame:
    """Rows of `label_scores`. A control's row also has the result's lead over it."""
    rows = []
    for control, metrics in by_control.items():
        for metric, estimate in metrics.items():
            lead = sampling.difference(by_control["none"][metric], estimate)
            numbers = [*estimate, *([np.nan] * 3 if control == "none" else lead)]
            rows.append((control, metric, *(float(x) if np.isfinite(x) else None for x in numbers)))
    columns = ["value", "low", "high", "difference", "difference_low", "difference_high"]
    schema = {"control": str, "metric": str} | dict.fromkeys(columns, float)
    sizes = {"n": len(sampling.clusters), "groups": int(sampling.count)}
    return pl.DataFrame(rows, schema, orient="row").with_columns(**sizes)


def cross_validate(
    dataset: Dataset, seed: int, labels: Sequence[np.ndarray], scorer: Scorer
) -> list[Predictions]:
    """Predictions for each version of the labels, such as the real and the shuffled ones."""
    splits, classes = list(dataset.splits(seed)), len(dataset.target.classes)
    rows, sizes = np.concatenate([test for *_, test in splits]), [len(s[2]) for s in splits]
    fold_numbers = np.repeat(range(len(splits)), sizes)
    shape, dtype = ((len(rows), classes), np.float32) if classes > 2 else (len(rows), np.float64)
    scores = [np.empty(shape, dtype) for _ in labels]
    for whole, y in zip(scores, labels, strict=True):
        for number, part in enumerate(scorer([split[1:] for split in splits], y)):
            whole[fold_numbers == number] = log_softmax(part, axis=1) if classes > 2 else part
    clusters = np.unique(dataset.rows["group"].to_numpy()[rows], return_inverse=True)[1]
    sampling = Dependence(clusters, fold_numbers)
    folds = [splits[number][0] for number in fold_numbers]

    def training_means(y: np.ndarray) -> np.ndarray | None:
        means = np.repeat([y[train].mean() for _, train, _ in splits], sizes)
        return means if len(splits) > 1 else None

    return [
        Predictions(rows, folds, sampling, y[rows], whole, training_means(y))
        for y, whole in zip(labels, scores, strict=True)
    ]


def probe_scorer(
    dataset: Dataset,
    seed: int,
    x: Any,
    method: ProbeMethod,
    usable: np.ndarray | None = None,
    device: torch.device = HOST,
) -> Scorer:
    """With `usable` [row], only those rows are fitted on."""
    fitted = np.flatnonzero(dataset.trainable if usable is None else dataset.trainable & usable)
    rows = dataset.training_set(seed, x, fitted, device)

    def fold(train: np.ndarray) -> Fold:
        inner = dataset.held_out(seed, fitted[used := np.isin(fitted, train)])
        held_out = np.zeros((len(inner), len(fitted)), bool)
        held_out[:, used] = inner
        return Fold(used, held_out)

    def score(splits: Sequence[Split], y: np.ndarray) -> Iterable[np.ndarray]:
        probes = method.fit_each(replace(rows, y=y[fitted]), [fold(train) for train, _ in splits])
        for probe, (_, test) in zip(probes, splits, strict=True):
            if not probe.converged:
                log.warning("A fit stopped at its limit of steps, so its score may be a bit low.")
            yield probe(x[test]) if dataset.target.classes else probe.exactly(x[test])

    return score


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
    classes, size = len(dataset.target.classes), keys.max() + 1

    def score(train: np.ndarray, test: np.ndarray, y: np.ndarray) -> np.ndarray:
        if (shares := dataset.class_shares) is None:
            centre = y[train].mean()
            sums, counts = (np.bincount(keys[train], w, size) for w in (y[train] - centre, None))
            return centre + (sums / np.maximum(counts, 1))[keys[test]]
        table = csr_array((np.ones(len(train)), (keys[train], y[train])), (size, classes))
        table.data += shares[table.indices]  # so that a tie goes to the commoner class
        best = np.where(np.diff(table.indptr), table.argmax(axis=1), shares.argmax())[keys[test]]
        return 2.0 * best - 1 if classes == 2 else np.eye(classes, dtype=np.float32)[best]

    return lambda splits, y: (score(*split, y) for split in splits)


def baseline_metrics(dataset: Dataset, seed: int) -> Metrics:
    """It gives all rows of a fold one score, so it ranks none: AUC is 0.5, and Spearman null."""
    nothing_known = np.arange(len(dataset.rows))
    scorer = commonest_scorer(dataset, nothing_known)
    return cross_validate(dataset, seed, [dataset.y], scorer)[0].metrics(dataset.target)


def token_metrics(dataset: Dataset, seed: int) -> Metrics:
    """What needs no model: a bag of tokens for a document, and its own word for a position."""
    tokens = tokens_of(dataset)
    if dataset.sources[0].of_documents:
        distinct = [np.unique(sequence) for sequence in tokens]
        columns = np.unique(np.concatenate(distinct), return_inverse=True)[1]
        bags = csr_array(
            (np.ones(len(columns), np.float32), columns, np.cumsum([0, *map(len, distinct)]))
        )
        scorer = probe_scorer(dataset, seed, bags, probe_methods()["linear"])
    else:
        at = [ids[position] for ids, position in zip(tokens, dataset.rows["position"], strict=True)]
        words = dataset.rows.get_column("word", default=pl.Series(at))
        scorer = commonest_scorer(dataset, words.rank("dense").to_numpy().astype(np.int64) - 1)
    return cross_validate(dataset, seed, [dataset.y], scorer)[0].metrics(dataset.target)


def tokens_of(dataset: Dataset) -> list[np.ndarray]:
    """The tokens of each row's sequence."""
    tokens = []
    for number, source in enumerate(dataset.sources):
        sequences = dataset.of_source(number)["sequence"]
        by_number = read_sequences(source.corpus, sequences.unique())
        tokens += [by_number[sequence] for sequence in sequences]
    return tokens
