"""A k-sparse probe: another method, on the k units that tell most of the label by themselves."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from analysis.methods.probes import Probe, ProbeMethod, TrainingSet, class_means, probe_methods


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
        of_latents = issparse(rows.x)
        merits = mean_differences(rows) if of_latents else explained_shares(rows)
        units = np.argsort(-merits, kind="stable")[:k]
        columns: Any = rows.x[:, units]
        narrow = method.fit(
            replace(
                rows, x=columns.toarray() if of_latents else columns, accelerator=None, prepared={}
            )
        )
        w = np.zeros((rows.x.shape[1], *narrow.w.shape[1:]), np.float32)
        w[units] = narrow.w
        return replace(narrow, w=w, units=units)

    return ProbeMethod(f"{method.name}-k{k}", fit)


def method_named(name: str, k: int | None) -> ProbeMethod:
    """Look up a method, and limit it to `k` units if that is given."""
    return sparse(probe_methods()[name], k) if k else probe_methods()[name]


def mean_differences(rows: TrainingSet) -> np.ndarray:
    """How far apart each latent's class means lie, or its covariance with a number.

    This is how Kantamneni et al. (2025) choose latents. The rows may be a sparse matrix.
    """
    if not rows.classes:
        return np.abs((rows.y - rows.y.mean()) @ rows.x)
    members = [rows.x[rows.y == number] for number in np.unique(rows.y)]
    return np.ptp([part.sum(axis=0, dtype=np.float64) / part.shape[0] for part in members], axis=0)
