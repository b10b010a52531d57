"""LEACE erasers for features and labels (thesis 4.1.1), each checked when it is fitted."""

from collections.abc import Callable

import numpy as np
import torch
from concept_erasure import LeaceEraser, LeaceFitter
from torch import Tensor
from torch.nn.functional import pad

from ingest.model.device import HOST, download, precise_dtype, upload

MAX_GAP = 1e-4
"""The share of the distance between the class means that an eraser may leave."""
BATCH = 8192
WIDEST_FACTORISED, CONJUGATE_STEPS = 1024, 200


class IncompleteErasureError(ArithmeticError):
    pass


def fit_eraser(
    x: np.ndarray, y: np.ndarray, device: torch.device = HOST
) -> tuple[LeaceEraser, float]:
    """The eraser of x [row, width] and y [row], and the share of the means' distance it leaves."""
    rows, labels = torch.tensor(x), torch.tensor(y)
    # LEACE does not depend on the scale of x or y, but the library's tolerance and shrinkage do:
    # with its defaults, a rare feature is silently left in place. So both get unit variance.
    scale = rows.var(dim=0).mean().sqrt().item() or 1.0
    z = labels.double() / labels.double().std()
    eraser = _leace(rows, z[:, None], scale, device)

    # The eraser is affine, so the means of the erased rows are the erased means.
    means = torch.stack([rows[side].mean(dim=0, dtype=torch.float64) for side in (labels, ~labels)])
    before, after = (pair.diff(dim=0).norm().item() for pair in (means, eraser(means)))
    if not after <= MAX_GAP * before:
        raise IncompleteErasureError(
            f"the class means were {before:.3g} apart and stay {after:.3g}"
        )
    return eraser, after / before if before else 0.0


def fit_concept_eraser(
    x: np.ndarray, concept: np.ndarray, device: torch.device = HOST
) -> tuple[LeaceEraser, float]:
    """The eraser of x [row, width] and a concept [row, column], such as one-hot classes.

    Also gives the share of their covariance that it leaves.
    """
    rows, z = torch.tensor(x).double(), torch.tensor(concept).double()
    scale, z = rows.var(dim=0).mean().sqrt().item() or 1.0, (z - z.mean(0)) / z.std(0).clamp(1e-12)
    eraser = _leace(rows, z, scale, device)
    before, after = ((z.T @ part).norm().item() for part in (rows, eraser(rows)))
    if not after <= MAX_GAP * before + 1e-9 * scale * len(x):
        raise IncompleteErasureError(f"a covariance of {before:.3g} only fell to {after:.3g}")
    return eraser, min(1.0, after / before) if before else 0.0


def _leace(rows: Tensor, concept: Tensor, scale: float, device: torch.device) -> LeaceEraser:
    """On the host, after a fit on the device to the rows over `scale`."""
    device = device if precise_dtype(device) == torch.float64 else HOST
    settings = {"dtype": torch.float64, "svd_tol": 1e-6, "constrain_cov_trace": False}
    fitter = LeaceFitter(rows.shape[1], concept.shape[1], device=device, **settings)
    for x, z in zip(rows.split(BATCH), concept.split(BATCH), strict=True):
        fitter.update(upload(x, device).double() / scale, upload(z, device))
    fitted = fitter.eraser if rows.shape[1] <= WIDEST_FACTORISED else _without_factorising(fitter)
    return LeaceEraser(*download([fitted.proj_left, fitted.proj_right, fitter.mean_x * scale]))


def _without_factorising(fitter: LeaceFitter) -> LeaceEraser:
    """The library's eraser, by conjugate gradients, since its own steps are cubic in the width.

    The means are erased exactly after any number of steps. Further ones make the edit smaller.
    """
    sample, cross = fitter.sigma_xx_ / fitter.n, fitter.sigma_xz
    level = sample.diagonal().mean()
    # The library's shrinkage towards a multiple of the identity, after Bodnar et al. (2014).
    spread = sample.norm() ** 2 - len(sample) * level**2
    shrinkage = ((len(sample) * level) ** 2 / fitter.n / spread).nan_to_num(1).clamp(1e-9, 1)
    sigma = (1 - shrinkage) * sample
    sigma.diagonal().add_(shrinkage * level + 1e-300)
    solved, residual, inverse = torch.zeros_like(cross), cross, 1 / sigma.diagonal()[:, None]
    step = inverse * residual
    size = (residual * step).sum(0)
    for _ in range(CONJUGATE_STEPS):
        length = size / ((image := sigma @ step) * step).sum(0).clamp(min=1e-300)
        solved, residual = solved + length * step, residual - length * image
        before, size = size, (residual * inverse * residual).sum(0)
        step = inverse * residual + size / before.clamp(min=1e-300) * step
    solved, cross = download([solved, cross])
    values, vectors = torch.linalg.eigh(solved.T @ cross)
    kept = vectors[:, values > fitter.svd_tol**2] / values[values > fitter.svd_tol**2].sqrt()
    left, right = cross @ kept, (solved @ kept).T
    missing = cross.shape[1] - len(right)
    right = torch.linalg.solve(right @ left, right)
    return LeaceEraser(pad(left, (0, missing)), pad(right, (0, 0, 0, missing)), None)


def in_float32(
    eraser: LeaceEraser, device: torch.device | str = "cpu"
) -> Callable[[Tensor], Tensor]:
    """The eraser as a function that keeps float32 even where matrix products do not."""
    left, right, bias = (t.float().to(device) for t in vars(eraser).values())

    def erased(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return x - (x - bias) @ right.T @ left.T

    return erased
