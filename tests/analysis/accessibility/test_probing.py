import numpy as np
import polars as pl
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import residb
from analysis.directions import evaluate, fitting
from analysis.directions.stored import read_directions
from analysis.methods.intervals import f1_interval
from analysis.samples import sources
from tests.conftest import plain_model

MEMBERS = """
    SELECT f.feature, f.a AS own_a, f.b AS own_b, p.role, p.split AS set_split, r.*
    FROM stored.probing_rows p JOIN stored.rows r USING (run, row)
    JOIN stored.features f USING (run, slot)
"""


def probe_run(store, **spec):
    """The run of the 20 top bigrams with these settings."""
    wanted = {"depth": 1, "negatives": "matched", "control": "none"} | spec
    runs = [r for r in store.folder.current("probe") if wanted.items() <= r.spec.items()]
    return next(run.id for run in runs if len(run.read("fits")) == 20)


@pytest.mark.parametrize("context", ["document", "window"])
def test_probing_sets_follow_their_definition(store, context):
    store.probe(top=8, depths=1, positives=30, heldout=6, context=context)
    places = store.sql(f"FROM positions WHERE position >= {21 if context == 'window' else 1}")
    members = store.sql(MEMBERS).join(places, on=["sequence", "position"], how="left")
    assert (members["set_split"] == members["split_right"]).all()
    assert not members.select("feature", "sequence", "position").is_duplicated().any()
    sizes = store.sql("FROM probing_sets")
    for (a, b, split, role), rows in members.group_by("own_a", "own_b", "split", "role"):
        first, second = pl.col("previous") == a, pl.col("token") == b
        rule = {"positive": first & second, "1-negative": first & ~second}.get(
            role, ~first & second
        )
        quota = (30 if split == "train" else 6) * (1 if role == "positive" else 2)
        assert (
            len(rows.filter(rule)) == len(rows) == min(quota, len(places.filter(rule, split=split)))
        )
        assert sizes.filter(a=a, b=b, split=split, role=role)["rows"].item() == len(rows)


def average_precision(y, z, nudge):
    """Rounding may part the same text in two batches, or swap a positive and a close negative."""
    values = np.unique(z)
    leaders = values[np.diff(values, prepend=-np.inf) > 1e-5]
    return metrics.average_precision_score(
        y, leaders[leaders.searchsorted(z, "right") - 1] + nudge * y
    )


@pytest.mark.parametrize("negatives", ["matched", "mined"])
def test_scores_equal_scikit_learn_on_every_test_position(study, negatives):
    run = probe_run(study, negatives=negatives)
    rows = study.sql(
        "FROM activations JOIN positions USING (corpus, sequence, position, split) "
        "WHERE split = 'test' AND depth = 1",
        run=run,
    )
    assert (
        len(rows)
        == study.sql("SELECT sum(len(tokens) - 1) FROM sequences WHERE split = 'test'").item()
    )
    x, members = study.vectors(rows), study.sql(MEMBERS, run=run)
    scores = study.sql(
        "FROM probe_scores JOIN directions USING (run, feature, a, b) WHERE run = ?", [run], run=run
    )
    assert len(scores) == 40
    for score in scores.iter_rows(named=True):
        chosen = np.ones(len(rows), dtype=bool)
        if score["eval_set"] == "probing":
            chosen = np.isin(rows["row"], members.filter(feature=score["feature"])["row"])
        y = ((rows["previous"] == score["a"]) & (rows["token"] == score["b"])).to_numpy()[chosen]
        z = (x @ score["vector"] + score["bias"])[chosen]
        assert (score["positives"], score["rows"]) == (y.sum(), len(y))
        assert score["documents"] == rows.filter(chosen).filter(y)["document"].n_unique()
        assert score["f1"] == pytest.approx(metrics.f1_score(y, z > 0))
        assert score["recall"] == pytest.approx(metrics.recall_score(y, z > 0))
        assert (score["precision"] or 0) == pytest.approx(
            metrics.precision_score(y, z > 0, zero_division=0)
        )
        low, high = (average_precision(y, z, nudge) for nudge in (-1e-4, 1e-4))
        assert low - 1e-3 <= score["auc_pr"] <= high + 1e-3
        documents = rows["document"].to_numpy()[chosen]
        counts = (
            np.bincount(documents, kind) for kind in (y & (z > 0), ~y & (z > 0), y & (z <= 0))
        )
        assert (score["f1_low"], score["f1_high"]) == pytest.approx(np.array(f1_interval(*counts)))


def test_a_stored_direction_is_scikit_learns_fit_on_the_training_rows(study):
    run = probe_run(study)
    direction = study.sql("FROM directions ORDER BY feature LIMIT 1", run=run).row(0, named=True)
    members = study.sql(MEMBERS, run=run).filter(feature=direction["feature"], split="train")
    rows = members.select("row", "role").join(
        study.sql("FROM activations WHERE depth = 1", run=run), on="row"
    )
    x = study.vectors(rows).astype(float)
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-9).fit(
        x, rows["role"] == "positive"
    )
    np.testing.assert_allclose(direction["vector"], oracle.coef_[0], atol=0.02)


def test_blocks_and_batches_change_nothing(study, store, monkeypatch):
    monkeypatch.setattr(fitting, "BLOCK", 7)
    monkeypatch.setattr(fitting, "GROUP_BYTES", 200_000)
    monkeypatch.setattr(evaluate, "BATCH", 700)
    monkeypatch.setattr(evaluate, "PIECE", 300)
    store.probe(top=20, depths=[1], negatives="mined", storage="float32")
    query = (
        "SELECT f1, auc_pr, f1_low, v_information FROM probe_scores "
        "WHERE negatives = 'mined' ORDER BY feature, eval_set"
    )
    np.testing.assert_allclose(store.sql(query), study.sql(query), atol=1e-3)


def test_mining_reads_no_held_out_row(store, monkeypatch):
    store.probe(top=5, depths=1, positives=30)
    first_held_out = store.sql("SELECT min(row) FROM activations WHERE split <> 'train'").item()
    mine, span, read, mined = fitting._mine, sources.Captured._span, [], []

    def watched(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sources.Captured, "_take", None)
            patch.setattr(sources.Captured, "_span", lambda *a: (read.append(a[2]), span(*a))[1])
            mined.extend(mine(*arguments))
        return mined

    monkeypatch.setattr(fitting, "_mine", watched)
    store.probe(top=5, depths=1, positives=30, negatives="mined", mine=200)
    assert max(read) == first_held_out
    rows = store.sql("FROM stored.rows ORDER BY row")
    top = store.sql("SELECT a, b FROM bigrams WHERE rank <= 5 ORDER BY rank").rows()
    for (a, b), found in zip(top, mined, strict=True):
        assert set(rows[found]["split"]) == {"train"}
        assert rows[found].filter(a=a, b=b).is_empty()


def test_mining_warns_when_its_pool_holds_nothing_new(store, caplog):
    settings = {"top": 1, "depths": 1, "positives": 30, "negatives": "mined"}
    store.probe(**settings)
    assert "no new negative" not in caplog.text
    store.probe(**settings, pool_tokens=0)
    assert "the matched one: 1." in caplog.text


def test_half_adversarial_rows_hold_a_near_token(store, tiny):
    store.probe(top=4, depths=1, negatives="half-adversarial", neighbours=5, storage="float32")
    members = store.sql(MEMBERS)
    negatives = members.filter(pl.col("role") != "positive", split="train")
    swapped = members.filter(pl.col("swap_token").is_not_null())
    assert (
        len(swapped)
        == negatives["swap_token"].count()
        == pytest.approx(0.2 * len(negatives), rel=0.15)
    )

    plain = plain_model(tiny["neox"])
    units = torch.nn.functional.normalize(plain.gpt_neox.embed_in.weight[:-9])
    sequences = dict(store.sql("SELECT sequence, tokens FROM sequences").rows())
    swapped = swapped.sample(30, seed=0).with_columns(
        run=pl.lit(store.folder.current("capture")[0].id), site=pl.lit("blocks.1.hook_resid_pre")
    )
    for row, vector in zip(swapped.iter_rows(named=True), store.vectors(swapped), strict=True):
        own, place = (row["own_b"], -1) if row["role"] == "1-negative" else (row["own_a"], -2)
        assert row["swap_token"] in (units @ units[own]).topk(6).indices[1:]
        window = sequences[row["sequence"]][row["position"] - 21 : row["position"] + 1]
        window[place] = row["swap_token"]
        expected = plain(torch.tensor([window]), output_hidden_states=True).hidden_states[1][0, -1]
        np.testing.assert_allclose(vector, expected, atol=1e-4)


def test_a_planted_feature_is_found_and_shuffled_labels_are_not(store):
    store.define("pets", sql="FROM positions WHERE text IN (' cat', ' dog', ' of')")
    store.probe(feature="pets", depths=0, controls="shuffled")
    scores = store.sql("FROM controlled_scores WHERE eval_set = 'natural'")
    real, shuffled = (scores.filter(control=c).row(0, named=True) for c in ("none", "shuffled"))
    assert real["f1"] > 0.99
    assert real["v_information"] > 0.95 * real["entropy"]
    assert shuffled["f1"] < 0.1


def test_the_controls_behave_as_their_construction_says(study):
    query = (
        "SELECT control, median(f1) FROM controlled_scores "
        "WHERE eval_set = 'natural' AND negatives = 'mined' GROUP BY ALL"
    )
    f1 = dict(study.sql(query).rows())
    assert f1["additive"] > 0.99  # both tokens are there to be read
    assert f1["depth-0"] < 0.7  # the previous token is not
    assert f1["shuffled"] < 0.05
    assert f1["random-weights"] != f1["none"]
    assert set(study.sql("FROM probe_scores")["run"]).isdisjoint(
        study.sql("FROM controlled_scores WHERE control <> 'none'")["run"]
    )


def test_superposition_counts_what_the_scores_say(store):
    store.probe(top=120, depths=1, controls="additive")
    for control in ("none", "additive"):
        scores = store.sql(
            "FROM controlled_scores WHERE eval_set = 'natural' AND control = ?", [control]
        )
        for positives, documents in ((10, 3), (2, 2)):
            row = store.superposition(
                threshold=0.5, min_positives=positives, min_documents=documents
            )
            row = row.filter(control=control).row(0, named=True)
            counted = scores.filter(
                pl.col("positives") >= positives, pl.col("documents") >= documents
            )
            good, ordered = counted.filter(pl.col("f1") >= 0.5), sorted(counted["f1"], reverse=True)
            assert (row["tried"], row["left_out"]) == (120, 120 - len(counted))
            assert (row["d_prime"], row["ratio"]) == (len(good), len(good) / 48)
            assert (row["first_tokens"], row["second_tokens"]) == (
                good["a"].n_unique(),
                good["b"].n_unique(),
            )
            assert row["score_at_d_plus_1"] == (ordered[48] if len(ordered) > 48 else None)
    assert row["score_at_d_plus_1"] is not None


def test_a_rare_feature_is_listed_with_its_reason_and_never_scored(study):
    skipped = study.sql("FROM skipped_features").row(0, named=True)
    assert (skipped["feature"], skipped["reason"]) == (
        "bigram:1,2",
        "0 training positives, and 10 are needed",
    )
    assert "bigram:1,2" not in study.sql("FROM probe_scores")["feature"]


def test_without_test_positives_there_is_no_f1(store):
    store.define("unseen", sql="FROM positions WHERE text = ' of' AND split <> 'test'")
    store.probe(feature="unseen", depths=0)
    row = store.sql("FROM probe_scores WHERE eval_set = 'natural'").row(0, named=True)
    assert [row[key] for key in ("f1", "precision", "recall", "auc_pr", "f1_low")] == [None] * 5
    assert row["probing_recall"] == 1
    false = store.sql(
        "SELECT avg((text = ' of')::INT) FROM positions WHERE split = 'test' AND position > 0"
    )
    assert row["false_positives_per_million"] == pytest.approx(1e6 * false.item())


@pytest.mark.parametrize("negatives", ["mined", "half-adversarial"])
def test_a_trigram_a_query_and_a_label_file_define_the_same_feature(store, tmp_path, negatives):
    ids = store.sql("SELECT a, b, c FROM trigrams WHERE rank = 1").row(0)
    texts = store.sql("SELECT a_text, b_text, c_text FROM trigrams WHERE rank = 1").row(0)
    places = [
        (sequence, p)
        for sequence, tokens in store.sql("SELECT sequence, tokens FROM sequences").rows()
        for p in range(2, len(tokens))
        if tuple(tokens[p - 2 : p + 1]) == ids
    ]
    lines = ["\ufeffSequence,position,label", *(f"{s},{p},TRUE" for s, p in places), "0,0,0"]
    (tmp_path / "labels.csv").write_text("\r\n".join(lines))
    store.define("file", labels=tmp_path / "labels.csv")
    store.define("it's", sql=f"FROM (VALUES {str(places)[1:-1]}) t(sequence, position)")
    store.probe(trigram=texts, feature=["file", "it's"], depths=2, negatives=negatives)
    scores = store.sql(
        "FROM probe_scores WHERE eval_set = 'natural' AND negatives = ?", [negatives]
    )
    assert set(scores["kind"]) == {"trigram", "labels", "sql"}
    assert scores.select("count", "f1").unique().rows() == [(len(places), scores["f1"][0])]
    assert len(store.geometry(equal_positives=5)) > 0
    assert len(store.examples(feature="it's")) > 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sequence,position\n0,999\n", "position 999"),
        ("sequence,position\n0,x\n", "line 2"),
        ("sequence,position,label\n0,1,1\n0,1,0\n", "both true and false"),
        ("sequence,position,label\n0,1,0.5\n", "label is '0.5'"),
        ("row,position\n0,1\n", "no column 'sequence'"),
    ],
)
def test_a_bad_label_file_is_refused(store, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(residb.UserError, match=message):
        store.define("bad", labels=tmp_path / "labels.csv")


def test_examples_are_the_scored_outcomes_and_the_nearest_activations(study):
    choice = {"depth": 2, "negatives": "matched"}
    score = study.sql(
        "FROM probe_scores JOIN directions USING (run, feature, a, b, depth) "
        "WHERE depth = 2 AND eval_set = 'natural' ORDER BY false_positives DESC, feature LIMIT 1"
    ).row(0, named=True)
    found = study.examples(feature=score["feature"], k=10_000, **choice)
    assert len(found.filter(outcome="false positive")) == score["false_positives"] > 0
    assert len(found.filter(outcome="true positive")) == score["true_positives"]
    own = found.filter(pl.col("outcome") != "false positive")
    assert (own["a_text"] + own["b_text"]).to_list() == [score["text"]] * score["positives"]

    rows = study.sql("FROM activations WHERE depth = 2 ORDER BY row", run=score["run"])
    x = study.vectors(rows)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    nearest = study.examples(feature=score["feature"], nearest=True, **choice)
    cosines = x @ score["vector"] / np.linalg.norm(score["vector"])
    np.testing.assert_allclose(nearest["cosine"], np.sort(cosines)[:-6:-1], atol=1e-5)
    nearest = study.examples(at=rows.select("sequence", "position").row(20), **choice)
    np.testing.assert_allclose(nearest["cosine"], np.sort(x @ x[20])[-2:-7:-1], atol=1e-5)


def test_a_control_is_scaled_to_the_real_sites_spread(study):
    """Its probe is scikit-learn's on the embeddings, once those are as spread out as the site."""
    wanted = {"control": "depth-0", "negatives": "matched"}
    (run,) = [r for r in study.folder.current("probe") if wanted.items() <= r.spec.items()]
    rows = study.sql(
        "SELECT x.*, token FROM activations x JOIN positions USING (sequence, position) "
        "WHERE x.split = 'train' AND depth = 1 ORDER BY row",
        run=run.id,
    )
    embeddings = (
        plain_model(run.model).get_input_embeddings().weight.double().numpy()[rows["token"]]
    )
    scale = np.sqrt(study.vectors(rows).var(0).sum() / embeddings.var(0).sum())
    assert scale > 2
    fit = run.read("fits").row(0, named=True)
    members = study.sql(MEMBERS, run=run.id).filter(feature=fit["feature"], split="train")
    x, y = scale * embeddings[members["row"]], members["role"] == "positive"
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-9).fit(x, y)
    found = read_directions(run, [fit["feature"]])[1][0]
    assert np.linalg.norm(found - oracle.coef_[0]) < 0.3 * np.linalg.norm(found)
