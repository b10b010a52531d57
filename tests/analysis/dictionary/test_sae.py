import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy, normalize

import residb
from analysis.dictionary.formats import ExternalSae, as_saelens, read_folder
from analysis.dictionary.stored import all_saes
from analysis.methods.sae_training import Recipe, Trainer
from tests.conftest import plain_model, save_model, snapshot

WIDTH, LATENTS = 48, 60
X = torch.randn(40, WIDTH, generator=torch.Generator().manual_seed(0)) * 3 + 1


def planted(steps, rows=128):
    generator = torch.Generator().manual_seed(5)
    directions = normalize(torch.randn(24, 32, generator=generator))
    size = (steps, rows, 24)
    present = torch.rand(size, generator=generator) < 0.1
    return directions, (present * (1 + torch.rand(size, generator=generator))) @ directions * 30 + 9


@pytest.mark.parametrize(
    ("architecture", "sparsity", "anneal"),
    [("standard", 0.3, False), ("standard", 0.3, True), ("gated", 0.3, True), ("topk", 4, False)],
)
def test_an_sae_recovers_planted_features(architecture, sparsity, anneal):
    directions, batches = planted(600)
    trainer = Trainer(Recipe(architecture, 48, sparsity, anneal, 0), 32, len(batches), 0.01)
    for step, x in enumerate(batches):
        trainer.update(x)
        if step == 0:
            assert (directions @ trainer.sae.W_dec.T).max(1).values.mean() < 0.7
    sae = trainer.result()
    assert (directions @ sae.W_dec.T).max(1).values.mean() > 0.99
    assert (x - sae(x)).square().sum() < 0.05 * (x - x.mean(0)).square().sum()
    torch.testing.assert_close(sae.W_dec.norm(dim=1), torch.ones(48))


@pytest.mark.parametrize("architecture", ["standard", "gated"])
def test_the_penalty_is_continuous_across_each_change_of_p(architecture):
    x = planted(1)[1][0]
    trainer = Trainer(Recipe(architecture, 48, 0.1, True, 0), 32, 200, rate=0)
    powers, penalties = [], []
    for step in range(200):
        trainer.update(x)
        f = trainer.sae.project(x / trainer.scale).relu()
        powers.append(trainer.power(step + 1))
        penalties.append((trainer.weight * f[f > 0].pow(powers[-1]).sum()).item())
    assert sorted(set(powers)) == pytest.approx(np.linspace(0.2, 1, 10))
    assert set(powers[:54]) == {1}
    assert trainer.weight < 0.05
    assert penalties == pytest.approx([penalties[0]] * 200, rel=1e-4)
    assert trainer.sae.W_enc.grad.isfinite().all()


def random_weights(*biases):
    generator = torch.Generator().manual_seed(1)
    shapes = {"W_enc": (WIDTH, LATENTS), "W_dec": (LATENTS, WIDTH), "b_dec": (WIDTH,)}
    shapes |= dict.fromkeys(biases or ["b_enc"], (LATENTS,))
    return {name: torch.randn(shape, generator=generator) / 3 for name, shape in shapes.items()}


def saelens_folder(folder, tensors=None, **config):
    folder.mkdir(parents=True)
    plain = {"d_in": WIDTH, "d_sae": LATENTS, "hook_name": "blocks.0.hook_resid_post"}
    (folder / "cfg.json").write_text(json.dumps(plain | config))
    save_file(tensors or random_weights(), folder / "sae_weights.safetensors")
    return folder / "cfg.json", folder / "sae_weights.safetensors"


def sparsify_folder(folder, **config):
    folder.mkdir(parents=True)
    (folder / "cfg.json").write_text(json.dumps({"d_in": WIDTH, "num_latents": LATENTS} | config))
    w = random_weights()
    w |= {"encoder.weight": w.pop("W_enc").T.contiguous(), "encoder.bias": w.pop("b_enc")}
    save_file(w, folder / "sae.safetensors")
    return folder / "cfg.json", folder / "sae.safetensors"


def largest(z, k):
    return z.relu() * (z >= z.sort().values[..., -k, None])


def z(w, x=X):
    return (x - w["b_dec"]) @ w["W_enc"]


SAELENS = {
    "standard": ({}, (), lambda w: (z(w) + w["b_enc"]).relu()),
    "uncentred": (
        {"apply_b_dec_to_input": False},
        (),
        lambda w: (X @ w["W_enc"] + w["b_enc"]).relu(),
    ),
    "gated": (
        {"architecture": "gated"},
        ("b_gate", "b_mag", "r_mag"),
        lambda w: (z(w) > -w["b_gate"]) * (w["r_mag"].exp() * z(w) + w["b_mag"]).relu(),
    ),
    "jumprelu": (
        {"architecture": "jumprelu"},
        ("b_enc", "threshold"),
        lambda w: (z(w) + w["b_enc"]).relu() * (z(w) + w["b_enc"] > w["threshold"]),
    ),
    "old top-k": (
        {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 5}},
        (),
        lambda w: largest(z(w) + w["b_enc"], 5),
    ),
    "rescaled top-k": (
        {"architecture": "topk", "k": 5, "rescale_acts_by_decoder_norm": True},
        (),
        lambda w: largest((z(w) + w["b_enc"]) * w["W_dec"].norm(dim=1), 5),
    ),
    "constant norm": (
        {"normalize_activations": "constant_norm_rescale"},
        (),
        lambda w: (z(w, normalize(X) * WIDTH**0.5) + w["b_enc"]).relu(),
    ),
    "layer norm": (
        {"normalize_activations": "layer_norm"},
        (),
        lambda w: (z(w, ((X.T - X.mean(1)) / (X.std(1) + 1e-5)).T) + w["b_enc"]).relu(),
    ),
    "centred weights": (
        {"model_from_pretrained_kwargs": {"center_writing_weights": True}},
        (),
        lambda w: (z(w, (X.T - X.mean(1)).T) + w["b_enc"]).relu(),
    ),
}


def exported(sae, folder):
    folder.mkdir()
    for name, content in as_saelens(
        ExternalSae(sae, "blocks.1.hook_resid_pre", "m", False)
    ).items():
        (folder / name).write_bytes(content)
    return folder / "cfg.json", folder / "sae_weights.safetensors"


@pytest.mark.parametrize("name", SAELENS)
def test_saelens_folders_follow_their_formulas_and_survive_export(tmp_path, name):
    config, biases, formula = SAELENS[name]
    weights = random_weights(*biases)
    sae = read_folder(*saelens_folder(tmp_path / "in", weights, **config)).sae
    torch.testing.assert_close(sae.encode(X), formula(weights), atol=1e-4, rtol=1e-4)
    again = read_folder(*exported(sae, tmp_path / "out")).sae
    assert again.shape == sae.shape
    assert torch.equal(again(X), sae(X))


@pytest.mark.parametrize("name", [name for name in SAELENS if name != "centred weights"])
def test_saelens_itself_reads_an_export_alike(tmp_path, name):
    import sae_lens

    config, biases, _ = SAELENS[name]
    ours = read_folder(*saelens_folder(tmp_path / "in", random_weights(*biases), **config)).sae
    theirs = sae_lens.SAE.load_from_disk(exported(ours, tmp_path / "out")[0].parent)
    torch.testing.assert_close(theirs.encode(X), ours.encode(X), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(theirs(X), ours(X), atol=1e-3, rtol=1e-4)
    theirs.save_model(back := tmp_path / "back")
    again = read_folder(back / "cfg.json", back / "sae_weights.safetensors").sae
    torch.testing.assert_close(again(X), ours(X))


@pytest.mark.parametrize("activation", ["topk", "groupmax"])
def test_sparsify_itself_agrees(tmp_path, activation):
    import sparsify

    config = sparsify.SparseCoderConfig(num_latents=LATENTS, k=5, activation=activation)
    theirs = sparsify.SparseCoder(WIDTH, config)
    theirs.b_dec.data += 0.5
    theirs.save_to_disk(tmp_path)
    ours = read_folder(tmp_path / "cfg.json", tmp_path / "sae.safetensors").sae
    torch.testing.assert_close(ours(X), theirs(X).sae_out, atol=1e-4, rtol=1e-4)


def test_sparsify_folders_follow_their_formulas(tmp_path):
    w = random_weights()
    top = read_folder(*sparsify_folder(tmp_path / "layers.1", k=5))
    groups = read_folder(*sparsify_folder(tmp_path / "h.2.mlp", k=5, activation="groupmax"))
    assert (top.site, groups.site) == ("blocks.1.hook_resid_post", "blocks.2.mlp.hook_out")
    torch.testing.assert_close(top.sae(X), largest(z(w) + w["b_enc"], 5) @ w["W_dec"] + w["b_dec"])
    each = [largest(part, 1) for part in (z(w) + w["b_enc"]).chunk(5, dim=1)]
    torch.testing.assert_close(groups.sae.encode(X), torch.cat(each, dim=1))


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ({"architecture": "matryoshka"}, {}, 'architecture = "matryoshka"'),
        ({"normalize_activations": "expected_average_only_in"}, {}, "expected_average_only_in"),
        ({"normalize_activations": True}, {}, "Give --scale"),
        ({"activation_fn_str": "tanh-relu"}, {}, "tanh-relu"),
        ({"metadata": {"hook_head_index": 0}}, {}, "hook_head_index"),
        ({"tensors": random_weights() | {"scaling_factor": torch.full([LATENTS], 2)}}, {}, "scal"),
        ({"d_sae": 7}, {}, "its config says"),
        ({"hook_name": "blocks.0.mlp.hook_post"}, {}, "width 48, and .* has 64"),
        ({"hook_name": "blocks.7.hook_resid_pre"}, {}, "has no site"),
        ({}, {"depth": 2}, "made for blocks.0.hook_resid_post"),
        ({"hook_name": None}, {}, "which site"),
        ({"skip_connection": True, "k": 5}, {}, "skip_connection = true"),
    ],
)
def test_an_sae_that_does_not_fit_is_refused_by_name(store, tmp_path, config, options, cause):
    (sparsify_folder if "k" in config else saelens_folder)(tmp_path / "sae", **config)
    before = snapshot(store.folder.path)
    with pytest.raises(residb.UserError, match=cause):
        store.sae("import", source=tmp_path / "sae", **options)
    assert snapshot(store.folder.path) == before


def test_a_hub_name_is_a_repository_and_a_folder(store, tmp_path, monkeypatch):
    sparsify_folder(tmp_path / "hub" / "layers.1", k=5)
    asked = []

    def download(repository, revision, allow_patterns, **_):
        asked.append((repository, revision, allow_patterns[1]))
        return tmp_path / "hub"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    row = store.sae("import", source="owner/saes/layers.1@v2").to_dicts()[0]
    assert asked == [("owner/saes", "v2", "layers.1/cfg.json")]
    assert (row["site"], row["l0"]) == ("blocks.2.hook_resid_pre", 5)


@pytest.mark.parametrize("depth", [1, 3])
def test_quality_equals_a_direct_computation(store, tiny, depth):
    store.sae("train", depth=depth, latents=64, sparsity=4, tokens=1280, batch=64)
    (row,) = store.sql("FROM dictionaries WHERE control = 'none'").to_dicts()
    sae, model = all_saes(store.folder)[0].load(), plain_model(tiny["neox"])
    reader, seen = [*model.gpt_neox.layers, model.gpt_neox.final_layer_norm][depth], []
    lines = store.sql("FROM sequences WHERE split = 'test' AND len(tokens) > 1")["tokens"]
    lines = [torch.tensor([line.to_list()]) for line in lines]
    with reader.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, 1:])):
        for line in lines:
            model(line)
    x = torch.cat(seen)

    def loss(change):
        def hook(_, inputs):
            return torch.cat([inputs[0][:, :1], change(inputs[0][:, 1:])], 1), *inputs[1:]

        with reader.register_forward_pre_hook(hook):
            each = [
                cross_entropy(model(t).logits[0, :-1], t[0, 1:], reduction="sum") for t in lines
            ]
        return sum(each).item() / len(x)

    expected = {
        "l0": (sae.encode(x) > 0).sum().item() / len(x),
        "dead": (sae.encode(x).sum(0) == 0).sum().item(),
        "variance_explained": 1 - ((x - sae(x)).square().mean() / x.var(0, False).mean()).item(),
        "loss": loss(sae),
        "intact_loss": loss(lambda h: h),
        "zero_loss": loss(torch.zeros_like),
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_an_export_comes_back_the_same_and_is_searchable(study, tmp_path):
    store = residb.open(shutil.copytree(study.folder.path, tmp_path / "store"))
    (before,) = store.sql("FROM dictionaries WHERE control = 'none'").to_dicts()
    store.sae("export", dictionary=before["dictionary"], folder=tmp_path / "sae")
    (after,) = store.sae("import", source=tmp_path / "sae").to_dicts()
    assert after["loss_recovered"] == pytest.approx(before["loss_recovered"])

    probe = store.sql("FROM directions WHERE depth = 1 AND negatives = 'mined' LIMIT 1")
    rows = load_file(tmp_path / "sae/sae_weights.safetensors")["W_dec"]
    best = (normalize(rows) @ normalize(torch.tensor(store.vectors(probe)))[0]).topk(3)
    near = {"feature": probe["feature"][0], "by": "latent", "negatives": "mined", "k": 3}
    found = store.similar(**near, sae=after["dictionary"])
    assert found["latent"].to_list() == best.indices.tolist()
    assert found["cosine"].to_list() == pytest.approx(best.values.tolist(), abs=1e-5)


def test_an_sae_is_not_scored_with_another_choice_of_bos(study, tmp_path):
    store = residb.open(shutil.copytree(study.folder.path, tmp_path / "store"))
    with pytest.raises(residb.UserError, match="without a BOS token"):
        store.sae("score", top=20, bos=True)


def test_positions_with_huge_norms_are_neither_trained_nor_scored_on(tmp_path, shard):
    model = plain_model(folder := save_model(tmp_path / "model", "neox"))
    store = residb.open(tmp_path / "store")
    store.ingest(shard, model=folder, length=64)
    huge = store.sql("SELECT token_id(' cat')").item()
    embeddings = model.get_input_embeddings().weight
    embeddings[huge] *= 300
    model.save_pretrained(folder)
    store.sae.train(depth=0, latents=32, sparsity=2, tokens=6400, batch=64)
    row, sae = store.sql("FROM dictionaries").row(0, named=True), all_saes(store.folder)[0].load()
    tokens = store.sql("SELECT token FROM positions WHERE split = 'test' AND position > 0")["token"]
    x = embeddings[tokens.filter(tokens != huge).to_list()]
    explained = 1 - ((x - sae(x)).square().mean() / x.var(0, False).mean()).item()
    assert row["variance_explained"] == pytest.approx(explained, abs=1e-3)
    assert row["outliers"] == pytest.approx((tokens == huge).mean())
    assert row["outliers"] > 0.005
    assert explained > 0.3
    store.top(sae=row["dictionary"])
    strongest = store.sql(
        "SELECT token FROM top_activations JOIN positions USING (sequence, position)"
    )
    assert len(strongest) > 0
    assert huge not in strongest["token"]
