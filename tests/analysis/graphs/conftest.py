"""Tiny models whose biases and gains are not 0 and 1, and transcoders with random weights."""

import json

import pytest
import torch
from safetensors.torch import save_file

import residb
from analysis.dictionary import quality
from tests.conftest import TASK, plain_model, save_model, task_rows

WIDTH, LATENTS, K = 48, 24, 4


def rough_model(folder, family):
    model = plain_model(save_model(folder, family))
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.add_(0.3 * torch.randn_like(weight))
    model.save_pretrained(folder)
    return str(folder)


def weights_for(block):
    generator = torch.Generator().manual_seed(block)
    shapes = {"W_enc": (WIDTH, LATENTS), "W_dec": (LATENTS, WIDTH), "W_skip": (WIDTH, WIDTH)}
    shapes |= {"b_enc": (LATENTS,), "b_dec": (WIDTH,)}
    return {name: torch.randn(size, generator=generator) / 5 for name, size in shapes.items()}


def latents_of(w, x):
    z = x @ w["W_enc"] + w["b_enc"]
    return z.relu() * (z >= z.topk(K).values[..., -1:])


def output_of(w, x, latents=None):
    latents = latents_of(w, x) if latents is None else latents
    return latents @ w["W_dec"] + w["b_dec"] + x @ w["W_skip"].T


def imported(store, folder, block, model, reads="mlp.hook_in", writes="hook_mlp_out"):
    """Store a block's transcoder, or an SAE of the same weights if it `writes` nothing."""
    folder.mkdir(exist_ok=True)
    config = {"d_in": WIDTH, "d_sae": LATENTS, "k": K, "hook_name": f"blocks.{block}.{reads}"}
    config |= {"architecture": "topk", "apply_b_dec_to_input": False}
    tensors = weights_for(block)
    if writes:
        config |= {"architecture": "topk_skip_transcoder"}
        config |= {"hook_name_out": f"blocks.{block}.{writes}"}
    else:
        del tensors["W_skip"]
    (folder / "cfg.json").write_text(json.dumps(config))
    save_file(tensors, folder / "sae_weights.safetensors")
    return store.sae.import_(folder, model=model, corpus="text")["dictionary"][0]


@pytest.fixture(scope="module", autouse=True)
def little_text():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quality, "TEST_POSITIONS", 200)
        patch.setattr(quality, "LOSS_POSITIONS", 100)
        yield


@pytest.fixture(scope="module")
def cases(tmp_path_factory, shard, little_text):
    """A store with a text and a task, its model, and transcoders of blocks 0 and 2."""
    root = tmp_path_factory.mktemp("transcoders")
    store, model = residb.open(root / "store"), rough_model(root / "model", "gpt2")
    store.ingest(shard, model=model, length=32, corpus="text")
    store.ingest(task_rows(30), **TASK, model=model, corpus="task")
    return store, model, {block: imported(store, root / "sae", block, model) for block in (0, 2)}
