"""The files of Gemma Scope, Llama Scope, Qwen Scope, circuit-tracer and dictionary_learning."""

import pickle
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from safetensors.torch import load_file
from torch import Tensor

from analysis.dictionary.external import ExternalSae
from analysis.dictionary.formats import cross_layer, from_saelens, scaled, transcoder_kind
from ingest.model.sites import Part
from store.errors import UserError, unknown
from store.files import read_json

SET_CONFIG, SET_MEMBERS = "config.yaml", "layer_*.safetensors"
"""The files of one of circuit-tracer's sets, which has a transcoder for each block."""
_CLASSES = {
    "AutoEncoder": "standard",
    "GatedAutoEncoder": "gated",
    "AutoEncoderTopK": "topk",
    "JumpReluAutoEncoder": "jumprelu",
    "BatchTopKSAE": "jumprelu",
    "MatryoshkaBatchTopKSAE": "jumprelu",
}
_GAME_MODELS = {
    "Baidicoot/Othello-GPT-Transformer-Lens": True,
    "adamkarvonen/8LayerChessGPT2": False,
}
"""Those of Karvonen et al. (2024), whose SAEs read the residual, and whether they centred it."""
_NAMES = {
    "w_enc": "W_enc",
    "w_dec": "W_dec",
    "encoder.bias": "b_enc",
    "mag_bias": "b_mag",
    "gate_bias": "b_gate",
    "activation_function.threshold": "threshold",
} | dict.fromkeys(("bias", "decoder.bias", "decoder_bias"), "b_dec")
_GEMMA_PARTS = {"res": Part.OUTPUT, "mlp": Part.MLP, "att": Part.HEADS}
_GEMMA_PARTS |= {"resid_post": Part.OUTPUT, "mlp_out": Part.MLP, "attn_out": Part.HEADS}
_TRANSPOSED = {"encoder.weight": "W_enc", "decoder.weight": "W_dec"}
_TRANSPOSED["affine_skip_connection"] = "W_skip"


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """By SAELens's names, and in its layout."""
    return {
        _TRANSPOSED.get(name) or _NAMES.get(name, name): (x.T if name in _TRANSPOSED else x).float()
        for name, x in tensors.items()
    }


def _sae(
    tensors: dict[str, Tensor], architecture: str, subtracts: bool, **config: Any
) -> ExternalSae:
    d_in, d_sae = tensors["W_enc"].shape
    shape = {"d_in": d_in, "d_sae": d_sae, "apply_b_dec_to_input": subtracts}
    return from_saelens(config | shape | {"architecture": architecture}, tensors)


def _transcoder(
    tensors: dict[str, Tensor], block: int, reads: str, writes: str, **config: Any
) -> ExternalSae:
    """`reads` and `writes` are parts of the block. The tensors show which activation it has."""
    activation = "jumprelu" if "threshold" in tensors else "topk" if config.get("k") else "standard"
    sites = {"hook_name": f"blocks.{block}.{reads}", "hook_name_out": f"blocks.{block}.{writes}"}
    return _sae(tensors, transcoder_kind(activation, "W_skip" in tensors), False, **sites, **config)


def _weights_only(path: Path) -> dict[str, Tensor]:
    try:
        return dict(torch.load(path, "cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} holds more than weights, and residb never runs a pickle. Save its state_dict."
        ) from error


def _gemma_scope(path: Path, _: int | None) -> ExternalSae:
    """Its files say nothing, so the site comes from the names of its folders."""
    release = re.search(r"gemma-scope-(\d+b)-(pt|it)-(res|mlp|att|transcoders)", str(path))
    with np.load(path, allow_pickle=False) as arrays:
        tensors = _renamed({name: torch.tensor(x) for name, x in arrays.items()})
    model = release and f"gemma-2-{release[1]}" + ("-it" if release[2] == "it" else "")
    if _is_transcoder(path):  # it reads the norm's output before the gain
        return _transcoder(tensors, _block(path), "ln2.hook_normalized", Part.MLP, model_name=model)
    external = _sae(tensors, "jumprelu", False, model_name=model)
    if "embedding" in path.parts[-4:]:  # it was trained before the model scales its embeddings
        scale = external.sae.shape.d_in**-0.5
        return replace(scaled(external, scale), site=f"blocks.0.{Part.INPUT}")
    return _in_block(external, path, _GEMMA_PARTS[release[3]] if release else None)


def _gemma_scope_2(path: Path, _: int | None) -> ExternalSae:
    config = read_json(beside) if (beside := path.with_name("config.json")).exists() else {}
    read, tensors = config.get("hf_hook_point_in"), _renamed(load_file(path))
    writes_elsewhere = config.get("hf_hook_point_out") not in (None, read)
    model = config.get("model_name", "").replace("-v3", "-3").replace("270m-pt", "270m") or None
    if _is_transcoder(path) or writes_elsewhere or "W_skip" in tensors:
        block, reads = _block(path), Part.NORMED_MLP_INPUT
        return _transcoder(tensors, block, reads, Part.MLP, model_name=model)
    external = _sae(tensors, "jumprelu", False, hook_name=read, model_name=model)
    kind = re.search("resid_post|mlp_out|attn_out", "/".join(path.parts[-3:]))
    return external if read else _in_block(external, path, _GEMMA_PARTS[kind[0]] if kind else None)


def _is_transcoder(path: Path) -> bool:
    is_release = re.search(r"gemma-scope-\d+b-(pt|it)-transcoders", str(path))
    return bool(is_release) or any(part.startswith("transcoder") for part in path.parts[-4:])


def _block(path: Path) -> int:
    if not (layers := re.findall(r"layer_(\d+)", "/".join(path.parts[-4:]))):
        raise UserError(f"{path} names no block. Keep it in its folder layer_N.")
    return int(layers[-1])


def _in_block(external: ExternalSae, path: Path, part: str | None) -> ExternalSae:
    """A folder named layer_N holds an SAE of block N, whose output is depth N + 1."""
    if not (layer := re.search(r"layer_(\d+)", "/".join(path.parts[-4:]))):
        return external
    return replace(external, block=int(layer[1]), site=part and f"blocks.{layer[1]}.{part}")


def _dictionary_learning(path: Path, _: int | None) -> ExternalSae:
    trainer = read_json(path.with_name("config.json"))["trainer"]
    tensors = _renamed(_weights_only(path))
    if (kind := trainer["dict_class"]) not in _CLASSES:
        raise unknown("dict_class", kind, _CLASSES)
    tensors = {name: x for name, x in tensors.items() if name not in ("k", "group_sizes")}
    if (threshold := tensors.pop("threshold", None)) is not None and _CLASSES[kind] == "jumprelu":
        tensors["threshold"] = threshold.expand_as(tensors["b_enc"])
    model, submodule = trainer.get("lm_name"), trainer.get("submodule_name")
    residual = str(submodule).startswith("resid_post") or (model in _GAME_MODELS and not submodule)
    site = f"blocks.{trainer['layer']}.hook_resid_post" if residual else None
    named = {"k": trainer.get("k"), "hook_name": site, "model_name": model}
    if _GAME_MODELS.get(model):
        named["model_from_pretrained_kwargs"] = {"center_writing_weights": True}
    return _sae(tensors, _CLASSES[kind], kind != "JumpReluAutoEncoder", **named)


def _llama_scope(path: Path, _: int | None) -> ExternalSae:
    config, tensors = read_json(path.parents[1] / "hyperparams.json"), _renamed(load_file(path))
    if config.get("hook_point_out", config["hook_point_in"]) != config["hook_point_in"]:
        raise UserError(f"{path.parents[1]} holds a Llama Scope transcoder, which is not read.")
    scale = config["d_model"] ** 0.5 / config["dataset_average_activation_norm"]["in"]
    tensors["threshold"] = config["jump_relu_threshold"] * scale / tensors["W_dec"].norm(dim=1)
    return scaled(_sae(tensors, "jumprelu", False, hook_name=config["hook_point_in"]), scale)


def _qwen_scope(path: Path, k: int | None) -> ExternalSae:
    if not (k := k or next(map(int, re.findall(r"K-L0_(\d+)", str(path))), None)):
        raise UserError(f"{path} does not say how many latents are active. Give --k.")
    tensors = {name: x.T if x.dim() == 2 else x for name, x in _weights_only(path).items()}
    block = re.fullmatch(r"layer(\d+)\.sae\.pt", path.name)
    return _sae(
        tensors, "topk", False, k=k, hook_name=block and f"blocks.{block[1]}.hook_resid_post"
    )


def _circuit_tracer(path: Path, k: int | None) -> ExternalSae:
    """One block's file of a set, beside the config.yaml that names the hooks of them all."""
    if not (beside := path.with_name(SET_CONFIG)).exists():
        raise UserError(f"{path.parent} lacks {SET_CONFIG}, which names the transcoders' hooks.")
    config, tensors = dict(yaml.safe_load(beside.read_bytes())), _renamed(load_file(path))
    tensors["W_enc"] = tensors["W_enc"].T
    if "threshold" in tensors:
        tensors["threshold"] = tensors["threshold"].flatten().expand_as(tensors["b_enc"])
    if config.get("activation") not in (None, "relu", "jump_relu", "topk"):
        raise unknown("activation", config["activation"], ("relu", "jump_relu", "topk"))
    k = k or config["k"] if config.get("activation") == "topk" else None
    reads, writes = config["feature_input_hook"], config["feature_output_hook"]
    return _transcoder(
        tensors, _block(path), reads, writes, k=k, model_name=config.get("model_name")
    )


def require_one_block_each(path: Path) -> None:
    """Refuse a file or a folder of cross-layer transcoders."""
    config = (path if path.is_dir() else path.parent) / SET_CONFIG
    is_declared = config.exists() and b"cross_layer_transcoder" in config.read_bytes()
    if is_declared or any(re.match(r"clt(_|$)", part) for part in path.parts[-3:]):
        raise cross_layer(path)


READERS: dict[str, Callable[[Path, int | None], ExternalSae]] = {
    "params.npz": _gemma_scope,
    "params.safetensors": _gemma_scope_2,
    "ae.pt": _dictionary_learning,
    "checkpoints/final.safetensors": _llama_scope,
    "*.sae.pt": _qwen_scope,
    SET_MEMBERS: _circuit_tracer,
}
"""By the file of weights inside an SAE's folder. Each also takes the user's k."""
