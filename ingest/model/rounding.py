"""Measure how far bfloat16 moves a model's predictions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ingest.model.agreement import trial_logprobs
from ingest.model.checkpoint import Checkpoint
from ingest.model.device import is_out_of_memory

LINES, LENGTH = 4, 16
MOST_NATS = 0.1
"""GPT-2 and SmolLM2 lie far below it, and the small Pythias far above."""


def _tokens(checkpoint: Checkpoint) -> Tensor:
    shape, generator = (LINES, min(LENGTH, checkpoint.context)), torch.Generator().manual_seed(0)
    return torch.randint(1, min(1000, checkpoint.vocabulary), shape, generator=generator)


def before_rounding(checkpoint: Checkpoint, model: Any) -> Tensor | None:
    """Predict some tokens in float32 from the weights as they were saved, if memory allows."""
    try:
        return trial_logprobs(model, _tokens(checkpoint))
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return None  # the experts of one block may not fit in float32


@torch.no_grad()
def rounding_error(
    checkpoint: Checkpoint, exact: Tensor, logits_of: Callable[[Tensor], Tensor]
) -> float:
    """By how many nats the likely tokens' log-probabilities move, at the median of some positions.

    `exact` comes from `before_rounding`, and `logits_of` runs tokens in bfloat16.
    """
    moved = (logits_of(_tokens(checkpoint)).log_softmax(-1).cpu() - exact).abs()
    return (exact.exp() * moved).sum(-1).median().item()


@contextmanager
def in_float32(block: nn.Module) -> Iterator[None]:
    """Give a block float32 weights for a while. The whole model might not fit that way."""
    weights = [(weight, weight.data) for weight in block.parameters()]
    try:
        for weight, data in weights:
            weight.data = data.float()
        yield
    finally:
        for weight, data in weights:
            weight.data = data


@contextmanager
def in_float32_one_at_a_time(blocks: nn.ModuleList) -> Iterator[None]:
    """Each block has float32 weights from when it is called until the next one is."""
    with ExitStack() as hooks, ExitStack() as widened:

        def widen(block: nn.Module, _: tuple) -> None:
            widened.close()
            widened.enter_context(in_float32(block))

        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(widen))
        yield
