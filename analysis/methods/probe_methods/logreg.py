"""The thesis's probe (3.2.2): logistic regression with scikit-learn's default penalty, C = 1."""

import torch

from analysis.methods.logistic import MAX_ITERATIONS, fit_logistic
from analysis.methods.probes import Probe, ProbeMethod, TrainingSet


def _fit(rows: TrainingSet) -> Probe:
    x = torch.tensor(rows.x, device=rows.accelerator) if rows.accelerator else rows.x
    w, b, iterations, loss = fit_logistic(x, rows.y)
    return Probe(w, b, iterations, loss, converged=iterations < MAX_ITERATIONS)


LOGREG = ProbeMethod("logreg", _fit)
