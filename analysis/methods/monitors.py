"""Torch modules from a text's hidden states to one score: a learned pooling, or a linear probe."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

HIDDEN, HEADS, WINDOW = 100, 10, 10


class AttentionProbe(nn.Module):
    """Attention in windows, after Kramár et al. (2026).

    Each token's vector goes through two ReLU layers, and each head gives it a logit and a value.
    A head's score is the largest, over all windows of ten tokens, of the softmax-weighted mean of
    the values. The heads' scores are summed. A shorter text is one window.

    Attributes:
        longest: A longer vector, such as a text's first, is first shortened to this length.
        centre, scale: They standardise each coordinate.
    """

    longest: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()),
            nn.Linear(HIDDEN, 2 * HEADS),
        )
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("longest", torch.tensor(torch.inf))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def standardised(self, x: Tensor) -> Tensor:
        shortening = (self.longest / x.norm(dim=-1, keepdim=True)).clamp(max=1)
        return torch.addcmul(-self.centre, x, shortening).div_(self.scale)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Score texts [text, position, width] that are padded on the right."""
        return best_windows(self.layers(self.standardised(x)), lengths).values.sum(1) + self.bias

    def of_windows(self, x: Tensor) -> Tensor:
        """Give each position [text, position] the score of the ten tokens that end there."""
        return window_means(self.layers(self.standardised(x))).sum(2) + self.bias


def window_means(outputs: Tensor) -> Tensor:
    """From logits and values [text, position, 2 × head] to windows' means [text, position, head].

    A window ends at its position, and near the start it has fewer tokens.
    """
    logits, values = outputs.split(HEADS, -1)
    padding, length = (0, 0, WINDOW - 1, 0), outputs.shape[1]
    logits, values = (
        nn.functional.pad(logits, padding, value=-1e30),
        nn.functional.pad(values, padding),
    )
    shifted = [slice(start, start + length) for start in range(WINDOW)]
    weights = torch.stack([logits[:, part] for part in shifted]).softmax(0)
    return (weights * torch.stack([values[:, part] for part in shifted])).sum(0)


def best_windows(outputs: Tensor, lengths: Tensor) -> torch.return_types.max:
    """Find each head's highest mean [text, head] over whole windows, and where that one ends."""
    ends = torch.arange(outputs.shape[1], device=outputs.device)
    is_whole = (ends < lengths[:, None]) & (ends >= lengths.clamp(max=WINDOW)[:, None] - 1)
    return window_means(outputs).masked_fill(~is_whole[..., None], -torch.inf).max(1)


class PooledProbe(nn.Module):
    """A linear probe of a text's last vector, or of the mean or the maximum of its vectors.

    A vector is left out of those if its norm is over `outlier` times the median of its text's.
    """

    def __init__(self, weight: Tensor, bias: float, pool: str, outlier: float | None) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), bias
        self.pool, self.outlier = pool, outlier

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Score texts [text, position, width] that are padded on the right."""
        if self.pool == "last":
            return x[torch.arange(len(x), device=x.device), lengths - 1] @ self.weight + self.bias
        kept = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        if self.outlier is not None:
            norms = x.norm(dim=-1).masked_fill(~kept, torch.nan)
            kept = norms <= self.outlier * norms.nanmedian(1, keepdim=True).values
        if self.pool == "max":
            pooled = x.masked_fill(~kept[..., None], -torch.inf).amax(1)
        else:
            pooled = x.masked_fill(~kept[..., None], 0).sum(1) / kept.sum(1, keepdim=True)
        return pooled @ self.weight + self.bias


class Monitor(nn.Module):
    """A stored probe, for use beside your own model. A score over `threshold` is an alarm.

    Attributes:
        threshold: It gives the rate `fpr` of false alarms. None if there were too few negatives.
        depth: The entry of transformers's `hidden_states` that it reads. None if there is none, as
            for the last depth, which transformers gives only after the final norm.
        has_bos: Whether each text starts with a BOS token, which is then not scored.
    """

    def __init__(
        self,
        probe: nn.Module,
        threshold: float | None,
        fpr: float,
        depth: int | None,
        has_bos: bool,
    ) -> None:
        super().__init__()
        self.probe, self.threshold, self.fpr = probe, threshold, fpr
        self.depth, self.has_bos = depth, has_bos

    def forward(
        self, hidden_states: Tensor | Sequence[Tensor], attention_mask: Tensor | None = None
    ) -> Tensor:
        """Give each text's logit.

        Args:
            hidden_states: [text, position, width] at the probe's site, or transformers's tuple.
            attention_mask: [text, position], which is 0 for padding on either side.
        """
        if not isinstance(hidden_states, Tensor):
            if self.depth is None:
                raise ValueError(
                    "This probe's site is not among hidden_states. Give its activations."
                )
            hidden_states = hidden_states[self.depth]
        x = hidden_states.float()
        if x.dim() == 2:
            return self(x[None], None if attention_mask is None else attention_mask[None])[0]
        kept = (
            torch.ones_like(x[..., 0]).bool() if attention_mask is None else attention_mask.bool()
        )
        if self.has_bos:
            kept = kept & (kept.cumsum(1) > 1)
        order = (~kept).long().argsort(dim=1, stable=True)
        x = x.masked_fill(~kept[..., None], 0).gather(1, order[..., None].expand_as(x))
        return self.probe(x, kept.sum(1))
