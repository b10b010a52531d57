"""Logistic, multinomial or ridge regression on standardised rows, with a tuned penalty."""

import numpy as np

from analysis.methods.penalised import MAX_ITERATIONS, Design, fit_penalised
from analysis.methods.probes import Probe, ProbeMethod, TrainingSet


def _fit(rows: TrainingSet) -> Probe:
    if rows.held_out is None:
        raise ValueError("The linear method needs inner folds to choose its penalty on.")
    if "design" not in rows.prepared:
        rows.prepared["design"] = Design(rows.x)
    w, b, _, steps = fit_penalised(rows.prepared["design"], rows.y, rows.classes, rows.held_out)
    if rows.prior is not None:
        counts = np.bincount(rows.y, minlength=rows.classes)
        shift = np.log(np.where(counts, rows.prior * len(rows.y) / np.maximum(counts, 1), 1))
        b = b + (np.diff(shift) if rows.classes == 2 else shift)
    if rows.classes <= 2:
        w, b = w[:, 0], b[0]
    return Probe(w, b, steps, converged=steps < MAX_ITERATIONS)


LINEAR = ProbeMethod("linear", _fit)
