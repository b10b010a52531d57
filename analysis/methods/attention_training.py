"""Fit an `AttentionProbe` on texts whose vectors are read a few batches at a time."""

import copy
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from analysis.methods.monitors import HEADS, WINDOW, AttentionProbe, best_windows
from ingest.model.device import upload

BATCH, EPOCHS, LEAST_STEPS, MOST_STEPS, CHECKS = 32, 12, 120, 600, 6
RATE, DECAY = 1e-3, 0.1
OUTLIER, SAMPLED_TEXTS = 4, 128
READ_TOKENS = 16_384
"""Batches are read together until they have so many tokens."""


class TokenVectors(Protocol):
    """The vectors of some texts' tokens."""

    @property
    def lengths(self) -> np.ndarray:
        """[text]"""

    def of(self, texts: np.ndarray) -> np.ndarray:
        """[token, width]: those of these texts, one text after another."""


def steps_for(texts: int) -> int:
    return int(np.clip(EPOCHS * texts // BATCH, LEAST_STEPS, MOST_STEPS))


def fit_attention(
    x: TokenVectors,
    y: np.ndarray,
    train: np.ndarray,
    held_out: np.ndarray,
    seed: int,
    device: torch.device,
) -> AttentionProbe:
    """Fit the classes y [text] of the texts `train` with AdamW, weighting both classes alike.

    Of several points on the way, it returns the one with the least loss on the texts `held_out`.
    """
    rng, share = np.random.default_rng(seed), y[train].mean().clip(1e-3, 1 - 1e-3)
    weights = np.where(y == 1, 0.5 / share, 0.5 / (1 - share)).astype(np.float32)
    probe = _initial(x.of(rng.permutation(train)[:SAMPLED_TEXTS]), seed).to(device)
    optimiser = torch.optim.AdamW(probe.parameters(), RATE, weight_decay=DECAY, fused=True)

    def loss(scores: Tensor, texts: np.ndarray) -> Tensor:
        truth, weight = upload(y[texts].astype(np.float32), device), upload(weights[texts], device)
        return binary_cross_entropy_with_logits(scores, truth, weight)

    steps = steps_for(len(train))
    order = np.concatenate([rng.permutation(train) for _ in range(1 + steps * BATCH // len(train))])
    best, least = probe, np.inf
    for stretch in np.array_split(order[: steps * BATCH].reshape(steps, BATCH), CHECKS):
        for texts, vectors in _batches(x, [*stretch], device):
            optimiser.zero_grad()
            loss(_scores(probe, vectors, x.lengths[texts]), texts).backward()
            optimiser.step()
        scores = upload(score_texts(probe, x, held_out), device)
        if len(held_out) and (value := loss(scores, held_out).item()) < least:
            best, least = copy.deepcopy(probe), value
    best.bias.data += float(np.log(share / (1 - share)))  # the classes' real shares
    return best.requires_grad_(False)


def _initial(sample: np.ndarray, seed: int) -> AttentionProbe:
    """Draw the first weights on the host, and standardise by the vectors of a sample."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        probe = AttentionProbe(sample.shape[1])
    x = torch.tensor(sample)
    probe.longest = OUTLIER * x.norm(dim=1).median().clamp(min=1e-6)
    spread, centre = torch.std_mean(probe.standardised(x), dim=0, correction=0)
    probe.centre, probe.scale = centre, spread.clamp(min=1e-3 * spread.mean().item() + 1e-12)
    return probe


@torch.no_grad()
def score_texts(probe: AttentionProbe, x: TokenVectors, texts: np.ndarray) -> np.ndarray:
    """Score these texts, in their order."""
    if not len(texts):
        return np.empty(0, np.float32)
    batches = np.split(texts, range(BATCH, len(texts), BATCH))
    read = _batches(x, batches, probe.bias.device)
    return (
        torch.cat([_scores(probe, vectors, x.lengths[part]) for part, vectors in read])
        .cpu()
        .numpy()
    )


def _batches(
    x: TokenVectors, batches: Sequence[np.ndarray], device: torch.device
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Yield each batch of texts with its tokens' vectors."""
    sizes = np.array([x.lengths[texts].sum() for texts in batches])
    reads = (sizes.cumsum() - sizes) // READ_TOKENS
    for read in np.unique(reads):
        members = np.flatnonzero(reads == read).tolist()
        vectors = upload(
            torch.from_numpy(x.of(np.concatenate([batches[n] for n in members]))), device
        )
        yield from zip(
            (batches[n] for n in members), vectors.split(sizes[members].tolist()), strict=True
        )


def _scores(probe: AttentionProbe, vectors: Tensor, lengths: np.ndarray) -> Tensor:
    """Give what `probe` gives for texts whose vectors [token, width] have no padding.

    Only each head's best window has a gradient. So of long texts, only those tokens run with one.
    """
    device, x = vectors.device, probe.standardised(vectors)
    is_long = torch.is_grad_enabled() and lengths.mean() > 1.5 * HEADS * WINDOW
    with torch.set_grad_enabled(torch.is_grad_enabled() and not is_long):
        outputs = probe.layers(x)
    starts = lengths.cumsum() - lengths
    cells = upload(
        starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1), device
    )
    ends = best_windows(outputs.detach()[cells], upload(lengths, device)).indices
    positions = ends[..., None] - torch.arange(WINDOW, device=device)
    tokens = upload(starts, device)[:, None, None] + positions.clamp(min=0)
    chosen = probe.layers(x[tokens]) if is_long else torch.nn.functional.embedding(tokens, outputs)
    # [text, head, token, logit or value, head] becomes [text, head, token, logit or value].
    own = chosen.unflatten(3, (2, HEADS)).diagonal(dim1=1, dim2=4).permute(0, 3, 1, 2)
    weights = own[..., 0].masked_fill(positions < 0, -torch.inf).softmax(2)
    return (weights * own[..., 1]).sum((1, 2)) + probe.bias
