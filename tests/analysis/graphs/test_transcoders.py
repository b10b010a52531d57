"""Transcoders are read as their makers wrote them, are trained, and work wherever SAEs do."""

import json

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from safetensors.torch import save_file

import residb
from analysis.dictionary.stored import find_sae
from analysis.methods.sae_training import Recipe
from analysis.methods.transcoder_training import TranscoderTrainer, _Largest
from tests.analysis.dictionary.test_published_formats import local
from tests.analysis.dictionary.test_sae import X
from tests.analysis.graphs.conftest import LATENTS, WIDTH, K, latents_of, output_of, weights_for
from tests.conftest import plain_model

PROMPT, OTHER = " the cat sat on", " the dog sat on"
W = weights_for(0)
JUMP = (z := X @ W["W_enc"] + W["b_enc"]) * (z > 0.5)


def run(model, text, store, change=None, block=0):
    """The MLP's input and output in a plain pass, and the last position's log-probabilities."""
    plain, seen = plain_model(model), []

    def hook(_, x, y):
        seen.extend([x[0][0], y[0]])
        return change(x[0], y) if change else y

    plain.transformer.h[block].mlp.register_forward_hook(hook)
    ids = torch.tensor([store.look(text, model=model).prompt.tokens])
    logprobs = plain(ids).logits[0, -1].log_softmax(0)
    return *seen, logprobs


@pytest.mark.parametrize("skip", [False, True])
def test_files_that_sparsify_wrote_give_its_outputs(tmp_path, skip):
    sparsify = pytest.importorskip("sparsify")
    config = sparsify.SparseCoderConfig(
        num_latents=LATENTS, k=K, transcode=True, skip_connection=skip
    )
    theirs = sparsify.SparseCoder(WIDTH, config).requires_grad_(False)
    for weight in theirs.parameters():
        weight.normal_()
    theirs.save_to_disk(tmp_path / "layers.1.mlp")
    external = local(tmp_path / "layers.1.mlp")
    assert (external.site, external.writes) == ("blocks.1.mlp.hook_in", "blocks.1.mlp.hook_out")
    torch.testing.assert_close(external.sae(X), theirs(X, X).sae_out, atol=1e-3, rtol=1e-4)


def test_gemma_scopes_transcoders_follow_their_formulas(tmp_path):
    tensors = {name: x for name, x in W.items() if name != "W_skip"}
    tensors["threshold"] = torch.full([LATENTS], 0.5)
    first = tmp_path / "gemma-scope-2b-pt-transcoders/layer_1/width_16k/average_l0_9"
    second = tmp_path / "transcoder_all/layer_2_width_16k_l0_small_affine"
    first.mkdir(parents=True), second.mkdir(parents=True)
    np.savez(first / "params.npz", **{name: x.numpy() for name, x in tensors.items()})
    tensors["affine_skip_connection"] = W["W_skip"].T.contiguous()
    save_file({name.lower(): x for name, x in tensors.items()}, second / "params.safetensors")
    first, second = local(first), local(second)
    assert (first.site, first.writes) == ("blocks.1.ln2.hook_normalized", "blocks.1.hook_mlp_out")
    assert (second.site, second.writes) == ("blocks.2.mlp.hook_in", "blocks.2.hook_mlp_out")
    torch.testing.assert_close(first.sae(X), JUMP @ W["W_dec"] + W["b_dec"])
    torch.testing.assert_close(second.sae(X), output_of(W, X, JUMP))


def test_a_set_of_circuit_tracers_is_imported_whole_or_by_block(cases, tmp_path):
    store, model, _ = cases
    config = {"model_kind": "transcoder_set", "feature_input_hook": "hook_resid_mid"}
    (tmp_path / "config.yaml").write_text(
        yaml.dump(config | {"feature_output_hook": "mlp.hook_out"})
    )
    tensors = W | {"W_enc": W["W_enc"].T.contiguous()}
    tensors["activation_function.threshold"] = torch.tensor(0.5)
    for block in (1, 2):
        save_file(tensors, tmp_path / f"layer_{block}.safetensors")
    how = {"model": model, "corpus": "text"}
    names = store.sae.import_(tmp_path, **how)["dictionary"].to_list()
    assert store.sae.import_(tmp_path, depth=2, **how)["dictionary"].to_list() == names[1:]
    stored = find_sae(store.folder, names[0])
    assert [site.name for site in stored.sites] == ["blocks.1.hook_mlp_in", "blocks.1.hook_mlp_out"]
    torch.testing.assert_close(stored.load()(X), output_of(W, X, JUMP))
    assert len(store.look(PROMPT, model=model).graph(names)) > 10
    (tmp_path / "config.yaml").write_text("model_kind: cross_layer_transcoder")
    (clt := tmp_path / "scope/clt/width_262k").mkdir(parents=True)
    for source in (tmp_path, clt):
        with pytest.raises(residb.UserError, match="cross-layer transcoder"):
            store.sae.import_(source, **how)


def test_saelens_reads_an_export_alike(cases, tmp_path):
    store, _, names = cases
    store.sae.export(names[0], tmp_path / "out")
    metadata = json.loads((tmp_path / "out/cfg.json").read_text())["metadata"]
    assert (metadata["hook_name"], metadata["hook_name_out"]) == (
        "blocks.0.mlp.hook_in",
        "blocks.0.hook_mlp_out",
    )
    torch.testing.assert_close(local(tmp_path / "out").sae(X), output_of(W, X))
    theirs = pytest.importorskip("sae_lens").SAE.load_from_disk(tmp_path / "out")
    torch.testing.assert_close(theirs(X), output_of(W, X))


def test_its_latents_are_read_from_the_input_and_set_in_the_output(cases, on_each_device):
    store, model, names = cases
    x, _, _ = run(model, PROMPT, store)
    other_x, other_y, _ = run(model, OTHER, store)
    values, others = latents_of(W, x), latents_of(W, other_x)
    index = int((values - others).abs().sum(0).argmax())
    latent, error = f"latent:{names[0]}.{index}", f"error:{names[0]}"
    read = store.look(PROMPT, model=model).tokens(latent)[latent]
    np.testing.assert_allclose(read, values[:, index], atol=1e-4)
    row, gap = W["W_dec"][index], (others - values)[:, index, None]
    for edit, change in (
        ({"ablate": latent}, lambda x, y: y - values[:, index, None] * row),
        ({"ablate": latent, "counterfactual": OTHER}, lambda x, y: y + gap * row),
        ({"ablate": error}, lambda x, y: output_of(W, x)),
        ({"add": latent, "norms": 2}, lambda x, y: y + 2 * row / row.norm()),
        (
            {"keep": latent, "counterfactual": OTHER},
            lambda x, y: other_y - gap * row + (x - other_x) @ W["W_skip"].T,
        ),
    ):
        rows = store.look(PROMPT, model=model, **edit).next()
        expected = run(model, PROMPT, store, change)[2].exp()[rows["token"].to_list()]
        np.testing.assert_allclose(rows["prob"], expected, 1e-3)
    with pytest.raises(residb.UserError, match="one hook cannot set"):
        store.hook(feature=latent, to=0, model=model)


def test_its_latents_work_in_every_command_that_takes_an_saes(cases):
    store, model, names = cases
    text, task = {"corpus": "text", "model": model}, {"corpus": "task", "model": model}
    nodes = store.look(PROMPT, model=model).graph_nodes(names.values())
    latent = nodes.filter(kind="latent", depth=2)["component"][0]
    store.top(sae=names.values(), k=1, **text)
    best = store.sql("FROM top_activations WHERE rank = 1").join(
        nodes, left_on="signal", right_on="component"
    )
    assert best["signal"].n_unique() == nodes.filter(kind="latent")["component"].n_unique()
    store.trace(latent, **text)
    highest = store.sql(
        "SELECT max(value) FROM signals WHERE signal = $s AND position > 0", {"s": latent}
    )
    assert highest.item() == pytest.approx(best.filter(signal=latent)["value"][0], 1e-3)
    assert len(store.explain(latent, **text))
    assert store.probe_labels("animal", sae=names[2], sparse=2, controls="none", **task).height
    store.patch(over="latents", sae=names[2], check=3, **task)
    checks = store.sql("FROM patch_checks")
    assert checks.select(pl.corr("estimate", "exact")).item() > 0.95
    # The last block's MLP leads straight to the logits, so a path there is the whole effect.
    name, exact = checks.sort(pl.col("exact").abs())["component", "exact"].row(-1)
    assert store.patch(over=name, into="logits", **task)["effect"][0] == pytest.approx(exact, 1e-3)
    assert store.patch(over=name, method="direct", **task)["effect"][0] != 0
    assert len(store.behaviour(ablate=latent, to="mean", randoms=2, **task))
    assert len(store.promotes(latent, model=model)) == 10
    assert len(store.look(PROMPT, model=model, ablate=latent).text(3)) == 2
    site = store.sql("SELECT site FROM directions WHERE signal = $s", {"s": latent}).item()
    assert site == "blocks.2.hook_mlp_out"


def test_the_sparse_backward_pass_equals_autograds():
    weight, bias = W["W_dec"].clone().requires_grad_(), W["b_enc"].clone().requires_grad_()
    ours = _Largest.apply(X, weight, bias, 2)[0].square().sum()
    plain = (X @ weight.T + bias).topk(2).values.square().sum()
    torch.testing.assert_close(*(torch.autograd.grad(y, [weight, bias]) for y in (ours, plain)))


def test_training_learns_what_no_linear_map_can():
    generator, trainer = (
        torch.Generator().manual_seed(0),
        TranscoderTrainer(Recipe("topk", 64, 8, False, 0), 8, 400, 2e-2),
    )
    first, second = torch.randn(8, 8, generator=generator), torch.randn(8, 8, generator=generator)

    def batch():
        x = 5 + 3 * torch.randn(256, 8, generator=generator)
        return x, ((x - 5) @ first).relu() @ second + x - 40

    for _ in range(400):
        trainer.update(*batch())
    x, y = batch()
    with_ones = torch.cat([x, torch.ones(len(x), 1)], 1)
    linear = with_ones @ torch.linalg.lstsq(with_ones, y).solution
    assert (trainer.result()(x) - y).square().sum() < 0.2 * (linear - y).square().sum()


def test_one_pass_trains_every_block_and_reports_each_ones_fit(cases):
    store, model, _ = cases
    how = {"latents": 96, "sparsity": 16, "tokens": 12_800, "batch": 64, "rate": 0.01}
    rows = store.sae.train(transcode=True, model=model, corpus="text", **how)
    assert rows["site"].to_list() == [f"blocks.{block}.mlp.hook_in" for block in range(3)]
    assert rows["variance_explained"].min() > 0.5
    sequence = store.sql(
        """SELECT string_agg(text, '' ORDER BY position) FROM positions
        WHERE corpus = 'text' AND sequence = 0"""
    ).item()
    for block, (name, explained) in enumerate(rows["dictionary", "variance_explained"].rows()):
        x, y, _ = run(model, sequence, store, block=block)
        error = (find_sae(store.folder, name).load()(x) - y)[1:].square().sum()
        assert 1 - error / (y[1:] - y[1:].mean(0)).square().sum() == pytest.approx(
            explained, abs=0.1
        )
    with pytest.raises(residb.UserError, match="only top-k"):
        store.sae.train(transcode=True, architecture="gated", model=model, corpus="text")
