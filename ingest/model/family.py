"""Declare a family of models: what differs from one architecture to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from store.discovery import declared_in

Config = Any
"""A Hugging Face model config."""


@dataclass(frozen=True)
class Attention:
    """How one block turns queries and keys into weights."""

    scale: float | None = None
    """By default, one over the root of a head's width."""
    window: int | None = None
    """How many positions a query sees, its own included. By default, all."""
    cap: float | None = None
    """The scores' soft cap."""


@dataclass(frozen=True)
class Wiring:
    """How a block's parts connect, for a family whose blocks `Stepper` can run by itself."""

    parallel_mlp: bool
    """Whether the MLP reads the block's input, beside the attention, instead of following it."""
    rotary: bool = False
    """Whether positions rotate the queries and keys, instead of being added to the embedding."""
    rotary_by_layer_type: bool = False
    """Whether blocks with a sliding window have frequencies of their own."""
    rotates_neighbours: bool = False
    """Whether coordinates 0 and 1 rotate together, and so on, by a table in each attention."""
    input_norms: bool = True
    """Whether the attention and the MLP read a norm of the residual."""
    joint_head_norms: bool = False
    """Whether the queries of all heads are normalised together, and so are their keys."""
    head_norms: bool = False
    """Whether each head's query and key is normalised."""
    output_norms: bool = False
    """Whether the outputs of the attention and the MLP are normalised before they are added."""
    attention: Callable[[int], Attention] = lambda _: Attention()
    """By the block's number."""


def has_fixed_frequencies(config: Config) -> bool:
    """Whether the rotary angles of a position are the same however long the text is."""
    rope = config.rope_parameters
    kinds = [
        settings["rope_type"] for settings in ([rope] if "rope_type" in rope else rope.values())
    ]
    return set(kinds) <= {"default", "linear", "llama3", "yarn"}


def window_of(config: Config, block: int) -> int | None:
    kinds = getattr(config, "layer_types", None)
    slides = config.model_type != "llama" and (not kinds or kinds[block] == "sliding_attention")
    return config.sliding_window if slides else None


def soft_cap(logits: Any, cap: float | None) -> Any:
    return cap * (logits / cap).tanh() if cap else logits


def _capped_if_configured(logits: Any, config: Config) -> Any:
    return soft_cap(logits, getattr(config, "final_logit_softcapping", None))


@dataclass(frozen=True)
class Family:
    """Declare one in a file of `ingest/model/families`. The defaults suit most models."""

    prefixes: tuple[str, ...]
    """Its models' `model_type` starts with one of these. A closing `$` asks for the whole name."""
    wiring: Callable[[Config], Wiring | None] = lambda _: None
    """None leaves the forward pass to TransformerLens, which is slower."""
    mlp_sites: tuple[str, ...] = (
        "ln2.hook_normalized",
        "mlp.hook_pre",
        "mlp.hook_post",
        "hook_mlp_out",
    )
    """The sites inside a block's MLP, in order."""
    final_norm: Callable[[Any], Any] = lambda bridge: bridge.ln_final.original_component
    """From the TransformerLens bridge, the module between the last residual and the unembedding."""
    scale_logits: Callable[[Any, Config], Any] = _capped_if_configured
    """What the model does to the unembedding's output."""
    bos_token: Callable[[Config], int | None] = lambda config: config.bos_token_id
    """The token that --bos puts first."""


@cache
def families() -> list[Family]:
    return declared_in("ingest.model.families", Family)


def family_of(model_type: str) -> Family:
    return next((f for f in families() if f"{model_type}$".startswith(f.prefixes)), Family(()))
