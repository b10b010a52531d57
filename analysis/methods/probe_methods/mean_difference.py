"""The difference of class means as a probe, which picks the class whose mean is nearest."""

import numpy as np

from analysis.methods.probes import Probe, ProbeMethod, TrainingSet, class_means


def _fit(rows: TrainingSet) -> Probe:
    x, y = rows.x, rows.y
    centre = x.mean(axis=0, dtype=np.float64)
    if rows.classes == 0:
        w = _along_covariance(x - centre, y - y.mean(), rows.held_out)
        return Probe(w.astype(np.float32), y.mean() - w @ centre)
    means, counts = class_means(x, y, rows.classes)
    if rows.classes == 2:
        w = means[1] - means[0]
        return Probe(w.astype(np.float32), -w @ means.mean(axis=0))
    w = np.where(counts[:, None], means - centre, 0)
    b = -(w * (means + centre)).sum(axis=1) / 2
    return Probe(w.T.astype(np.float32), np.where(counts, b, -1e30))


def _along_covariance(x: np.ndarray, y: np.ndarray, held_out: np.ndarray | None) -> np.ndarray:
    """The covariance of centred rows with a centred number, scaled by least squares along it.

    On the rows that gave a direction, even noise has a slope along it. So the slope is taken on
    the inner folds' held-out rows, and only kept above 0 so that the direction survives.
    """
    direction = y @ x / len(y)
    along = x @ direction
    slope = fitted = along @ y / (along @ along or 1)
    if held_out is not None:
        unseen = [x[rows] @ (y[~rows] @ x[~rows]) / max(1, (~rows).sum()) for rows in held_out]
        along, truth = np.concatenate(unseen), np.concatenate([y[rows] for rows in held_out])
        slope = np.clip(along @ truth / (along @ along or 1), 1e-3 * fitted, fitted)
    return slope * direction


MEAN_DIFFERENCE = ProbeMethod("mean-difference", _fit)
