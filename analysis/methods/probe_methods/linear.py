"""Logistic, multinomial or ridge regression on standardised rows, with a tuned penalty."""

from collections.abc import Sequence

import numpy as np

from analysis.methods.design import Design
from analysis.methods.lbfgs import MAX_ITERATIONS
from analysis.methods.penalised import fit_folds
from analysis.methods.probes import Fold, Probe, ProbeMethod, TrainingSet


def _fit(rows: TrainingSet) -> Probe:
    if rows.held_out is None:
        raise ValueError("The linear method needs inner folds to choose its penalty on.")
    return _fit_folds(rows, [Fold(np.ones(len(rows.y), bool), rows.held_out)])[0]


def _fit_folds(rows: TrainingSet, folds: Sequence[Fold]) -> list[Probe]:
    if "design" not in rows.prepared:
        rows.prepared["design"] = Design(rows.x, rows.accelerator)
    fits, probes = fit_folds(rows.prepared["design"], rows.y, rows.classes, folds, rows.setting), []
    for (w, b, c, steps), fold in zip(fits, folds, strict=True):
        if rows.prior is not None:
            counts = np.bincount(rows.y[fold.used], minlength=rows.classes)
            shift = np.log(np.where(counts, rows.prior * counts.sum() / np.maximum(counts, 1), 1))
            b = b + (np.diff(shift) if rows.classes == 2 else shift)
        if rows.classes <= 2:
            w, b = w[:, 0], b[0]
        probes.append(Probe(w, b, steps, converged=steps < MAX_ITERATIONS, setting=c))
    return probes


LINEAR = ProbeMethod("linear", _fit, _fit_folds)
