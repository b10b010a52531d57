import shutil

import polars as pl
import pytest
import torch

import residb
from ingest.activations import capture
from ingest.model import products
from ingest.model.checkpoint import locate
from ingest.model.engine import batches, running
from ingest.model.engine.edits import add, set_component, set_to, transform
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import activation
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions
from tests.conftest import plain_model, predict, save_model

ARCHITECTURES = ["neox", "gpt2", "llama", "phi"]
TOKENS = torch.randint(0, 250, (3, 9), generator=torch.Generator().manual_seed(0))
VECTOR = torch.randn(48, generator=torch.Generator().manual_seed(1))
EVERYWHERE = (torch.arange(3).repeat_interleave(9), torch.arange(9).repeat(3))


def last_positions(tokens):
    return torch.arange(len(tokens)), torch.full((len(tokens),), tokens.shape[1] - 1)


def sweep(model, tokens, conditions, sites, places):
    """For each condition, the activations at each site."""
    passages = Passages.of(tokens.numpy(), places)
    by_site = model.collect(passages, conditions, [*map(activation, sites)])
    return [dict(zip(sites, found, strict=True)) for found in zip(*by_site, strict=True)]


def load(name, **options):
    return Model(locate(name), ModelOptions(**options))


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("neox", {}),
        ("neox", {"context": "window"}),
        ("neox", {"bos": True}),
        ("gpt2", {"bos": True}),
        ("gpt2", {"context": "window"}),
        ("llama", {}),
    ],
)
def test_captured_rows_equal_hugging_face(store, tiny, monkeypatch, architecture, options):
    monkeypatch.setattr(capture, "SHARD_TOKENS", 3000)
    few = {"top": 1, "controls": "none", "storage": "float32"}
    store.probe(depths=[0, 1, 2], model=tiny[architecture], **few, **options)
    rows = store.sql(
        "SELECT a.*, tokens[a.start + 1:position + 1] AS read FROM activations a "
        "JOIN sequences USING (corpus, sequence) ORDER BY ALL"
    ).sample(60, seed=0)
    assert (rows["position"] > 0).all()
    if options.get("context") == "window":
        assert set(rows.filter(split="train")["read"].list.len()) == {22}
    plain = plain_model(tiny[architecture])
    for row, vector in zip(rows.iter_rows(named=True), store.vectors(rows), strict=True):
        tokens = torch.tensor([[0] * options.get("bos", 0) + row["read"]])
        expected = plain(tokens, output_hidden_states=True).hidden_states[row["depth"]][0, -1]
        torch.testing.assert_close(torch.tensor(vector), expected, atol=1e-4, rtol=1e-4)


def test_mlp_neurons_and_attention_heads_are_sites(store, tiny):
    summary = store.probe(top=2, sites=["blocks.1.mlp.hook_post", "blocks.1.attn.hook_z"])
    assert dict(summary.select("site", "d").rows()) == {
        "blocks.1.mlp.hook_post": 64,
        "blocks.1.attn.hook_z": 48,
    }
    row = store.sql("FROM activations WHERE site LIKE '%mlp%' ORDER BY ALL DESC LIMIT 1")
    tokens = store.sql("SELECT tokens FROM sequences WHERE sequence = ?", row["sequence"].to_list())
    plain, seen = plain_model(tiny["neox"]), []
    plain.gpt_neox.layers[1].mlp.act.register_forward_hook(lambda *hook: seen.append(hook[2]))
    plain(torch.tensor(tokens.row(0)))
    found = torch.tensor(store.vectors(row)[0])
    torch.testing.assert_close(found, seen[0][0, row["position"][0]], atol=1e-3, rtol=1e-3)


def test_values_too_large_for_float16_are_kept_in_float32(store, tmp_path):
    name = save_model(tmp_path / "loud", "neox")
    plain = plain_model(name)
    plain.gpt_neox.embed_in.weight *= 1e6
    plain.save_pretrained(name)
    store.probe(top=1, depths=[0], model=name)
    vectors = store.vectors(store.sql("FROM activations LIMIT 50"))
    assert 65504 < abs(vectors).max() < float("inf")


def test_a_capture_is_reused_for_fewer_depths(store):
    store.probe(top=2, depths=[1, 2])
    store.probe(top=2, depths=[2], negatives="mined")
    assert store.sql("FROM runs").filter(pl.col("kind") == "capture").height == 1


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_pass_stops_early_and_predicts_as_hugging_face(tiny, architecture):
    model, reached = load(tiny[architecture]), []
    with model.hooked([("blocks.1.hook_mlp_out", reached.append)]):
        model.read(TOKENS, ["blocks.1.hook_resid_pre"], EVERYWHERE)
        assert not reached
        found = predict(model, TOKENS)
        assert reached
    expected = plain_model(tiny[architecture])(TOKENS).logits[:, -1].log_softmax(-1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("block", [0, 1])
@pytest.mark.parametrize(
    "hook",
    [
        "hook_resid_pre",
        "hook_attn_out",
        "ln2.hook_normalized",
        "mlp.hook_post",
        "hook_mlp_out",
        "hook_resid_post",
    ],
)
def test_work_that_is_shared_among_tokens_changes_no_site(tiny, block, hook):
    model, site = load(tiny["neox"]), f"blocks.{block}.{hook}"
    expected = model.bridge.run_with_cache(TOKENS)[1][site]
    for lines in ([0, 1, 1, 0], [2, 2]):
        found = model.read(TOKENS[lines], [site], last_positions(TOKENS[lines]))[site]
        torch.testing.assert_close(found, expected[lines, -1], atol=1e-4, rtol=1e-4)


def conditions(last_only):
    site, last_only = "blocks.1.hook_resid_pre", batches.last if last_only else batches.everywhere
    return [
        [],
        [add(site, VECTOR, last_only)],
        [set_component("blocks.2.hook_resid_pre", VECTOR, 3.0, last_only)],
        [add("blocks.1.hook_mlp_out", VECTOR, last_only)],
        [
            transform(site, lambda x: x * (torch.arange(48) > 9), last_only),
            set_to("blocks.2.hook_attn_out", VECTOR, last_only),
        ],
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("last_only", [True, False])
@pytest.mark.parametrize("places", [last_positions(TOKENS), EVERYWHERE], ids=["last", "all"])
def test_a_sweep_equals_one_hooked_pass_for_each_condition(tiny, architecture, last_only, places):
    model = load(tiny[architecture])
    assert model.stepper.knows([model.final_site]) == (architecture != "phi")
    results = list(sweep(model, TOKENS, conditions(last_only), [model.final_site], places))
    for edits, found in zip(conditions(last_only), results, strict=True):
        hooks = [(edit.site.name, lambda x, hook, edit=edit: edit(x)) for edit in edits]
        expected = model.bridge.run_with_hooks(TOKENS, fwd_hooks=hooks)[places].log_softmax(-1)
        final = found[model.final_site]
        torch.testing.assert_close(model.log_probs(final), expected, atol=1e-4, rtol=1e-4)
        assert torch.equal(final, results[0][model.final_site]) == (not edits)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nothing_upstream_changes_and_the_component_is_reached(tiny, architecture):
    model = load(tiny[architecture])
    below, site, above = (model.checkpoint.site(depth).name for depth in (1, 2, 3))
    edits = [[], [set_component(site, 7 * VECTOR, 2.5)], [add(site, 0 * VECTOR)]]
    plain, edited, zero = sweep(model, TOKENS, edits, [below, site, above], EVERYWHERE)
    last = EVERYWHERE[1] == 8
    torch.testing.assert_close(
        edited[site][last] @ (7 * VECTOR), torch.full((3,), 2.5), atol=1e-3, rtol=0
    )
    assert torch.equal(edited[below], plain[below])
    assert torch.equal(edited[above][~last], plain[above][~last])
    assert not torch.equal(edited[above][last], plain[above][last])
    assert torch.equal(zero[above], plain[above])


def test_no_hook_outlives_an_error(tiny):
    model = load(tiny["neox"])
    before = predict(model, TOKENS)
    good = add("blocks.1.hook_resid_pre", VECTOR)
    for bad, error in (
        (transform("blocks.2.hook_resid_pre", lambda x: 1 / 0), ZeroDivisionError),
        (add("blocks.2.hook_typo", VECTOR), residb.UserError),
    ):
        with pytest.raises(error):
            list(sweep(model, TOKENS, [[good, bad]], [model.final_site], EVERYWHERE))
        assert torch.equal(predict(model, TOKENS), before)


@pytest.mark.parametrize("fitting", [3, 0])
def test_a_batch_that_does_not_fit_is_halved(store, tmp_path, monkeypatch, fitting):
    options = {"top": 2, "depths": [1], "storage": "float32"}
    roomy = residb.open(shutil.copytree(store.folder.path, tmp_path / "roomy"))
    roomy.probe(**options)
    passes, sizes = running.passes, []

    def cramped(job, tokens):
        sizes.append(len(tokens))
        if len(tokens) > fitting:
            raise RuntimeError("MPS backend out of memory") if fitting else torch.OutOfMemoryError
        return passes(job, tokens)

    monkeypatch.setattr(running, "passes", cramped)
    if not fitting:
        with pytest.raises(residb.UserError, match="does not fit the device"):
            store.probe(**options)
        return
    store.probe(**options)
    assert max(sizes) > 2 * fitting
    found, expected = (s.vectors(s.sql("FROM activations ORDER BY row")) for s in (store, roomy))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(200,), (3, 200), (4, 9, 200)])
def test_the_quick_product_equals_one_in_float64_and_keeps_gradients(monkeypatch, shape):
    monkeypatch.setattr(products, "_WIDE", torch.backends.mkldnn.is_available())
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(200, 130), torch.randn(*shape, 2)[..., 0]
    with products.QuickLinear():
        layer(x).sum().backward()
        with torch.no_grad():
            found = layer(x)
    expected = x.double() @ layer.weight.double().T + layer.bias
    torch.testing.assert_close(found, expected.float())
    torch.testing.assert_close(layer.weight.grad[0], x.reshape(-1, 200).sum(0))
