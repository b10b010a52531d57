"""The thesis's probe (3.2.2): logistic regression with scikit-learn's default penalty, C = 1."""

import numpy as np

from analysis.methods.logistic import MAX_ITERATIONS, fit_logistic
from analysis.methods.logistic_lanes import fit_side_by_side
from analysis.methods.probes import Probe, ProbeMethod, TrainingSet


def _fit(rows: TrainingSet) -> Probe:
    if rows.accelerator:
        return fit_side_by_side(rows.x, [(np.arange(len(rows.y)), rows.y)], rows.accelerator)[0]
    w, b, iterations, loss = fit_logistic(rows.x, rows.y)
    return Probe(w, b, iterations, loss, converged=iterations < MAX_ITERATIONS)


LOGREG = ProbeMethod("logreg", _fit)
