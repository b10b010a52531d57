"""Label scores with no signal, leaks between the sides, and targets as data sets publish them."""

import os
import shutil

import datasets
import numpy as np
import polars as pl
import pytest
import torch

import residb
from analysis.methods.folds import stratified_folds
from store import folder
from tests.conftest import WORDS, labelled_rows, plain_model, save_model

REPEATS = 30


def texts(count, seed=0, words=8):
    rng = np.random.default_rng(seed)
    return [" " + " ".join(rng.choice(WORDS, words)) for _ in range(count)]


@pytest.fixture
def fresh(tmp_path, tiny):
    def ingest(rows, **options):
        store = residb.open(tmp_path / "store")
        store.ingest(
            pl.DataFrame(rows) if isinstance(rows, dict) else rows, model=tiny["neox"], **options
        )
        return store

    return ingest


@pytest.mark.parametrize(
    ("rows", "size", "number", "options"),
    [
        (40, 1, False, {"folds": 20}),
        (96, 8, False, {"group_by": "team"}),
        pytest.param(120, 4, True, {"group_by": "team"}, marks=pytest.mark.long),
    ],
    ids=["few rows, many folds", "groups", "a number in groups"],
)
def test_with_no_signal_each_metric_averages_chance_and_its_interval_holds_it(
    fresh, rows, size, number, options
):
    rng, groups = np.random.default_rng(0), rows // size
    draws = [
        rng.normal(size=groups) if number else rng.permutation(groups) % 2 for _ in range(REPEATS)
    ]
    labels = {f"y{n}": draw.repeat(size) for n, draw in enumerate(draws)}
    store = fresh({"text": texts(rows), "team": np.arange(rows) // size} | labels)
    for label in labels:
        store.probe_labels(label, depths=2, controls="baseline", **options)
    scores = store.sql("FROM label_scores")
    for metric, chance in (
        {"r2": 0, "spearman": 0} if number else {"accuracy": 0.5, "auc_roc": 0.5}
    ).items():
        ours = scores.filter(metric=metric, control="none")
        assert len(ours) == REPEATS
        assert abs(ours["value"].mean() - chance) < max(
            0.02, 3 * ours["value"].std() / REPEATS**0.5
        )
        assert ((ours["low"] <= chance) & (chance <= ours["high"])).mean() >= 0.9
        baseline = scores.filter(metric=metric, control="baseline")["value"].drop_nulls()
        assert baseline.to_list() == pytest.approx([chance] * len(baseline), abs=1e-9)
    assert (
        store.sql("FROM label_gains WHERE metric IN ('accuracy', 'r2')")["low"] > 0
    ).mean() <= 0.1


def test_rows_with_one_vector_have_an_auc_of_a_half(fresh):
    rows = {
        "text": [f"{text} cat" for text in texts(70)],
        "y": np.random.default_rng(1).integers(2, size=70),
    }
    assert fresh(rows).probe_labels("y", depths=0)["auc_roc"].item() == 0.5


def test_the_gain_is_paired_with_the_strongest_control(labelled):
    where = (
        "WHERE label = 'animal' AND k IS NULL AND seed = 0 AND metric = 'accuracy' AND depth = 3"
    )
    scores = dict(labelled.sql(f"SELECT control, value FROM label_scores {where}").rows())
    result, gain = scores.pop("none"), labelled.sql(f"FROM label_gains {where}").row(0, named=True)
    assert gain["difference"] == pytest.approx(result - max(scores.values()))

    rows = labelled.sql("FROM label_predictions WHERE k IS NULL").filter(
        label="animal", seed=0, depth=3
    )
    lead = (rows["truth"] == rows["predicted"]).cast(int) - (rows["truth"] == "0").cast(int)
    over = labelled.sql(f"FROM label_scores {where} AND control = 'baseline'").row(0, named=True)
    assert over["difference"] == pytest.approx(lead.mean())
    half = 1.972 * np.sqrt(2 * lead.var() / len(lead))
    assert over["difference_high"] - over["difference"] == pytest.approx(half, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_classes_even(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(60).repeat(3))
    strata = rng.integers(3, size=60)[groups]
    folds = stratified_folds(groups, strata, 5)
    assert len(set(zip(groups, folds, strict=True))) == 60
    assert all(np.ptp(np.bincount(folds[strata == s], minlength=5)) <= 3 for s in range(3))


def test_copies_of_a_head_share_a_fold_for_labels_of_positions(fresh):
    rows = {"text": [head + tail for head in texts(30) for tail in texts(4, seed=1)]}
    store = fresh(rows, cut="head", length=8)
    query = (
        "SELECT sequence, position, mix(document // 4 * 8 + position) % 2 AS value FROM positions"
    )
    assert (
        store.probe_labels("y", sql=f"{query} WHERE position > 3", depths=3)["accuracy"].item()
        < 0.65
    )
    folds = store.sql("SELECT count(DISTINCT fold) FROM label_predictions GROUP BY document // 4")
    assert set(folds.to_series()) == {1}


def test_transfer_leaves_out_shared_texts_whatever_the_lengths(fresh):
    fresh({"text": texts(40), "y": [0, 1] * 20}, corpus="a", length=5)
    longer = [f"{text} cat" for text in texts(10)] + texts(20)[10:] + texts(12, seed=5)
    store = fresh({"text": longer, "y": [0, 1] * 16}, corpus="b", length=7)
    assert store.probe_labels("y", depths=1, corpus="a", test_on="b")["n"].item() == 12


def test_a_split_column_says_its_mapping_and_refuses_an_ambiguous_one(fresh, caplog):
    files = ["train_reviews/test.csv"] * 10 + ["unit_test_qa/train.csv"] * 30
    store = fresh(
        {"text": texts(40), "y": [0, 1] * 20, "file": files, "short": ["te"] * 8 + ["tr"] * 32}
    )
    with pytest.raises(residb.UserError, match=r"ambiguous.*--train-values"):
        store.probe_labels("y", depths=0, split_column="file")
    named = {"train_values": files[-1], "test_values": files[0]}
    assert store.probe_labels("y", depths=0, split_column="file", **named)["n"].item() == 10
    assert store.probe_labels("y", depths=0, split_column="short")["n"].item() == 8
    assert "Training on 'tr', and testing on 'te'." in caplog.text


@pytest.mark.parametrize("saved", [False, True])
def test_a_class_label_keeps_its_names_and_hides_what_has_none(fresh, tmp_path, saved):
    names = [f"c{n}" for n in range(25)]
    features = datasets.Features(text=datasets.Value("string"), y=datasets.ClassLabel(names=names))
    rows = datasets.Dataset.from_dict(
        {"text": texts(135), "y": [*range(25)] * 5 + [-1] * 10}, features
    )
    if saved:
        rows.to_parquet(tmp_path / "rows.parquet")
        rows = tmp_path / "rows.parquet"
    store = fresh(rows)
    assert store.probe_labels("y", depths=0)["n"].item() == 125
    assert set(store.sql("FROM label_predictions")["truth"]) == set(names)


@pytest.mark.parametrize(
    ("values", "positive", "n"),
    [("+1 +1 -1", "+1", 60), ("1 0 -100", "1", 40), ("2 2 -2", "2", 60), ("+1 1 0", "1", 60)],
)
def test_signed_and_ignored_classes(fresh, values, positive, n):
    store = fresh({"text": texts(60), "y": values.split() * 20})
    if values == "+1 1 0":
        with pytest.raises(residb.UserError, match="--merge-spellings"):
            store.probe_labels("y", depths=0)
    assert store.probe_labels("y", depths=0, merge_spellings=True)["n"].item() == n
    assert store.sql("SELECT positive FROM label_runs").item() == positive


@pytest.mark.parametrize("method", ["linear", "mean-difference"])
def test_a_large_offset_changes_no_score(fresh, method):
    store = fresh(labelled_rows().with_columns(date=1.7e9 + pl.col("share")), words_column="words")
    plain, shifted = (
        store.probe_labels(y, depths=1, pool="mean", method=method) for y in ("share", "date")
    )
    assert shifted["r2"].item() == pytest.approx(plain["r2"].item(), abs=1e-3)
    assert plain["r2"].item() > 0.4


def test_huge_activations_are_left_out_of_a_mean(tmp_path):
    plain = plain_model(model := save_model(tmp_path / "model", "gpt2"))
    plain.transformer.wpe.weight[0] += 300 * torch.randn(
        48, generator=torch.Generator().manual_seed(0)
    )
    plain.save_pretrained(model)
    rng = np.random.default_rng(0)
    rows = [
        (" we" + " the" * rng.integers(2, 9) + f" {word}" * 4 + text, word)
        for word in ("cat", "dog")
        for text in texts(40, words=2)
    ]
    store = residb.open(tmp_path / "store")
    store.ingest(pl.DataFrame(rows, ["text", "y"], orient="row"), model=model)
    recipe = {"depths": 0, "pool": "mean", "method": "mean-difference"}
    assert store.probe_labels("y", **recipe, drop_outliers=False)["auc_roc"].item() < 0.8
    assert store.probe_labels("y", **recipe)["auc_roc"].item() > 0.99

    tokens = store.sql("SELECT tokens FROM sequences ORDER BY sequence")["tokens"]
    x = np.stack(
        [
            plain(t.to_torch()[None], output_hidden_states=True).hidden_states[0][0, 1:].mean(0)
            for t in tokens
        ]
    )
    (direction,) = store.vectors(store.sql("FROM directions"))
    np.testing.assert_allclose(direction, x[40:].mean(0) - x[:40].mean(0), atol=1e-4)


def test_a_repeat_keeps_the_controls_that_were_run_before(fresh):
    store = fresh(labelled_rows(), words_column="words")
    store.probe_labels("animal", depths=[0, 1], controls="all")
    store.probe_labels("animal", depths=1, controls="none")
    counts = "SELECT count(DISTINCT control) FROM label_scores GROUP BY depth ORDER BY depth"
    assert store.sql(counts).to_series().to_list() == [6, 6]
    store.probe_labels("animal", depths=1, controls="none", folds=3)
    assert store.sql(counts).to_series().to_list() == [6, 1]


def test_a_refitted_probe_takes_its_name_along_in_every_view(fresh, caplog):
    store, name = fresh(labelled_rows(), words_column="words"), "probe:label:animal@1"
    store.probe_labels("animal", depths=1)
    first = store.trace(name)["source"].item()
    store.explain(name)
    store.usage.ablation(name)
    store.probe_labels("animal", depths=1, method="mean-difference")
    second = store.trace("label:animal@1")["source"].item()
    assert first != second
    assert f"This uses that of run {second}" in caplog.text

    def shown():
        return [
            len(store.sql(f"FROM {view}")) > 0
            for view in ("signals", "signal_ngrams", "ablation_summary")
        ]

    assert shown() == [True, False, False]
    store.usage.ablation(name, probes=first)
    assert shown() == [True, True, True]
    assert store.sql("SELECT DISTINCT source FROM traced_signals").item() == first


def test_a_null_score_and_a_zero_vector_break_nothing(fresh, tmp_path):
    rows = {"text": [f"{text} cat" for text in texts(40)], "part": ["train"] * 30 + ["test"] * 10}
    store = fresh(rows | {"y": [*np.linspace(0, 1, 30), *[0.5] * 10], "z": [0, 1] * 20})
    assert store.probe_labels("y", depths=[0, 1], split_column="part")["r2"].count() == 0
    store.probe_labels("z", depths=[0, 1])
    store.report(tmp_path / "report.html")
    np.save(tmp_path / "v.npy", np.ones(48))
    assert store.similar(feature=f"vector:{tmp_path}/v.npy@0").is_empty()
    assert len(store.similar(feature=f"vector:{tmp_path}/v.npy@1")) == 2
    with pytest.raises(residb.UserError, match="all zeros"):
        store.similar(feature="label:z", depth=0)


def test_a_finished_command_is_repeated_on_a_read_only_store(fresh, monkeypatch):
    store = fresh(labelled_rows(), words_column="words")
    expected = store.probe_labels("animal", depths=1)
    store.probe_labels("animal", depths=1, folds=3)

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(folder, "write_json", refuse)
    monkeypatch.setattr(os, "unlink", refuse)
    assert store.probe_labels("animal", depths=1).equals(expected)


@pytest.mark.parametrize("damage", ["truncate", "scramble", "remove"])
def test_a_damaged_run_is_named_with_the_way_on(fresh, damage):
    store = fresh(labelled_rows(), words_column="words")
    store.probe_labels("animal", depths=1)
    (corpus,), (vectors,) = (store.folder.current(kind) for kind in ("ingest", "pooled"))
    if damage == "remove":
        shutil.rmtree(next(vectors.folder.glob("*.lance")))
    else:
        content = (path := corpus.paths("sequences")[0]).read_bytes()
        path.write_bytes(content[:50] if damage == "truncate" else content[::-1])
    with pytest.raises(residb.UserError, match=r"is damaged.*residb verify"):
        store.probe_labels("noise", depths=1)
