"""SAELens and sparsify folders, and the SAE that a SAELens config describes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from yaml import YAMLError

from analysis.dictionary.external import ExternalSae
from analysis.dictionary.sites import hook_name
from analysis.methods.sae import NORMALISATIONS, Sae, SaeConfig
from store.errors import UserError
from store.files import read_json

_PROCESSING = ("center_writing_weights", "center_unembed", "fold_ln", "fold_value_biases")
"""TransformerLens's changes to a model's weights, for which an SAE can be corrected."""
_SAME_AFTER_FOLDING = re.compile(r"hook_(resid_\w+|attn_out|mlp_out|embed|z|pre|post)$")
_OUTSIDE_SCALE = (True, "expected_average_only_in")
_TRANSCODERS = {
    f"{prefix}{'skip_' if has_skip else ''}transcoder": (architecture, has_skip)
    for prefix, architecture in (("", "standard"), ("jumprelu_", "jumprelu"), ("topk_", "topk"))
    for has_skip in (False, True)
}
"""SAELens's kinds of transcoder: each one's activation, and whether it has a skip."""


def transcoder_kind(architecture: str, has_skip: bool) -> str:
    """SAELens's name for a kind of transcoder."""
    return next(name for name, kind in _TRANSCODERS.items() if kind == (architecture, has_skip))


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Turn whatever a damaged SAE raises into one message."""
    try:
        yield
    except (
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        EOFError,
        BadZipFile,
        SafetensorError,
        YAMLError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise UserError(f"The SAE in {what} cannot be read: {cause}") from error


def read_folder(config_file: Path, weights_file: Path, has_scale: bool = False) -> ExternalSae:
    """With `has_scale`, the caller supplies a scale that the config asks for and lacks."""
    with reading(config_file.parent):
        config, tensors = dict(read_json(config_file)), load_file(weights_file)
        if has_scale and config.get("normalize_activations") in _OUTSIDE_SCALE:
            config["normalize_activations"] = "none"
        if weights_file.name == "sae.safetensors":
            training = config_file.parents[1] / "config.json"
            shared = dict(read_json(training)) if training.exists() else {}
            return _sparsify(config, shared, tensors, config_file.parent.name)
        return from_saelens(config, tensors)


def scaled(external: ExternalSae, scale: float) -> ExternalSae:
    """For an SAE that was trained on activations times `scale`: one that takes them as they are."""
    sae = external.sae
    if sae.shape.transcodes:
        raise UserError("A transcoder has two sites, and so no one scale. Leave out --scale.")
    if sae.shape.rescale_acts_by_decoder_norm or sae.shape.normalize_activations != "none":
        raise UserError("This SAE rescales by itself. Leave out --scale.")
    sae.W_enc.mul_(scale)
    sae.W_dec.div_(scale)
    sae.b_dec.div_(scale)
    return external


def _require(config: dict[str, Any], key: str, *allowed: Any) -> Any:
    """A setting's value, if it is one that is implemented. The first is the default."""
    if (value := config.get(key)) is not None and value not in allowed:
        raise UserError(
            f"The SAE has {key} = {json.dumps(value)}, which residb does not implement."
        )
    return allowed[0] if value is None else value


def from_saelens(config: dict[str, Any], tensors: dict[str, Tensor]) -> ExternalSae:
    config = config | (config.get("metadata") or {})
    if config.get("normalize_activations") in _OUTSIDE_SCALE:
        raise UserError(
            'The SAE has normalize_activations = "expected_average_only_in", and its files lack '
            "that scale. Give --scale, or import it by its name in SAELens's registry."
        )
    old = int(str(config.get("sae_lens_version") or 0).split(".")[0]) < 6
    named = _require(config, "architecture", "standard", "gated", "topk", "jumprelu", *_TRANSCODERS)
    architecture, has_skip = _TRANSCODERS.get(named, (named, False))
    transcodes = named in _TRANSCODERS
    if transcodes:
        _require(config, "normalize_activations", "none", False)
        _require(config, "d_out", config["d_in"])
        config["apply_b_dec_to_input"] = False
    function = "activation_fn_str" if "activation_fn_str" in config else "activation_fn"
    allowed = ("relu", "topk") if architecture in ("standard", "topk") else ("relu",)
    if _require(config, function, *allowed) == "topk":
        architecture = "topk"
        config.setdefault("k", (settings := config.get("activation_fn_kwargs") or {}).get("k"))
        _require(settings, "signed", False)
    for key in ("hook_head_index", "hook_point_head_index"):
        _require(config, key, None)
    _require(config, "reshape_activations", "none", "hook_z")
    for key in ("scaling_factor", "finetuning_scaling_factor"):
        if key in tensors and (tensors.pop(key) != 1).any():
            raise UserError(f"The SAE has a {key} other than 1, which residb does not implement.")
    loading = config.get("model_from_pretrained_kwargs") or {}
    site = hook_name(config.get("hook_name") or config.get("hook_point") or "")
    allowed_keys = {"n_ctx", "dtype", "torch_dtype", *_PROCESSING}
    is_normalised = config.get("normalize_activations") not in (None, False, "none")
    if not _SAME_AFTER_FOLDING.search(site) or (is_normalised and site.endswith("hook_z")):
        allowed_keys -= {"fold_ln", "fold_value_biases"}
    if transcodes:
        allowed_keys -= {"center_writing_weights"}
    for key in loading.keys() - allowed_keys:
        _require(loading, key, False)
    written = re.search(r"hook_(resid_\w+|attn_out|mlp_out|embed)$", site)
    shape = SaeConfig(
        architecture,
        config["d_in"],
        config.get("d_sae") or config["d_in"] * config["expansion_factor"],
        k=config["k"] if architecture == "topk" else None,
        apply_b_dec_to_input=_require(config, "apply_b_dec_to_input", True, False),
        normalize_activations=_require(config, "normalize_activations", *NORMALISATIONS, False)
        or "none",
        rescale_acts_by_decoder_norm=architecture == "topk"
        and _require(config, "rescale_acts_by_decoder_norm", False, True),
        centre=bool(written and loading.get("center_writing_weights") and not transcodes),
        transcodes=transcodes,
        has_skip=has_skip,
    )
    return ExternalSae(
        _build(shape, tensors),
        site or None,
        config.get("model_name"),
        config.get("prepend_bos", old or None),
        processing=frozenset(key for key in _PROCESSING if loading.get(key)),
        writes=hook_name(config["hook_name_out"]) if transcodes else None,
    )


def _sparsify(
    config: dict[str, Any], training: dict[str, Any], tensors: dict[str, Tensor], module: str
) -> ExternalSae:
    """`training` is the config of the whole training run, which alone may say `transcode`."""
    everywhere = (config, training, training.get("sae") or {})
    transcodes = any(settings.get("transcode") for settings in everywhere)
    for settings in everywhere:
        _require(settings, "signed", False)
        _require(settings, "skip_connection", False, *[True] if transcodes else [])
        if settings.get("cross_layer") or settings.get("n_targets", 0) > 1:
            raise cross_layer(module)
    shape = SaeConfig(
        _require(config, "activation", "topk", "groupmax"),
        config["d_in"],
        config.get("num_latents") or config["d_in"] * config["expansion_factor"],
        config["k"],
        apply_b_dec_to_input=not transcodes,
        transcodes=transcodes,
        has_skip="W_skip" in tensors,
    )
    tensors |= {"W_enc": tensors.pop("encoder.weight").T, "b_enc": tensors.pop("encoder.bias")}
    site = None if hook_name(module) == module else hook_name(module)
    reads = hook_name(f"{module}.input") if transcodes and site else site
    writes = site if transcodes else None
    return ExternalSae(_build(shape, tensors), reads, training.get("model"), writes=writes)


def cross_layer(what: object) -> UserError:
    return UserError(
        f"{what} holds a cross-layer transcoder, whose latents write to several blocks. residb "
        "reads only transcoders that stand for one MLP."
    )


def _build(shape: SaeConfig, tensors: dict[str, Tensor]) -> Sae:
    if (found := tuple(tensors["W_enc"].shape)) != (shape.d_in, shape.d_sae):
        raise ValueError(f"its encoder is {found}, and its config says {shape.d_in, shape.d_sae}")
    if shape.architecture in ("topk", "groupmax"):
        uneven = shape.architecture == "groupmax" and shape.d_sae % (shape.k or 1)
        if not shape.k or not 0 < shape.k <= shape.d_sae or uneven:
            raise ValueError(f"k = {shape.k} does not fit {shape.d_sae} latents")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("its weights are not all finite")
    sae = Sae(shape)
    sae.load_state_dict(tensors)
    return sae.requires_grad_(False)


def as_saelens(external: ExternalSae) -> dict[str, bytes]:
    """The files of a SAELens 6 folder."""
    config = external.sae.shape.settings
    if config["architecture"] == "groupmax":
        raise UserError("SAELens has no groupmax SAE, so this one cannot be exported.")
    if config["architecture"] != "topk":
        del config["k"], config["rescale_acts_by_decoder_norm"]
    metadata: dict[str, Any] = {
        "sae_lens_version": "6.0.0",
        "model_name": external.model,
        "hook_name": external.site,
        "prepend_bos": external.bos,
    }
    if config.pop("transcodes", False):
        config["architecture"] = transcoder_kind(config["architecture"], config.pop("has_skip"))
        config["d_out"], metadata["hook_name_out"] = config["d_in"], external.writes
    if config.pop("centre"):
        metadata["model_from_pretrained_kwargs"] = {"center_writing_weights": True}
    config |= {"dtype": "float32", "device": "cpu", "metadata": metadata}
    return {
        "cfg.json": json.dumps(config, indent=1).encode(),
        "sae_weights.safetensors": save(external.sae.state_dict()),
    }
