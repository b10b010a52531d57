"""Logistic, multinomial or ridge regression on standardised rows, with a tuned penalty."""

from analysis.methods.penalised import MAX_ITERATIONS, Design, fit_penalised
from analysis.methods.probes import Probe, ProbeMethod, TrainingSet


def _fit(rows: TrainingSet) -> Probe:
    if rows.held_out is None:
        raise ValueError("The linear method needs inner folds to choose its penalty on.")
    if "design" not in rows.prepared:
        rows.prepared["design"] = Design(rows.x)
    w, b, _, steps = fit_penalised(rows.prepared["design"], rows.y, rows.classes, rows.held_out)
    if rows.classes <= 2:
        w, b = w[:, 0], b[0]
    return Probe(w, b, steps, converged=steps < MAX_ITERATIONS)


LINEAR = ProbeMethod("linear", _fit)
