import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from analysis.methods import ngram_means
from analysis.methods.ngram_means import NgramMeans
from ingest.activations import sequences

ORDER = ("token", "additive", "bigram", "trigram")


@pytest.mark.parametrize("planted", [*ORDER, "noise"])
def test_a_planted_code_is_explained_from_its_own_order_on(planted):
    rng = np.random.default_rng(0)
    c, b, a = (ngrams := rng.integers(8, size=(30_000, 3))).T
    table = rng.normal(size=(8, 8, 8))
    y = {
        "token": table[0, 0, c],
        "additive": table[0, 0, c] + table[1, b, 1],
        "bigram": table[0, b, c],
        "trigram": table[a, b, c],
        "noise": rng.normal(size=len(c)),
    }[planted]
    validation = np.arange(6000) < 3000
    means, held = NgramMeans(ngrams[:6000], validation, 8, 1), y[:6000]
    for rows in np.split(np.arange(6000, len(y)), 3):
        means.add(ngrams[rows], y[None, rows])
    predicted = means.predict(0, held)
    scores = [r2_score(held[3000:], predicted[name][3000:]) for name in ORDER]
    first = (*ORDER, "noise").index(planted)
    assert all(score > 0.99 for score in scores[first:])
    assert all(-0.01 < score < 0.9 for score in scores[:first])
    for name, found in means.predict(0, held + 100 * ~validation).items():
        assert_allclose(found, predicted[name])


def test_the_shares_are_those_of_plain_means_and_ridge_regression(store, monkeypatch):
    monkeypatch.setattr(ngram_means, "PRIOR_ROWS", [2])
    monkeypatch.setattr(ngram_means, "ADDITIVE_PRIOR_ROWS", [2])
    monkeypatch.setattr(sequences, "SHARD_TOKENS", 700)
    printed = store.explain(*(names := ("neuron:1.3", "loss", "neuron:0.1")), tokens=5000)
    for signal in names:
        rows = store.sql(
            """SELECT value, split, token, previous,
                lag(previous, 1, -1) OVER (PARTITION BY sequence ORDER BY position) AS earlier
            FROM signals JOIN positions USING (sequence, position)
            WHERE signal = ? AND position > 0""",
            [signal],
        ).to_pandas()
        train, test = rows.split == "train", rows.split == "test"
        rows["guess"], expected = (mean := rows.value[train].mean()), {}
        for order, name in enumerate(("token", "bigram", "trigram"), 1):
            groups = [rows[key] for key in ("token", "previous", "earlier")[:order]]
            seen = rows.value.where(train).groupby(groups)
            rows["guess"] = (seen.transform("sum") + 2 * rows.guess) / (seen.transform("count") + 2)
            expected[name] = r2_score(rows.value[test], rows.guess[test])
        x = np.hstack(
            [rows[key].to_numpy()[:, None] == rows[key].unique() for key in ("token", "previous")]
        )
        ridge = Ridge(2, fit_intercept=False).fit(x[train], rows.value[train] - mean)
        expected["additive"] = r2_score(rows.value[test], mean + ridge.predict(x[test]))
        own = printed.filter(signal=signal)
        assert_allclose(own["r2"], [expected[name] for name in ORDER], atol=1e-4)
        assert ((own["low"] < own["r2"]) & (own["r2"] < own["high"])).all()
        assert set(own["positions"]) == {test.sum()}
