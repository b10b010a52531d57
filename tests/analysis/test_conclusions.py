"""The views' shares, differences and signs, worked out again from the rows that they read."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from store.database import connect


def same(found, expected):
    assert len(found) > 0
    np.testing.assert_allclose(found.to_numpy().astype(float), np.array(expected, float), atol=1e-9)


def test_gains_and_their_intervals(study):
    with connect(study.folder) as database:  # with tokens of their own, so that all get intervals
        apart = "SELECT * REPLACE (1000 * a + b AS a, NULL::INTEGER AS b) FROM addition_effects"
        database.sql(apart).create("apart")
        database.connection.execute("CREATE OR REPLACE VIEW addition_effects AS FROM apart")
        effects, summary = (database.sql(f"FROM {v}").pl() for v in ("apart", "addition_summary"))
    for row in summary.to_dicts():
        own = effects.filter(norm=row["norm"], vector_kind=row["vector_kind"])
        for name, against in (("gain", "base_logprob"), ("gain_vs_random", "random_logprob")):
            gains = own["logprob"] - own[against]
            assert row[name] == pytest.approx(gains.mean())
            nearer = min(row[f"{name}_high"] - row[name], row[name] - row[f"{name}_low"])
            student = stats.ttest_1samp(gains, 0).confidence_interval().high - gains.mean()
            assert nearer == pytest.approx(student, rel=0.005)


def test_a_random_vector_is_set_against_the_other_random_vectors(study):
    row = study.sql("FROM addition_effects WHERE vector_kind = 'random'").row(0, named=True)
    rows = study.sql(
        "FROM stored.additions WHERE vector_kind = 'random' AND draw > 0", run=row["run"]
    )
    others = rows.filter(feature=row["feature"], norm=row["norm"])
    assert row["random_logprob"] == pytest.approx(others["logprob"].mean())


def test_information_false_alarms_and_their_trend_with_frequency(study):
    scores = study.sql(
        "FROM probe_scores WHERE eval_set = 'natural' AND depth = 1 AND negatives = 'mined'"
    )
    same(scores["false_positives_per_million"], 1e6 * scores["false_positives"] / scores["rows"])
    good = scores.filter(pl.col("auc_pr") > 0.5)
    assert len(good) > 3
    assert (good["v_information"] / good["entropy"]).is_between(0.1, 1).all()
    supported = scores.filter("supported")
    found = study.sql(
        "SELECT DISTINCT spearman FROM score_by_frequency WHERE depth = 1 AND negatives = 'mined'"
    )
    same(found["spearman"], [stats.spearmanr(supported["count"], supported["f1"])[0]])


def test_a_dictionarys_gain_is_over_the_token_alone(study):
    rows = study.sql("FROM feature_coverage WHERE kind = 'sae' AND counted")
    found = study.sql(
        "FROM coverage_correlations WHERE dictionary = ? "
        "AND measure = 'gain' AND against = 'count'",
        [rows["dictionary"][0]],
    )
    same(found["spearman"], [stats.spearmanr(rows["f1"] - rows["token_f1"], rows["count"])[0]])


def test_the_excess_loss_and_its_interval(study):
    for row in study.sql("FROM loss_effects").to_dicts():
        rows = study.sql("FROM stored.loss_changes", run=row["run"])
        rows = rows.filter(feature=row["feature"], site=row["site"])
        erased, random = (rows.filter(edit=edit) for edit in ("erased", "random"))
        size, elsewhere = erased["positions"].sum(), erased.filter(~pl.col("own"))
        assert row["excess"] == pytest.approx(
            (erased["change"].sum() - random["change"].sum() / random["draw"].n_unique()) / size
        )
        assert row["base_loss"] == pytest.approx(erased["base"].sum() / size)
        assert row["other_change"] == pytest.approx(
            elsewhere["change"].sum() / elsewhere["positions"].sum()
        )
        assert row["excess_low"] < row["excess"] < row["excess_high"]

        sums = erased.group_by("document").agg(pl.sum("change", "positions"))
        left_out = (sums["change"].sum() - sums["change"]) / (size - sums["positions"])
        error = left_out.std(ddof=0) * np.sqrt(len(sums) - 1)
        nearer = min(row["change_high"] - row["change"], row["change"] - row["change_low"])
        assert nearer == pytest.approx(stats.t.ppf(0.975, len(sums) - 1) * error, rel=0.03)


def test_the_lens_summary(study):
    effects = study.sql("FROM lens_effects")
    rows = study.sql("FROM lens_summary ORDER BY read_depth")
    ratios = [
        effects.filter(read_depth=depth)["ratio"].drop_nulls() for depth in rows["read_depth"]
    ]
    assert rows["read_depth"].to_list() == [1, 2, 3]
    assert (rows["ratio_above_0"] != 0.5).any()
    same(rows["ratio_above_0"], [(own > 0).mean() for own in ratios])
    quartiles = [np.quantile(own, [0.25, 0.5, 0.75]) for own in ratios]
    same(rows.select("ratio_q1", "median_ratio", "ratio_q3"), quartiles)
    limits = [stats.quantile_test(own).confidence_interval() for own in ratios]
    same(rows.select("median_low", "median_high"), [[*own] for own in limits])


def test_the_recovery_summary(study):
    keys = ["condition", "read_site", "eval_set"]
    expected = study.sql("FROM recovery").group_by(keys).agg(pl.mean("f1"), median=pl.median("f1"))
    found = study.sql("FROM recovery_summary").sort(keys)
    same(found.select("mean_f1", "median_f1"), expected.sort(keys).select("f1", "median"))


def test_erasure_scores_are_the_ends_of_the_curve(study):
    curves = study.sql("FROM erasure_curve ORDER BY eraser_rows")
    for row in study.sql("FROM erasure_scores").to_dicts():
        own = curves.filter(feature=row["feature"], site=row["site"])
        assert (row["intact_f1"], row["validation_f1"]) == tuple(own["validation_f1"][[0, -1]])
        assert row["training_f1"] == own["training_f1"][-1]
        assert row["validation_f1"] < row["intact_f1"]


@pytest.mark.parametrize("sign", [1, -1])
def test_reliability_is_spearman_browns_and_never_negative(study, sign):
    with connect(study.folder) as database:
        database.sql(f"SELECT * REPLACE ({sign} * half_2 AS half_2) FROM dimensionality").create(
            "kept"
        )
        database.connection.execute("CREATE OR REPLACE VIEW dimensionality AS FROM kept")
        halves = database.sql("SELECT half_1, half_2 FROM kept").pl().drop_nulls()
        found = database.sql("SELECT spearman, reliability FROM dimensionality_reliability").pl()
    r = stats.spearmanr(halves).statistic
    assert abs(r) > 0.1
    same(found, [[r, max(0, 2 * r / (1 + r))]])


def test_correlations_with_loss(study):
    rows = study.sql(
        "FROM loss_effects JOIN bigram_advantage USING (a, b) WHERE depth = 1 AND method = 'model'"
    )
    found = study.sql("FROM loss_correlations WHERE depth = 1 AND against <> 'dimensionality'")
    same(
        found["spearman"],
        [stats.spearmanr(rows[m], rows[a])[0] for m, a in found["measure", "against"].rows()],
    )


def test_weighted_advantage_and_loss_recovered(study):
    rows = study.sql("FROM bigram_advantage")
    total = study.sql("SELECT sum(count)::BIGINT FROM bigrams").item()
    same(rows["weighted"], rows["unweighted"] * rows["count"] / total)
    saes = study.sql("FROM dictionaries")
    harm = saes["loss"] - saes["intact_loss"]
    same(saes["loss_recovered"], 1 - harm / (saes["zero_loss"] - saes["intact_loss"]))
