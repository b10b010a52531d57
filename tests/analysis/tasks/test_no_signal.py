"""Each interval and verdict, through its whole command, on data with no signal."""

import numpy as np
import polars as pl
import pytest

import residb
from tests.conftest import WORDS, plain_model, save_model, task_rows

MOST_CLAIMS = 0.1


def coin_rows(count, seed):
    """A coin picks the answer, so that nothing in a prompt predicts it."""
    heads = pl.Series(np.random.default_rng([1, seed]).random(count) < 0.5)
    one, two = pl.lit(" one"), pl.lit(" two")
    return task_rows(count, seed).with_columns(
        coin=heads,
        answer=pl.when(heads).then(one).otherwise(two),
        foil=pl.when(heads).then(two).otherwise(one),
    )


def claims(rows, interval="excess"):
    assert rows[f"{interval}_low"].null_count() == 0
    return (rows[f"{interval}_low"] * rows[f"{interval}_high"] > 0).to_list()


def is_shown(store, question="%"):
    """Whether any of a store's findings, of which it must have some, is shown."""
    verdicts = store.sql("SELECT verdict FROM findings WHERE question LIKE ?", [question])[
        "verdict"
    ]
    assert set(verdicts) & {"shown", "not shown"}
    return "shown" in verdicts


def edits_of(table):
    return table.filter(pl.col("excess").is_not_null())


@pytest.fixture
def noise_directions(tmp_path):
    for number, vector in enumerate(np.random.default_rng(0).standard_normal((40, 48))):
        np.save(tmp_path / f"{number}.npy", vector)
    return [f"vector:{tmp_path / f'{number}.npy'}@1" for number in range(40)]


def test_a_random_direction_or_neuron_seldom_stands_out(make, noise_directions):
    # Every prompt has the same answer, so each edit has a steady effect of its own.
    store = make(task_rows(30).with_columns(answer=pl.lit(" one"), foil=pl.lit(" two")))
    for edit in (
        {"ablate": noise_directions, "to": "zero"},
        {"add": noise_directions, "norms": 2},
        {"ablate": [f"neuron:1.{index}" for index in range(40)], "to": "zero"},
    ):
        rows = edits_of(store.behaviour(**edit, each=True))
        assert np.mean(claims(rows, "change")) > 0.3
        assert np.mean(claims(rows)) <= MOST_CLAIMS, edit


def test_the_strongest_of_twenty_noise_directions_is_seldom_shown_and_a_planted_one_is(make, tiny):
    store = make(task_rows(12).with_columns(answer=pl.lit(" one"), foil=pl.lit(" two")))
    for number, vector in enumerate(np.random.default_rng(0).standard_normal((200, 48))):
        np.save(store.folder.path.with_name(f"{number}.npy"), vector)
    names = [f"vector:{store.folder.path.with_name(f'{number}.npy')}@3" for number in range(200)]
    ones = [store.sql("SELECT token_id(?)", [word]).item() for word in (" one", " two")]
    one, two = plain_model(tiny["neox"]).get_output_embeddings().weight[ones]
    store.put("planted", one - two)
    plain = []
    for start in range(0, 200, 20):
        table = store.behaviour(add=names[start : start + 20], norms=1, each=True, at="last")
        plain.append(any(claims(edits_of(table))))
    shown = store.sql("FROM findings WHERE subject LIKE 'add%' AND verdict = 'shown'")
    assert shown["run"].n_unique() / 10 <= MOST_CLAIMS < np.mean(plain)
    store.behaviour(add=["vector:planted@3", *names[:19]], norms=1, each=True, at="last")
    assert store.sql("FROM findings WHERE subject LIKE '%planted%'")["verdict"].item() == "shown"


def test_a_head_of_a_random_model_seldom_stands_out(make, tmp_path):
    models = [save_model(tmp_path / f"model{seed}", "qwen3", seed=seed) for seed in range(3)]
    store = make(task_rows(30).with_columns(answer=pl.lit(" one"), foil=pl.lit(" two")), models[0])
    rows = edits_of(store.behaviour(ablate="head:*.*", to="zero", each=True, model=models))
    assert len(rows) == 36
    assert np.mean(claims(rows)) <= MOST_CLAIMS


def test_usage_ablation_seldom_flags_a_random_direction_neuron_or_head(store, noise_directions):
    names = [*noise_directions[:14], *(f"neuron:1.{index}" for index in range(10)), "head:*.*"]
    rows = store.usage.ablation(*names, to="zero", tokens=500, split="all").filter(subset="all")
    assert len(rows) == 30
    assert np.mean(claims(rows)) <= MOST_CLAIMS
    assert set(store.sql("FROM findings")["verdict"]) <= {"not shown", "too few"}


def test_erasing_a_coin_or_ablating_its_probe_finds_nothing(make):
    found = []
    for seed in range(10):
        store = make(coin_rows(100, seed))
        store.probe_labels("coin", depths=2, controls="none", method="mean-difference", folds=2)
        edits = [residb.erase("label:coin@2"), residb.ablate("label:coin@2", at="last")]
        found.append(claims(edits_of(store.behaviour(edits=edits, each=True, randoms=5))))
    assert (np.mean(found, axis=0) <= MOST_CLAIMS).all(), found


def test_the_strongest_part_is_seldom_called_clear(make):
    plain, widened = [], []
    for seed in range(20):
        (store := make(coin_rows(40, seed))).patch(over="head:*.*,mlp:*,neuron:2.1,neuron:2.2")
        rows = store.sql("FROM patch_effects WHERE kind <> 'neuron' ORDER BY abs(effect) DESC")
        plain.append(rows["low"][0] * rows["high"][0] > 0)
        widened.append(is_shown(store))
        assert widened[-1] >= claims(rows, "chosen")[0]
    assert np.mean(widened) <= MOST_CLAIMS
    assert np.mean(widened) <= np.mean(plain)


def test_the_best_depth_of_a_coin_seldom_beats_its_control(make):
    found = []
    for seed in range(10):
        store = make(coin_rows(80, seed))
        store.probe_labels("coin", method="mean-difference", folds=2)
        found.append(is_shown(store))
    assert np.mean(found) <= MOST_CLAIMS


def test_ten_templates_are_the_default_groups_and_fewer_show_their_range(make):
    missed = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        templates = coin_rows(10, seed).with_row_index("template")
        starts = [" " + " ".join(rng.choice(WORDS, 2)) for _ in range(80)]
        rows = pl.concat([templates] * 8).with_columns(pl.Series(starts).alias("start"))
        rows = rows.with_columns(prompt=pl.col("start") + pl.col("prompt"))
        intact = make(rows, counterfactual=None).behaviour().row(0, named=True)
        missed.append(intact["low"] * intact["high"] > 0)
    assert np.mean(missed) <= MOST_CLAIMS
    store = make(rows.filter(pl.col("template") < 4), counterfactual=None)
    intact = store.behaviour().row(0, named=True)
    means = store.sql("SELECT avg(margin) AS mean FROM behaviour_scores GROUP BY template")["mean"]
    assert intact["lowest_template"] == pytest.approx(means.min())
    assert intact["highest_template"] == pytest.approx(means.max())


def test_near_copies_do_not_let_a_probe_learn_a_coin(tmp_path, tiny):
    rng, store = np.random.default_rng(0), residb.open(tmp_path / "store")
    texts = [" ".join(rng.choice(WORDS, 14)) for _ in range(60)]
    coins = rng.permutation(60) % 2
    rows = {"text": [*texts, *(text.capitalize() for text in texts)], "coin": [*coins, *coins]}
    store.ingest(pl.DataFrame(rows), model=tiny["neox"])
    store.probe_labels("coin", depths=2, pool="mean")
    folds = store.sql("FROM label_predictions ORDER BY document")["fold"].to_list()
    assert folds[:60] == folds[60:]
    assert store.sql("SELECT max(chosen_low) FROM label_gains").item() < 0


def test_a_random_circuit_seldom_stands_out_among_random_circuits(make, tmp_path):
    store = make(task_rows(30), save_model(tmp_path / "model", "qwen3"))
    rng = np.random.default_rng(0)
    nodes = [f"head:{block}.{head}" for block in range(3) for head in range(4)]
    nodes += [f"mlp:{block}" for block in range(3)]
    found = []
    for seed in range(10):
        kept = [*rng.choice(nodes, 8, replace=False)]
        found += claims(edits_of(store.behaviour(keep=kept, to="counterfactual", seed=seed)))
    assert np.mean(found) <= MOST_CLAIMS


def test_no_selectivity_is_claimed_in_a_random_model(make, tmp_path):
    store = make(task_rows(60), spans="animal")
    models = [save_model(tmp_path / f"model{seed}", "neox", seed=seed) for seed in range(3)]
    best = store.interchange("animal", model=models, depths=[1, 2], steps=10, rate=0.05)
    rows = store.sql("FROM interchange_effects WHERE control = 'none'")
    assert np.mean((rows["low"] * rows["high"] > 0).to_list()) > 0.3
    assert np.mean((rows["selectivity_low"] > 0).to_list()) <= MOST_CLAIMS
    assert not (best["chosen_selectivity_low"] > 0).any()
    assert not is_shown(store)


def test_steering_seldom_claims_an_effect_of_a_random_direction(
    make, shard, tiny, noise_directions
):
    rows = task_rows(40).with_columns(answer=pl.lit(" one"), foil=pl.lit(" two"))
    (store := make(rows, corpus="task")).ingest(
        shard, model=tiny["neox"], max_documents=8, length=64
    )
    names = [name.removesuffix("@1") for name in noise_directions[:20]]
    settings = {"neutral": "words", "neutral_tokens": 64, "norms": [-1, 1], "max_kl": 5}
    chosen = pl.concat(store.steering(name, **settings).filter(control="none") for name in names)
    assert (chosen["low"] > 0).mean() > 0.5
    assert chosen["stands_out"].mean() <= MOST_CLAIMS
    findings = store.sql("FROM findings").join(chosen, "run")
    assert len(findings) == 20
    assert (findings["verdict"] == "shown").equals(findings["stands_out"])
