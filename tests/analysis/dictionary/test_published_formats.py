"""Files made in each published format, against its formula and, if it is installed, SAELens."""

import json
from importlib import import_module

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import residb
from analysis.dictionary import registry
from analysis.dictionary.options import ImportOptions
from analysis.dictionary.sources import find_sae_sources
from tests.analysis.dictionary.test_sae import (
    LATENTS,
    WIDTH,
    X,
    largest,
    random_weights,
    saelens_folder,
    sparsify_folder,
)
from tests.analysis.signals.test_trace import Trap
from tests.conftest import plain_model, save_model
from tests.ingest.model.test_model import EVERYWHERE, TOKENS, load

W = random_weights() | {"threshold": torch.linspace(0.1, 2, LATENTS)}
LINEAR = {
    "encoder.weight": W["W_enc"].T.contiguous(),
    "decoder.weight": W["W_dec"].T.contiguous(),
    "encoder.bias": W["b_enc"],
}
SCALE = 58.935251798561154


def jump(x, threshold=W["threshold"]):
    z = x @ W["W_enc"] + W["b_enc"]
    return z * (z > threshold)


def gemma_scope(folder):
    np.savez(folder / "params.npz", **W)
    return jump(X)


def gemma_scope_2(folder):
    save_file({name.lower(): x for name, x in W.items()}, folder / "params.safetensors")
    config = {
        "architecture": "jump_relu",
        "model_name": "gemma-3",
        "hf_hook_point_in": "model.layers.1.output",
    }
    (folder / "config.json").write_text(json.dumps(config))
    return jump(X)


def dictionary_learning(folder, kind="AutoEncoderTopK"):
    torch.save(
        LINEAR | {"b_dec": W["b_dec"], "k": torch.tensor(5), "threshold": torch.tensor(0.5)},
        folder / "ae.pt",
    )
    trainer = {
        "dict_class": kind,
        "k": 5,
        "layer": 1,
        "lm_name": "m",
        "activation_dim": WIDTH,
        "dict_size": LATENTS,
    }
    (folder / "config.json").write_text(json.dumps({"trainer": trainer, "buffer": {"ctx_len": 9}}))
    return (
        largest(jump(X - W["b_dec"], 0), 5)
        if kind == "AutoEncoderTopK"
        else jump(X - W["b_dec"], 0.5)
    )


def batch_top_k(folder):
    return dictionary_learning(folder, "BatchTopKSAE")


def llama_scope(folder):
    (folder / "checkpoints").mkdir()
    save_file(LINEAR | {"decoder.bias": W["b_dec"]}, folder / "checkpoints/final.safetensors")
    config = {
        "d_model": WIDTH,
        "d_sae": LATENTS,
        "hook_point_in": "blocks.1.hook_resid_post",
        "jump_relu_threshold": 2,
    }
    config["dataset_average_activation_norm"] = {"in": WIDTH**0.5 / SCALE}
    (folder / "hyperparams.json").write_text(json.dumps(config))
    return jump(SCALE * X, 2 * SCALE / W["W_dec"].norm(dim=1))


def qwen_scope(folder):
    tensors = {name: x.T if x.dim() == 2 else x for name, x in W.items() if name != "threshold"}
    torch.save(tensors, folder / "layer1.sae.pt")
    return largest(jump(X, 0), 50)


def centred(folder):
    saelens_folder(folder / "sae", dtype="float32")
    return jump((X.T - X.mean(1)).T - W["b_dec"], 0)


def constant_norm(folder):
    saelens_folder(folder / "sae", dtype="float32")
    return jump(X / X.norm(dim=1, keepdim=True) * WIDTH**0.5 - W["b_dec"], 0)


FORMATS = {
    gemma_scope: ("gemma-scope-2b-pt-res-canonical:layer_0/width_16k/canonical", {}),
    gemma_scope_2: ("gemma-scope-2-270m-pt-res:layer_12_width_16k_l0_small", {}),
    dictionary_learning: (
        "sae_bench_pythia70m_sweep_topk_ctx128_0730:blocks.3.hook_resid_post__trainer_0",
        {},
    ),
    batch_top_k: (
        "sae_bench_pythia70m_sweep_topk_ctx128_0730:blocks.3.hook_resid_post__trainer_0",
        {},
    ),
    llama_scope: ("llama_scope_lxr_8x:l0r_8x", {}),
    qwen_scope: ("Qwen/SAE-Res-Qwen3-1.7B-Base-W32K-L0_50/layer1.sae.pt", {"k": 50}),
    centred: ("jbloom/GPT2-Small-SAEs-Reformatted/blocks.0.hook_resid_pre", {"centre": True}),
    constant_norm: (
        "mistral-7b-res-wg:blocks.8.hook_resid_pre",
        {"normalize": "constant_norm_rescale"},
    ),
}
"""Each one's name in SAELens's registry, and the flags that a local folder needs."""


def local(folder, **flags):
    inner = folder / "sae"
    return next(find_sae_sources(ImportOptions(str(inner if inner.exists() else folder), **flags)))[
        0
    ]


@pytest.mark.parametrize("write", FORMATS)
def test_a_local_folder_follows_its_formula(tmp_path, write):
    expected = write(tmp_path)
    external = local(tmp_path, **FORMATS[write][1])
    assert 0 < (expected > 0).float().mean() < 0.9
    torch.testing.assert_close(external.sae.encode(X), expected, atol=1e-3, rtol=1e-4)
    assert external.bos


@pytest.mark.parametrize("write", FORMATS)
def test_saelens_reads_the_same_files_alike(tmp_path, monkeypatch, write):
    from sae_lens.loading import pretrained_sae_loaders as loaders

    write(tmp_path)
    name, flags = FORMATS[write]

    def download(repo_id, filename, **_):
        for path in tmp_path.rglob(filename.split("/")[-1]):
            return str(path)
        raise loaders.EntryNotFoundError(filename)

    overrides = import_module("sae_lens.saes.sae").get_config_overrides
    small = {"d_in": WIDTH, "d_sae": LATENTS}
    monkeypatch.setattr(
        "sae_lens.saes.sae.get_config_overrides", lambda *own: overrides(*own) | small
    )
    monkeypatch.setattr(loaders, "hf_hub_download", download)
    monkeypatch.setattr(
        loaders, "get_safetensors_tensor_shapes", lambda *_: {"w_enc": [WIDTH, LATENTS]}
    )
    made, load_theirs = [], import_module("sae_lens").SAE.from_pretrained
    monkeypatch.setattr(
        "sae_lens.SAE.from_pretrained", lambda *own: made.append(load_theirs(*own)) or made[0]
    )
    ((external, _, registered),) = find_sae_sources(ImportOptions(name))
    assert registered
    assert external.bos
    x = X - X.mean(1, keepdim=True) * (write is centred)  # SAELens has the model do this
    for ours in (external.sae, local(tmp_path, **flags).sae):
        torch.testing.assert_close(ours.encode(X), made[0].encode(x), atol=1e-3, rtol=1e-4)
        torch.testing.assert_close(ours(x), made[0](x), atol=1e-3, rtol=1e-4)


def test_a_scale_that_the_files_lack_comes_from_a_flag(tmp_path):
    saelens_folder(tmp_path / "sae", normalize_activations="expected_average_only_in")
    expected = (jump(3 * X - W["b_dec"], 0) @ W["W_dec"] + W["b_dec"]) / 3
    torch.testing.assert_close(local(tmp_path, scale=3).sae(X), expected, atol=1e-4, rtol=1e-4)


def test_a_scale_does_not_replace_an_saes_own_normalisation(tmp_path):
    saelens_folder(tmp_path / "sae", normalize_activations="layer_norm")
    with pytest.raises(residb.UserError, match="rescales by itself"):
        local(tmp_path, scale=3)


def test_the_other_classes_of_dictionary_learning(tmp_path):
    z, (gate, rescale) = (X - W["b_dec"]) @ W["W_enc"], torch.randn(2, LATENTS)
    gated = {"decoder_bias": W["b_dec"], "r_mag": rescale, "gate_bias": gate}
    gated |= {name.replace("encoder.bias", "mag_bias"): x for name, x in LINEAR.items()}
    nested = {"k": torch.tensor(5), "threshold": torch.tensor(0.5), "group_sizes": torch.ones(2)}
    classes = {
        "AutoEncoder": (LINEAR | {"bias": W["b_dec"]}, (z + W["b_enc"]).relu()),
        "GatedAutoEncoder": (gated, (z + gate > 0) * (rescale.exp() * z + W["b_enc"]).relu()),
        "JumpReluAutoEncoder": (W, jump(X)),
        "MatryoshkaBatchTopKSAE": (W | nested, jump(X - W["b_dec"], 0.5)),
    }
    for kind, (tensors, expected) in classes.items():
        dictionary_learning(tmp_path, kind)
        torch.save(tensors, tmp_path / "ae.pt")
        torch.testing.assert_close(local(tmp_path).sae.encode(X), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("module", "site"),
    [("resid_post_layer_1", "blocks.1.hook_resid_post"), ("mlp_out_1", None), (None, None)],
)
def test_dictionary_learning_names_a_site_only_if_its_config_does(tmp_path, module, site):
    dictionary_learning(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["trainer"]["submodule_name"] = module
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert local(tmp_path).site == site


def test_the_registry_gives_the_bos_token_and_is_never_passed_over(
    store, tmp_path, monkeypatch, caplog
):
    saelens_folder(tmp_path / "sae")
    store.sae("import", tmp_path / "sae")
    assert "trained with a BOS token; see --bos" in caplog.text
    monkeypatch.setattr(registry, "registered_as", lambda *_: "release:id")
    monkeypatch.setattr(registry, "from_registry", lambda _: local(tmp_path))
    store.sae("import", "owner/repository/folder")
    assert [run.spec["bos"] for run in store.folder.current("sae")] == [False, True]
    with pytest.raises(residb.UserError, match="knows no revisions"):
        store.sae("import", "owner/repository/folder@main")


@pytest.mark.parametrize("write", [dictionary_learning, qwen_scope])
def test_a_pickle_is_never_run(tmp_path, write):
    write(tmp_path)
    torch.save({"W_enc": Trap()}, next(tmp_path.glob("*.pt")))
    with pytest.raises(residb.UserError, match="never runs a pickle"):
        local(tmp_path, k=5)


@pytest.mark.parametrize(
    ("family", "module"),
    [
        ("neox", "gpt_neox.layers.1.mlp"),
        ("gemma2", "model.layers.1.mlp"),
        ("gemma2", "model.layers.1.self_attn"),
        ("bloom", "transformer.h.1.mlp"),
        ("bloom", "transformer.h.1.self_attention"),
    ],
)
def test_a_sparsify_sae_reads_its_modules_own_output(store, tmp_path, family, module):
    folder, seen = save_model(tmp_path / "model", family), []
    sparsify_folder(tmp_path / module, k=5)
    site = store.sae("import", tmp_path / module, model=folder)["site"][0]
    assert site.endswith("hook_mlp_out") == (family == "neox")
    (plain := plain_model(folder)).get_submodule(module).register_forward_hook(
        lambda *own: seen.append(own[2])
    )
    plain(TOKENS)
    expected = seen[0][0] if isinstance(seen[0], tuple) else seen[0]
    torch.testing.assert_close(
        load(folder).read(TOKENS, [site], EVERYWHERE)[site],
        expected[EVERYWHERE],
        atol=1e-4,
        rtol=1e-4,
    )
