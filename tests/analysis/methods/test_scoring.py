import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, confusion_matrix, log_loss

from analysis.methods.information import entropies
from analysis.methods.mining import HardestNegatives
from analysis.methods.probes import fit_probe
from analysis.methods.scoring import Histogram, ScoreAccumulator


def tally(logits, labels, documents=None, knots=None, batch=10**9, kind=np.asarray):
    logits = logits.astype(np.float32)
    documents = np.arange(len(logits)) // 20 if documents is None else documents
    result = ScoreAccumulator([logits[labels][:knots]])
    for start in range(0, len(logits), batch):
        part = slice(start, start + batch)
        result.add(kind(logits[None, part]), labels[None, part].nonzero(), documents[part])
    return result


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(0, 6), st.integers(0, 3), st.integers(50, 500))
def test_scores_equal_scikit_learn_with_ties_and_in_any_batches(kind, seed, signal, digits, batch):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(400) < rng.integers(1, 200)
    logits = np.round(rng.normal(size=400) + signal * labels - 1, digits)
    result = tally(logits, labels, batch=batch, kind=kind)
    _, wrong, missed, hits = confusion_matrix(labels, logits > 0).ravel()
    assert result.outcomes.ravel().tolist() == [hits, wrong, missed]
    auc, error = result.auc_pr()
    assert (auc[0], error[0]) == (pytest.approx(average_precision_score(labels, logits)), 0)
    np.testing.assert_allclose(result.f1_interval(), tally(logits, labels).f1_interval())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("knots", [8, 1024])
def test_the_stated_error_bounds_the_approximation(seed, knots):
    rng = np.random.default_rng(seed)
    labels = rng.random(40_000) < 0.1
    logits = rng.normal(size=len(labels)) + seed * labels
    auc, error = tally(logits, labels, knots=knots).auc_pr()
    assert abs(auc[0] - average_precision_score(labels, logits)) <= error[0] + 1e-5
    assert error[0] > 0
    assert knots == 8 or error[0] < 0.005


def test_the_interval_is_wide_for_few_positives_and_for_few_documents():
    def low(positives, documents, misses=0):
        labels = np.ones(positives, dtype=bool)
        logits = np.where(np.arange(positives) < misses, -1.0, 1.0)
        return tally(logits, labels, np.arange(positives) * documents // positives).f1_interval()[0]

    assert low(10, 10) < 0.9 < 0.99 < low(1000, 1000)
    assert low(1000, 5, misses=200) < low(1000, 1000, misses=200) - 0.1


@pytest.mark.parametrize("signal", [0, 1, 4])
def test_v_information_equals_a_calibrated_logistic_regression(signal):
    rng = np.random.default_rng(0)
    labels = rng.random((2, 50_000)) < 0.02
    logits = (2 * (rng.normal(size=labels.shape) + signal * labels) + 3).astype(np.float32)
    bins = []
    for z, y in zip(logits, labels, strict=True):
        histogram = Histogram.on_grid(1)
        histogram.add(z[None], y[None].nonzero())
        bins.append(histogram.bins())
    entropy, cross_entropy = entropies(*bins)
    oracle = LogisticRegression(C=1e6, tol=1e-8).fit(logits[0, :, None], labels[0])
    expected = log_loss(labels[1], expit(oracle.decision_function(logits[1, :, None])))
    assert entropy[0] == pytest.approx(log_loss(labels[1], np.full(50_000, labels[1].mean())))
    assert cross_entropy[0] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("accelerator", [None, torch.device("cpu")])
def test_a_probe_reaches_the_optimum_of_the_default_objective(accelerator):
    rng = np.random.default_rng(0)
    y = rng.random(1500) < 0.2
    x = rng.normal(size=(1500, 30)) + 3 + np.outer(y, rng.normal(size=30) / 3)
    probe = fit_probe(x.astype(np.float32), y, accelerator)
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    np.testing.assert_allclose(probe(x), exact.decision_function(x), atol=0.05)


@pytest.mark.parametrize("width", [1, 5, 150])
@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1, 3), (1, 3000), (40, 0)])
@pytest.mark.parametrize("signal", [0, 0.3, 8])
@pytest.mark.parametrize("accelerator", [None, torch.device("cpu")])
def test_a_fit_is_as_good_as_the_exact_one_at_any_scale(width, scale, offset, signal, accelerator):
    rng = np.random.default_rng(width)
    y = rng.permutation(600) < 100
    spread = rng.normal(size=(600, width)) + signal * np.outer(y, rng.normal(size=width))
    x = (scale * spread * np.geomspace(1, 0.02, width) + offset).astype(np.float32)
    centred = x - x.mean(axis=0, dtype=np.float64)
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(centred, y)

    def objective(logits, w):
        return np.logaddexp(0, np.where(y, -logits, logits)).sum() + np.square(w).sum() / 2

    probe = fit_probe(x, y, accelerator)
    reached = objective(x.astype(np.float64) @ probe.w + probe.b, probe.w)
    assert probe.converged
    assert reached == pytest.approx(objective(exact.decision_function(centred), exact.coef_), 1e-4)
    assert probe.loss == pytest.approx(reached, 1e-3)


def test_rows_that_tell_nothing_give_the_base_rate():
    probe = fit_probe(np.ones((50, 4), dtype=np.float32), np.arange(50) < 10)
    assert not probe.w.any()
    assert expit(probe.b) == pytest.approx(0.2)


def test_hardest_negatives_equal_a_sort():
    logits = torch.randn(3, 100, generator=torch.Generator().manual_seed(0))
    positive = logits > 1.5
    hardest = HardestNegatives(3, 7, torch.device("cpu"))
    for start in range(0, 100, 30):
        part = slice(start, start + 30)
        hardest.update(logits[:, part].clone(), start, positive[:, part].nonzero(as_tuple=True))
    expected = logits.masked_fill(positive, -9).argsort(descending=True)[:, :7]
    assert [set(rows) for rows in hardest.result()] == [set(rows) for rows in expected.tolist()]


@pytest.mark.parametrize("seed", range(12))
def test_auc_pr_survives_the_rounding_of_large_activations(seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(2000) < 10
    x = rng.normal(size=(2000, 64)) + 3 * np.outer(y, rng.normal(size=64))
    x = (x + 5000 * (np.arange(64) < 5)).astype(np.float32)
    probe = fit_probe(x, y)
    streamed = (x.astype(np.float64) @ probe.w + probe.b).astype(np.float32)
    result = ScoreAccumulator([probe(x[y])], rounding=probe.rounding(x[y]))
    result.add(streamed[None], y[None].nonzero(), np.arange(2000))
    assert result.auc_pr()[0][0] == pytest.approx(average_precision_score(y, streamed))


def test_a_tensor_counts_as_an_array_does_with_rows_missing():
    rng = np.random.default_rng(0)
    logits = (20 * rng.normal(size=(5, 300))).astype(np.float32)
    logits[rng.random(logits.shape) < 0.2] = np.nan
    for kind in (np.asarray, torch.tensor):
        histogram = Histogram.on_grid(5)
        histogram.add(kind(logits), (logits > 9).nonzero())
        reached = logits[:, :, None] >= histogram.thresholds[:, None]
        assert (histogram.rows == reached.sum(1)).all()
        assert (histogram.positives == (reached & (logits > 9)[:, :, None]).sum(1)).all()
