"""Causal attention over a sequence, or over alternatives for the position after one."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ingest.model.family import Attention, soft_cap

KeysValues = tuple[Tensor, Tensor]
"""Each [batch, key head, position, d_head]. Several query heads may share a key head."""


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate the leading coordinates of heads [batch, head, position, d_head].

    `cos` and `sin` are [1, position, width], with two equal halves, as transformers gives them.
    """
    half = cos.shape[-1] // 2
    cos, sin = cos[:, None, :, :half], sin[:, None, :, :half]
    first, second = x[..., :half], x[..., half : 2 * half]
    rotated = x.clone()
    rotated[..., :half] = torch.addcmul(first * cos, second, sin, value=-1)
    rotated[..., half : 2 * half] = torch.addcmul(second * cos, first, sin)
    return rotated


def attend(q: Tensor, k: Tensor, v: Tensor, settings: Attention) -> Tensor:
    """Each position of q [batch, head, position, d_head] attends to those up to its own."""
    length, groups = q.shape[2], q.shape[1] // k.shape[1]
    window = min(settings.window or length, length)
    if window == length and not settings.cap:
        return scaled_dot_product_attention(
            q, k, v, is_causal=True, scale=settings.scale, enable_gqa=groups > 1
        )
    seen = q.new_ones(length, length, dtype=torch.bool).tril().triu(1 - window)
    if not settings.cap:
        return scaled_dot_product_attention(
            q, k, v, seen, scale=settings.scale, enable_gqa=groups > 1
        )
    scores = _scaled(q.unflatten(1, (-1, groups)) @ k[:, :, None].mT, q, settings)
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1)
    return (weights.to(v.dtype) @ v[:, :, None]).flatten(1, 2)


def attend_after(past: KeysValues, q: Tensor, k: Tensor, v: Tensor, settings: Attention) -> Tensor:
    """Each position of q attends to `past` and to itself, as if it alone came next."""
    first = max(0, past[0].shape[2] + 1 - settings.window) if settings.window else 0
    keys, values = (part[:, :, first:] for part in past)
    grouped = q.unflatten(1, (k.shape[1], -1))  # [batch, key head, group, alternative, d_head]
    earlier = (grouped.flatten(2, 3) @ keys.mT).unflatten(2, grouped.shape[2:4])
    own = (grouped.float() * k[:, :, None]).sum(-1, keepdim=True)
    weights = _scaled(torch.cat([earlier, own], dim=-1), q, settings).softmax(-1).to(v.dtype)
    mixed = (weights[..., :-1].flatten(2, 3) @ values).view(grouped.shape)
    return mixed.addcmul(weights[..., -1:], v[:, :, None]).flatten(1, 2)


def _scaled(products: Tensor, q: Tensor, settings: Attention) -> Tensor:
    return soft_cap(products.float() * (settings.scale or q.shape[-1] ** -0.5), settings.cap)
