"""Read the checkpoints of minGPT and nanoGPT as Hugging Face's GPT-2, which has their architecture.

Each is converted once, into a folder among the assets of the hub's cache.
"""

import json
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from store.errors import UserError
from store.files import atomic_write, json_digest, remembered_digest

if TYPE_CHECKING:
    from torch import Tensor

MINGPT_FILE, NANOGPT_FILE = "final.pth", "ckpt.pt"
GPT2_TOKENIZER, GPT2_VOCABULARIES = "openai-community/gpt2", (50_257, 50_304)
"""nanoGPT trains on GPT-2's tokens, and by default pads their number."""
_MINGPT_NAMES = {
    r"^tok_emb": "wte",
    r"^blocks": "h",
    r"\.ln([12])\.": r".ln_\1.",
    r"attn\.proj": "attn.c_proj",
    r"mlp\.0": "mlp.c_fc",
    r"mlp\.2": "mlp.c_proj",
    r"^head": "lm_head",
}
_ACTIVATIONS = ("gelu", "gelu_new", "relu")


def is_transformer_lens(config: Mapping[str, Any]) -> bool:
    """Whether a config.json is one of TransformerLens's own, and not one of Hugging Face's."""
    return "d_vocab" in config and "model_type" not in config


def require_mingpt(name: str, config: Mapping[str, Any]) -> None:
    """Refuse a config of TransformerLens's unless it describes a plain minGPT."""
    norm = config.get("normalization", config.get("normalization_type"))
    is_plain = norm == "LN" and config.get("act_fn") in _ACTIVATIONS
    is_plain &= not any(config.get(key) for key in ("attn_only", "final_rms", "shortformer_pos"))
    if config.get("architecture") != "mingpt" or not is_plain:
        raise UserError(
            f"{name} is in TransformerLens's own format, of which residb reads only minGPT's "
            "weights with LayerNorms. Save it as a Hugging Face model."
        )


def as_gpt2(weights: Path, config: Mapping[str, Any] | None = None) -> Path:
    """Give the folder of the converted model, which has the name of the original's folder.

    Args:
        weights: minGPT's state dictionary, or nanoGPT's checkpoint.
        config: For minGPT, the config of TransformerLens's that lies beside it.
    """
    from huggingface_hub import cached_assets_path

    digest = json_digest([remembered_digest(weights), config])
    folder = cached_assets_path("residb", "gpt2", digest) / (weights.parent.name or "model")
    if (folder / "config.json").exists():
        return folder

    from safetensors.torch import save

    try:
        saved = _weights_only(weights)
        tensors, settings = _of_mingpt(saved, config) if config else _of_nanogpt(saved)
        tensors, settings = _in_gpt2s_layout(tensors), settings | _shape_of(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError, AttributeError, EOFError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        kind = "minGPT" if config else "nanoGPT"
        raise UserError(f"{weights} cannot be read as {kind}'s weights: {cause}") from error
    files = {"model.safetensors": save(tensors), "config.json": json.dumps(settings).encode()}
    for name, content in files.items():
        with atomic_write(folder / name) as temporary:
            temporary.write_bytes(content)
    return folder


def _weights_only(path: Path) -> Any:
    import torch

    try:
        return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is damaged or holds more than weights, and residb never runs a pickle."
        ) from error


def _of_mingpt(saved: Any, config: Mapping[str, Any]) -> tuple[dict[str, "Tensor"], dict]:
    """Give its tensors by nanoGPT's names, and what they do not show of GPT-2's config."""
    import torch

    tensors = {"wpe.weight": saved.pop("pos_emb")[0]}
    for name, tensor in saved.items():
        for pattern, replacement in _MINGPT_NAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "c_attn")] = torch.cat(parts)
    return tensors, {"n_head": config["n_heads"], "activation_function": config["act_fn"]}


def _of_nanogpt(saved: Any) -> tuple[dict[str, "Tensor"], dict]:
    """A model that was compiled has a prefix before its names."""
    named = saved["model"].items()
    tensors = {re.sub(r"^(_orig_mod\.)?(transformer\.)?", "", name): x for name, x in named}
    return tensors, {"n_head": saved["model_args"]["n_head"], "activation_function": "gelu"}


def _in_gpt2s_layout(tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Transpose the blocks' matrices, give zeros to missing biases, and drop the causal masks."""
    converted = {}
    for name, tensor in tensors.items():
        if name.endswith((".attn.mask", ".attn.bias")):
            continue
        if not re.fullmatch(
            r"(wte|wpe|lm_head)\.weight|(ln_f|h\.\d+\.(ln_[12]|(attn|mlp)\.c_\w+))\.\w+", name
        ):
            raise ValueError(f"GPT-2 has no place for {name}.")
        weight, key = tensor.float(), name if name.startswith("lm_head") else f"transformer.{name}"
        converted[key] = (
            (weight.T if ".c_" in name and weight.dim() == 2 else weight).contiguous().clone()
        )
        if name.startswith(("h.", "ln_f")) and name.replace("weight", "bias") not in tensors:
            converted[key.replace("weight", "bias")] = weight.new_zeros(len(weight))
    return converted


def _shape_of(tensors: Mapping[str, "Tensor"]) -> dict[str, Any]:
    vocabulary, width = tensors["wte.weight"].shape
    end = GPT2_VOCABULARIES[0] - 1 if vocabulary in GPT2_VOCABULARIES else None
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": vocabulary,
        "n_embd": width,
        "n_positions": len(tensors["wpe.weight"]),
        "n_layer": sum(name.endswith("ln_1.weight") for name in tensors),
        "n_inner": len(tensors["h.0.mlp.c_fc.weight"]),
        "tie_word_embeddings": False,
        "bos_token_id": end,
        "eos_token_id": end,
    }
