"""Train a top-k transcoder with a skip connection (Paulo et al., 2025)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from analysis.methods.sae import Sae, SaeConfig
from analysis.methods.sae_training import WARM_UP, Recipe


class TranscoderTrainer(nn.Module):
    """One transcoder in training.

    It sees its input and its target less their means and at unit variance, so that the rate means
    the same in every block. The rate rises briefly, and then falls linearly to 0.
    """

    means: Tensor
    scales: Tensor
    step: Tensor

    def __init__(
        self,
        recipe: Recipe,
        width: int,
        steps: int,
        rate: float,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__()
        self.k, self.steps, self.rate = int(recipe.sparsity), steps, rate
        generator = torch.Generator().manual_seed(recipe.seed)
        rows = normalize(torch.randn(recipe.latents, width, generator=generator))
        self.encoder, self.decoder = nn.Parameter(rows), nn.Parameter(torch.zeros_like(rows))
        self.encoder_bias = nn.Parameter(torch.zeros(recipe.latents))
        self.skip = nn.Parameter(torch.zeros(width, width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("means", torch.zeros(2, width))
        self.register_buffer("scales", torch.ones(2))
        self.register_buffer("step", torch.zeros((), dtype=torch.long))
        self.done: int | None = None
        """The host's copy of `step`, which it reads only once."""
        self.optimiser = torch.optim.Adam(self.to(device).parameters(), fused=True)

    def update(self, x: Tensor, y: Tensor) -> None:
        """One step on a batch of an MLP's inputs and outputs, each [row, width]."""
        step, pair = int(self.step) if self.done is None else self.done, torch.stack([x, y])
        if step == 0:
            self.means.copy_(pair.mean(1))
            self.scales.copy_(pair.var(1).sum(1).sqrt().clamp(min=1e-12))
        x, y = (pair - self.means[:, None]) / self.scales[:, None, None]
        values, latents = _Largest.apply(x, self.encoder, self.encoder_bias, self.k)
        decoded = embedding_bag(latents, self.decoder, mode="sum", per_sample_weights=values.relu())
        error = decoded + torch.addmm(self.bias, x, self.skip.T) - y
        self.optimiser.zero_grad()
        error.square().sum(1).mean().backward()
        share = min((step + 1) / (WARM_UP * self.steps), 1 - step / self.steps)
        self.optimiser.param_groups[0]["lr"] = self.rate * share
        self.optimiser.step()
        self.step += 1
        self.done = step + 1

    @torch.no_grad()
    def result(self) -> Sae:
        """The transcoder for inputs and outputs as the model has them."""
        (x_mean, y_mean), (x_scale, y_scale) = self.means, self.scales
        latents, width = self.encoder.shape
        shape = SaeConfig("topk", width, latents, self.k, False, transcodes=True, has_skip=True)
        encoder, skip = self.encoder.T * y_scale / x_scale, self.skip * y_scale / x_scale
        tensors = {
            "W_enc": encoder,
            "b_enc": self.encoder_bias * y_scale - x_mean @ encoder,
            "W_dec": self.decoder,
            "W_skip": skip,
            "b_dec": self.bias * y_scale + y_mean - skip @ x_mean,
        }
        sae = Sae(shape).to(encoder.device)
        sae.load_state_dict(tensors)
        return sae.requires_grad_(False)


class _Largest(torch.autograd.Function):
    """The k largest of x·weightᵀ + bias in each row. Only they cost anything on the way back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
        values, latents = torch.addmm(bias, x, weight.T).topk(k, sorted=False)
        ctx.save_for_backward(x, latents)
        ctx.count = len(weight)
        return values, latents

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple:
        x, latents = ctx.saved_tensors
        ordered, order = latents.flatten().sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(ctx.count, device=x.device))
        # Each latent's bag has the rows in which it fired. The column of ones gives the bias.
        inputs = torch.cat([x, x.new_ones(len(x), 1)], 1)
        rows, weights = order // latents.shape[1], gradient.flatten()[order]
        sums = embedding_bag(rows, inputs, starts, mode="sum", per_sample_weights=weights)
        return None, sums[:, :-1], sums[:, -1], None
