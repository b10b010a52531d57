"""A k-sparse probe: another method, on the k units that tell most of the label by themselves."""

from dataclasses import replace

import numpy as np

from analysis.methods.probes import Probe, ProbeMethod, TrainingSet, class_means


def explained_shares(rows: TrainingSet) -> np.ndarray:
    """The share of each unit's variance that the label explains. It ranks as ANOVA's F does."""
    mean = rows.x.mean(axis=0, dtype=np.float64)
    x = rows.x - mean
    if rows.classes:
        means, counts = class_means(x, rows.y, rows.classes)
        between = counts @ means**2
    else:
        y = rows.y - rows.y.mean()
        between = (y @ x) ** 2 / (y @ y or 1)
    total = np.einsum("ij,ij->j", x, x)
    varies = total > len(x) * (1e-5 * mean) ** 2  # by more than rounding
    return np.where(varies, between / np.where(varies, total, 1), 0)


def sparse(method: ProbeMethod, k: int) -> ProbeMethod:
    def fit(rows: TrainingSet) -> Probe:
        units = np.argsort(-explained_shares(rows), kind="stable")[:k]
        narrow = method.fit(replace(rows, x=rows.x[:, units], prepared={}))
        w = np.zeros((rows.x.shape[1], *narrow.w.shape[1:]), np.float32)
        w[units] = narrow.w
        return replace(narrow, w=w, units=units)

    return ProbeMethod(f"{method.name}-k{k}", fit)
