"""The losses of standard, gated and top-k SAEs, and p-annealing (Karvonen et al., 2024)."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from analysis.methods.sae import Sae, SaeConfig, keep_largest

WARM_UP, ANNEAL_FROM = 0.03, 0.27
"""The paper's schedule, as shares of the steps."""
POWERS = np.linspace(1, 0.2, 10).tolist()
REMEMBERED = 10
"""Batches over which the penalty is matched when p changes."""
DEAD_AFTER = 0.05
"""A top-k latent counts as dead once it has not fired for this share of the steps."""


@dataclass(frozen=True)
class Recipe:
    architecture: str
    latents: int
    sparsity: float
    """λ, or k for top-k."""
    anneal: bool
    seed: int


class Trainer(nn.Module):
    """One SAE in training. It sees x / scale, so that λ and the rate mean the same at any site."""

    scale: Tensor
    step: Tensor
    weight: Tensor
    sums: Tensor
    idle: Tensor

    def __init__(
        self,
        recipe: Recipe,
        width: int,
        steps: int,
        rate: float,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__()
        k = int(recipe.sparsity) if recipe.architecture == "topk" else None
        self.sae = Sae(SaeConfig(recipe.architecture, width, recipe.latents, k))
        self.recipe, self.steps, self.rate = recipe, steps, rate
        changes = np.linspace(ANNEAL_FROM * steps, steps - 1, len(POWERS)).round().astype(int)
        self.changes = changes[1:] if recipe.anneal else changes[:0]
        self.done: int | None = None
        """The host's copy of `step`, which it reads only once."""
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("step", torch.zeros((), dtype=torch.long))
        self.register_buffer("weight", torch.tensor(float(recipe.sparsity)))
        self.register_buffer("sums", torch.zeros(REMEMBERED, 2))
        self.register_buffer("idle", torch.zeros(recipe.latents, dtype=torch.long))
        self.optimiser = torch.optim.Adam(self.to(device).sae.parameters(), fused=True)

    def power(self, step: int) -> float:
        return POWERS[int((self.changes <= step).sum())]

    def update(self, x: Tensor) -> None:
        """One step on a batch [row, width]."""
        step, decoder = self._steps_done(), self.sae.W_dec
        if step == 0:
            self._start(x)
        self.optimiser.zero_grad()
        self.loss(x / self.scale).backward()
        with torch.no_grad():
            assert decoder.grad is not None
            decoder.grad -= (decoder.grad * decoder).sum(1, keepdim=True) * decoder
            warm = min(1, (step + 1) / (WARM_UP * self.steps))
            self.optimiser.param_groups[0]["lr"] = self.rate * warm
            self.optimiser.step()
            decoder.copy_(normalize(decoder))
        self.step += 1
        self.done = step + 1
        if self.power(step + 1) != self.power(step):
            old, new = self.sums.sum(0)
            self.weight *= (old / new).where(new > 0, 1)
            self.sums.zero_()

    def loss(self, x: Tensor) -> Tensor:
        sae = self.sae
        z = sae.project(x)
        f = sae.activate(z)
        error = x - sae.decode(f)
        if self.recipe.architecture == "standard":
            return error.norm(dim=1).mean() + self.penalty(f)
        if self.recipe.architecture == "gated":
            gate = (z + sae.get_parameter("b_gate")).relu()
            through_gate = x - gate @ sae.W_dec.detach() - sae.b_dec.detach()
            return _squared(error) + self.penalty(gate) + _squared(through_gate)
        self.idle.add_(1).mul_(f.sum(0) == 0)
        revived = self._revived(z, self.idle > DEAD_AFTER * self.steps)
        if revived is None:
            return _squared(error)
        return _squared(error) + _squared(error.detach() - revived) / 32

    def penalty(self, f: Tensor) -> Tensor:
        """λ Σ f^p for a row, on average."""
        step = self._steps_done()
        total = _sum_of_powers(f, self.power(step))
        if len(coming := self.changes[self.changes > step]) and coming[0] - step <= REMEMBERED:
            with torch.no_grad():
                following = _sum_of_powers(f, self.power(coming[0]))
                self.sums[step % REMEMBERED] = torch.stack([total, following])
        return self.weight * total / len(f)

    def _steps_done(self) -> int:
        return int(self.step) if self.done is None else self.done

    def _revived(self, z: Tensor, dead: Tensor) -> Tensor | None:
        """What the strongest of the dead latents decode to. It has no gradient if none is dead."""
        bias = self.sae.get_parameter("b_enc")
        decoder = self.sae.W_dec
        k = max(1, self.sae.shape.d_in // 2)
        if not z.is_cpu:  # to list the dead ones, the host would have to wait
            if self._steps_done() + 1 <= DEAD_AFTER * self.steps:
                return None
            return keep_largest((z + bias).where(dead, 0), min(k, len(dead))) @ decoder
        if not len(dead := dead.nonzero()[:, 0]):
            return None
        return keep_largest(z[:, dead] + bias[dead], min(k, len(dead))) @ decoder[dead]

    @torch.no_grad()
    def _start(self, x: Tensor) -> None:
        sae, generator = self.sae, torch.Generator().manual_seed(self.recipe.seed)
        self.scale.copy_(_squared(x - x.mean(0)).sqrt().clamp(min=1e-12))
        sae.b_dec.copy_(x.mean(0) / self.scale)
        sae.W_dec.copy_(normalize(torch.randn(sae.W_dec.shape, generator=generator)))
        # Half of the latents fire at first, so this gives x̂ about the length of x.
        active = sae.shape.k or sae.shape.d_sae / 2
        sae.W_enc.copy_(sae.W_dec.T * min(1, sae.shape.d_in / active))

    @torch.no_grad()
    def result(self) -> Sae:
        """The SAE for unscaled x. Every step is homogeneous in x and the biases together."""
        sae = copy.deepcopy(self.sae).requires_grad_(False)
        for name, parameter in sae.named_parameters():
            parameter.mul_(self.scale if name.startswith("b_") else 1)
        return sae


def _squared(error: Tensor) -> Tensor:
    return error.square().sum(1).mean()


def _sum_of_powers(f: Tensor, p: float) -> Tensor:
    """Zeros stay out of the power, whose gradient is infinite there."""
    if p == 1:
        return f.sum()
    return f[f > 0].pow(p).sum() if f.is_cpu else (f.where(f > 0, 1).pow(p) * (f > 0)).sum()
