"""Measure how far bfloat16 moves a model's predictions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from ingest.model.checkpoint import Checkpoint
from ingest.model.device import is_out_of_memory

LINES, LENGTH = 4, 16
MOST_NATS = 0.1
"""GPT-2 and SmolLM2 lie far below it, and the small Pythias far above."""


@torch.no_grad()
def rounding_error(
    checkpoint: Checkpoint, blocks: nn.ModuleList, logits_of: Callable[[Tensor, bool], Tensor]
) -> float:
    """By how many nats the likely tokens' log-probabilities move, at the median of some positions.

    `logits_of` takes tokens, and whether to use bfloat16. The result is 0 if float32 does not fit.
    """
    shape, generator = (LINES, min(LENGTH, checkpoint.context)), torch.Generator().manual_seed(0)
    tokens = torch.randint(1, min(1000, checkpoint.vocabulary), shape, generator=generator)
    try:
        with in_float32_one_at_a_time(blocks):
            exact = logits_of(tokens, False).log_softmax(-1)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return 0  # a block of many experts may not fit in float32
    moved = (logits_of(tokens, True).log_softmax(-1) - exact).abs()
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
