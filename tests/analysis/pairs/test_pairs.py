import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import spearmanr

from analysis.directions.pair_codes import codes
from analysis.directions.pair_codes import grid as trees
from analysis.methods.interaction import pair_codes, variance_shares
from analysis.usage.pair_removal import removed_vectors
from tests.conftest import plain_model

pytestmark = pytest.mark.usefixtures("on_each_device")

SMALL = {"references": 4, "contexts": 3, "context_tokens": 5}


def references(store):
    rows = store.sql("FROM pair_references ORDER BY item")
    return [rows.filter(role=role)["tokens"].to_list() for role in ("context", "first", "second")]


@pytest.mark.parametrize(("family", "bos"), [("neox", False), ("gpt2", True), ("llama", True)])
def test_codes_and_shares_follow_the_formula(store, tiny, family, bos, monkeypatch):
    for module, name, size in (
        (codes, "BLOCK_TOKENS", 2),
        (codes, "BLOCK_PAIRS", 7),
        (trees, "BRANCHES", 3),
    ):
        monkeypatch.setattr(module, name, size)
    store.pairs(top=8, depths=[0, 1, 2], model=tiny[family], bos=bos, **SMALL)
    model, (contexts, firsts, seconds) = plain_model(tiny[family]), references(store)

    def grid(some, others):
        """[context, a, b, depth, width]"""
        tokens = [[0] * bos + c + a + b for c in contexts for a in some for b in others]
        hidden = model(torch.tensor(tokens), output_hidden_states=True).hidden_states[:3]
        return torch.stack(hidden, 2)[:, -1].double().unflatten(0, (3, len(some), len(others)))

    whole = grid(firsts, seconds)
    rows, directions = (
        store.sql("FROM pair_codes WHERE control = 'none' ORDER BY depth"),
        store.sql("FROM directions ORDER BY depth"),
    )
    assert rows["attested"].sum() == len(rows) / 2 == len(directions) == 24
    for (a, b), own in rows.group_by("a", "b"):
        x = grid([[a], *firsts], [[b], *seconds])
        each = x[:, 0, 0] - x[:, 1:, 0].mean(1) - x[:, 0, 1:].mean(1) + whole.mean((1, 2))
        assert_allclose(own["norm"], each.mean(0).norm(dim=1), rtol=1e-4, atol=1e-9)
        halves = torch.cosine_similarity(each[::2].mean(0), each[1::2].mean(0))
        assert_allclose(own["reliability"][1:], halves[1:], atol=1e-4)
        assert (own["norm"][0], own["reliability"][0], own["norm"][1] > 0.1) == (0, None, True)
        if own["attested"][0]:
            assert_allclose(store.vectors(directions.filter(a=a, b=b)), each.mean(0), atol=1e-4)
    shares = store.sql("FROM pair_variance WHERE control = 'none' ORDER BY depth")
    total = whole.flatten(0, 2).var(0, correction=0).sum(1)
    spreads = {
        "first": whole.mean((0, 2)).var(0, correction=0),
        "second": whole.mean((0, 1)).var(0, correction=0),
        "context": whole.var(0, correction=0).mean((0, 1)),
    }
    for name, spread in spreads.items():
        assert_allclose(shares[name], spread.sum(1) / total, atol=1e-5)
    assert_allclose(shares.select("first", "second", "pair", "context").sum_horizontal(), 1)
    control = store.sql("FROM pair_codes WHERE control <> 'none' AND depth = 1 ORDER BY a, b")
    assert not np.allclose(control["norm"], rows.filter(depth=1).sort("a", "b")["norm"])


def test_an_additive_code_gives_0_and_a_planted_vector_comes_back():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 9, 1, 5)) + rng.normal(size=(2, 1, 9, 5))  # token 0 is no reference

    def code():
        means = x[:, 0, 1:].mean(1), x[:, 1:, 0].mean(1), x[:, 1:, 1:].mean((1, 2))
        return pair_codes(x[:, 0, 0], *means, np.array([3, 2]))

    assert not code()[0].any()
    assert variance_shares(x[0], np.square(x[0]).sum(-1).mean())["pair"] < 1e-20
    x[:, 0, 0] += (planted := rng.normal(size=5))
    assert_allclose([*code()[0], code()[1]], [*planted, 1])


def test_references_are_of_training_text_and_drawn_pairs_never_occur(study):
    training = study.sql("FROM sequences WHERE split = 'train'")["tokens"].to_list()
    for context in references(study)[0]:
        assert any(own[i : i + 12] == context for own in training for i in range(len(own)))
    rows = study.sql("""SELECT attested, bigrams.count NOTNULL AS occurs, beside ISNULL AS asked
        FROM pair_codes LEFT JOIN bigrams USING (a, b)""")
    assert set(rows.rows()) == {(True, True, True), (False, False, False)}


def test_removal_is_what_a_hook_on_the_plain_model_gives(store, tiny):
    printed = store.usage("pairs", top=6, feature="bigram:1,2", depth=1, windows=4, **SMALL)
    skipped = store.sql("SELECT a, b, reason FROM usage_features WHERE reason NOTNULL").rows()
    assert skipped == [(1, 2, "no test occurrence with a next token")]
    model, (run,) = plain_model(tiny["neox"]), store.folder.current("pairs")
    rows = store.sql("""SELECT r.*, tokens, split, format('pair:{},{}', a, b) AS feature
        FROM pair_removals r JOIN sequences USING (sequence) ORDER BY sequence, position""")
    slots = {feature: slot for slot, feature in enumerate(run.facts["features"])}
    rows = rows.with_columns(slot=pl.col("feature").replace_strict(slots)).sort(
        "slot", maintain_order=True
    )
    vectors = removed_vectors(run, rows.filter(edit="own"), 0)
    assert (set(rows["split"]), len(rows), set(vectors)) == (
        {"test"},
        72,
        {"own", "random", "other"},
    )
    stored = dict(store.sql("SELECT feature, vector FROM directions").rows())
    for edit, removed in vectors.items():
        for row, vector in zip(rows.filter(edit=edit).to_dicts(), removed, strict=True):
            own, (*window, following) = (
                stored[row["feature"]],
                row["tokens"][: row["position"] + 2][-23:],
            )
            assert window[-2:] == [row["a"], row["b"]]
            assert np.linalg.norm(vector) == pytest.approx(np.linalg.norm(own), rel=1e-4)
            assert np.allclose(vector, own) == (edit == "own")
            shift = torch.zeros(2, len(window), 48)
            shift[1, -1] = torch.tensor(vector)
            with model.gpt_neox.layers[1].register_forward_pre_hook(
                lambda _, x, s=shift: (x[0] - s, *x[1:])
            ):
                intact, edited = (
                    -model(torch.tensor([window] * 2)).logits[:, -1].log_softmax(1)[:, following]
                )
            assert_allclose([row["loss"], row["change"]], [intact, edited - intact], atol=1e-4)
    means = dict(printed["edit", "change"].rows())
    assert means["own less other"] == pytest.approx(means["own"] - means["other"])


def test_correlations_are_scipys(study):
    rows = study.sql("FROM pair_codes WHERE attested AND depth = 1 AND control = 'none'")
    found = study.sql("""SELECT among, spearman FROM pair_correlations
        WHERE (depth, control, measure, against) = (1, 'none', 'norm', 'advantage')""")
    ranks = rows.select("a", pl.col("norm", "advantage").rank()).filter(pl.len().over("a") >= 3)
    centred = ranks.select(pl.col(k) - pl.col(k).mean().over("a") for k in ("norm", "advantage"))
    assert dict(found.rows()) == {
        "all bigrams": pytest.approx(spearmanr(rows["norm"], rows["advantage"])[0]),
        "same first token": pytest.approx(spearmanr(*centred)[0], abs=0.02),
    }


def test_codes_serve_as_directions(store):
    store.pairs(top=8, depths=1, controls="none", **SMALL)
    rows = store.sql("FROM directions")
    w, name, run = store.vectors(rows), rows["feature"][0], rows["run"][0]
    cosines = (units := w / np.linalg.norm(w, axis=1, keepdims=True)) @ units.T
    nearest = store.similar(ids=rows["a", "b"].row(0), by="pair", k=3)
    assert_allclose(nearest["cosine"], np.sort(cosines[0])[-2:-5:-1], atol=1e-5)
    store.geometry()
    measured = rows.join(store.sql("FROM dimensionality"), ["a", "b"], maintain_order="left")
    assert_allclose(measured["normalised"], 1 / np.square(cosines).sum(1), rtol=1e-4)
    (cosine,) = store.sql("SELECT rms_cosine FROM pair_superposition WHERE codes = 'attested'").row(
        0
    )
    assert cosine == pytest.approx(
        np.square(cosines[np.triu_indices(8, 1)]).mean() ** 0.5, abs=1e-5
    )
    added = store.hook(feature=name, depth=1, norm=2)[1](torch.zeros(1, 1, 48))
    assert_allclose(added[0, 0], 2 * units[0], atol=1e-6)
    assert len(store.steer(" the cat", feature=f"{name}@1")) == 10
    options = {"depth": 1, "target": " the", "windows": 10, "vectors": "logreg", "pairs": run}
    assert "pair" in store.usage("addition", feature=name, **options)["vector_kind"]


def test_a_repeated_removal_shows_its_own_codes_again(store):
    for references in (4, 5, 4):
        store.usage.pairs(top=3, depth=1, windows=2, contexts=2, references=references)
        shown = store.sql("SELECT DISTINCT run FROM pair_codes").item()
        assert set(store.sql("FROM pair_effects")["codes"]) == {shown}
