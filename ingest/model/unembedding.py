"""The one way from a final residual to logits, for the model's predictions and the lens alike."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ingest.model.family import Config, Family
from ingest.model.products import QuickLinear, linear

LOGITS_AT_A_TIME = 2**20


class Unembedding:
    """The final norm, the unembedding matrix and the family's scaling, always in float32."""

    def __init__(self, bridge: Any, family: Family, config: Config) -> None:
        self.family, self.config = family, config
        self.final_norm = self.family.final_norm(bridge)
        self.matrix = bridge.unembed.original_component
        self.products: AbstractContextManager = nullcontext()
        """Sets the precision of the products with the matrix."""

    def tf32_error(self, final: Tensor) -> float:
        """By how many nats TF32 would move the likeliest tokens of residuals [row, d_model]."""

        def cut(x: Tensor) -> Tensor:
            return (x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)

        logits, x = self(final), self.final_norm(final.float())[..., None]
        likeliest = logits.topk(min(64, logits.shape[1]))
        rows = self.matrix.weight[likeliest.indices]
        moved = likeliest.values + (cut(rows) @ cut(x) - rows @ x)[..., 0]
        return (moved.log_softmax(1) - likeliest.values.log_softmax(1)).abs().max().item()

    def __call__(self, final: Tensor) -> Tensor:
        """[..., d_model] -> [..., vocabulary]"""
        with torch.autocast(final.device.type, enabled=False), QuickLinear(), self.products:
            logits = self.matrix(self.final_norm(final.float()))
        return self.family.scale_logits(logits, self.config)

    def centred(self, final: Tensor, tokens: Tensor) -> Tensor:
        """[..., d_model] -> [..., token]: some tokens' logits, less the vocabulary's mean.

        For the gradient, any soft cap is the constant factor that it is on this input.
        """
        with torch.autocast(final.device.type, enabled=False), self.products:
            normed, weight = self.final_norm(final.float()), self.matrix.weight
            raw = self.matrix(normed.detach())
            logits = self.family.scale_logits(raw, self.config)
            centred = logits.index_select(-1, tokens) - logits.mean(-1, keepdim=True)
            if not normed.requires_grad:
                return centred
            # Autograd would add the mean's tiny terms to one large one, and round them badly.
            factors = (logits / raw).nan_to_num(1)
            mean_row = factors @ weight / len(weight)
            rows = factors.index_select(-1, tokens)[..., None] * weight[tokens]
            moving = (normed - normed.detach())[..., None, :]
            return centred + (moving * (rows - mean_row[..., None, :])).sum(-1)

    def of_tokens(self, final: Tensor, tokens: Tensor) -> Tensor:
        """[..., row, d_model] -> [..., row]: for each row, only the logit of its token [row]."""
        weight, bias = self.matrix.weight[tokens], self.matrix.bias
        logits = (self.final_norm(final.float()) * weight).sum(-1)
        return self.family.scale_logits(
            logits if bias is None else logits + bias[tokens], self.config
        )

    @torch.no_grad()
    def loss_and_entropy(
        self, final: Tensor, targets: Tensor, entropy: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """For each row of [row, d_model]: −log P(its target), and the entropy if it is asked for.

        The logits come a slice of the vocabulary at a time, so that they stay in the CPU's cache.
        """
        weight, bias = self.matrix.weight, self.matrix.bias
        size = max(256, (LOGITS_AT_A_TIME if final.is_cpu else 2**26) // max(1, len(final)))
        target_logits = final.new_zeros(len(final), dtype=torch.float32)
        peaks, masses, moments = [], [], []
        with torch.autocast(final.device.type, enabled=False), self.products:
            x = self.final_norm(final.float())
            for start in range(0, len(weight), size):
                part = slice(start, start + size)
                z = linear(x, weight[part], None if bias is None else bias[part])
                z = self.family.scale_logits(z, self.config)
                inside = targets // size == start // size
                columns = (targets - start).clamp(0, z.shape[1] - 1)
                target_logits = target_logits.where(~inside, z.gather(1, columns[:, None])[:, 0])
                peaks.append(z.amax(1))
                shifted = z.sub_(peaks[-1][:, None])
                odds = shifted.exp() if entropy else shifted.exp_()
                masses.append(odds.sum(1))
                moments += [odds.mul_(shifted).sum(1)] if entropy else []
        highest = torch.stack(peaks).amax(0)
        offsets, mass = torch.stack(peaks) - highest, torch.stack(masses)
        total = (offsets.exp() * mass).sum(0)
        loss = highest - target_logits + total.log()
        if not entropy:
            return loss, None
        expected = (offsets.exp() * (torch.stack(moments) + offsets * mass)).sum(0) / total
        return loss, total.log() - expected
