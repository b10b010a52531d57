"""The rows of a regression on their device, shared by all the fits to parts of them."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from analysis.methods.spectrum import Spectrum
from ingest.model.device import HOST, upload
from ingest.model.products import linear


class Design:
    """Rows [row, width]. Dense ones are centred and scaled, and sparse ones stay on the host."""

    def __init__(self, x: Any, device: torch.device | None = None) -> None:
        self.is_sparse, (self.rows, self.width) = issparse(x), x.shape
        self.device = HOST if self.is_sparse else device or HOST
        self._standards: dict[bytes, tuple[Tensor, Tensor]] = {}
        if self.is_sparse:
            self.z, self.mean, self.scale = x, np.zeros(self.width), np.ones(self.width)
            squares = np.asarray(x.power(2).sum(axis=0), np.float32).ravel()
            self.spectrum = Spectrum(None, torch.tensor(squares / self.rows))
            return
        rows = upload(torch.from_numpy(np.require(x, np.float32, ["C", "W"])), self.device)
        z = rows - (mean := rows.mean(0))
        spread = (z.square().mean(0)).sqrt()
        # A column that varies only by rounding is constant, and gets no weight.
        scale = spread.where(spread > 1e-5 * mean.abs(), torch.inf)
        self.z, self._offset = z.div_(scale), mean / scale
        self.mean, self.scale = torch.stack([mean, scale]).cpu().double().numpy()
        self.spectrum = Spectrum.of(self.z)

    def standardising(self, used: np.ndarray) -> tuple[Tensor, Tensor]:
        """What to take from each column, and then to multiply it by, to standardise these rows."""
        if self.is_sparse:
            return torch.zeros(self.width), torch.ones(self.width)
        if (key := used.tobytes()) not in self._standards:
            z = self.z[upload(np.flatnonzero(used), self.device)]
            spread = z.sub_(mean := z.mean(0)).square_().mean(0).sqrt()
            varies = spread > 1e-5 * ((mean + self._offset).abs() + mean.abs())
            self._standards[key] = mean, (1 / spread).where(varies, 0)
        return self._standards[key]

    def scores(self, w: Tensor) -> Tensor:
        """[..., width] -> [..., row]"""
        if self.is_sparse:
            return (
                torch.from_numpy(self.z @ w.flatten(0, 1).numpy().T)
                .T.contiguous()
                .unflatten(0, w.shape[:2])
            )
        return linear(w, self.z)

    def summed(self, weights: Tensor) -> Tensor:
        """[..., row] -> [..., width]: weighted sums of the rows."""
        if self.is_sparse:
            return torch.from_numpy(weights.flatten(0, 1).numpy() @ self.z).unflatten(
                0, weights.shape[:2]
            )
        return weights @ self.z
