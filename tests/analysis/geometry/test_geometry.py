from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats

from analysis.methods import geometry
from analysis.methods.geometry import dimensionality, effective_rank
from tests.conftest import plain_model


def polygon(sides):
    angles = 2 * np.pi * np.arange(sides) / sides
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@pytest.mark.parametrize(
    ("directions", "expected"), [(np.eye(5), 1), (polygon(2), 1 / 2), (polygon(5), 2 / 5)]
)
@pytest.mark.parametrize("normalise", [True, False])
def test_dimensionality_of_known_shapes(directions, expected, normalise):
    np.testing.assert_allclose(dimensionality(3 * directions, normalise), expected)


def test_unnormalised_dimensionality_favours_the_longer_vector():
    pair = np.array([[2.0, 0], [-1, 0]])
    assert dimensionality(pair, normalise=False).tolist() == [0.8, 0.2]
    assert dimensionality(pair).tolist() == [0.5, 0.5]


def test_effective_rank_counts_orthogonal_directions():
    assert effective_rank(np.tile(np.eye(7, 20), (3, 1))) == pytest.approx(7)


def test_blocks_give_every_pair_once(monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK", 4)
    w = geometry.random_directions(np.random.default_rng(0), 11, 5)
    i, j, cosines = map(np.concatenate, zip(*geometry.pair_blocks(w), strict=True))
    np.testing.assert_array_equal([i, j], np.triu_indices(11, 1))
    np.testing.assert_allclose(cosines, (w @ w.T)[i, j], atol=1e-6)


@pytest.mark.parametrize(
    ("n", "slope"), [(4, 0), (12, -1), (300, 0.1), (2000, 0.25), (6000, 0.3), (50_000, 0.01)]
)
def test_spearman_in_sql_equals_scipy(counted, n, slope):
    rng = np.random.default_rng(n)
    x = np.round(rng.normal(size=n), 1)
    y = np.round(slope * x + rng.normal(size=n), 1)
    query = (
        "WITH pairs AS (SELECT {'k': 0} AS study, unnest(?) AS x, unnest(?) AS y) "
        "SELECT spearman, p_value FROM spearman_by('pairs')"
    )
    found = counted.sql(query, [x.tolist(), y.tolist()]).row(0)
    expected = stats.spearmanr(x, y)
    assert found[0] == pytest.approx(expected.statistic)
    assert n <= 9 or found[1] == pytest.approx(expected.pvalue, rel=2e-3, abs=0)  # else exact


def test_advantage_equals_a_direct_kl_and_consequents_their_definition(store, tiny):
    store.advantage(top=12, gamma=1, k=10)
    plain, expected = plain_model(tiny["neox"]), set()
    rows = store.sql("FROM bigram_advantage JOIN bigrams USING (a, b) WHERE method = 'model'")
    for row in rows.iter_rows(named=True):
        both, second = (
            plain(torch.tensor([ids])).logits[0, -1].double().softmax(-1).numpy()
            for ids in ([row["a"], row["b"]], [row["b"]])
        )
        assert row["unweighted"] == pytest.approx(stats.entropy(both, second), abs=1e-4)
        assert row["weighted"] == pytest.approx(row["unweighted"] * row["frequency"])
        likeliest = np.argsort(-both[:-9])[:10]
        expected |= {(row["a"], row["b"], c) for c in likeliest if np.log(both[c] / second[c]) > 1}
    assert len(rows) == 12
    assert set(store.sql("SELECT a, b, c FROM consequents").rows()) == expected != set()


def test_empirical_advantage_equals_a_direct_kl(study):
    sequences = study.sql("SELECT tokens FROM sequences")["tokens"].to_list()
    for a, b, found in study.sql(
        "SELECT a, b, unweighted FROM bigram_advantage WHERE method = 'empirical'"
    ).rows():
        both = Counter(
            s[i + 2] for s in sequences for i in range(len(s) - 2) if s[i : i + 2] == [a, b]
        )
        second = Counter(s[i + 1] for s in sequences for i in range(len(s) - 1) if s[i] == b)
        assert found == pytest.approx(
            stats.entropy([both[c] for c in second], list(second.values()))
        )


def test_two_models_agreement_equals_scipy(store, tiny):
    for name in ("neox", "gpt2"):
        store.advantage(top=30, model=tiny[name])
    values = store.sql(
        "SELECT list(unweighted ORDER BY rank) "
        "FROM bigram_advantage WHERE method = 'model' GROUP BY model"
    )
    found = store.sql("FROM advantage_agreement WHERE other <> 'counts' AND measure = 'unweighted'")
    assert found["spearman"].item() == pytest.approx(stats.spearmanr(*values.to_series()).statistic)


def test_embedding_neighbours_equal_numpy_and_are_real_tokens(store, tiny):
    real = plain_model(tiny["neox"]).gpt_neox.embed_in.weight[:-9]
    units = torch.nn.functional.normalize(real).numpy()
    counts = {(a, b): n for a, b, n in store.sql("SELECT a, b, count FROM bigrams").rows()}
    a, b = store.sql("SELECT token_id(' of'), token_id(' the')").row(0)
    found = store.similar(" of", " the", k=len(real) + 5)
    for kind, varied, own in (("A", "b", b), ("B", "a", a)):
        rows, cosines = found.filter(type=kind), units @ units[own]
        assert rows[varied].to_list() == np.argsort(-cosines)[1:].tolist()
        np.testing.assert_allclose(rows["cosine"], cosines[rows[varied]], atol=1e-5)
    assert found["count"].to_list() == [counts.get(p, 0) for p in found.select("a", "b").rows()]
    assert store.similar(ids=(a, b), k=3).equals(
        found.group_by("type", maintain_order=True).head(3)
    )


def test_the_geometry_views_equal_numpy(study, tiny):
    probes = study.sql("SELECT probes FROM geometry_runs").item()
    rows = study.sql(
        "FROM dimensionality JOIN (FROM directions WHERE run = ?) USING (feature, a, b)", [probes]
    )
    w = np.array(rows["vector"].to_list())
    units = w / np.linalg.norm(w, axis=1, keepdims=True)
    cosines = units @ units.T
    np.testing.assert_allclose(rows["normalised"], 1 / (cosines**2).sum(1), rtol=1e-5)
    np.testing.assert_allclose(
        rows["unnormalised"], (w**2).sum(1) / ((units @ w.T) ** 2).sum(1), rtol=1e-5
    )

    nearest = study.similar(
        feature=rows["feature"][0], by="direction", depth=1, negatives="matched", k=4
    )
    assert nearest["feature"].to_list() == rows["feature"][np.argsort(-cosines[0])[1:5]].to_list()

    correlations = study.sql("FROM dimensionality_correlations WHERE estimate = 'normalised'")
    assert len(correlations) == 6
    for against, found in correlations.select("against", "spearman").rows():
        assert found == pytest.approx(stats.spearmanr(rows["normalised"], rows[against]).statistic)
    halves = rows.drop_nulls("half_1")
    reliability = study.sql("SELECT spearman FROM dimensionality_reliability").item()
    assert reliability == pytest.approx(
        stats.spearmanr(halves["half_1"], halves["half_2"]).statistic
    )

    tokens = torch.nn.functional.normalize(plain_model(tiny["neox"]).gpt_neox.embed_in.weight[:-9])
    near = [set(line[1:]) for line in (tokens @ tokens.T).topk(41).indices.tolist()]
    pairs = [(i, j) for i in range(len(w)) for j in range(i)]
    a, b = rows["a"], rows["b"]
    similar = sum(
        same[i] == same[j] and (other[i] in near[other[j]] or other[j] in near[other[i]])
        for i, j in pairs
        for same, other in ((a, b), (b, a))
    )
    tail = study.sql("FROM cosine_tail")
    assert tail.filter(threshold=-1)["embedding_similar"].item() == similar / len(pairs) > 0
    assert tail.filter(threshold=0.2)["pairs"].item() == sum(cosines[p] >= 0.2 for p in pairs)


def test_the_simulations_follow_theory(study):
    spread = study.sql(
        "SELECT d, sum(share * (cosine + 0.005) ** 2) AS v FROM random_cosines GROUP BY d"
    )
    np.testing.assert_allclose(spread["v"] * spread["d"], 1, rtol=0.25)
    packing = study.sql("FROM random_maxima WHERE simulation = 'packing' ORDER BY m")
    assert packing["cosine"].is_sorted()
    assert packing["cosine"][-1] == pytest.approx(stats.norm.isf(1 / 19_900) / 32, rel=0.15)
    binding = study.sql("FROM binding")
    assert binding.filter(k=1)["weakest_present"].item() == pytest.approx(1)
    assert binding.filter(pl.col("k") < 10)["confused"].max() == 0
    assert binding.filter(k=100)["confused"].item() == 1


def test_a_small_run_does_not_take_over_geometry_or_the_search(store):
    store.advantage(top=12, gamma=0.1)
    consequents = store.sql("FROM consequents ORDER BY ALL")
    store.probe(top=12, depths=1)
    store.probe(top=1, depths=1)
    assert set(store.geometry(equal_positives=5).filter(estimate="normalised")["n"]) == {12}
    ids = store.sql("SELECT a, b FROM bigrams WHERE rank = 1").row(0)
    assert len(store.similar(ids=ids, by="direction")) == 11
    store.usage("addition", top=4, depth=1, windows=6)
    assert store.sql("FROM consequents ORDER BY ALL").equals(consequents)
