"""The leading eigenvectors of some rows' Gram matrix, as an estimate of a regression's Hessian."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ingest.model.device import upload

RANK = 512
"""Up to this width the eigenvectors are exact. Beyond it, so many are found by random sketching."""


@dataclass(frozen=True)
class Spectrum:
    basis: Tensor | None
    """[width, rank]. None stands for the coordinates' own axes."""
    values: Tensor
    """[rank], for one row."""
    rest: Tensor | None = None
    """The mean of the other eigenvalues, if there are any."""

    @classmethod
    def of(cls, z: Tensor) -> "Spectrum":
        """Of centred rows [row, width]. The work grows with the width, and not with its cube."""
        sketch, width = None, z.shape[1]
        if width > RANK:
            random = torch.randn(len(z), RANK, generator=torch.Generator().manual_seed(0))
            spanned = z.T @ upload(random, z.device)
            sketch = torch.linalg.qr(spanned.cpu() if z.is_mps else spanned).Q.to(z.device)
        narrow = z if sketch is None else z @ sketch
        values, vectors = torch.linalg.eigh((narrow.T @ narrow / len(z)).cpu())
        values, vectors = upload(values.clamp(min=0), z.device), upload(vectors, z.device)
        if sketch is None:
            return cls(vectors, values)
        left = (z.norm() ** 2 / len(z) - values.sum()).clamp(min=0)
        return cls(sketch @ vectors, values, left / (width - RANK))

    def divided(self, gradient: Tensor, bend: Tensor, penalty: Tensor) -> Tensor:
        """[..., width], times the inverse of `bend` × the Gram matrix + `penalty` × the
        identity."""
        inverse = 1 / (bend * self.values + penalty)
        if self.basis is None:
            return gradient * inverse
        if self.rest is None:
            return (gradient @ self.basis * inverse) @ self.basis.T
        elsewhere = 1 / (bend * self.rest + penalty)
        return (gradient @ self.basis * (inverse - elsewhere)) @ self.basis.T + gradient * elsewhere
