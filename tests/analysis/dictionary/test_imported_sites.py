"""An imported SAE reads the tensor that it was trained on, or is refused."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from safetensors.torch import save_file

import residb
from analysis.dictionary import quality
from analysis.dictionary.stored import find_sae
from analysis.methods.sae import Sae
from store import vectors
from tests.analysis.dictionary.test_published_formats import W, gemma_scope, jump, local
from tests.analysis.dictionary.test_sae import WIDTH, X, saelens_folder
from tests.conftest import plain_model, save_model


@pytest.fixture(autouse=True)
def little_text(monkeypatch):
    monkeypatch.setattr(quality, "TEST_POSITIONS", 200)
    monkeypatch.setattr(quality, "LOSS_POSITIONS", 100)


def scope(folder, config=None):
    """Gemma Scope 2's files if the folder's name goes on with a width, or else Gemma Scope's."""
    folder.mkdir(parents=True)
    if "_width" not in folder.name:
        gemma_scope(folder)
        return folder
    save_file({name.lower(): x for name, x in W.items()}, folder / "params.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("path", "read", "site"),
    [
        ("gemma-scope-2b-pt-res/layer_1/width_16k/l0_9", None, "hook_resid_post"),
        ("gemma-scope-9b-it-mlp/layer_1/width_16k/l0_9", None, "hook_mlp_out"),
        ("gemma-scope-2b-pt-att/layer_1/width_16k/l0_9", None, "attn.hook_z"),
        ("mlp_out/layer_1_width_16k", None, "hook_mlp_out"),
        ("attn_out_all/layer_1_width_16k", None, "attn.hook_z"),
        ("a/x_width", "model.layers.1.self_attn.o_proj.input", "attn.hook_z"),
        ("a/x_width", "model.layers.1.post_feedforward_layernorm.output", "hook_mlp_out"),
    ],
)
def test_gemma_scope_names_its_site_and_its_model(tmp_path, path, read, site):
    config = read and {"hf_hook_point_in": read, "model_name": "gemma-v3-1b-pt"}
    external = local(scope(tmp_path / path, config))
    assert external.site == f"blocks.1.{site}"
    models = {"gemma-scope-2b": "gemma-2-2b", "gemma-scope-9b": "gemma-2-9b-it"}
    assert external.model == ("gemma-3-1b-pt" if read else models.get(path[:14]))


def test_a_gemma_scope_of_embeddings_takes_them_as_the_model_scales_them(tmp_path):
    external = local(scope(tmp_path / "gemma-scope-2b-pt-res/embedding/width_4k/l0_9"))
    torch.testing.assert_close(external.sae.encode(X * WIDTH**0.5), jump(X), atol=1e-4, rtol=1e-4)


def test_layer_n_is_not_taken_for_depth_n(store, tmp_path):
    folder = scope(tmp_path / "mine/layer_1/width_16k/l0_9")
    with pytest.raises(residb.UserError, match="Give --depth 2"):
        store.sae.import_(folder, depth=1)
    store.sae.import_(folder, depth=2)
    assert store.sql("SELECT depth FROM dictionaries").item() == 2


def test_signed_top_k_is_refused(tmp_path):
    signed = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 5, "signed": True}}
    saelens_folder(tmp_path / "signed", **signed)
    with pytest.raises(residb.UserError, match="signed = true"):
        local(tmp_path / "signed")


@pytest.mark.parametrize(("family", "is_centred"), [("gpt2", True), ("llama", False)])
def test_only_a_model_with_layer_norms_was_centred(store, tiny, tmp_path, family, is_centred):
    processed = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
    saelens_folder(tmp_path / "sae", **processed)
    name = store.sae.import_(tmp_path / "sae", model=tiny[family])["dictionary"][0]
    assert find_sae(store.folder, name).load().shape.centre == is_centred


def test_a_hugging_face_module_names_a_site(store, tmp_path):
    saelens_folder(tmp_path / "sae", hook_name="model.layers.1")
    store.sae.import_(tmp_path / "sae")
    assert store.sql("SELECT site FROM dictionaries").item() == "blocks.2.hook_resid_pre"


@pytest.mark.parametrize("family", ["granite", "opt", "llama"])
def test_an_sae_of_the_token_embeddings_reads_that_modules_output(store, tmp_path, family):
    model = plain_model(folder := save_model(tmp_path / "model", family))
    saelens_folder(tmp_path / "sae", hook_name="model.embed_tokens")
    name = store.sae.import_(tmp_path / "sae", model=folder)["dictionary"][0]
    rows = store.trace(*(f"latent:{name}.{n}" for n in range(9)), text=" the cat sat", model=folder)
    embedded = model.get_input_embeddings()(torch.tensor(rows["token"].to_list()))
    saelens_folder(tmp_path / "as_saved")
    name = store.sae.import_(tmp_path / "as_saved", model=folder)["dictionary"][0]
    expected = find_sae(store.folder, name).load().encode(embedded)[:, :9].detach()
    assert expected.any()
    np.testing.assert_allclose(rows[:, -9:], expected, atol=1e-4)


@pytest.mark.parametrize("subtracts", [True, False])
def test_an_sae_of_heads_with_folded_value_biases_reads_the_raw_model(store, tmp_path, subtracts):
    model = plain_model(folder := save_model(tmp_path / "model", "gpt2"))
    block = model.transformer.h[1]
    for bias in (block.ln_1.bias, block.attn.c_attn.bias):
        bias.normal_(generator=torch.manual_seed(0))
    model.save_pretrained(folder)
    processed = dict.fromkeys(
        ("center_unembed", "center_writing_weights", "fold_ln", "fold_value_biases"), True
    )
    settings = {"hook_name": "blocks.1.attn.hook_z", "apply_b_dec_to_input": subtracts}
    saelens_folder(tmp_path / "sae", model_from_pretrained_kwargs=processed, **settings)
    name = store.sae.import_(tmp_path / "sae", model=folder)["dictionary"][0]
    ours, theirs = find_sae(store.folder, name).load(), local(tmp_path).sae
    folded = block.attn.c_attn(block.ln_1.bias)[2 * WIDTH :]
    torch.testing.assert_close(ours.encode(X + folded), theirs.encode(X), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(ours(X + folded), theirs(X) + folded, atol=1e-3, rtol=1e-4)


def test_an_import_encodes_few_rows_at_a_time(store, tmp_path, monkeypatch):
    sizes, encode = [], Sae.encode
    monkeypatch.setattr(quality, "LATENT_VALUES", 50 * W["b_enc"].numel())
    monkeypatch.setattr(
        Sae, "encode", lambda sae, x: sizes.append(x[..., 0].numel()) or encode(sae, x)
    )
    store.sae.import_(saelens_folder(tmp_path / "sae")[0].parent)
    assert max(sizes) == 50


def test_a_very_short_or_long_vector_has_the_neighbours_of_its_direction(tmp_path):
    rows = np.random.default_rng(0).standard_normal((50, 16)).astype(np.float16)
    table = pa.table({"row": np.arange(50), "vector": vectors.vector_column(rows)})
    vectors.commit(tmp_path, "t", vectors.write_fragments(tmp_path, "t", table), False)
    for length in (1e-9, 1, 1e9):
        found = vectors.VectorTable(tmp_path, "t").nearest(
            rows[7].astype(np.float32) * length, 1, ["row"]
        )
        assert found.row(0) == (7, pytest.approx(1, abs=1e-3))
