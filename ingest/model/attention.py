"""Causal attention over some columns of a text, after the keys and values of earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ingest.model.family import Attention, soft_cap

KeysValues = tuple[Tensor, Tensor]
"""Each [line, key head, column, d_head]. Several query heads may share a key head."""
FEW_KEYS = 2**18
"""So many values of earlier keys are copied sooner than the further steps that would spare that."""


@dataclass(frozen=True)
class Layout:
    """Where the columns of a pass stand in their text, and what each attends to.

    The activations may hold several copies of its lines, one after another.
    """

    steps: Tensor
    """[line or 1, column]: the position that the model gives each."""
    visible: Tensor | None = None
    """[line, column, past + column]. None for a plain sequence from its start."""
    key_steps: Tensor | None = None
    """[line, past + column]"""
    past: int = 0
    """How many earlier columns have keys and values."""
    angles: dict[tuple, tuple[Tensor, Tensor]] = field(default_factory=dict, compare=False)
    """The rotary cosines and sines of its steps, which the blocks of one kind share."""

    def to(self, device: torch.device) -> "Layout":
        visible, key_steps = (
            x if x is None else x.to(device) for x in (self.visible, self.key_steps)
        )
        return Layout(self.steps.to(device), visible, key_steps, self.past)

    def mask(self, window: int | None) -> Tensor | None:
        """`visible`, within a sliding window. None if plain causal attention does the same."""
        if not window or window >= self.past + self.steps.shape[1]:
            return self.visible
        keys = self.steps if self.key_steps is None else self.key_steps
        distance = self.steps[:, :, None] - keys[:, None]
        return (distance < window) & (distance >= 0 if self.visible is None else self.visible)


def for_copies(x: Tensor, lines: int) -> Tensor:
    """Repeat [line, ...] to fit so many lines. A single line is left to broadcast."""
    return x if x.shape[0] in (1, lines) else x.repeat(lines // len(x), *[1] * (x.dim() - 1))


def rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Prepare for `rotate` the angles [batch or 1, position, width] that transformers gives."""
    half = cos.shape[-1] // 2
    return cos[:, None], torch.cat([-sin[..., :half], sin[..., :half]], -1)[:, None]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate the leading coordinates of heads [batch, head, position, d_head] by a `rotation`."""
    if (width := cos.shape[-1]) < x.shape[-1]:
        return torch.cat([rotate(x[..., :width], cos, sin), x[..., width:]], -1)
    return torch.addcmul(x * cos, x.roll(width // 2, -1), sin).to(x.dtype)


def rotate_neighbours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """As `rotate`, where pairs of neighbours turn together, and each angle is given once.

    The coordinates come back in another order, which changes no product of a query with a key.
    """
    width = 2 * cos.shape[-1]
    paired = torch.cat([x[..., 0:width:2], x[..., 1:width:2], x[..., width:]], dim=-1)
    return rotate(paired, *rotation(cos.repeat(1, 1, 2), sin.repeat(1, 1, 2)))


def attend(
    q: Tensor,
    keys_values: KeysValues,
    past: KeysValues | None,
    layout: Layout,
    settings: Attention,
    on_pattern: Callable[[Tensor], Tensor] | None = None,
    on_scores: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """The heads' outputs, in the shape of their queries, [line, head, column, d_head].

    `on_pattern` sees, and may change, the weights [line, column, head, key]. `on_scores` does the
    same for the scores before the softmax, which are −∞ for the keys that a column cannot see.
    """
    (k, v), mask = keys_values, layout.mask(settings.window)
    is_tapped, lines = bool(on_pattern or on_scores), q.shape[0]
    if past and layout.past:
        heads = max(k.shape[1], past[0].shape[1])
        early_k, early_v = (as_heads(part[:, :, : layout.past], heads) for part in past)
        k, v = as_heads(k, heads), as_heads(v, heads)
        is_large = lines > early_k.shape[0] or early_k.numel() > FEW_KEYS
        if is_large and q.shape[2] == 1 and mask is not None and not is_tapped:
            return _attend_one_column(q, k, v, (early_k, early_v), mask, settings)
        k, v = (
            torch.cat([for_copies(early, lines).expand(lines, -1, -1, -1), late], dim=2)
            for early, late in ((early_k, k), (early_v, v))
        )
    groups, mask = q.shape[1] // k.shape[1], None if mask is None else for_copies(mask, lines)
    # On a GPU, the fused kernels sum their gradients in no fixed order.
    if not (settings.cap or is_tapped or (v.requires_grad and not v.is_cpu)):
        seen = None if mask is None else mask[:, None]
        if not q.is_cpu and (seen is not None or v.dtype == torch.float32):
            # For shared keys, a GPU would here take a kernel that holds all the scores at once.
            k, v, groups = as_heads(k, q.shape[1]), as_heads(v, q.shape[1]), 1
        return scaled_dot_product_attention(
            q, k, v, seen, is_causal=seen is None, scale=settings.scale, enable_gqa=groups > 1
        )
    if mask is None:
        mask = q.new_ones(1, q.shape[2], q.shape[2], dtype=torch.bool).tril()
    scores = _scaled(q.unflatten(1, (-1, groups)) @ k[:, :, None].mT, q, settings).flatten(1, 2)
    scores = scores.masked_fill(~mask[:, None], -torch.inf)
    if on_scores:
        scores = on_scores(scores.transpose(1, 2)).transpose(1, 2)
    weights = scores.softmax(-1)
    if on_pattern:
        weights = on_pattern(weights.transpose(1, 2)).transpose(1, 2)
    return (weights.to(v.dtype).unflatten(1, (-1, groups)) @ v[:, :, None]).flatten(1, 2)


def as_heads(x: Tensor, heads: int) -> Tensor:
    """Keys or values [line, key head, ...], repeated so that there are so many heads."""
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], dim=1)


def _attend_one_column(
    q: Tensor, k: Tensor, v: Tensor, past: KeysValues, mask: Tensor, settings: Attention
) -> Tensor:
    """All copies of a line attend to its past in one product, so the past is never repeated."""

    def by_line(x: Tensor) -> Tensor:
        """[copy × line, head, 1, d_head] -> [line, key head, group, copy, d_head]"""
        return x.reshape(-1, len(mask), k.shape[1], x.shape[1] // k.shape[1], x.shape[3]).movedim(
            0, 3
        )

    queries, (keys, values) = by_line(q), past
    earlier = (queries.flatten(2, 3) @ keys.mT).unflatten(2, queries.shape[2:4])
    itself = (queries.float() * by_line(k)).sum(-1, keepdim=True)
    scores = _scaled(torch.cat([earlier, itself], dim=-1), q, settings)
    weights = scores.masked_fill(~mask[:, None, None], -torch.inf).softmax(-1).to(v.dtype)
    mixed = (weights[..., :-1].flatten(2, 3) @ values).view(queries.shape)
    return mixed.addcmul(weights[..., -1:], by_line(v)).movedim(3, 0).reshape(q.shape)


def _scaled(products: Tensor, q: Tensor, settings: Attention) -> Tensor:
    return soft_cap(products.float() * (settings.scale or q.shape[-1] ** -0.5), settings.cap)
