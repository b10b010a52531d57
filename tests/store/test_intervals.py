"""Every interval's coverage and every p-value's size, by seeded simulation."""

from itertools import permutations

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy import stats

from analysis.methods.intervals import f1_interval, share_interval
from store.database import Database


def by_study(macro, **columns):
    """Apply a macro to arrays [study, row], and [study, row, 2] for clusters."""
    studies, rows = columns["x"].shape
    flat = {
        name: values.reshape(studies * rows, *values.shape[2:]) for name, values in columns.items()
    }
    frame = pl.DataFrame(flat).with_columns(study=pl.struct(k=pl.int_range(pl.len()) // rows))
    if "clusters" in frame:
        frame = frame.with_columns(pl.col("clusters").arr.to_list())
    database = Database(duckdb.connect(), [], [])
    database.connection.register("draws", frame.to_arrow())
    return database.sql(f"FROM {macro}('draws') ORDER BY k").pl()


def scalar(expression):
    return Database(duckdb.connect(), [], []).sql(f"SELECT {expression}").fetchall()[0][0]


def coverage(intervals, truth):
    return ((intervals["low"] <= truth) & (truth <= intervals["high"])).mean()


def with_shared_tokens(rng, studies, rows, tokens=60):
    """Bigrams of Zipf-distributed tokens, and a sampler of values that their tokens shape."""
    weights = 1 / np.arange(3, tokens + 3)
    clusters = rng.choice(tokens, (studies, rows, 2), p=weights / weights.sum())

    def draw():
        effects = rng.normal(size=(studies, tokens))
        own = effects[np.arange(studies)[:, None, None], clusters].sum(-1)
        return own + 0.5 * rng.normal(size=own.shape)

    return clusters, draw


@pytest.mark.parametrize("df", [2, 3, 9, 100])
def test_the_t_quantile_equals_scipys(df):
    assert scalar(f"student_975({df})") == pytest.approx(stats.t.ppf(0.975, df), rel=3e-3)


def test_the_interval_of_symmetric_values_is_students():
    x = np.array([[1.0, 2, 4, 6, 7]])
    expected = stats.ttest_1samp(x[0], 0).confidence_interval()
    np.testing.assert_allclose(by_study("mean_interval_by", x=x).row(0)[1:], expected, rtol=2e-3)


@pytest.mark.parametrize("n", [3, 5, 10, 60])
def test_the_interval_of_a_mean_covers(n):
    rng = np.random.default_rng(n)
    assert 0.935 < coverage(by_study("mean_interval_by", x=rng.normal(size=(3000, n))), 0) < 0.98
    assert coverage(by_study("mean_interval_by", x=rng.exponential(size=(3000, n))), 1) > 0.9


@pytest.mark.parametrize("n", [3, 10, 60])
def test_the_interval_of_a_ratio_covers_with_documents_of_any_length(n):
    rng = np.random.default_rng(n)
    weight = np.ceil(rng.lognormal(4, 1, size=(3000, n)))
    x = weight * rng.normal(0.1, 0.05, weight.shape) + np.sqrt(weight) * rng.normal(
        size=weight.shape
    )
    assert 0.935 < coverage(by_study("mean_interval_by", x=x, weight=weight), 0.1) < 0.995
    constant = by_study("mean_interval_by", x=0.1 * weight[:5], weight=weight[:5])
    np.testing.assert_allclose(constant.select("low", "high"), 0.1)


@pytest.mark.parametrize("n", [20, 100])
def test_bigrams_that_share_tokens_are_not_taken_as_independent(n):
    clusters, draw = with_shared_tokens(np.random.default_rng(n), 500, n)
    x, y = draw(), draw()
    assert coverage(by_study("mean_interval_by", x=x), 0) < 0.87
    assert 0.93 < coverage(by_study("mean_interval_by", x=x, clusters=clusters), 0) < 0.999
    naive, allowed = (
        (by_study("spearman_by", x=x[:300], y=y[:300], **extra)["p_value"] < 0.05).mean()
        for extra in ({}, {"clusters": clusters[:300]})
    )
    assert allowed < 0.07 < naive


def test_too_few_or_non_finite_values_give_null():
    x = np.array([[1, 2, np.nan, np.inf], [1, 2, 4, np.nan]])
    assert by_study("mean_interval_by", x=x)["low"].is_null().to_list() == [True, False]
    found = by_study("spearman_by", x=x, y=np.tile([1.0, 2, 3, 4], (2, 1)))
    assert found.select("n", "p_value").rows() == [(2, None), (3, pytest.approx(1 / 3))]
    assert scalar("[correlation_p(1, 2), correlation_p('nan'::DOUBLE, 30)]") == [None, None]


@pytest.mark.parametrize("n", [3, 4, 7])
@pytest.mark.parametrize("values", [3, 1000])
def test_few_pairs_get_the_exact_p_value_with_and_without_ties(n, values):
    x, y = np.random.default_rng(n).integers(values, size=(2, 12, n))
    for row, u, v in zip(by_study("spearman_by", x=x, y=y).to_dicts(), x, y, strict=True):
        if len(set(u)) > 1 and len(set(v)) > 1:
            u, v = (stats.rankdata(w) - (n + 1) / 2 for w in (u, v))
            exact = np.mean(abs(np.array([*permutations(v)]) @ u) >= abs(u @ v) - 1e-9)
            assert row["p_value"] == pytest.approx(exact)
            if len(set(u)) == len(set(v)) == n:
                assert scalar(f"correlation_p({row['spearman']}, {n})") == pytest.approx(exact)


@pytest.mark.parametrize(("n", "values"), [(3, 1000), (5, 1000), (9, 3), (10, 1000), (30, 2)])
def test_a_p_value_keeps_its_size(n, values):
    x, y = np.random.default_rng(n).integers(values, size=(2, 120 if n == 9 else 500, n))
    assert (by_study("spearman_by", x=x, y=y)["p_value"] < 0.05).mean() < 0.075


def test_one_shared_outlier_among_ties_is_not_certain():
    lone = np.eye(20)[:1]
    assert by_study("spearman_by", x=lone, y=lone)["p_value"].item() == pytest.approx(1 / 20)


@pytest.mark.parametrize("documents", [3, 10, 100])
@pytest.mark.parametrize("recall", [0.5, 0.95])
@pytest.mark.parametrize("alike", [1, 1000])
def test_the_f1_interval_covers(documents, recall, alike):
    rng, shape = np.random.default_rng(documents), (2000, documents)
    positives = rng.geometric(0.2, shape)
    hits = rng.binomial(positives, rng.beta(alike * recall, alike * (1 - recall), shape))
    low, high = f1_interval(hits, rng.poisson(0.25, shape), positives - hits)
    truth = 2 * 5 * recall / (5 * recall + 0.25 + 5)
    covered = ((low <= truth) & (truth <= high)).mean()
    assert covered > 0.94
    assert documents < 100 or np.median(high - low) < 0.25


def test_the_f1_interval_needs_three_documents_with_positives():
    hits = np.array([[900, 0, 0], [900, 900, 0], [900, 900, 900]])
    low, _ = f1_interval(hits, np.ones_like(hits), np.zeros_like(hits))
    assert np.isnan(low).tolist() == [True, True, False]


def test_with_a_row_to_a_document_a_share_has_the_exact_binomial_interval():
    expected = stats.binomtest(30, 100).proportion_ci()
    np.testing.assert_allclose(share_interval(np.arange(100) < 30, np.ones(100)), expected)


@pytest.mark.parametrize("n", [1, 5, 6, 19, 49, 400])
def test_the_interval_of_a_median_is_the_binomial_one(n):
    assert scalar(f"median_rank({n})") == stats.binom.ppf(0.025, n, 0.5)
