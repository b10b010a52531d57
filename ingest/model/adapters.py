"""Merge a PEFT adapter into a model's weights, and hold the result to peft's unmerged model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ingest.model.agreement import nats_apart, trial_logprobs
from ingest.model.device import is_out_of_memory
from store.errors import UserError

FLOAT32_NATS = 0.002
"""By how much rounding in float32 may move the predictions of a merged model."""
LOST_SHARE = 0.1
"""How much of an adapter's effect may be lost when its merged weights are rounded to bfloat16."""


@dataclass(frozen=True)
class Unmerged:
    """What peft's own model predicts for the trial tokens."""

    logprobs: Tensor
    effect: float
    """By how many nats the adapter moves those predictions."""

    def require_kept(self, rounded: Any, name: str) -> None:
        """Refuse a merged model whose rounded weights have lost much of the adapter's update."""
        error = nats_apart(self.logprobs, trial_logprobs(rounded))
        if self.effect and error > LOST_SHARE * self.effect:
            raise UserError(
                f"The adapter of {name} moves predictions by {self.effect:.2g} nats, and rounding "
                f"its weights to bfloat16 moves them by {error:.2g}. Use --dtype float32."
            )


def attached(model: Any, adapter: Path, name: str) -> Any:
    """Wrap a model in a saved adapter, all of whose weights must find their place."""
    import peft

    with _quietly(f"The adapter of {name} does not fit the model that it names"):
        return peft.PeftModel.from_pretrained(model, str(adapter), strict_adapter_check="error")


def resize_embeddings(model: Any, rows: int) -> None:
    """Make room for added tokens. Their rows are NaN until the adapter gives them values."""
    before = len(model.get_input_embeddings().weight)
    if rows != before:
        model.resize_token_embeddings(rows, mean_resizing=False)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            if layer is not None:
                layer.weight.data[before:] = torch.nan


def merged(adapted: Any, name: str, in_bfloat16: bool = False) -> tuple[Any, Unmerged]:
    """Turn a PEFT model into a plain one that predicts the same, or refuse it.

    Args:
        adapted: The model, which is used up.
        name: Its name, for messages.
        in_bfloat16: Whether to round each matrix once it is merged, which saves memory. The caller
            must then check the result with `Unmerged.require_kept`.
    """
    failure = f"The adapter of {name} cannot be merged into its weights"
    if not hasattr(adapted, "merge_and_unload"):
        raise UserError(f"{failure}. Give one of LoRA's kind.")
    with _quietly(failure), torch.no_grad():
        expected = trial_logprobs(adapted)
        with adapted.disable_adapter():
            unmerged = Unmerged(expected, nats_apart(expected, trial_logprobs(adapted)))
        ends = (adapted.get_input_embeddings(), adapted.get_output_embeddings())
        outside_blocks = {module for end in ends for module in end.modules()}
        for layer in adapted.modules():
            if hasattr(layer, "get_base_layer") and hasattr(layer, "merge"):
                _merge(layer, in_bfloat16 and layer not in outside_blocks)
        plain = adapted.merge_and_unload()
    if not all(weight.isfinite().all() for weight in plain.parameters()):
        raise UserError(f"The adapter of {name} leaves some weights without a finite value.")
    is_tied = plain.get_input_embeddings().weight is plain.get_output_embeddings().weight
    for config in (plain.config, plain.config.get_text_config()):
        config.tie_word_embeddings = is_tied
    if not in_bfloat16:
        error = nats_apart(expected, trial_logprobs(plain))
        if not error <= FLOAT32_NATS:
            raise UserError(f"{failure}: its predictions would move by {error:.2g} nats.")
    return plain, unmerged


def _merge(layer: Any, in_bfloat16: bool) -> None:
    """Merge in float32, into a copy of the weights, since another layer may share them."""
    base = layer.get_base_layer()
    for name, weight in [*base.named_parameters(recurse=False)]:
        setattr(base, name, nn.Parameter(weight.to(torch.float32, copy=True), False))
    layer.merge()
    for weight in base.parameters(recurse=False):
        if in_bfloat16 and weight.dim() > 1:
            weight.data = weight.data.bfloat16()


@contextmanager
def _quietly(failure: str) -> Iterator[None]:
    """Hide peft's warnings, and turn its errors into one that starts with these words."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # each of its methods raises types of its own
        if is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())
        raise UserError(f"{failure}. peft says: {cause[:240]}{'…' * (len(cause) > 240)}") from error
