"""The one way from a final residual to logits, for the model's predictions and the lens alike."""

from typing import Any

import torch
from torch import Tensor

from ingest.model.device import QuickLinear, linear
from ingest.model.family import family_of

CHECK_TOKENS = 2
TOLERANCE = 0.02
"""Nats by which a log-probability may differ from the plain model's."""
LOGITS_AT_A_TIME = 2**20


class Unembedding:
    """The final norm, the unembedding matrix and the family's scaling, always in float32."""

    def __init__(self, bridge: Any) -> None:
        self.config = bridge.original_model.config
        self.family = family_of(self.config.model_type)
        self.final_norm = self.family.final_norm(bridge)
        self.matrix = bridge.unembed.original_component

    def __call__(self, final: Tensor) -> Tensor:
        """[..., d_model] -> [..., vocabulary]"""
        with torch.autocast(final.device.type, enabled=False), QuickLinear():
            logits = self.matrix(self.final_norm(final.float()))
        return self.family.scale_logits(logits, self.config)

    @torch.no_grad()
    def loss_and_entropy(
        self, final: Tensor, targets: Tensor, entropy: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """For each row of [row, d_model]: −log P(its target), and the entropy if it is asked for.

        The logits come a slice of the vocabulary at a time, so that they stay in the CPU's cache.
        """
        weight, bias = self.matrix.weight, self.matrix.bias
        size = max(256, (LOGITS_AT_A_TIME if final.is_cpu else 2**26) // max(1, len(final)))
        own, rows = final.new_zeros(len(final), dtype=torch.float32), torch.arange(len(final))
        peaks, masses, moments = [], [], []
        with torch.autocast(final.device.type, enabled=False):
            x = self.final_norm(final.float())
            for start in range(0, len(weight), size):
                part = slice(start, start + size)
                z = linear(x, weight[part], None if bias is None else bias[part])
                z = self.family.scale_logits(z, self.config)
                inside = targets // size == start // size
                own = own.where(~inside, z[rows, (targets - start).clamp(0, z.shape[1] - 1)])
                peaks.append(z.amax(1))
                shifted = z.sub_(peaks[-1][:, None])
                odds = shifted.exp() if entropy else shifted.exp_()
                masses.append(odds.sum(1))
                moments += [odds.mul_(shifted).sum(1)] if entropy else []
        highest = torch.stack(peaks).amax(0)
        offsets, mass = torch.stack(peaks) - highest, torch.stack(masses)
        total = (offsets.exp() * mass).sum(0)
        loss = highest - own + total.log()
        if not entropy:
            return loss, None
        expected = (offsets.exp() * (torch.stack(moments) + offsets * mass)).sum(0) / total
        return loss, total.log() - expected


@torch.no_grad()
def plain_logits(plain: Any) -> Tensor:
    """What Hugging Face's own model predicts after the first few token ids."""
    return plain(torch.arange(1, CHECK_TOKENS + 1, device=plain.device)[None]).logits


@torch.no_grad()
def checked_unembedding(bridge: Any, expected: Tensor) -> Unembedding | None:
    """The bridge's unembedding, or None if it does not give `plain_logits` of the same model."""
    finals: list[Tensor] = []
    with bridge.blocks[-1].hook_out.register_forward_hook(lambda _m, _i, x: finals.append(x)):
        bridge(torch.arange(1, CHECK_TOKENS + 1, device=expected.device)[None])
    try:
        unembedding = Unembedding(bridge)
        gap = unembedding(finals[0]).log_softmax(-1) - expected.log_softmax(-1)
    except (AttributeError, IndexError, RuntimeError, TypeError):  # its last layers are unusual
        return None
    return None if gap.abs().max() > TOLERANCE else unembedding
