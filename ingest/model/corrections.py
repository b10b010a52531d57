"""Past fixes to what is read from models, and tests of which stored runs they make outdated."""

from functools import cache
from pathlib import Path
from typing import Any

from store.files import read_json
from store.kinds import OF_EVERY_KIND, Correction, Spec

MERGE_CHECKED = "adapter_checked"
"""A key of a model's spec, which says that its adapter was held to peft's own results."""
_SCALES = ("logits_scaling", "logit_scale", "lm_head_multiplier", "logits_soft_cap")


@cache
def _config(name: str, revision: str | None, file: str = "config.json") -> dict[str, Any] | None:
    """The config of a model that a run used, if it is still on this machine."""
    path = Path(name, file)
    if revision:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(name.partition("@")[0], path.name, revision=revision)
        path = Path(found) if isinstance(found, str) else path
    try:
        return read_json(path)
    except (OSError, ValueError):
        return None


def _may_set(spec: Spec, keys: tuple[str, ...]) -> bool:
    config = _config(spec["model"]["name"], spec["model"]["revision"])
    return config is None or any(config.get(key) not in (None, 1) for key in keys)


LOG_PROBABILITIES = Correction(
    "log-probabilities were wrong in bfloat16, and for models that scale their logits",
    lambda spec: spec["dtype"] == "bfloat16" or _may_set(spec, _SCALES),
)
ROUNDING = Correction(
    "probabilities were given even for a model that bfloat16 moves by over 0.1 nats",
    lambda spec: spec["dtype"] == "bfloat16",
)
LENS_LOGITS = Correction(
    "the lens left out the model's scaling or capping of logits",
    lambda spec: _may_set(spec, (*_SCALES, "final_logit_softcapping")),
)


def _may_be(spec: Spec, *prefixes: str) -> bool:
    config = _config(spec["model"]["name"], spec["model"]["revision"])
    return config is None or config.get("model_type", "").startswith(prefixes)


FIRST_RESIDUALS = Correction(
    "the depth-0 control left out the norm, projection or offset of the model's embeddings",
    lambda spec: spec["control"] == "depth-0" and _may_be(spec, "bloom", "opt", "xglm", "biogpt"),
)
IMPORTED_INPUTS = Correction(
    "an imported SAE read another tensor, or lacked the centring or scale that it was trained with",
    lambda spec: (
        "files" in spec
        and _may_be(
            spec,
            "gpt2",
            "mistral",
            *(("gemma", "bloom", "mpt", "granite") if spec["site"].endswith("_out") else ()),
        )
    ),
)


OUTPUT_NORMS = Correction(
    "relevance gave no effect to attention and MLPs whose outputs are normalised",
    lambda spec: (
        spec.get("method") == "relevance"
        and _may_be(spec, "gemma2", "gemma3", "gemma4", "olmo2", "olmo3", "exaone4", "glm4")
    ),
)
SINKS = Correction(
    "a head's entropy left out its attention sink", lambda spec: _may_be(spec, "gpt_oss")
)


def _is_long_rope(spec: Spec) -> bool:
    config = _config(spec["model"]["name"], spec["model"]["revision"]) or {}
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return "long_factor" in rope


def _reads_experts(spec: Spec) -> bool:
    config = _config(spec["model"]["name"], spec["model"]["revision"]) or {}
    has_experts = any("experts" in key and config[key] for key in config)
    return has_experts and any(name in str(spec) for name in ("mlp.hook_p", "neuron:"))


READING = (
    Correction(
        "a sequence that began with a BOS token got a second one",
        lambda spec: spec["bos"] and bool(spec.get("tokens_column") or spec.get("chat_template")),
    ),
    Correction("with longrope, activations depended on the batch's padding", _is_long_rope),
    Correction("the output of a mixture of experts was taken for its neurons", _reads_experts),
)
"""For every kind of run that reads a corpus through the model by itself."""


def _has_unchecked_adapter(spec: Spec) -> bool:
    model = spec.get("model")
    if not isinstance(model, dict) or MERGE_CHECKED in model:
        return False
    return _config(model["name"], model["revision"], "adapter_config.json") is not None


OF_EVERY_KIND.append(Correction("its adapter could be merged wrongly", _has_unchecked_adapter))
