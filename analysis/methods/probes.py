"""Logistic probes (thesis 3.2.2), and the search for the negatives that fool them."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

MAX_ITERATIONS = 300
TOLERANCE = 1e-5
"""A tenth of scikit-learn's default, which leaves an easy feature's direction unsettled."""


@dataclass(frozen=True)
class Probe:
    """Says that the feature is present where `x @ w + b > 0`."""

    w: np.ndarray
    b: float
    iterations: int
    loss: float
    """The objective at the fit: summed log loss plus |w|² / 2."""

    @property
    def converged(self) -> bool:
        return self.iterations < MAX_ITERATIONS

    def rounding(self, x: np.ndarray) -> float:
        """How much the order of summing can move a logit. Large terms may cancel in it."""
        return float(np.finfo(np.float32).eps * (np.abs(x) @ np.abs(self.w)).max(initial=0))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.w + np.float32(self.b)


def fit_probe(x: np.ndarray, y: np.ndarray, accelerator: torch.device | None = None) -> Probe:
    """Minimise scikit-learn's default objective (L2, C = 1) on x [row, width] and y [row]."""
    # The intercept is not penalised, so centring leaves the optimum where it is. It removes the
    # large shared mean of residuals, which otherwise makes L-BFGS slow and stops it early.
    mean = x.mean(axis=0)
    centred = x - mean
    w, b, iterations = (
        _in_torch(centred, y, accelerator) if accelerator else _in_sklearn(centred, y)
    )
    margins = np.where(y, 1.0, -1.0) * (centred @ w + b)
    loss = np.logaddexp(0, -margins).sum() + w @ w / 2
    return Probe(w, b - float(mean @ w), iterations, float(loss))


def _in_sklearn(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, int]:
    with config_context(assume_finite=True, skip_parameter_validation=True):
        fitted = LogisticRegression(max_iter=MAX_ITERATIONS, tol=TOLERANCE).fit(x, y)
    return fitted.coef_[0].astype(np.float32), float(fitted.intercept_[0]), int(fitted.n_iter_[0])


def _in_torch(x: np.ndarray, y: np.ndarray, device: torch.device) -> tuple[np.ndarray, float, int]:
    rows, labels = (torch.tensor(part, dtype=torch.float32, device=device) for part in (x, y))
    w, b = (torch.zeros(n, device=device, requires_grad=True) for n in (x.shape[1], 1))
    limits = {"max_iter": MAX_ITERATIONS, "max_eval": 20 * MAX_ITERATIONS, "history_size": 10}
    solver = torch.optim.LBFGS(
        [w, b], tolerance_grad=TOLERANCE, line_search_fn="strong_wolfe", **limits
    )

    def objective() -> Tensor:
        solver.zero_grad()
        loss = binary_cross_entropy_with_logits(rows @ w + b, labels) + w @ w / (2 * len(y))
        loss.backward()
        return loss.detach()

    solver.step(objective)
    return w.detach().cpu().numpy(), b.item(), solver.state[w]["n_iter"]


def quiet_fits() -> warnings.catch_warnings:
    """`Probe.converged` says what scikit-learn would warn of."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


@contextmanager
def many_fits() -> Iterator[Callable]:
    """A `map` with one fit on each core: a fit is too small to share among several."""
    with quiet_fits(), ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def fit_each(job: Callable, items: Iterable) -> list:
            with threadpool_limits(1):
                return list(pool.map(job, items))

        yield fit_each


class HardestNegatives:
    """Keeps, for each probe, the `k` negatives with the highest logits in a stream of rows."""

    def __init__(self, probes: int, k: int, device: torch.device) -> None:
        self.k = k
        self.logits = torch.empty(probes, 0, device=device)
        self.rows = torch.empty(probes, 0, dtype=torch.long, device=device)

    def update(self, logits: Tensor, first_row: int, positives: tuple[Tensor, Tensor]) -> None:
        """Take in, and overwrite, logits [probe, row], given the indices of the positives."""
        logits[positives] = -torch.inf
        best, columns = logits.topk(min(self.k, logits.shape[1]), sorted=False)
        best = torch.cat([self.logits, best], dim=1)
        self.logits, kept = best.topk(min(self.k, best.shape[1]), sorted=False)
        self.rows = torch.cat([self.rows, columns + first_row], dim=1).gather(1, kept)

    def result(self) -> list[np.ndarray]:
        pairs = zip(self.rows.cpu(), self.logits.cpu(), strict=True)
        return [rows[logits.isfinite()].numpy() for rows, logits in pairs]
