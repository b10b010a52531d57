"""V-information (thesis 4.1.1) from histograms of logits.

A probe is fitted where a fifth of the rows are positive, so its logits are no probabilities for
other data. They are rescaled on validation rows (Platt's method), and judged on test rows.
"""

import numpy as np
from scipy.special import expit, xlogy

STEPS = 8
CENTRES = np.arange(-255.5, 256) / STEPS
"""Logits count as the centre of their bin: steps of 1/8, clipped to ±32."""
EDGES = np.concatenate([[-np.inf], np.arange(-255, 256) / STEPS, [np.inf]])

Bins = tuple[np.ndarray, np.ndarray]
"""Positives and negatives, each [probe, bin]."""


def entropies(validation: Bins, test: Bins) -> tuple[np.ndarray, np.ndarray]:
    """The labels' entropy on the test rows, and the calibrated probe's cross-entropy, in nats.

    Their difference is the V-information. It is NaN where either side lacks a class.
    """
    positives, negatives = (counts.sum(axis=1) for counts in test)
    rows = np.maximum(positives + negatives, 1)
    entropy = -(xlogy(positives, positives / rows) + xlogy(negatives, negatives / rows)) / rows
    usable = np.all([counts.any(axis=1) for counts in (*validation, *test)], axis=0)
    cross_entropy = np.full(len(rows), np.nan)
    line = _calibrate(validation[0][usable], validation[1][usable])
    cross_entropy[usable] = _loss(line, test[0][usable], test[1][usable]) / rows[usable]
    return entropy, cross_entropy


def _loss(line: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    z = line[:, :1] * CENTRES + line[:, 1:]
    softplus = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))  # sooner than np.logaddexp
    return ((positives + negatives) * softplus - positives * z).sum(axis=1)


def _calibrate(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Slope and intercept [probe, 2] of least log loss, by damped Newton steps."""
    # Platt's soft targets keep the slope finite when the classes are separated.
    n1, n0 = positives.sum(axis=1, keepdims=True), negatives.sum(axis=1, keepdims=True)
    rows = positives + negatives
    ones = positives * (n1 + 1) / (n1 + 2) + negatives / (n0 + 2)
    zeros = rows - ones
    basis = np.stack([CENTRES, np.ones_like(CENTRES)], axis=1)
    squares = (basis[:, :, None] * basis[:, None, :]).reshape(-1, 4)

    line = np.hstack([np.zeros_like(n1), np.log((n1 + 1) / (n0 + 1))])
    loss = _loss(line, ones, zeros)
    damping = np.ones(len(line))
    active = np.arange(len(line))
    for _ in range(200):
        if not len(active):
            break
        p = expit(line[active] @ basis.T)
        gradient = (rows[active] * p - ones[active]) @ basis
        hessian = ((rows[active] * p * (1 - p)) @ squares).reshape(-1, 2, 2) + 1e-9 * np.eye(2)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        tried = line[active] - damping[active, None] * step
        tried_loss = _loss(tried, ones[active], zeros[active])
        better = tried_loss <= loss[active]
        line[active[better]], loss[active[better]] = tried[better], tried_loss[better]
        damping[active] = np.where(better, np.minimum(1, 2 * damping[active]), damping[active] / 4)
        active = active[(gradient * step).sum(axis=1) > 1e-6]
    return line
