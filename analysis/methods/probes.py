"""Logistic probes (thesis 3.2.2), and the search for the negatives that fool them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from analysis.methods.logistic import MAX_ITERATIONS, fit_logistic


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
    return Probe(*fit_logistic(torch.tensor(x, device=accelerator) if accelerator else x, y))


@contextmanager
def many_fits() -> Iterator[Callable]:
    """A `map` with one fit on each core: a fit is too small to share among several."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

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
