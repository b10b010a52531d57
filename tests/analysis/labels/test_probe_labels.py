import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import residb
from analysis.methods.penalised import C_GRID
from analysis.samples.labelled.targets import class_target
from ingest.activations import pooling
from ingest.model.config import ModelConfig
from tests.conftest import labelled_rows, plain_model, save_model


@pytest.fixture
def ingested(tmp_path, tiny):
    def run(rows=None, **options):
        store = residb.open(tmp_path / "store")
        rows = labelled_rows() if rows is None else rows
        store.ingest(rows, words_column="words", model=tiny["neox"], **options)
        return store

    return run


def hidden(store, rows, depth, pool="last", bos=False):
    """Plain Hugging Face's vector for each row of label_predictions."""
    plain, vectors = plain_model(rows["model"][0]), []
    tokens = dict(store.sql("SELECT sequence, tokens FROM sequences").rows())
    for sequence, position in rows["sequence", "position"].rows():
        ids = torch.tensor([[0] * bos + tokens[sequence][: position + 1]])
        x = plain(ids, output_hidden_states=True).hidden_states[depth][0, bos:]
        vectors.append({"last": x[-1], "mean": x.mean(0), "max": x.amax(0)}[pool])
    return torch.stack(vectors).double().numpy()


def scores(store, label, depth, control="none", seed=0):
    rows = store.sql(
        "FROM label_scores WHERE k IS NULL AND metric NOT IN ('recall_at_fpr', 'false_alarms')"
    )
    return dict(
        rows.filter(label=label, depth=depth, control=control, seed=seed)["metric", "value"].rows()
    )


def predictions(store, label, depth):
    query = "FROM label_predictions WHERE k IS NULL AND seed = 0 ORDER BY sequence, position"
    return store.sql(query).filter(label=label, depth=depth)


@pytest.mark.parametrize(("label", "pool"), [("animal", "last"), ("share", "mean")])
def test_each_fold_is_scikit_learns_fit_to_the_other_folds(labelled, label, pool):
    rows = predictions(labelled, label, 2)
    x, y = hidden(labelled, rows, 2, pool), rows["truth"].cast(float).to_numpy()
    for fold in range(5):
        test, gaps = (rows["fold"] == fold).to_numpy(), []
        for c in C_GRID:
            head = (
                Ridge(1 / c)
                if label == "share"
                else LogisticRegression(C=c, solver="newton-cholesky", tol=1e-10)
            )
            model = make_pipeline(StandardScaler(), head).fit(x[~test], y[~test])
            expected = getattr(model, "decision_function", model.predict)(x[test])
            gaps.append(np.abs(rows.filter(test)["score"] - expected).max() / expected.std())
        assert min(gaps) < 0.02


def test_the_scores_are_scikit_learns_of_the_predictions(labelled):
    two, many, number = (predictions(labelled, label, 2) for label in ("animal", "length", "share"))
    assert scores(labelled, "animal", 2) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(two["truth"], two["predicted"]),
            "f1": metrics.f1_score(two["truth"], two["predicted"], pos_label="1"),
            "auc_roc": np.mean(
                [metrics.roc_auc_score(f["truth"], f["score"]) for f in two.partition_by("fold")]
            ),
        }
    )
    macro = metrics.f1_score(many["truth"], many["predicted"], average="macro")
    assert scores(labelled, "length", 2)["f1"] == pytest.approx(macro)
    truth, predicted = (number[name].cast(float) for name in ("truth", "predicted"))
    folds = [number["fold"] == fold for fold in range(5)]
    around_training = sum(((truth.filter(f) - truth.filter(~f).mean()) ** 2).sum() for f in folds)
    expected = {
        "r2": 1 - metrics.mean_squared_error(truth, predicted) * len(truth) / around_training,
        "spearman": np.mean(
            [stats.spearmanr(truth.filter(fold), predicted.filter(fold))[0] for fold in folds]
        ),
    }
    assert scores(labelled, "share", 2) == pytest.approx(expected)


def test_planted_signals_are_found_and_the_controls_are_what_they_say(labelled):
    assert (
        scores(labelled, "animal", 0)["accuracy"] == scores(labelled, "length", 0)["accuracy"] == 1
    )
    assert scores(labelled, "share", 0)["r2"] > 0.95
    assert scores(labelled, "animal", 0, "shuffled")["auc_roc"] < 0.62
    assert scores(labelled, "share", 0, "baseline")["r2"] == pytest.approx(0, abs=0.05)
    commonest = 1 - labelled_rows()["animal"].mean()
    expected = {"accuracy": commonest, "f1": 0, "auc_roc": 0.5}
    assert scores(labelled, "animal", 1, "baseline") == pytest.approx(expected)
    assert scores(labelled, "animal", 1, "tokens")["accuracy"] > 0.98
    assert scores(labelled, "length", 2, "tokens")["accuracy"] == 1


def test_the_random_weights_control_reads_another_model(ingested):
    table = ingested().probe_labels("share", depths=[0, 2], pool="mean", controls="random-weights")
    assert (table["random_weights"] > 0.8).all()  # any embedding keeps the share of a word
    assert table["random_weights"][1] != pytest.approx(table["r2"][1], abs=1e-3)


def test_a_label_that_is_noise_scores_at_chance_with_a_tuned_penalty_or_chosen_units(ingested):
    store = ingested()
    store.probe_labels("noise", depths=3, seeds=[0, 1, 2], controls="tokens")
    store.probe_labels("noise", sites="mlp", sparse=[2, 16], controls="none")
    found = store.sql("FROM label_scores WHERE metric = 'accuracy'")
    assert len(found) == 12
    assert found["value"].mean() < 0.56
    assert (found["low"] < 0.55).all()


@pytest.mark.parametrize(("pool", "bos"), [("max", False), ("mean", True)])
def test_mean_difference_is_the_nearest_centroid_of_pooled_vectors(
    ingested, monkeypatch, pool, bos
):
    monkeypatch.setattr(pooling, "SHARD_TOKENS", 500)
    store = ingested()
    store.probe_labels("team", depths=1, pool=pool, bos=bos, method="mean-difference")
    rows = predictions(store, "team", 1)
    x, test = hidden(store, rows, 1, pool, bos), (rows["fold"] == 0).to_numpy()
    expected = NearestCentroid().fit(x[~test], rows.filter(~test)["truth"]).predict(x[test])
    assert rows.filter(test)["predicted"].to_list() == expected.tolist()
    direction = store.vectors(store.sql("FROM directions WHERE feature = 'label:team=3'"))[0]
    np.testing.assert_allclose(direction, x[rows["truth"] == "3"].mean(0) - x.mean(0), atol=1e-4)


def test_a_sparse_probe_has_the_units_of_highest_f(labelled):
    rows = predictions(labelled, "animal", 1)
    x, positive = hidden(labelled, rows, 1), (rows["truth"] == "1").to_numpy()
    best = np.argsort(-stats.f_oneway(x[positive], x[~positive]).statistic)[:4]
    units = labelled.sql("FROM label_units WHERE k = 4")
    assert set(units["unit"]) == set(best)
    (vector,) = labelled.vectors(labelled.sql("FROM directions WHERE kind = 'linear-k4'"))
    assert np.count_nonzero(vector) == 4
    np.testing.assert_allclose(vector[units["unit"]], units["weight"], rtol=1e-6)


def test_copies_and_groups_never_cross_folds_under_any_tokenizer(ingested, labelled, tmp_path):
    store = ingested(pl.concat([labelled_rows(), labelled_rows().reverse()]))
    store.probe_labels("noise", depths=3)
    rows = predictions(store, "noise", 3)
    assert rows.group_by("passage").agg(pl.col("fold").n_unique())["fold"].max() == 1
    assert scores(store, "noise", 3)["accuracy"] < 0.62  # a copy in training would give it away

    other = residb.open(tmp_path / "other")
    model = save_model(tmp_path / "model", "neox", words=["other", "tokens"])
    other.ingest(labelled_rows(), words_column="words", model=model)
    other.probe_labels("animal", depths=0)
    assert predictions(other, "animal", 0)["fold"].equals(
        predictions(labelled, "animal", 0)["fold"]
    )

    copies = pl.concat([labelled_rows(), labelled_rows().with_columns(team=pl.col("team") + 12)])
    store = ingested(copies)
    store.probe_labels("noise", depths=3, group_by="team")
    query = "SELECT count(DISTINCT fold) FROM label_predictions JOIN documents USING (document)"
    assert store.sql(f"{query} GROUP BY fields ->> 'team'").to_series().to_list() == [1] * 24
    assert scores(store, "noise", 3)["accuracy"] < 0.62


def test_the_files_own_split_fits_nothing_to_its_test_rows(ingested):
    directions = []
    for flip in (0, 1):
        flipped = pl.col("animal") ^ (flip * (pl.col("part") == "test")).cast(int)
        store = ingested(labelled_rows().with_columns(animal=flipped))
        table = store.probe_labels("animal", depths=0, split_column="part")
        assert table["accuracy", "n"].row(0) == (1 - flip, 50)
        directions.append(store.vectors(store.sql("FROM directions")))
    np.testing.assert_array_equal(*directions)


def test_transfer_scores_the_other_corpus_less_the_shared_texts(ingested):
    ingested(corpus="a")
    other = pl.concat([labelled_rows(30), labelled_rows(40, seed=1)])
    store = ingested(other.with_columns(animal=1 - pl.col("animal")), corpus="b")
    store.probe_labels("animal", depths=0, test_on="b", controls="all")
    query = "SELECT corpus, test_corpus, value, n FROM label_scores WHERE metric = 'accuracy'"
    assert store.sql(f"{query} AND control = 'none'").rows() == [("a", "b", 0, 40)]
    assert store.sql("SELECT min(document) FROM label_predictions").item() == 30


def test_a_query_labels_only_its_positions_and_further_labels_run_no_model(ingested, monkeypatch):
    store = ingested()
    store.probe_labels("animal")
    store.probe_labels("length")
    monkeypatch.setattr(ModelConfig, "load", None)
    store.probe_labels("share", depths=[1, 2])
    chosen = "FROM positions WHERE text IN (' cat', ' dog', ' of')"
    table = store.probe_labels(
        "q", sql=f"SELECT *, nullif(text, ' of') AS value {chosen}", depths=0
    )
    assert table["accuracy", "n"].row(0) == (1, labelled_rows()["animal"].sum())
    assert predictions(store, "q", 0)["passage"].str.contains(r"\[ (cat|dog)\]$").all()


def test_cut_and_unlabelled_documents_are_counted(ingested, caplog):
    rows = labelled_rows().with_columns(animal=pl.when(pl.col("team") > 0).then("animal"))
    store = ingested(rows, length=8)
    cut = store.sql("SELECT count(DISTINCT document) FROM sequences WHERE start > 0").item()
    assert store.sql("SELECT cut FROM corpora").item() == cut > 0
    assert store.probe_labels("animal", depths=0)["n"].item() == 183
    assert "17 of 200 rows have no label" in caplog.text
    assert "documents are longer than a sequence" in caplog.text


def test_many_classes_on_many_rows_are_refused_on_a_cpu_before_any_work(ingested, monkeypatch):
    monkeypatch.setattr("analysis.labels.probe_labels.MOST_SCORES_ON_A_CPU", 60_000)
    store = ingested(labelled_rows(600).with_columns(y=pl.format("c{}", pl.int_range(600) % 101)))
    with pytest.raises(residb.UserError, match="101 classes takes up to 594 rows"):
        store.probe_labels("y", device="cpu", drop_rare=True)
    assert set(store.sql("FROM runs")["kind"]) <= {"ingest", "documents"}


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["a"], {"label": "nope"}, "no label 'nope'. It has 'length', .*'animal'"),
        (["a"], {}, "only the value 'a'"),
        (["a", "b"] * 98 + ["c"] * 4, {}, "'c' .* 4 documents.*--drop-rare"),
        (["a"], {"label": "id"}, "as an id would"),
        (["1", "0", "1.0", " 1"], {}, "'1', '1.0', ' 1'.*--merge-spellings"),
        (["1.5", "2.5-", "(0.5)"], {}, "'2.5-', which is no number"),
        ([*map(str, range(99)), "about 3"], {}, "'about 3', which is no number"),
        (["a", "b"], {"split_column": "team"}, "needs the values train and test"),
        (["a", "b"], {"group_by": "y"}, "1 groups"),
        (["a", "b"], {"sparse": 49}, "48 units"),
        (["a", "b"], {"label": "length", "pool": "mean"}, "nothing to pool"),
        (["a"], {"sql": "SELECT 0 AS sequence, 99 AS position, 1 AS value"}, "position 99"),
    ],
)
def test_a_label_that_cannot_be_probed_is_refused_before_any_work(ingested, values, options, cause):
    store = ingested(labelled_rows().with_columns(y=pl.Series((values * 200)[:200])))
    with pytest.raises(residb.UserError, match=cause):
        store.probe_labels(**{"label": "y"} | options)
    assert len(store.runs()) == 1


def test_the_flags_that_refusals_name_work(ingested):
    values = pl.Series(["1", "0", "1.0", " 1", "n/a"] * 39 + ["2"] * 4 + ["0"])
    store = ingested(labelled_rows().with_columns(y=values))
    store.probe_labels("y", depths=0, merge_spellings=True, drop_rare=True)
    assert dict(predictions(store, "y", 0)["truth"].value_counts().rows()) == {"1": 117, "0": 40}
    assert store.sql("SELECT positive FROM label_runs").item() == "1"


def test_a_labels_direction_works_wherever_a_direction_does(labelled):
    rows = labelled.sql("FROM directions WHERE depth = 2 ORDER BY feature")
    assert rows["feature"].to_list() == [
        f"label:{name}" for name in ("animal", "length=1", "length=2", "length=3", "share")
    ]
    w = labelled.vectors(rows)
    two = predictions(labelled, "animal", 2)
    fired = hidden(labelled, two, 2) @ w[0] + rows["bias"][0] > 0
    assert (fired == (two["truth"] == "1").to_numpy()).mean() > 0.9

    units = w / np.linalg.norm(w, axis=1, keepdims=True)
    near = labelled.similar(feature="label:animal", depth=2).sort("feature")
    np.testing.assert_allclose(near["cosine"], units[1:] @ units[0], atol=1e-5)
    found = labelled.sql("SELECT normalised FROM dimensionality ORDER BY feature").to_series()
    np.testing.assert_allclose(found, 1 / ((units @ units.T) ** 2).sum(1), rtol=1e-4)

    site, hook = labelled.hook(feature="label:length=2", depth=2, norm=3)
    assert site == "blocks.2.hook_resid_pre"
    np.testing.assert_allclose(hook(torch.zeros(1, 2, 48))[0, 1], 3 * units[2], atol=1e-5)
    assert (
        labelled.hook(feature="label:animal", depth=1)[1](torch.zeros(1, 1, 48)).count_nonzero()
        == 48
    )
    steered = labelled.steer(" the cat", feature="label:animal")
    assert (steered["before_probability"] != steered["after_probability"]).all()
    with pytest.raises(residb.UserError, match="label:length="):
        labelled.steer(" the cat", feature="label:length")


def test_a_sparse_probe_never_picks_a_unit_that_a_shared_prefix_makes_constant(ingested):
    prefixed = pl.concat_list(pl.lit(["it", "the", "of", "a", "big", "red"]), "words")
    store = ingested(labelled_rows().drop("length").with_columns(words=prefixed))
    store.probe_labels("animal", depths=0, pool="max", sparse=1)
    rows = store.sql("FROM label_predictions")
    assert (
        hidden(store, rows, 0, "max")[:, store.sql("FROM label_units")["unit"].item()].std() > 1e-3
    )
    assert (rows["truth"] == rows["predicted"]).mean() > 0.7


def test_test_rows_cannot_add_a_class(ingested):
    stray = pl.when(id="r0").then(2).otherwise("animal")
    store = ingested(labelled_rows().with_columns(animal=stray))
    with pytest.raises(residb.UserError, match=r"test rows have the class '2'.*--drop-rare"):
        store.probe_labels("animal", depths=0, split_column="part")
    table = store.probe_labels("animal", depths=0, split_column="part", drop_rare=True)
    assert table["f1", "n"].row(0) == (1, 49)


def test_cut_documents_that_start_alike_are_copies(ingested, caplog):
    rows = labelled_rows(40).drop("length")
    tails = [
        rows.with_columns(words=pl.concat_list("words", pl.lit(["sat"] * n))) for n in (9, 10, 11)
    ]
    store = ingested(pl.concat(tails), length=6, cut="head")
    store.probe_labels("noise", depths=3)
    folds = predictions(store, "noise", 3).group_by("passage").agg(pl.col("fold").n_unique())
    assert folds["fold"].max() == 1
    ingested(length=6, cut="head").probe_labels("length", depths=0)
    assert "labelled words were cut off" in caplog.text


@pytest.mark.parametrize(
    ("values", "positive"),
    [("1 1 0", "1"), ("true true false", "true"), ("a b b", "a"), ("bigram not_bigram", "bigram")],
)
def test_the_positive_class(values, positive):
    assert class_target(pl.Series(values.split())).classes[1] == positive
