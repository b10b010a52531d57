import shutil

import numpy as np
import polars as pl
import pytest
import torch
from scipy.sparse import csr_array

import residb
from analysis.dictionary import latent_counts as judging
from analysis.dictionary.stored import all_saes

SPLITS = ("train", "validation", "test")
TS = np.arange(10, dtype=np.float32) / 10


def f1(predicted, true):
    return 2 * (predicted & true).sum() / max(predicted.sum() + true.sum(), 1)


def brute_force(f, y, squares):
    """All six figures, by loops over dense latents f[split] and labels y[split].

    `reference` also tries its eleventh setting.
    """
    on = {s: [f[s] > t * f["train"].max(0) for t in TS] for s in SPLITS}
    features, latents = range(y["train"].shape[1]), range(f["train"].shape[1])
    train = np.array(
        [[[f1(o[:, i], y["train"][:, g]) for i in latents] for g in features] for o in on["train"]]
    )

    def covered(split, t):
        best = train[t].argmax(1)
        each = [f1(on[split][t][:, best[g]], y[split][:, g]) for g in features]
        return np.array(each) * train[t].any(1)

    def links(t, i):
        hits = y["train"][fires := on["train"][t][:, i]].sum(0)
        return (hits >= 10) & (hits / max(fires.sum(), 1) >= 0.95)

    def predicted(split, t):
        return np.any([on[split][t][:, i, None] & links(t, i) for i in latents], axis=0)

    def at_highest(i):
        result = np.zeros_like(y["test"])
        for t in (t for t in range(10) if links(t, i).any()):
            result[on["test"][t][:, i]] = links(t, i)
        return result

    tested, true = [predicted("test", t) for t in range(10)], y["test"]
    eleventh = np.any([*map(at_highest, latents)], axis=0)

    def strict(guess):
        wrong = np.stack([(guess & ~true)[:, squares == square].any(1) for square in squares], 1)
        kept = (guess & true & ~wrong).sum()
        return 2 * kept / max(2 * kept + (guess != true).sum(), 1)

    for_coverage = np.argmax([round(covered("validation", t).mean(), 12) for t in range(10)])
    for_links = np.argmax([f1(predicted("validation", t), y["validation"]) for t in range(10)])
    boards = [max(f1(p[row], true[row]) for p in tested) for row in np.flatnonzero(true.any(1))]
    return {
        "held-out": (
            covered("test", for_coverage)[true.sum(0) >= 10].mean(),
            f1(tested[for_links], true),
        ),
        "paper": (train.max(axis=(0, 2)).mean(), np.mean(boards)),
        "reference": (train.max(2).mean(1).max(), f1(max([*tested, eleventh], key=strict), true)),
        "eleventh": (strict(eleventh), max(map(strict, tested))),
    }


FEATURES = ["a1:mine", "a1:yours", "d4:mine", "d4:yours", "f5:mine"]


def labelled_rows(store):
    """The scored rows in their order, and their labels [row, feature]."""
    rows = store.sql(
        "SELECT r.split, sequence, position, list(property) AS true_there "
        "FROM stored.rows r JOIN board_properties USING (sequence, position) "
        "WHERE r.run = ? "
        "GROUP BY r.split, sequence, position, row ORDER BY row",
        [store.folder.current("coverage")[0].inputs["sample"]],
    )
    true_there = rows["true_there"].to_list()
    return rows, np.array([[name in own for name in FEATURES] for own in true_there])


def by_split(rows, matrix):
    return {split: matrix[(rows["split"] == split).to_numpy()] for split in SPLITS}


def assert_scores(store, dictionary, rows, f, y):
    found = store.sql("FROM dictionary_scores WHERE dictionary = ?", [dictionary])
    whole, expected = (
        brute_force(
            *(by_split(rows.filter(read), x[read.to_numpy()]) for x in (f, y)),
            np.array([0, 0, 1, 1, 2]),
        )
        for read in (rows["position"] >= 0, rows["position"] > 0)
    )
    assert rows["position"].min() == 0
    expected |= {key: whole[key] for key in ("reference", "eleventh")}
    assert len(found) == 3
    for variant, *scores in found.select("variant", "coverage", "reconstruction").rows():
        assert scores == pytest.approx(expected[variant], abs=1e-9), variant
    return expected


def score_latents(arcade, tmp_path, monkeypatch, f):
    """Score given latents [row, latent] in the place of every dictionary's, in small pieces."""
    store = residb.open(shutil.copytree(arcade.folder.path, tmp_path / "store"))
    given = judging._Latents(np.arange(f.shape[1]), lambda start, stop: csr_array(f[start:stop]))
    monkeypatch.setattr(judging, "_latents", lambda *_: given)
    for name, value in {"BATCH": 3000, "BLOCK_CELLS": 2 * f.shape[1], "KEPT_ENTRIES": 9000}.items():
        monkeypatch.setattr(judging, name, value)
    name = all_saes(store.folder)[0].name
    store.sae("score", feature=FEATURES, sae=name, controls="none", seed=1)
    return store, name


def test_a_perfect_dictionary_scores_1(arcade, tmp_path, monkeypatch):
    _, y = labelled_rows(arcade)
    store, _ = score_latents(arcade, tmp_path, monkeypatch, y[:, ::-1].astype(np.float32))
    scores = store.sql("SELECT coverage, reconstruction FROM dictionary_scores")
    assert scores.rows() == [(1, 1)] * 3  # and those scored on the other sample have left the view
    covering = store.sql("FROM feature_coverage ORDER BY latent DESC")["feature"]
    assert sorted(covering) == FEATURES


@pytest.mark.parametrize("seed", [0, 1])
def test_noisy_latents_score_as_by_brute_force(arcade, tmp_path, monkeypatch, seed):
    (rows, y), rng = labelled_rows(arcade), np.random.default_rng(seed)
    signal = y[:, rng.integers(len(FEATURES), size=12)] * rng.uniform(0.3, 2, 12)
    f = np.maximum(signal + rng.normal(-0.4, 0.4, signal.shape), 0).astype(np.float32)
    store, name = score_latents(arcade, tmp_path, monkeypatch, f)
    expected = assert_scores(store, name, rows, f, y)
    assert all(0.1 < score < 0.99 for pair in expected.values() for score in pair)


def test_the_references_eleventh_setting_can_win(arcade, tmp_path, monkeypatch):
    """One latent is precise only when it is high, and the other is mostly low."""
    (rows, y), rng = labelled_rows(arcade), np.random.default_rng(0)
    f = y[:, 2:4] * [1, 0.05] + np.outer(rng.random(len(y)) < 0.5, [0.5, 0]) * ~y[:, 2:3]
    f[np.flatnonzero(y[:, 3])[::50], 1] = 1
    store, name = score_latents(arcade, tmp_path, monkeypatch, f := f.astype(np.float32))
    eleventh, others = assert_scores(store, name, rows, f, y)["eleventh"]
    assert eleventh > others + 0.1


def test_an_sae_and_the_baselines_score_as_by_brute_force(arcade):
    rows, y = labelled_rows(arcade)

    def stored(site):
        listed = arcade.sql("FROM activations WHERE site = ? AND start = 0", [site])
        return arcade.vectors(rows.join(listed, on=["sequence", "position"], maintain_order="left"))

    sae = all_saes(arcade.folder)[1]
    f = sae.load().encode(torch.tensor(stored("blocks.1.hook_resid_pre"))).numpy()
    assert_scores(arcade, sae.name, rows, f, y)
    assert_scores(arcade, "neurons", rows, stored("blocks.0.mlp.hook_post").clip(0), y)
    tokens = rows.join(
        arcade.sql("FROM positions"), ["sequence", "position"], maintain_order="left"
    )
    assert_scores(arcade, "token", rows, np.eye(61, dtype=np.float32)[tokens["token"]], y)
    kinds = arcade.sql("FROM dictionary_scores").filter(pl.col("coverage") > 0)["kind"]
    assert set(kinds) == {"sae", "probes", "neurons", "token", "random-weights"}


def test_a_weak_model_is_labelled_in_its_charts(arcade):
    assert "weak model" in arcade.chart("coverage").to_dict()["title"]["subtitle"]


def test_the_dictionaries_of_one_command_do_not_replace_each_other(store, caplog):
    saes = store.sae.train(depths=1, latents=16, sparsity=[2, 4], tokens=1280, batch=64)
    store.sae.score(sae=saes["dictionary"], top=2, tokens=500, controls="token")
    assert store.sql("SELECT count(DISTINCT dictionary) FROM dictionary_scores").item() == 3
    assert "replaces" not in caplog.text
