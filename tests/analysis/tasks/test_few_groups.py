"""What a reader is told when there are few groups, or when one run pushes another aside."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta, t

import residb
from analysis.charts.drawing import figures
from analysis.methods.label_metrics import Dependence, Estimate
from analysis.report.sections import section
from store.database import connect
from tests.conftest import task_rows

QUICK = {"depths": [1, 2, 3], "methods": "whole", "group_by": "team"}


def section_of(store, name):
    (figure,) = (figure for figure in figures() if figure.name == name)
    with connect(store.folder) as database:
        return section(database, store.folder.current(), figure, [])


def test_few_held_out_groups_are_warned_of_and_not_taken_for_no_effect(make, caplog):
    store = make(task_rows(60))
    best = store.interchange(**QUICK).row(0, named=True)
    assert (best["n"], best["groups"]) == (12, 3)
    assert "only 3 groups" in caplog.text
    assert best["chosen_low"] < 0 < best["chosen_high"]
    assert store.sql("SELECT verdict, groups FROM findings").rows() == [("too few", 3)]
    caplog.clear()
    assert store.interchange(**QUICK, held_out=0.67)["n", "groups"].row(0) == (40, 10)
    assert "groups, so" not in caplog.text


def test_a_circuit_follows_the_held_out_share(make):
    store = make(task_rows(40))
    quick = {"sizes": 3, "method": "attribution", "randoms": 0, "check": 0}
    assert [store.circuit(**quick, held_out=share)["n"].item() for share in (0.2, 0.5)] == [8, 20]
    for wrong in ({"held_out": 1}, {"held_out": 0.5, "split_column": "team"}):
        with pytest.raises(residb.UserError, match="--held-out"):
            store.circuit(**wrong)


def test_the_best_depth_is_widened_by_the_groups_and_not_by_the_rows(make, caplog):
    store = make(task_rows(60).with_columns(pl.col("team") % 6))
    quick = {"method": "mean-difference", "folds": 2}
    store.probe_labels("animal", **quick)
    assert set(store.probe_labels("animal", group_by="team", **quick)["groups"]) == {6}
    assert caplog.text.count("has other settings") == 1
    gains = store.sql("FROM label_gains WHERE metric = 'accuracy'")
    widening = (gains["chosen_high"] - gains["difference"]) / (gains["high"] - gains["difference"])
    assert np.allclose(widening, t.ppf(1 - 0.025 / 4, 5) / t.ppf(0.975, 5), rtol=0.02)
    said = section_of(store, "label_depth")
    finding = store.sql("FROM findings").row(0, named=True)
    (best,) = gains.filter(depth=int(finding["subject"][-1])).to_dicts()
    assert (finding["groups"], finding["low"]) == (6, pytest.approx(best["chosen_low"]))
    assert {run.id for run in said.runs} == set(gains["run"])


def test_results_that_leave_the_views_are_announced_and_no_longer_cited(make, caplog):
    store = make(task_rows(30))
    first = store.behaviour(controls="random-weights")["run"][0]
    store.behaviour(ablate="mlp:0", randoms=0)
    assert "leave out" not in caplog.text
    last = store.behaviour(group_by="team")["run"][0]
    assert "earlier results, which have another --group-by" in caplog.text
    assert first not in store.sql("FROM behaviour_summary")["run"]
    assert [run.id for run in section_of(store, "behaviour").runs] == [last]


def test_a_sweep_in_an_ablated_model_gives_the_gap_that_its_shares_are_of(make):
    store = make(
        task_rows(20).with_columns(answer=pl.lit(" one"), foil=pl.lit(" two")).filter(animal="cat")
    )
    edit = {"ablate": "head:1.*", "to": "zero"}
    gaps = store.patch(over="mlps", **edit)["gap"]
    own = store.behaviour(**edit, randoms=0)["margin"][-1]
    rows = task_rows(20).filter(animal="cat").with_columns(prompt="other")
    other = make(rows, counterfactual=None).behaviour(**edit, randoms=0)["margin"][-1]
    assert gaps.to_list() == pytest.approx([other - own] * 3, abs=1e-3)


@pytest.mark.parametrize(("metric", "sign"), [("margin", -1), ("kl", 1)])
def test_with_no_share_a_part_that_works_for_the_answer_is_still_blue(make, metric, sign):
    store = make(task_rows(6), counterfactual=None)
    store.patch(over="heads", metric=metric)
    (rows,) = store.chart("patch_heads").to_dict()["datasets"].values()
    assert {row["share"] for row in rows} == {None}
    assert [row["size"] for row in rows] == [sign * row["effect"] for row in rows]


def test_one_wrong_prompt_does_not_narrow_the_interval_of_a_gain():
    sampling, halves = Dependence(np.arange(160) // 8, np.arange(160) // 32), []
    control = Estimate(0.5, 0, 1, np.zeros(20))
    for wrong in (0, 1):
        shifts = np.append(np.full(19, -wrong / 160 / 19), wrong / 160)
        gain = sampling.difference(Estimate(1 - wrong / 160, 0, 1, shifts), control)
        halves.append(gain.high - gain.value)
    assert halves == pytest.approx([1 - beta.ppf(0.025, 20, 1)] * 2)


def test_a_trained_subspace_that_fails_its_control_is_not_shown(make, caplog):
    store = make(task_rows(60))
    best = store.interchange("animal", depths=2, steps=2, randoms=2)
    assert "With --randoms 2" in caplog.text
    assert best.filter(method="das")["chosen_selectivity_low"].item() < 0
    verdict = store.sql("SELECT verdict FROM findings WHERE subject LIKE 'das:%'").item()
    assert verdict == "too few"
