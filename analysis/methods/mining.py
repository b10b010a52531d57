"""Find the negatives that fool each probe most, in a stream of rows."""

import numpy as np
import torch
from torch import Tensor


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
