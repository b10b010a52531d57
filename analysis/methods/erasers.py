"""LEACE erasers for features and labels (thesis 4.1.1), each checked when it is fitted."""

from collections.abc import Callable

import numpy as np
import torch
from concept_erasure import LeaceEraser, LeaceFitter
from torch import Tensor

MAX_GAP = 1e-4
"""The share of the distance between the class means that an eraser may leave."""
BATCH = 8192


class IncompleteErasureError(ArithmeticError):
    pass


def fit_eraser(x: np.ndarray, y: np.ndarray) -> tuple[LeaceEraser, float]:
    """The eraser of x [row, width] and y [row], and the share of the means' distance it leaves."""
    rows, labels = torch.tensor(x), torch.tensor(y)
    # LEACE does not depend on the scale of x or y, but the library's tolerance and shrinkage do:
    # with its defaults, a rare feature is silently left in place. So both get unit variance.
    scale = rows.var(dim=0).mean().sqrt().item() or 1.0
    z = labels.double() / labels.double().std()
    fitter = LeaceFitter(
        x.shape[1], 1, dtype=torch.float64, svd_tol=1e-6, constrain_cov_trace=False
    )
    for batch, concept in zip(rows.split(BATCH), z.split(BATCH), strict=True):
        fitter.update(batch.double() / scale, concept)
    fitted = fitter.eraser
    eraser = LeaceEraser(fitted.proj_left, fitted.proj_right, fitter.mean_x * scale)

    # The eraser is affine, so the means of the erased rows are the erased means.
    means = torch.stack([rows[side].mean(dim=0, dtype=torch.float64) for side in (labels, ~labels)])
    before, after = (pair.diff(dim=0).norm().item() for pair in (means, eraser(means)))
    if not after <= MAX_GAP * before:
        raise IncompleteErasureError(
            f"the class means were {before:.3g} apart and stay {after:.3g}"
        )
    return eraser, after / before if before else 0.0


def fit_concept_eraser(x: np.ndarray, concept: np.ndarray) -> tuple[LeaceEraser, float]:
    """The eraser of x [row, width] and a concept [row, column], such as one-hot classes.

    Also gives the share of their covariance that it leaves.
    """
    rows, z = torch.tensor(x).double(), torch.tensor(concept).double()
    scale, z = rows.var(dim=0).mean().sqrt().item() or 1.0, (z - z.mean(0)) / z.std(0).clamp(1e-12)
    fitter = LeaceFitter(
        x.shape[1], z.shape[1], dtype=torch.float64, svd_tol=1e-6, constrain_cov_trace=False
    )
    fitted = fitter.update(rows / scale, z).eraser
    eraser = LeaceEraser(fitted.proj_left, fitted.proj_right, fitter.mean_x * scale)
    before, after = ((z.T @ part).norm().item() for part in (rows, eraser(rows)))
    if not after <= MAX_GAP * before + 1e-9 * scale * len(x):
        raise IncompleteErasureError(f"a covariance of {before:.3g} only fell to {after:.3g}")
    return eraser, min(1.0, after / before) if before else 0.0


def in_float32(
    eraser: LeaceEraser, device: torch.device | str = "cpu"
) -> Callable[[Tensor], Tensor]:
    """The eraser as a function that keeps float32 even where matrix products do not."""
    left, right, bias = (t.float().to(device) for t in vars(eraser).values())

    def erased(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return x - (x - bias) @ right.T @ left.T

    return erased


def random_edit(eraser: LeaceEraser, direction: Tensor) -> LeaceEraser:
    """Moves each vector exactly as far as the eraser does, but along `direction`."""
    step = direction.to(eraser.proj_left)[:, None] / direction.norm() * eraser.proj_left.norm()
    return LeaceEraser(step, eraser.proj_right, eraser.bias)


def turned_at_random(eraser: LeaceEraser, rng: np.random.Generator) -> LeaceEraser:
    """As `random_edit`, for an eraser of any rank: it moves as far, within a random subspace."""
    basis = torch.linalg.qr(torch.tensor(rng.standard_normal(eraser.proj_left.shape))).Q
    return LeaceEraser(basis @ torch.linalg.qr(eraser.proj_left).R, eraser.proj_right, eraser.bias)
