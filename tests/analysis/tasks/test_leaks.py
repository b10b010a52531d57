"""Nothing is scored on the prompts that chose it, and no figure depends on its neighbours."""

import numpy as np
import polars as pl
import pytest
import torch

import residb
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_no_signal import MOST_CLAIMS, claims, coin_rows, edits_of
from tests.conftest import TASK, save_model, task_rows

QUICK = {"depths": 2, "steps": 3, "randoms": 1, "at": "last"}


def folds_in(store):
    from analysis.tasks.options import TaskOptions
    from analysis.tasks.task import find_task

    return find_task(store.folder, TaskOptions()).rows.sort("document")["fold"].to_numpy()


def test_each_prompt_is_edited_by_the_probe_of_the_other_folds(make, tiny):
    store, oracle = make(rows := coin_rows(30, 0)), Oracle(tiny["neox"])
    store.probe_labels("coin", depths=2, method="mean-difference", controls="none")
    prompts, folds, coins = prompts_of(store), folds_in(store), rows["coin"].to_numpy()
    x = torch.stack([oracle.activations(row["prompt"], "residual:2")[-1] for row in prompts])
    sign = 1 if store.sql("SELECT positive FROM label_runs").item() == "true" else -1
    added, swapped = [], []
    for row, fold in zip(prompts, folds, strict=True):
        unit = x[(folds != fold) & coins].mean(0) - x[(folds != fold) & ~coins].mean(0)
        unit = sign * unit / unit.norm()
        other = oracle.activations(row["counterfactual"], "residual:2")[-1]
        for changes, move in ((added, 3), (swapped, (other - x[row["document"]]) @ unit)):

            def edit(h, shift=move * unit):
                return torch.cat([h[:-1], h[-1:] + shift])

            edited = oracle.margin(row, lambda _: [("residual:2", edit)])
            changes.append((edited - oracle.margin(row)).item())
    store.behaviour(add="label:coin@2", norms=3, at="last", randoms=0)
    store.patch(over="label:coin@2", at="last")
    stored = store.sql("FROM behaviour_scores WHERE norm = 3 ORDER BY document")["change"]
    np.testing.assert_allclose(stored, added, atol=1e-4)
    stored = store.sql("FROM patch_documents ORDER BY document")["effect"]
    np.testing.assert_allclose(stored, swapped, atol=1e-4)


def test_a_probe_of_a_coin_shows_no_effect_in_any_command(make, shard, tiny):
    found = {}
    for seed in range(12):
        store = make(coin_rows(40, seed), corpus="task")
        store.ingest(shard, model=tiny["neox"], max_documents=8, length=64)
        store.probe_labels("coin", corpus="task", depths=3, controls="none", folds=2)
        name = "label:coin@3"
        (patched,) = store.patch(over=name, at="last").to_dicts()
        into = store.patch(over="mlp:2", into=name, at="last").row(0, named=True)
        ablated = store.behaviour(ablate=name, at="last", randoms=5)
        steered = store.steering(name, neutral="words", neutral_tokens=32, max_kl=9, randoms=3)
        for command, is_claimed in {
            "patch": patched["low"] * patched["high"] > 0,
            "patch --into": into["low"] * into["high"] > 0,
            "behaviour": claims(edits_of(ablated), "change")[0],
            "steering": steered["stands_out"][0],
        }.items():
            found.setdefault(command, []).append(is_claimed)
        assert patched["n"] == ablated["n"].min() == 40
    assert np.mean([*found.values()]) <= MOST_CLAIMS, found
    assert max(map(sum, found.values())) <= 2, found


def test_a_probe_is_cross_fitted_on_copies_and_used_as_it_is_elsewhere(make, tiny):
    rows = coin_rows(40, 0).with_columns(part=pl.Series(["train"] * 30 + ["test"] * 10))
    store = make(rows, corpus="task")
    store.probe_labels("coin", depths=2, controls="none", split_column="part", folds=2)
    store.put("same", store.vectors(store.sql("FROM directions"))[0])

    def changes(name, **where):
        return edits_of(store.behaviour(add=name, norms=3, randoms=1, **where))["change"].item()

    shouted = rows.with_columns(pl.col("prompt", "other").str.to_uppercase())
    store.ingest(shouted, **TASK, model=tiny["neox"], corpus="near")
    unseen = {"corpus": "task", "sql": "FROM documents WHERE document >= 30"}
    assert changes("label:coin@2", **unseen) == pytest.approx(changes("vector:same@2", **unseen))
    assert not store.folder.current("crossed_probes")
    near = changes("label:coin@2", corpus="near")
    assert near != pytest.approx(changes("vector:same@2", corpus="near"), abs=1e-3)
    store.usage.ablation("label:coin@2", corpus="task", split="all", randoms=1)
    assert len(store.folder.current("crossed_probes")) == 2
    assert store.sql("SELECT count(DISTINCT sequence) FROM ablation_effects").item() == 40


def test_a_circuit_from_a_query_is_scored_on_its_held_out_prompts(make, tmp_path):
    model, found = save_model(tmp_path / "model", "qwen3"), []
    for seed in range(10):
        store = make(coin_rows(40, seed), model)
        settings = {"method": "attribution", "randoms": 0, "check": 0, "sizes": 6, "held_out": 0.4}
        store.circuit(ranking="signed", **settings)
        query = "FROM circuit_parts WHERE rank <= 6"
        found += claims(edits_of(store.behaviour(keep=query, to="counterfactual", randoms=5)))
    scored = store.sql("SELECT DISTINCT document FROM behaviour_scores WHERE edit NOTNULL")
    held_out = store.sql("SELECT DISTINCT document FROM circuit_margins")
    assert set(scored["document"]) == set(held_out["document"])
    assert np.mean(found) <= MOST_CLAIMS


def test_a_choice_on_all_the_prompts_gets_no_interval_in_any_command(make):
    store = make(task_rows(40))
    store.patch(over="mlps")
    strongest = "FROM patch_effects ORDER BY abs(effect) DESC LIMIT 1"
    name = store.sql(strongest)["component"].item()
    row = edits_of(store.behaviour(ablate=strongest, randoms=3)).row(0, named=True)
    assert row["n"] == 40
    assert row["low"] is row["change_low"] is row["excess_low"] is None
    verdict, said = store.sql("FROM findings WHERE subject LIKE 'ablate%'")[
        "verdict", "sentence"
    ].row(0)
    assert (verdict, "had no part in choosing it" in said) == ("too few", True)
    written = store.generate(ablate=strongest, new_tokens=3, randoms=0)
    assert written.filter(pl.col("condition") != "intact")["change_low"].count() == 0
    assert store.usage.ablation(strongest, split="all")["low"].count() == 0
    assert store.interchange(over=strongest, steps=2, randoms=1)["chosen_low"].count() == 0
    assert store.patch(over=strongest, at="last")["low"].count() == 0
    direct = edits_of(store.behaviour(ablate=name, randoms=3)).row(0, named=True)
    assert direct["change"] == pytest.approx(row["change"])
    assert direct["change_low"] < direct["change"]

    store.patch(over="mlps", sql="FROM documents WHERE document < 25")
    store.behaviour(ablate=strongest, to="zero", randoms=0)
    scored = store.sql("FROM behaviour_scores WHERE condition LIKE '%zero'")
    assert sorted(scored["document"]) == [*range(25, 40)]


def test_a_query_that_reads_no_results_leaves_nothing_out(make):
    store = make(task_rows(20))
    store.patch(over="mlps")
    store.put("picked", pl.DataFrame({"component": ["mlp:1"], "patch_effects": [1]}))
    row = edits_of(store.behaviour(ablate="FROM picked WHERE patch_effects = 1", randoms=2))
    assert row["change_low"].count() == 1


def test_a_subspace_is_never_scored_on_its_training_texts_under_any_name(make, tiny):
    store = make(rows := task_rows(50), corpus="first")
    store.interchange("animal", **QUICK)
    held_out = set(store.sql("FROM interchange_scores")["document"])
    store.ingest(rows.reverse(), **TASK, model=tiny["neox"], corpus="second")
    expected = {49 - document for document in held_out}
    for name in ("das:last@2", "class-mean:animal:last@2", "class-probe:animal:last@2"):
        store.behaviour(corpus="second", ablate=name, randoms=0, name="edit")
        scored = store.sql("FROM behaviour_scores WHERE condition = 'edit'")
        assert set(scored["document"]) == expected
    store.usage.ablation("das:last@2", "mlp:1", corpus="second", split="all", randoms=1)
    read = store.sql(
        "SELECT signal, list(DISTINCT sequence) AS own FROM ablation_effects GROUP BY 1"
    )
    assert {name: set(own) for name, own in read.rows()} == {
        "das:last@2": expected,
        "mlp:1": set(range(50)),
    }


def test_the_named_probe_and_mean_are_the_ones_that_were_swapped(make):
    store = make(task_rows(50))
    best = store.interchange("animal", **QUICK)
    for method in ("probe", "mean"):
        effect = store.patch(over=f"class-{method}:animal:last@2", at="last")["effect"].item()
        assert effect == pytest.approx(best.filter(method=method)["effect"].item(), abs=1e-4)
    names = set(store.sql("FROM directions")["signal"])
    assert names == {"das:last@2", "class-mean:animal:last@2", "class-probe:animal:last@2"}
    with pytest.raises(residb.UserError, match="without a BOS token"):
        store.behaviour(ablate="das:last@2", bos=True)


def test_no_figure_depends_on_what_else_the_command_names(make):
    store = make(task_rows(50))
    store.interchange("animal", **QUICK)
    store.probe_labels("animal", depths=2, controls="none")
    names = ["head:1.0", "das:last@2", "label:animal@2"]
    commands = {
        ("condition", "change_low"): lambda own: store.behaviour(ablate=own, each=True, randoms=2),
        ("component", "low"): lambda own: store.patch(over=own, at="last"),
    }
    for (key, end), command in commands.items():
        alone = pl.concat(command([name]) for name in names).unique([key, "n", end], keep="last")
        together = command(names)
        assert set(together["n"]) == {50, 10}
        for row in together.iter_rows(named=True):
            (ends,) = alone.filter(**{key: row[key], "n": row["n"]}).select(end).get_columns()
            assert np.isclose(ends, row[end], atol=1e-4).any()
    store.generate(ablate=names, each=True, new_tokens=2, randoms=0)
    counts = store.sql(
        "SELECT count(*) AS n FROM generations GROUP BY condition ORDER BY condition"
    )
    assert counts["n"].to_list() == [10, 50, 50, 50]


@pytest.mark.parametrize("edit", [{"ablate": "mlp:1"}, {"add": "neuron:1.3"}])
def test_means_and_norms_do_not_depend_on_the_foils(make, edit):
    changes = []
    for foils in ([" two"], [" two", " big red cat sat", " we ran on it", " by the dog"]):
        rows = task_rows(20).with_columns(answer=pl.lit(" one"), foil=pl.lit(foils))
        table = make(rows).behaviour(**edit, metric="logprob", randoms=0)
        changes.append(dict(table["condition", "change"].rows()))
    assert changes[0] == pytest.approx(changes[1], abs=1e-5)


def test_the_prompts_that_the_model_gets_right_stay_the_same_after_other_runs(make, tiny, tmp_path):
    store = make(task_rows(40))
    model = tiny["neox"]
    store.behaviour()
    right = store.sql("FROM behaviour_scores WHERE correct AND condition = 'intact'")
    store.behaviour(
        ablate="mlp:*", to="zero", model=[model, save_model(tmp_path / "b", "neox", seed=1)]
    )
    assert store.sql(
        "SELECT count(DISTINCT document) FROM behaviour_scores WHERE correct"
    ).item() > len(right)
    store.behaviour(sql="FROM documents WHERE document < 5", model=model)
    store.patch(over="mlp:0", sql="FROM behaviour_scores WHERE correct", model=model)
    assert set(store.sql("FROM patch_documents")["document"]) == set(right["document"])


def test_a_corpus_can_have_its_groups_for_every_command(make):
    store = make(task_rows(60), group_by="team")
    store.behaviour()
    store.patch(over="mlp:0")
    store.probe_labels("animal", depths=1, controls="none")
    for view in ("behaviour_summary", "patch_effects", "label_scores"):
        assert set(store.sql(f"FROM {view}")["groups"]) == {15}
    store.behaviour(group_by="document")
    assert store.sql("SELECT min(groups) FROM behaviour_summary").item() > 50
    with pytest.raises(residb.UserError, match="--group-by one of"):
        make(task_rows(60), group_by="squad")
