import numpy as np
import polars as pl
import pytest
import torch

import residb
from analysis.circuits import summing
from analysis.dictionary.stored import find_sae
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_behaviour import mixed_rows
from tests.conftest import plain_model, save_model, task_rows
from tests.ingest.model.test_families import WIRINGS_FIRST

pytestmark = pytest.mark.usefixtures("on_each_device")

NAMES = ["head:1.1", "attention:0", "mlp:1", "residual:2"]
WHOLES = ["heads", "attention", "mlps", "residual"]


def effects(store, name, method, direction="corrupt", from_end=None):
    rows = store.sql(
        "FROM patch_documents WHERE from_end IS NOT DISTINCT FROM ? ORDER BY document", [from_end]
    )
    return rows.filter(component=name, method=method, direction=direction)["effect"].to_numpy()


@pytest.mark.parametrize("family", [*WIRINGS_FIRST, "phi"])
def test_each_method_is_hugging_faces_and_direct_effects_sum_to_the_margin(make, tmp_path, family):
    folder, bos = save_model(tmp_path / "model", family), family in ("gpt2", "gemma2")
    store, oracle = make(mixed_rows(3), folder), Oracle(folder, bos)
    for method in ("exact", "attribution", "integrated"):
        store.patch(over=WHOLES, method=method, steps=2, check=0, bos=bos)
    store.patch(over=["heads", "mlps"], method="direct", bos=bos)
    rows, found = prompts_of(store), store.sql("FROM patch_documents ORDER BY document")
    intact = np.array([oracle.margin(row).item() for row in rows])
    for name in NAMES:
        expected = {
            "exact": [
                oracle.margin(r, oracle.patching(name, r["counterfactual"])).item() for r in rows
            ]
            - intact,
            "attribution": [oracle.estimate(row, name) for row in rows],
            "integrated": [oracle.estimate(row, name, 2) for row in rows],
        }
        for method, values in expected.items():
            ours = found.filter(component=name, method=method)["effect"]
            np.testing.assert_allclose(
                ours, values, atol=1e-3, rtol=2e-3, err_msg=f"{name} {method}"
            )
    direct = (
        found.filter(method="direct")
        .group_by("document", maintain_order=True)
        .agg(pl.sum("effect"))
    )
    np.testing.assert_allclose(direct["effect"], intact, atol=1e-3)


@pytest.mark.parametrize("family", ["neox", "phi"])
def test_each_method_takes_its_shares_of_hugging_faces_gap(make, tiny, monkeypatch, family):
    store, oracle, gaps = make(mixed_rows(4), tiny[family]), Oracle(tiny[family]), []
    own, other = (
        np.array([oracle.margin(row, role=role).item() for row in prompts_of(store)])
        for role in ("prompt", "counterfactual")
    )
    save = summing._save_sums
    monkeypatch.setattr(summing, "_save_sums", lambda *a: gaps.append(a[-1]) or save(*a))
    for method, direction, expected in (
        ("exact", "corrupt", other - own),
        ("exact", "restore", own - other),
        ("attribution", "corrupt", other - own),
        ("integrated", "restore", own - other),
        ("direct", "corrupt", own),
    ):
        store.patch(over="mlps", method=method, direction=direction, steps=2, check=0)
        np.testing.assert_allclose(np.sort(gaps.pop()), np.sort(expected), atol=1e-3)


@pytest.mark.parametrize("family", ["neox", "gemma2", "phi"])
def test_a_direct_effect_is_what_a_part_adds_through_the_frozen_norm(make, tmp_path, family):
    folder = save_model(tmp_path / "model", family)
    store, oracle = make(task_rows(3), folder), Oracle(folder)
    store.patch(over=["heads", "attention", "mlps", "neurons", "residual"], method="direct")
    found = dict(store.sql("SELECT component, effect FROM patch_effects").rows())

    def total(prefix):
        return sum(effect for name, effect in found.items() if name.startswith(prefix))

    assert found["softmax"] == pytest.approx(0, abs=1e-4)
    assert total("head:1.") == pytest.approx(found["attention:1"], abs=1e-4)
    assert total("neuron:1.") == pytest.approx(found["mlp:1"], abs=1e-4)
    assert found["residual:2"] - found["residual:1"] == pytest.approx(
        found["attention:1"] + found["mlp:1"], abs=1e-4
    )
    if family == "neox":
        norm, weights, expected = (
            oracle.model.gpt_neox.final_layer_norm,
            oracle.model.get_output_embeddings().weight,
            [],
        )
        for row in prompts_of(store):
            written, final = (
                oracle.activations(row["prompt"], name)[-1] for name in ("mlp:1", "residual:3")
            )
            normed = (
                norm.weight
                * (written - written.mean())
                / (final.var(correction=0) + norm.eps).sqrt()
            )
            expected.append(normed @ (weights[row["answers"][0][0]] - weights[row["foils"][0][0]]))
        np.testing.assert_allclose(effects(store, "mlp:1", "direct"), expected, atol=1e-4)


def test_by_position_in_both_directions(make, tiny, monkeypatch):
    monkeypatch.setattr(summing, "EXACT_SHARD_PROMPTS", 9)
    store, oracle = make(task_rows(20)), Oracle(tiny["neox"])
    rows = prompts_of(store)
    for direction, (role, donor) in {
        "corrupt": ("prompt", "counterfactual"),
        "restore": ("counterfactual", "prompt"),
    }.items():
        store.patch(over="residual", by="position", direction=direction)
        expected = [
            (
                oracle.margin(r, oracle.patching("residual:1", r[donor], len(r[role]) - 2), role)
                - oracle.margin(r, role=role)
            ).item()
            for r in rows
        ]
        np.testing.assert_allclose(
            effects(store, "residual:1", "exact", direction, 2), expected, atol=3e-4
        )
    row = (
        store.sql("FROM patch_effects WHERE from_end = 2")
        .filter(component="residual:1", direction="restore")
        .row(0, named=True)
    )
    half = 2.093 * np.std(expected, ddof=1) / 20**0.5
    # These effects have a long upper tail, and only that end is wider than Student's.
    assert row["low"] == pytest.approx(np.mean(expected) - half, abs=1e-3)
    assert half < row["high"] - np.mean(expected) < 1.5 * half
    store.patch(over="heads", by="position", method="attribution", check=2)
    assert set(store.sql("FROM patch_effects WHERE from_end > 3")["effect"]) == {0}
    assert store.sql("FROM patch_effects WHERE from_end = 10")["n"][0] == sum(
        len(r["prompt"]) == 10 for r in rows
    )
    summed = sum(effects(store, "head:0.1", "attribution", from_end=place) for place in (1, 2, 3))
    np.testing.assert_allclose(
        summed, [oracle.estimate(row, "head:0.1") for row in rows], atol=3e-4
    )


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Only head 1.0 carries the animal to the end, and its answer points along what that writes."""
    folder = save_model(tmp_path_factory.mktemp("planted") / "model", "gpt2")
    plain, reader = plain_model(folder), residb.open(tmp_path_factory.mktemp("ids") / "store")
    reader.ingest(task_rows(1), text_column="prompt", model=folder)
    cat, dog, one, two = (
        reader.sql("SELECT token_id(?)", [f" {w}"]).item() for w in ("cat", "dog", "one", "two")
    )
    for block in plain.transformer.h:
        block.attn.c_proj.weight.mul_(0.01), block.mlp.c_proj.weight.mul_(0.01)
    embedding, attention = plain.transformer.wte.weight, plain.transformer.h[1].attn
    attention.c_attn.weight[:, :24] = 0
    attention.c_attn.weight[:, 96] = embedding[cat] - embedding[dog]
    attention.c_proj.weight[0] = embedding[one] - embedding[two]
    plain.save_pretrained(folder)
    return folder


def test_a_planted_circuit_is_found_and_the_whole_residual_is_all_of_it(make, planted):
    store = make(task_rows(), planted)
    for direction in ("corrupt", "restore"):
        store.patch(over=["heads", "residual"], direction=direction)
    shares = store.sql("FROM patch_effects")
    np.testing.assert_allclose(shares.filter(kind="residual")["share"], 1, atol=1e-4)
    assert shares.filter(component="head:1.0")["share"].min() > 0.95
    nodes = store.circuit(sizes=[2, 9]).row(0, named=True)
    assert nodes["faithfulness"] > 0.95 > 0.05 > nodes["left"]
    edges = store.circuit(level="edges", sizes=[1, 2])
    assert edges["faithfulness"][0] < 0.05 < 0.9 < edges["faithfulness"][1]
    assert abs(edges["random"][1]) < 0.1
    top = store.sql(
        "SELECT source, target, input FROM circuit_parts WHERE level = 'edges' AND rank <= 2"
    )
    assert set(top.rows()) == {
        ("embedding", "head:1.0", "value"),
        ("head:1.0", "logits", "residual"),
    }


@pytest.mark.parametrize("family", WIRINGS_FIRST)
def test_edges_add_up_to_their_nodes_and_all_or_none_give_the_two_runs(make, tmp_path, family):
    folder = save_model(tmp_path / "model", family)
    store, oracle = make(mixed_rows(30), folder), Oracle(folder)
    heads = oracle.heads
    before = [1 + block * (heads + 1) for block in range(4)]
    into_mlp = 0 if family in ("neox", "gptj") else heads
    count = sum(3 * heads * n + n + into_mlp for n in before[:3]) + before[3]
    store.circuit(level="edges", sizes=[0, count], method="attribution", randoms=0)
    ends = store.sql("FROM circuit_margins ORDER BY document")
    np.testing.assert_allclose(
        ends.filter(size=0)["alone"], ends.filter(size=0)["counterfactual"], atol=1e-3
    )
    np.testing.assert_allclose(
        ends.filter(size=count)["alone"], ends.filter(size=count)["intact"], atol=1e-3
    )
    parts = store.sql("FROM circuit_parts")
    assert len(parts) == count
    training = [row for row in prompts_of(store) if row["document"] not in ends["document"]]
    # Behind a norm of the heads' sum, only that sum is what the residual gets.
    for prefix, name in (("head:1.", "attention:1"), ("embedding", "residual:0")):
        leaving = parts.filter(pl.col("source").str.starts_with(prefix))["score"].sum()
        assert leaving == pytest.approx(
            np.mean([oracle.estimate(row, name) for row in training]), abs=1e-3
        )


def test_one_patched_edge_is_hugging_faces_with_shared_keys(make, tmp_path):
    folder = save_model(tmp_path / "model", "mistral")
    store, oracle = make(task_rows(40), folder), Oracle(folder)
    store.circuit(level="edges", sizes=1, method="attribution", randoms=0)
    edge = store.sql(
        "FROM circuit_parts WHERE (source, target, input) = ('mlp:0', 'head:2.1', 'key')"
    )
    rows = {row["document"]: row for row in prompts_of(store)}
    held = set(store.sql("FROM circuit_margins")["document"])
    block, estimates = oracle.model.model.layers[2], []
    for row in (row for document, row in rows.items() if document not in held):
        moved = oracle.activations(row["counterfactual"], "mlp:0") - oracle.activations(
            row["prompt"], "mlp:0"
        )
        scale, x = (
            torch.zeros((), requires_grad=True),
            oracle.activations(row["prompt"], "residual:2"),
        )
        keys = block.self_attn.k_proj(block.input_layernorm(x + scale * moved))
        with block.self_attn.k_proj.register_forward_hook(lambda *_, keys=keys: keys[None]):
            z = oracle.activations(row["prompt"], "head:2.1")
        only_this_head = [
            ("head:2.1", lambda own, z=z: torch.where(oracle.mask("head:2.1", 64), z, own))
        ]
        oracle.margin(row, lambda _, edits=only_this_head: edits).backward()
        estimates.append(scale.grad.item())
    assert edge["score"].item() == pytest.approx(np.mean(estimates), rel=0.01, abs=1e-5)


def test_the_held_out_prompts_change_no_rank(make):
    store = make(rows := task_rows())
    store.circuit(sizes=3)
    ranks, before = (
        store.sql("SELECT source, score, rank FROM circuit_parts ORDER BY rank"),
        store.sql("FROM circuit_margins"),
    )
    held = pl.int_range(pl.len()).is_in(before["document"].implode())
    store = make(rows.with_columns(answer=pl.when(held).then(pl.lit(" red")).otherwise("answer")))
    store.circuit(sizes=3)
    assert store.sql("SELECT source, score, rank FROM circuit_parts ORDER BY rank").equals(ranks)
    assert store.sql("FROM circuit_margins")["intact"].sum() != before["intact"].sum()


def test_neurons_and_latents_come_with_their_check_and_their_error(make, tiny, caplog):
    store, oracle = make(task_rows()), Oracle(tiny["neox"])
    name = store.sae.train(depth=1, latents=16, sparsity=3, tokens=640, batch=32)["dictionary"][0]
    table = store.patch(
        over=["neurons", "latents", "residual"], sae=name, method="integrated", check=3
    )
    assert table["correlation"].drop_nulls()[0] > 0.9
    found = store.sql("FROM patch_effects WHERE method = 'integrated'")
    of_sae = found.filter(pl.col("kind").is_in(["latent", "error"]))
    assert len(of_sae) == 17
    assert of_sae["effect"].sum() == pytest.approx(
        found.filter(component="residual:1")["effect"].item(), abs=1e-4
    )
    checks, rows = store.sql("FROM patch_checks"), prompts_of(store)[:4]
    assert checks["checked"].value_counts()["count"].to_list() == [3, 3]
    assert set(
        store.sql("FROM patch_documents WHERE component LIKE 'neuron%'")["component"]
    ) <= set(checks["component"])

    store.patch(over="latents", sae=name, method="exact", check=17)
    assert "--method integrated" in caplog.text
    sae = find_sae(store.folder, name).load()
    for row, latent, error in zip(
        rows,
        effects(store, f"latent:{name}.2", "exact"),
        effects(store, f"error:{name}", "exact"),
        strict=False,
    ):
        other = oracle.activations(row["counterfactual"], "residual:1")
        changes = (
            lambda x, o=other: x + (sae.encode(o) - sae.encode(x))[:, 2:3] * sae.W_dec[2],
            lambda x, o=other: sae(x) + o - sae(o),
        )
        expected = [
            oracle.margin(row, lambda _, f=f: [("residual:1", f)]) - oracle.margin(row)
            for f in changes
        ]
        np.testing.assert_allclose([latent, error], expected, atol=3e-4)


def test_with_no_counterfactual_a_part_is_set_to_its_mean_and_with_no_gap_shares_are_null(
    make, tiny, caplog
):
    store, oracle = make(task_rows(6), counterfactual=None), Oracle(tiny["neox"])
    assert store.patch(over=["mlps", "neurons"], check=2)["share"].is_null().all()
    rows = prompts_of(store)
    outputs = [oracle.activations(row["prompt"], "mlp:1") for row in rows]
    first, rest = (
        torch.cat([x[part] for x in outputs]).mean(0) for part in (slice(1), slice(1, None))
    )
    setting = [("mlp:1", lambda x: torch.stack([first, *[rest] * (len(x) - 1)]))]
    expected = [(oracle.margin(row, lambda _: setting) - oracle.margin(row)).item() for row in rows]
    np.testing.assert_allclose(effects(store, "mlp:1", "exact"), expected, atol=3e-4)
    assert store.sql("FROM patch_checks")["correlation"][0] > 0.8

    store = make(task_rows(60).with_columns(other="prompt"))
    assert store.patch()["share"].is_null().all()
    assert "does not differ" in caplog.text
    assert store.circuit(sizes=2)["faithfulness"].is_null().all()


def test_bad_requests_are_refused(make, tmp_path):
    store = make(task_rows(60))
    sae = store.sae.train(depth=1, latents=8, sparsity=2, tokens=320, batch=16)["dictionary"][0]
    other, summed_late = (save_model(tmp_path / name, name) for name in ("llama", "opt-350m"))
    for command, options, cause in (
        ("circuit", {"sizes": 11}, "has 10 nodes"),
        ("circuit", {"level": "edges", "model": summed_late}, "not a sum"),
        ("patch", {"over": "latents", "sae": sae, "model": other}, "another model"),
        ("patch", {"over": "head"}, "Did you mean heads"),
    ):
        with pytest.raises(residb.UserError, match=cause):
            getattr(store, command)(**options)
    with pytest.raises(residb.UserError, match="too few prompts"):
        make(task_rows(4)).circuit()
    with pytest.raises(residb.UserError, match="No prompt has as many tokens"):
        make(task_rows(4).with_columns(other=pl.lit(" we"))).patch()
