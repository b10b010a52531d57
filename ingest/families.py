"""What differs between families of models, as far as it can be said without torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _capped(logits: Any, cap: float | None) -> Any:
    return cap * (logits / cap).tanh() if cap else logits


@dataclass(frozen=True)
class Family:
    """The models whose Hugging Face `model_type` starts with one of `prefixes`."""

    prefixes: tuple[str, ...]
    scale_logits: Callable[[Any, Any], Any] = lambda logits, _config: logits
    """What the model does to the unembedding's output, given its config."""


FAMILIES = (
    Family(("granite",), lambda logits, config: logits / config.logits_scaling),
    Family(("cohere",), lambda logits, config: logits * config.logit_scale),
    Family(("falcon_h1",), lambda logits, config: logits * config.lm_head_multiplier),
    Family(("recurrent_gemma",), lambda logits, config: _capped(logits, config.logits_soft_cap)),
)
_OTHER = Family((), lambda z, config: _capped(z, getattr(config, "final_logit_softcapping", None)))


def family_of(model_type: str) -> Family:
    return next((f for f in FAMILIES if model_type.startswith(f.prefixes)), _OTHER)
