"""The difference of class means as a probe, which picks the class whose mean is nearest."""

import numpy as np

from analysis.methods.probes import Probe, ProbeMethod, TrainingSet, class_means


def _fit(rows: TrainingSet) -> Probe:
    x, y = rows.x, rows.y
    centre = x.mean(axis=0, dtype=np.float64)
    if rows.classes == 0:  # the direction of the covariance, scaled by least squares along it
        direction = (y - y.mean()) @ (x - centre)
        along = (x - centre) @ direction
        w = direction * (along @ y) / (along @ along or 1)
        return Probe(w.astype(np.float32), y.mean() - w @ centre)
    means, counts = class_means(x, y, rows.classes)
    if rows.classes == 2:
        w = means[1] - means[0]
        return Probe(w.astype(np.float32), -w @ means.mean(axis=0))
    w = np.where(counts[:, None], means - centre, 0)
    b = -(w * (means + centre)).sum(axis=1) / 2
    return Probe(w.T.astype(np.float32), np.where(counts, b, -1e30))


MEAN_DIFFERENCE = ProbeMethod("mean-difference", _fit)
