"""Many logistic regressions with C = 1, each on its own rows: a fit to a core, or all on a GPU."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import pad, softplus

from analysis.methods.lbfgs import Lanes, minimise
from analysis.methods.probes import Probe, fit_probe
from analysis.methods.spectrum import Spectrum
from ingest.model.device import precise_dtype, room_for, upload

TOLERANCE, MAX_ITERATIONS = 1e-6, 256
SPECTRUM_ROWS = 8192

Task = tuple[np.ndarray, np.ndarray]
"""The numbers of a fit's rows, and whether each is a positive."""


def fit_probes(
    x: np.ndarray, tasks: Sequence[Task], device: torch.device, scale: float = 1
) -> list[Probe]:
    """The thesis's probe for each task, on `scale` times rows [row, width] of any precision."""
    if device.type != "cpu":
        return fit_side_by_side(x, tasks, device, scale)

    def fit(task: Task) -> Probe:
        rows = torch.from_numpy(x[task[0]]).float().numpy()  # torch converts float16 far sooner
        return fit_probe(rows if scale == 1 else rows * scale, task[1])

    # A fit is too small to share among several cores.
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, threadpool_limits(1):
        return list(pool.map(fit, tasks))


def fit_side_by_side(
    x: np.ndarray, tasks: Sequence[Task], device: torch.device, scale: float = 1
) -> list[Probe]:
    """As many at a time as the device has room for."""
    if any(y.all() or not y.any() for _, y in tasks):
        raise ValueError("A fit needs both positives and negatives.")
    vectors = upload(x, device)
    sample = vectors[:: -(-len(x) // SPECTRUM_ROWS)].float() * scale
    spectrum = Spectrum.of(sample - sample.mean(0))
    size = max(1, room_for(device, 2**24) // (x.shape[1] * max(len(y) for _, y in tasks)))
    parts = (tasks[start : start + size] for start in range(0, len(tasks), size))
    return [probe for part in parts for probe in _fit(vectors, part, spectrum, scale)]


@dataclass
class _Logistic(Lanes):
    """Its points are [lane, 1, width + 1], with the intercept last."""

    spectrum: Spectrum
    z: Tensor
    """[lane, row, width], centred."""
    signs: Tensor
    """[lane, 1, row]: 1 for a positive, −1 for a negative, and 0 for padding."""
    bend: Tensor
    """[lane, 1, 1]: the summed second derivative of the loss."""

    def margins(self, point: Tensor) -> Tensor:
        return (point[..., :-1] @ self.z.mT + point[..., -1:]) * self.signs

    def objective(self, point: Tensor) -> tuple[Tensor, Tensor]:
        w, margins = point[..., :-1], self.margins(point)
        errors = -self.signs * (-margins).sigmoid()
        losses = (softplus(-margins) * self.signs.abs()).sum((1, 2), dtype=precise_dtype(w.device))
        gradient = torch.cat([errors @ self.z + w, errors.sum(-1, keepdim=True)], -1)
        return losses + w.square().sum((1, 2)) / 2, gradient

    def divided(self, gradient: Tensor) -> Tensor:
        slope = self.spectrum.divided(gradient[..., :-1], self.bend, torch.ones_like(self.bend))
        return torch.cat([slope, gradient[..., -1:] / self.bend], -1)


def _fit(vectors: Tensor, tasks: Sequence[Task], spectrum: Spectrum, scale: float) -> list[Probe]:
    rows = np.zeros((len(tasks), max(len(y) for _, y in tasks)), np.int64)
    labels = np.zeros(rows.shape, np.float32)
    for lane, (numbers, y) in enumerate(tasks):
        rows[lane, : len(y)], labels[lane, : len(y)] = numbers, np.where(y, 1, -1)
    z = vectors[upload(rows, vectors.device)].float().mul_(scale)
    signs = upload(labels[:, None], vectors.device)
    counts = signs.abs().sum(-1, keepdim=True)
    z -= (mean := signs.abs() @ z / counts)
    rate = (signs > 0).sum(-1, keepdim=True) / counts
    problem = _Logistic(spectrum, z, signs, counts * rate * (1 - rate))
    # The loss flattens as the classes come apart, so its bend is measured again near the end.
    rough = minimise(problem, pad(rate.logit(), (z.shape[2], 0)), 1e-2, 16)
    p = problem.margins(rough.point).sigmoid()
    problem.bend = (p * (1 - p) * signs.abs()).sum(-1, keepdim=True).clamp(min=1e-6)
    best = minimise(problem, rough.point, TOLERANCE, MAX_ITERATIONS)
    points, means = best.point[:, 0].cpu().numpy(), mean[:, 0].cpu().double().numpy()
    notes = zip(points, means, best.steps.tolist(), best.value.tolist(), strict=True)
    return [
        Probe(
            point[:-1], float(point[-1] - centre @ point[:-1]), steps, loss, steps < MAX_ITERATIONS
        )
        for point, centre, steps, loss in notes
    ]
