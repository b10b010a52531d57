"""The Muon optimiser."""

from collections.abc import Iterable

import torch


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values pushed to 1 (Jordan et al., 2024), in `dtype`.

    Torch's own Muon always uses bfloat16, which on most CPUs costs more than the rest of the step.
    """

    def __init__(self, matrices: Iterable[torch.Tensor], dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            x = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            tall = x.shape[0] > x.shape[1]
            x = ((x.T if tall else x) / (x.norm() + 1e-12)).to(self.dtype)
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            matrix.mul_(1 - 0.02 * group["lr"]).sub_(x.T if tall else x, alpha=group["lr"])
