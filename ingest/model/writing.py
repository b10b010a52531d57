"""What a head or an MLP writes to the residual, and what that adds to a logit."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ingest.model.network import Network
from ingest.model.sites import Part, Site


class FrozenNorm:
    """A LayerNorm or RMSNorm as the affine map that it is once its scale is held fixed."""

    @torch.no_grad()
    def __init__(self, norm: Callable[[Tensor], Tensor], width: int, device: torch.device) -> None:
        self.norm = norm
        signs = torch.arange(width, device=device) % 2 * 2.0 - 1
        probe = (signs - signs.mean()) / signs.std(correction=0)
        self.bias, plain, shifted = norm(1e3 * torch.stack([0 * probe, probe, probe + 1])).float()
        self.gain = (plain - self.bias) / probe
        self.centres = ((shifted - plain).norm() < 1e-3 * (plain - self.bias).norm()).float()
        """1 if it first takes away the mean, and otherwise 0."""

    def linear(self, x: Tensor) -> Tensor:
        """Of [..., width], at a scale of 1 and without the bias."""
        return self.gain * self.centred(x)

    def transposed(self, y: Tensor) -> Tensor:
        return self.centred(self.gain * y)

    def scale(self, x: Tensor, output: Tensor | None = None) -> Tensor:
        """[..., 1]: what the norm multiplies `linear(x)` by. Its `output` saves computing that."""
        output = self.norm(x) if output is None else output
        unscaled, normed = self.linear(x), output.float() - self.bias
        size = unscaled.square().sum(-1, keepdim=True).clamp(min=1e-30)
        return (normed * unscaled).sum(-1, keepdim=True) / size

    def centred(self, x: Tensor) -> Tensor:
        """Take away the mean if the norm does. This form has the cheapest backward pass."""
        return x + x.sum(-1, keepdim=True) * (self.centres / -x.shape[-1])


class Writing:
    """The linear maps from a model's parts to its residual, and from there to its logits."""

    def __init__(self, network: Network) -> None:
        self.network, self.width = network, network.checkpoint.d_model
        self._output_norms: dict[tuple[int, str], FrozenNorm] = {}

    @cached_property
    def final_norm(self) -> FrozenNorm:
        return FrozenNorm(self.network.unembedding.final_norm, self.width, self.network.device)

    def output_weights(self, site: Site) -> Tensor:
        """[unit, d_model]: of the projection after a block's heads, or after its neurons."""
        layer = self._output_layer(site)
        return (
            (layer.weight if isinstance(layer, Conv1D) else layer.weight.T)
            .to(self.network.device)
            .float()
        )

    def of_heads(self, site: Site, z: Tensor) -> Tensor:
        """What each head writes, [..., head × d_head] -> [..., head, d_model]."""
        weights = self.output_weights(site).unflatten(0, (self.network.heads, -1))
        written = torch.einsum("...hk,hkd->...hd", z.unflatten(-1, weights.shape[:2]), weights)
        return written * self.output_scale(site, z)[..., None, :]

    def has_output_norm(self, site: Site) -> bool:
        """Whether a norm follows the projection, so that what its units write is no plain sum."""
        return self._output_norm(site) is not None

    def projected_heads(self, site: Site, z: Tensor, heads: Tensor) -> Tensor:
        """[..., chosen head, d_model]: some heads' shares of the projection, before any norm."""
        weights = self.output_weights(site).unflatten(0, (self.network.heads, -1))
        by_head = z.unflatten(-1, weights.shape[:2])[..., heads, :]
        return torch.einsum("...hk,hkd->...hd", by_head, weights[heads]) * self._multiplier

    def through_output_norm(self, site: Site, x: Tensor, shifts: Tensor) -> Tensor:
        """How far each shift [..., shift, d_model] of the projection of x moves the residual."""
        if (norm := self._output_norm(site)) is None:
            return shifts
        bias = self._output_layer(site).bias
        raw = (x @ self.output_weights(site) + (0 if bias is None else bias.to(x.device)))[
            ..., None, :
        ]
        return norm.norm(raw + shifts) - norm.norm(raw)

    def moved(self, site: Site, x: Tensor, edited: Tensor) -> Tensor:
        """[..., d_model]: how far the residual moves if a site's activations x become `edited`."""
        if site.part not in (Part.HEADS, Part.NEURONS):
            return edited - x
        shift = (edited - x) @ self.output_weights(site) * self._multiplier
        return self.through_output_norm(site, x, shift[..., None, :])[..., 0, :]

    def head_differences(self, site: Site, z: Tensor, other: Tensor) -> Tensor:
        """What each head writes from `other`, less what it writes from `z`."""
        if self._output_norm(site) is None:
            return self.of_heads(site, other - z)
        return self.of_heads(site, other) - self.of_heads(site, z)

    def pulled_back(self, site: Site, x: Tensor, toward: Tensor) -> Tensor:
        """A direction [..., d_model] of the residual, as one [..., width] of a site with these
        x."""
        if site.part not in (Part.HEADS, Part.NEURONS):
            return toward
        return (toward * self.output_scale(site, x)) @ self.output_weights(site).T

    def direction(self, site: Site, vector: Tensor) -> Tensor:
        """Where a vector at a site points in the residual, apart from any norm's scale."""
        if site.part not in (Part.HEADS, Part.NEURONS):
            return vector
        norm = self._output_norm(site)
        written = vector @ self.output_weights(site)
        return norm.linear(written) if norm else written * self._multiplier

    def toward_logits(
        self, final: Tensor, tokens: Tensor, origin: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each logit as a direction [row, token, d_model] and a constant [row, token].

        The logits of `tokens` [row, token] are the direction times `final` [row, d_model], plus the
        constant. Any part of the residual adds its own product with the direction. An `origin`
        [d_model] is taken from each row of the unembedding in the directions.
        """
        unembedding, norm = self.network.unembedding, self.final_norm
        rows, bias = unembedding.matrix.weight[tokens].float(), unembedding.matrix.bias
        directions = norm.transposed(rows) * norm.scale(final)[:, None]
        constants = rows @ norm.bias + (0 if bias is None else bias[tokens])
        raw = (directions * final[:, None]).sum(-1) + constants
        raw = raw.where(raw.abs() > 1e-6, 1e-6)
        scaling = unembedding.family.scale_logits(raw, unembedding.config) / raw
        if origin is not None:
            directions = norm.transposed(rows - origin) * norm.scale(final)[:, None]
        return directions * scaling[..., None], constants * scaling

    def toward_centred_logits(self, final: Tensor, tokens: Tensor) -> Tensor:
        """The direction [row, d_model] of each row's token's logit, less the vocabulary's mean.

        The softmax ignores what all logits share, and in some models that is nearly all of a logit.
        """
        return self.toward_logits(final, tokens[:, None], self._mean_row)[0][:, 0]

    @cached_property
    def _mean_row(self) -> Tensor:
        return self.network.unembedding.matrix.weight.detach().mean(0).float()

    @property
    def _multiplier(self) -> float:
        return getattr(self.network.stepper.config, "residual_multiplier", 1.0)

    def _output_layer(self, site: Site) -> Any:
        block = self.network.bridge.blocks[site.block]
        return (block.attn.o if site.part == Part.HEADS else block.mlp.out).original_component

    def _output_norm(self, site: Site) -> FrozenNorm | None:
        block, key = self.network.bridge.blocks[site.block], (site.depth, site.part)
        norm = getattr(block, "ln1_post" if site.part == Part.HEADS else "ln2_post", None)
        if norm is not None and key not in self._output_norms:
            device = self.network.device
            layer = norm.original_component  # on another device, accelerate moves its input there
            self._output_norms[key] = FrozenNorm(lambda x: layer(x).to(device), self.width, device)
        return self._output_norms.get(key)

    def output_scale(self, site: Site, x: Tensor) -> Tensor:
        """[..., d_model or 1]: what multiplies the projection's output before it is added."""
        if (norm := self._output_norm(site)) is None:
            return x.new_full((1,), self._multiplier)
        bias = self._output_layer(site).bias
        return norm.gain * norm.scale(
            x @ self.output_weights(site) + (0 if bias is None else bias.to(x.device))
        )
