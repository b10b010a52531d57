"""Predict each test row from a probe, or from a control, that was fitted without its document."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from scipy.special import log_softmax

from analysis.labels.calibration import Scorer, Split, calibrated
from analysis.methods.alarms import METRICS, Standing, unpaired_difference
from analysis.methods.label_metrics import Dependence, Estimate, class_metrics, number_metrics
from analysis.methods.probes import Fold, ProbeMethod, probe_methods
from analysis.samples.labelled.dataset import Dataset
from analysis.samples.labelled.targets import Target
from ingest.model.device import HOST
from ingest.text.corpus import read_sequences

log = logging.getLogger("residb")

Metrics = dict[str, Estimate]
CURVE_RATES = [step * 10.0**-power for power in (4, 3, 2, 1) for step in (1, 1.5, 2, 3, 5, 7)]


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
    standing: Standing | None = None
    """Of two classes, where each row stands among the negatives that set its threshold."""
    rate: float = 0

    def predicted(self, target: Target) -> np.ndarray:
        if self.scores.ndim == 2:
            return self.scores.argmax(axis=1)
        return (self.scores > 0).astype(np.int64) if target.classes else self.scores

    def metrics(self, target: Target) -> Metrics:
        if target.classes:
            metrics = class_metrics(self.truth, self.predicted(target), self.scores, self.sampling)
            if self.standing:
                metrics |= self.standing.metrics(self.truth, self.sampling, self.rate)
            return metrics
        return number_metrics(self.truth, self.scores, self.sampling, self.training_means)

    def curve(self) -> list[tuple[float, float, float]]:
        """List the false alarms and the recall at each of many rates that can be asked for."""
        if not self.standing or len(np.unique(self.truth)) < 2:
            return []
        flags = {r: self.standing.flagged(r) for r in CURVE_RATES if self.standing.can_flag(r)}
        return [(r, *(flags[r][self.truth == side].mean() for side in (0, 1))) for r in flags]  # type: ignore[misc]


def score_rows(by_control: dict[str, Metrics], sampling: Dependence) -> pl.DataFrame:
    """Rows of `label_scores`. A control's row also has the result's lead over it."""
    rows = []
    for control, metrics in by_control.items():
        for metric, estimate in metrics.items():
            subtract = unpaired_difference if metric in METRICS else sampling.difference
            has_lead = control != "none" and metric != "false_alarms"
            lead = subtract(by_control["none"][metric], estimate) if has_lead else [np.nan] * 3
            numbers = [*estimate, *lead]
            rows.append((control, metric, *(float(x) if np.isfinite(x) else None for x in numbers)))
    columns = ["value", "low", "high", "difference", "difference_low", "difference_high"]
    schema = {"control": str, "metric": str} | dict.fromkeys(columns, float)
    sizes = {"n": len(sampling.clusters), "groups": int(sampling.count)}
    return pl.DataFrame(rows, schema, orient="row").with_columns(**sizes)


def cross_validate(
    dataset: Dataset, seed: int, labels: Sequence[np.ndarray], scorer: Scorer, rate: float
) -> list[Predictions]:
    """Predictions for each version of the labels, such as the real and the shuffled ones.

    Of two classes, rows are also flagged at this `rate` of false alarms.
    """
    splits, classes = list(dataset.splits(seed)), len(dataset.target.classes)
    rows, sizes = np.concatenate([test for *_, test in splits]), [len(s[2]) for s in splits]
    fold_numbers = np.repeat(range(len(splits)), sizes)
    shape, dtype = ((len(rows), classes), np.float32) if classes > 2 else (len(rows), np.float64)
    scores = [np.empty(shape, dtype) for _ in labels]
    standings: list[Standing | None] = [None] * len(labels)
    for version, (whole, y) in enumerate(zip(scores, labels, strict=True)):
        pairs = [split[1:] for split in splits]
        if classes == 2:
            found = calibrated(dataset, seed, pairs, y, scorer, rate)
            standings[version] = Standing.joined([part.standing for part in found])
        parts = (part.scores for part in found) if classes == 2 else scorer(pairs, y)
        for number, part in enumerate(parts):
            whole[fold_numbers == number] = log_softmax(part, axis=1) if classes > 2 else part
    clusters = np.unique(dataset.rows["group"].to_numpy()[rows], return_inverse=True)[1]
    sampling = Dependence(clusters, fold_numbers)
    folds = [splits[number][0] for number in fold_numbers]

    def training_means(y: np.ndarray) -> np.ndarray | None:
        means = np.repeat([y[train].mean() for _, train, _ in splits], sizes)
        return means if len(splits) > 1 else None

    return [
        Predictions(rows, folds, sampling, y[rows], whole, training_means(y), standing, rate)
        for y, whole, standing in zip(labels, scores, standings, strict=True)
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

    def score(splits: Sequence[Split], y: np.ndarray, alike: bool = False) -> Iterable[np.ndarray]:
        labelled, folds = replace(rows, y=y[fitted]), [fold(train) for train, _ in splits]
        probes = method.fit_each(labelled, folds[:1] if alike else folds)
        if alike and folds[1:]:
            (first,) = probes
            probes = [first, *method.fit_each(replace(labelled, setting=first.setting), folds[1:])]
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

    return lambda splits, y, **_: (score(train, test, y) for train, test in splits)


def baseline_scorer(dataset: Dataset, _seed: int) -> Scorer:
    """It gives all rows of a fold one score, so it ranks none: AUC is 0.5, and Spearman null."""
    return commonest_scorer(dataset, np.arange(len(dataset.groups)))


def length_scorer(dataset: Dataset, seed: int) -> Scorer:
    """A linear probe of a text's length, of its logarithm, and of the square of that."""
    lengths = np.array([*map(len, tokens_of(dataset))], np.float32)
    x = np.stack([lengths, np.log(lengths), np.log(lengths) ** 2], 1)
    return probe_scorer(dataset, seed, x, probe_methods()["linear"])


def token_scorer(dataset: Dataset, seed: int) -> Scorer:
    """What needs no model: a bag of tokens for a document, and its own word for a position."""
    tokens = tokens_of(dataset)
    if dataset.sources[0].of_documents:
        distinct = [np.unique(sequence) for sequence in tokens]
        columns = np.unique(np.concatenate(distinct), return_inverse=True)[1]
        bags = csr_array(
            (np.ones(len(columns), np.float32), columns, np.cumsum([0, *map(len, distinct)]))
        )
        return probe_scorer(dataset, seed, bags, probe_methods()["linear"])
    at = [ids[position] for ids, position in zip(tokens, dataset.rows["position"], strict=True)]
    words = dataset.rows.get_column("word", default=pl.Series(at))
    return commonest_scorer(dataset, words.rank("dense").to_numpy().astype(np.int64) - 1)


MODEL_FREE = {"baseline": baseline_scorer, "length": length_scorer, "tokens": token_scorer}


def tokens_of(dataset: Dataset) -> list[np.ndarray]:
    """The tokens of each row's sequence, and of each document of the calibration."""
    tokens = []
    for source, rows in dataset.read:
        sequences = rows["sequence"]
        by_number = read_sequences(source.corpus, sequences.unique())
        tokens += [by_number[sequence] for sequence in sequences]
    return tokens
