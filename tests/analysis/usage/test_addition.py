from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.decomposition import PCA

from analysis.methods.latent_vector import latent_vector
from tests.conftest import plain_model

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_added_rows_equal_a_hook_on_hugging_face(store, tiny):
    store.usage("addition", top=3, depth=1, norm=[0, 5], windows=8, target=" cat")
    rows = store.sql(
        "SELECT x.*, f.a, f.b, f.target, vector, tokens[position - 20:position + 1] AS read "
        "FROM stored.additions x JOIN usage_features f USING (run, feature) "
        "JOIN directions USING (feature) JOIN sequences USING (sequence) "
        "WHERE vector_kind = 'logreg' AND norm = 5 AND split = 'test'"
    )
    assert len(rows) == 24
    plain = plain_model(tiny["neox"])
    for row in rows.iter_rows(named=True):
        assert (len(row["read"]), row["read"][-1]) == (22, row["b"])
        assert row["read"][-2] != row["a"]
        push = torch.zeros(22, 48)
        push[-1] = 5 * torch.nn.functional.normalize(torch.tensor(row["vector"]), dim=0)
        with plain.gpt_neox.layers[1].register_forward_pre_hook(lambda _, x, p=push: (x[0] + p,)):
            logprobs = plain(torch.tensor([row["read"]])).logits[0, -1].log_softmax(-1)
        assert row["logprob"] == pytest.approx(logprobs[row["target"]].item(), abs=1e-3)
        assert row["rank"] == 1 + (logprobs > logprobs[row["target"]]).sum()

    zero = store.sql("FROM addition_summary WHERE norm = 0")
    assert len(zero) >= 5
    assert zero.select("logprob_up", "rank_down", "gain").unique().rows() == [(0, 0, 0)]


def test_the_summary_follows_from_the_rows(study):
    summary = study.sql("FROM addition_summary WHERE vector_kind = 'logreg' ORDER BY norm").row(
        3, named=True
    )
    rows = study.sql(
        "FROM stored.additions WHERE norm IN (0, ?)", [summary["norm"]], run=summary["run"]
    )
    by_draw = rows.group_by("feature", "vector_kind", "draw").agg(
        pl.mean("logprob"), pl.median("rank")
    )
    ours, base, random = (
        by_draw.filter(vector_kind=kind)
        .group_by("feature")
        .agg(pl.mean("logprob", "rank"))
        .sort("feature")
        for kind in ("logreg", "none", "random")
    )
    assert summary["features"] == len(ours) > 2
    assert summary["logprob_up"] == (ours["logprob"] > base["logprob"]).mean()
    assert summary["rank_down"] == (ours["rank"] < base["rank"]).mean()
    assert summary["logprob_up_vs_random"] == (ours["logprob"] > random["logprob"]).mean()
    assert summary["rank_down_vs_random"] == (ours["rank"] < random["rank"]).mean()
    assert summary["gain"] == pytest.approx((ours["logprob"] - base["logprob"]).mean())


def test_targets_are_the_likeliest_consequent_or_the_reason_is_given(store):
    store.usage("addition", top=25, windows=6, vectors="logreg")
    likeliest = store.sql("SELECT a, b, arg_max(c, logprob) FROM consequents GROUP BY ALL").rows()
    listed = store.sql("FROM usage_features")
    assert len(listed) == 25
    assert set(listed.drop_nulls("target").select("a", "b", "target").rows()) == set(likeliest)
    assert set(listed.filter(pl.col("target").is_null())["reason"]) == {"no consequent"}


def test_empirical_targets_follow_their_rule(store):
    # A Markov chain's next token ignores the first of a bigram, so plant one that does not.
    store.define(
        "before_cat",
        sql="SELECT sequence, position - 1 AS position "
        "FROM positions WHERE text = ' cat' AND position > 0",
    )
    store.usage("addition", top=3, feature="before_cat", targets="empirical", windows=6)
    listed = store.sql("FROM usage_features")
    assert listed.filter(feature="before_cat")["target_text"].item() == " cat"
    assert Counter(listed["reason"]) == {"no distinctive next token": 3, None: 1}


def test_the_latent_vector_is_the_first_component_turned_to_the_positives():
    rng = np.random.default_rng(0)
    axis = np.eye(6)[2]
    negatives = rng.normal(size=(300, 6))
    for sign in (1, -1):
        positives = rng.normal(size=(200, 6)) + sign * np.outer(rng.exponential(5, 200), axis)
        found = latent_vector(positives, negatives)
        assert abs(found @ PCA(1).fit(positives - negatives[:200]).components_[0]) > 0.9999
        assert sign * found @ axis > 0.9


@pytest.mark.parametrize("kind", ["xmeanpos", "latvec"])
def test_the_other_vectors_come_from_training_rows_and_point_to_the_positives(study, tiny, kind):
    effect = study.sql(
        "FROM addition_effects WHERE vector_kind = ? ORDER BY norm DESC, feature", [kind]
    ).row(0, named=True)
    probes = study.folder.get(effect["run"]).inputs["probes"]
    train = study.sql(
        "SELECT x.*, role FROM activations x JOIN stored.probing_rows p USING (row) "
        "JOIN stored.features USING (slot) WHERE feature = ? AND p.split = 'train' ORDER BY turn",
        [effect["feature"]],
        run=probes,
    ).filter(depth=effect["depth"])
    positives, negatives = (study.vectors(train.filter(role=r)) for r in ("positive", "2-negative"))
    vector = positives.mean(0)
    if kind == "latvec":
        gaps = positives[: len(negatives)] - negatives[: len(positives)]
        vector = PCA(1, svd_solver="full").fit(gaps).components_[0]
        vector *= np.sign(vector @ gaps.mean(0))
    windows = study.sql(
        "SELECT DISTINCT sequence, position, tokens[position - 20:position + 1] AS read "
        "FROM stored.additions JOIN sequences USING (sequence) WHERE feature = ?",
        [effect["feature"]],
        run=effect["run"],
    )
    push, plain = torch.zeros(22, 48), plain_model(tiny["neox"])
    push[-1] = torch.tensor(effect["norm"] * vector / np.linalg.norm(vector))
    with plain.gpt_neox.layers[2].register_forward_pre_hook(lambda _, x: (x[0] + push,)):
        logprobs = plain(torch.tensor(windows["read"].to_list())).logits[:, -1].log_softmax(-1)
    assert effect["logprob"] == pytest.approx(logprobs[:, effect["target"]].mean().item(), abs=2e-3)
