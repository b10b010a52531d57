"""The one way from a final residual to logits, for the model's predictions and the lens alike."""

from typing import Any

import torch
from torch import Tensor

from ingest.model.device import QuickLinear
from ingest.model.family import family_of

CHECK_TOKENS = 2
TOLERANCE = 0.02
"""Nats by which a log-probability may differ from the plain model's."""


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
