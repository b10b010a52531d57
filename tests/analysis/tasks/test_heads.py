"""Heads on a corpus, the logit lens, and probes of an SAE's latents."""

import numpy as np
import polars as pl
import pytest
import torch

import residb
from analysis.dictionary.stored import find_sae
from tests.analysis.tasks.oracle import Oracle
from tests.conftest import labelled_rows, make_texts, save_model

pytestmark = pytest.mark.usefixtures("on_each_device")


@pytest.fixture(params=[("mistral", True), ("phi", False)], ids=["mistral", "phi"])
def read(request, tmp_path):
    family, bos = request.param
    store = residb.open(tmp_path / "store")
    folder = save_model(tmp_path / "model", family)
    store.ingest(pl.DataFrame({"text": make_texts(5)}), model=folder, length=25)
    return (
        store,
        Oracle(folder, bos),
        bos,
        store.sql("FROM sequences ORDER BY sequence")["tokens"].to_list(),
    )


def pattern_of(oracle, ids):
    return oracle.model(torch.tensor([oracle.start + ids]), output_attentions=True).attentions[1][
        0, 1
    ]


def test_habits_and_attention_are_hugging_faces(read):
    store, oracle, bos, texts = read
    store.heads(bos=bos)
    sums = {name: [] for name in ("first", "previous", "duplicate", "induction", "entropy")}
    for ids in texts:
        tokens = oracle.start + ids
        for at, weights in list(enumerate(pattern_of(oracle, ids)))[1 + bos :]:
            sums["first"].append(weights[0]), sums["previous"].append(weights[at - 1])
            sums["entropy"].append(torch.special.entr(weights).sum())
            if copies := [column for column in range(at) if tokens[column] == tokens[at]]:
                sums["duplicate"].append(weights[copies].sum())
                sums["induction"].append(weights[[column + 1 for column in copies]].sum())
    row = store.sql("FROM head_statistics WHERE component = 'head:1.1'").row(0, named=True)
    assert [row[name] for name in sums] == pytest.approx(
        [np.mean(v) for v in sums.values()], abs=1e-4
    )

    store.trace("head:1.1", bos=bos)
    sources = store.sql("FROM attention WHERE (sequence, position) = (0, 9) ORDER BY weight DESC")
    weights, columns = pattern_of(oracle, texts[0])[9 + bos].topk(3)
    assert sources["source"].to_list() == (columns - int(bos)).tolist()
    np.testing.assert_allclose(sources["weight"], weights, atol=1e-4)
    assert len(store.examples(feature="head:1.1", k=3)) == 3


def test_traced_parts_add_up_to_the_next_tokens_logit(read, tmp_path):
    store, oracle, bos, _ = read
    heads = [f"head:2.{index}" for index in range(oracle.heads)]
    page, text = tmp_path / "page.html", " the cat sat on a dog"
    rows = store.trace(
        *heads, "attention:2", "mlp:2", "residual:2", "residual:3", text=text, bos=bos, out=page
    )
    ids, rows = rows["token"].to_list(), rows[:-1]
    logits = oracle.model(torch.tensor([oracle.start + ids])).logits[0, int(bos) :]
    logits -= logits.mean(1, keepdim=True)
    np.testing.assert_allclose(rows["residual:3"], logits[range(5), ids[1:]], atol=1e-4)
    np.testing.assert_allclose(
        rows["residual:2"] + rows["attention:2"] + rows["mlp:2"], rows["residual:3"], atol=1e-4
    )
    np.testing.assert_allclose(rows.select(heads).sum_horizontal(), rows["attention:2"], atol=1e-4)
    assert '"attention"' in page.read_text()
    assert "head:2.0" in page.read_text()
    drawn = store.chart("attention", text=text, feature="head:1.1").to_dict()
    assert len(next(iter(drawn["datasets"].values()))) == 21


def test_heads_are_ablated_alone_or_together(read):
    store, oracle, bos, texts = read
    store.usage.ablation("head:0.1", "head:1.0", together=True, to="zero", split="all", bos=bos)
    rows = store.sql("FROM ablation_effects WHERE sequence = 0 ORDER BY position")
    later = (torch.arange(len(texts[0]) + bos) > bos)[:, None]
    edits = [
        (n, lambda x, n=n: x * ~(later & oracle.mask(n, x.shape[1])))
        for n in ("head:0.1", "head:1.0")
    ]
    expected = -oracle.logprobs(texts[0], edits)[int(bos) :][range(24), texts[0][1:]]
    np.testing.assert_allclose(rows["loss"] + rows["change"], expected, atol=2e-4)
    assert set(rows["signal"]) == {"head:0.1 + head:1.0"}
    assert len(store.usage.ablation("head:0.1", "head:1.0", split="all", bos=bos)) == 2


def test_promotes_is_the_logit_lens(tmp_path, tiny):
    store, oracle = residb.open(tmp_path), Oracle(tiny["llama"])
    model = oracle.model
    found = store.promotes("neuron:1.3", k=4, model=tiny["llama"])
    logits = model.lm_head(model.model.norm(99 * model.model.layers[1].mlp.down_proj.weight[:, 3]))
    logits = logits[:-9]
    assert found["raised_token"].to_list() == logits.topk(4).indices.tolist()
    np.testing.assert_allclose(
        found["lowered_logit"], (logits - logits.mean()).sort().values[:4], atol=1e-4
    )
    lens = store.promotes(text=" the cat", k=2, model=tiny["llama"]).filter(depth=1)
    ids = store.trace("loss", text=" the cat", model=tiny["llama"])["token"].to_list()
    expected = model.lm_head(model.model.norm(oracle.activations(ids, "residual:1")[-1])).softmax(
        -1
    )
    np.testing.assert_allclose(lens["probability"], expected[:-9].topk(2).values, atol=1e-5)


@pytest.mark.parametrize("pool", ["last", "mean"])
def test_latents_are_probed_beside_their_residual(tmp_path, tiny, pool):
    store, oracle = residb.open(tmp_path / "store"), Oracle(tiny["neox"])
    store.ingest(rows := labelled_rows(80), words_column="words", model=tiny["neox"])
    name = store.sae.train(depth=1, latents=64, sparsity=4, tokens=1280, batch=64)["dictionary"][0]
    table = store.probe_labels("animal", sae=name, sparse=[1, 4], pool=pool)
    assert table["site", "k"].rows() == [
        *(("blocks.1.hook_resid_pre", k) for k in (1, 4, None)),
        *((f"latents:{name}", k) for k in (1, 4)),
    ]
    sae, texts = (
        find_sae(store.folder, name).load(),
        store.sql("FROM sequences ORDER BY sequence")["tokens"],
    )
    encoded = [sae.encode(oracle.activations(ids.to_list(), "residual:1")) for ids in texts]
    f, y = (
        torch.stack([x[-1] if pool == "last" else x.mean(0) for x in encoded]),
        rows["animal"].to_torch() > 0,
    )
    chosen = store.sql("FROM label_units WHERE dictionary NOTNULL AND k = 4")
    assert set(chosen["signal"]) == {
        f"latent:{name}.{n}" for n in (f[y].mean(0) - f[~y].mean(0)).abs().topk(4).indices
    }
    assert store.sql("SELECT count(*) FROM stored.active_latents").item() == f.count_nonzero()


def test_several_test_corpora_give_a_matrix(tasked):
    pairs = tasked.sql("SELECT DISTINCT corpus, test_corpus FROM label_scores")
    assert set(pairs.rows()) == {
        ("animals", None),
        ("animals", "more"),
        ("more", None),
        ("more", "animals"),
    }
