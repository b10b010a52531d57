import numpy as np
import pytest
import torch
from scipy import stats
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

from analysis.methods import erasers, spectrum
from analysis.methods.design import Design
from analysis.methods.label_metrics import Dependence, class_metrics, number_metrics
from analysis.methods.lbfgs import LOOKS
from analysis.methods.penalised import C_GRID, fit_folds, fit_penalised
from analysis.methods.probes import Fold
from tests import stand_in


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("dense", [True, False])
def test_the_penalty_and_the_fit_are_those_of_a_search_with_scikit_learn(classes, dense):
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(400, 40)) @ rng.normal(size=(40, 40)) * rng.lognormal(size=40) + 50
    x = (x if dense else x > 52).astype(np.float32)
    z = (x - x.mean(0)) / x.std(0) if dense else x
    latent = z @ rng.normal(size=(40, classes or 1)) / 4 + rng.normal(size=(400, classes or 1))
    y = latent.argmax(1) if classes else latent[:, 0]
    held_out = np.arange(400) % 3 == np.arange(3)[:, None]

    def fit(c, rows):
        model = LogisticRegression(C=c, solver="newton-cholesky") if classes else Ridge(1 / c)
        return model.fit(z[rows].astype(float), y[rows])

    def loss(model, rows):
        if classes:
            return log_loss(y[rows], model.predict_proba(z[rows]))
        return mean_squared_error(y[rows], model.predict(z[rows]))

    best = min(C_GRID, key=lambda c: sum(loss(fit(c, ~rows), rows) for rows in held_out))
    w, b, chosen, _ = fit_penalised(Design(x if dense else csr_array(x)), y, classes, held_out)
    assert C_GRID[0] < chosen == best < C_GRID[-1]
    model = fit(best, slice(None))
    expected = (model.decision_function(z) if classes else model.predict(z)).reshape(400, -1)
    found = x @ w + b
    found -= found.mean(axis=1, keepdims=True) * (classes > 2)
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_the_auc_of_many_classes_is_the_mean_of_each_against_the_rest():
    rng = np.random.default_rng(0)
    y, scores = rng.integers(3, size=200), np.round(rng.normal(size=(200, 3)), 1)
    expected = np.mean([roc_auc_score(y == own, scores[:, own]) for own in range(3)])
    found = class_metrics(y, scores.argmax(1), scores, Dependence(np.arange(200) // 3))
    assert found["auc_roc"].value == pytest.approx(expected)


def measured(rng, classes, documents, size):
    """Scores of rows whose documents differ in how well they are predicted."""
    clusters = np.arange(documents).repeat(size)
    quality = rng.normal(1, 0.7, documents)[clusters]
    if not classes:
        y = rng.normal(size=len(clusters))
        return number_metrics(
            y, 0.7 * quality * y + 0.5 * rng.normal(size=len(y)), Dependence(clusters)
        )
    y = rng.integers(classes, size=len(clusters))
    scores = rng.normal(size=(len(y), classes)) + quality[:, None] * np.eye(classes)[y]
    own = scores[:, 1] - scores[:, 0] if classes == 2 else scores
    return class_metrics(y, scores.argmax(1), own, Dependence(clusters))


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(("documents", "size"), [(60, 1), (25, 20)])
def test_every_interval_covers_when_documents_differ(classes, documents, size):
    rng = np.random.default_rng(0)
    truth = measured(rng, classes, 100_000, 1)
    draws = [measured(rng, classes, documents, size) for _ in range(300)]
    for metric, (value, *_) in truth.items():
        _, low, high = np.array([[*draw[metric]] for draw in draws]).T
        assert ((low <= value) & (value <= high)).mean() > 0.905, metric
        assert np.median(high - low) < 0.75


def test_a_perfect_ranking_of_few_documents_is_not_certain():
    y = np.arange(10) % 2
    _, low, high = class_metrics(y, y, y - 0.5, Dependence(np.arange(10)))["auc_roc"]
    assert (low, high) == pytest.approx(stats.binomtest(5, 5).proportion_ci())


def test_a_class_that_lies_in_one_inner_fold_is_still_learnt():
    y, held_out = (np.arange(300) < 60).astype(int), np.arange(300) // 100 == np.arange(3)[:, None]
    x = (4 * y + np.random.default_rng(0).normal(size=300)).astype(np.float32)[:, None]
    w, b, *_ = fit_penalised(Design(x), y, 2, held_out)
    assert np.mean(((x @ w + b)[:, 0] > 0) == y) > 0.95


def correlated_rows(rng, rows, width):
    mixing = rng.normal(size=(width, width)) * np.geomspace(1, 0.02, width)[:, None]
    return (rng.normal(size=(rows, width)) @ mixing + 5).astype(np.float32)


@pytest.mark.parametrize("device", [None, torch.device(stand_in.NAME)])
def test_folds_side_by_side_equal_each_alone_with_a_sketched_spectrum(device, monkeypatch):
    rng = np.random.default_rng(0)
    x, fold = correlated_rows(rng, 300, 60), np.arange(300) % 2
    x[fold == 0, 0] = 1  # a column that one fold sees as constant
    y = (x[:, 1] + rng.normal(size=300) > 5).astype(int)
    folds = [
        Fold(fold == n, (fold == n) & (np.arange(300) % 3 == np.arange(3)[:, None])) for n in (0, 1)
    ]
    alone = [fit_penalised(Design(x[f.used]), y[f.used], 2, f.held_out[:, f.used]) for f in folds]
    monkeypatch.setattr(spectrum, "RANK", 8)
    stand_in.waits.clear()
    for (w, b, c, _), (w1, b1, c1, _) in zip(
        fit_folds(Design(x, device), y, 2, folds), alone, strict=True
    ):
        assert c == c1
        np.testing.assert_allclose(x @ w + b, x @ w1 + b1, atol=0.02)
    looks = sum(n for line, n in stand_in.waits.items() if "lbfgs" in line)
    assert looks <= 3 * (len(LOOKS) + 1)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("rows", [40, 600])
def test_a_wide_eraser_is_the_librarys_without_its_factorisation(classes, rows, monkeypatch):
    rng = np.random.default_rng(0)
    y, x = rng.integers(classes, size=rows), correlated_rows(rng, rows, 80)
    x += rng.normal(size=(classes, 80)).astype(np.float32)[y]
    concept = np.eye(classes)[y]  # its columns are not independent
    expected, _ = erasers.fit_concept_eraser(x, concept)
    monkeypatch.setattr(erasers, "WIDEST_FACTORISED", 10)
    found, gap = erasers.fit_concept_eraser(x, concept)
    assert gap < 1e-8
    np.testing.assert_allclose(found.P, expected.P, atol=1e-6)
