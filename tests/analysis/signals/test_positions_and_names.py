"""Positions that a query names, seeds that add up, and one grammar for every command."""

import numpy as np
import pytest
import torch

import residb
from analysis.experiment.registry import declared_in_source
from store import catalog
from tests.conftest import labelled_rows, plain_model

CATS = "FROM positions WHERE text = ' cat'"


def test_ablation_edits_only_the_positions_that_the_query_names(store, tiny):
    summary = store.usage.ablation("neuron:1.3", to=5, sql=CATS)
    plain, effects = plain_model(tiny["neox"]), store.sql("FROM ablation_effects ORDER BY position")
    cat = store.sql("SELECT token_id(' cat')").item()
    for sequence, ids in store.sql("SELECT sequence, tokens FROM sequences").rows():
        if len(rows := effects.filter(sequence=sequence)):
            tokens = torch.tensor([ids])
            mask = (tokens == cat)[..., None] & (torch.arange(64) == 3)
            with plain.gpt_neox.layers[1].mlp.act.register_forward_hook(
                lambda _, __, x, mask=mask: x.masked_fill(mask, 5)
            ):
                logprobs = plain(tokens).logits[0].log_softmax(-1)
            expected = -logprobs[range(len(ids) - 1), ids[1:]]
            np.testing.assert_allclose(rows["loss"] + rows["change"], expected, atol=1e-4)
            assert rows["edited"].to_list() == [token == cat for token in ids[:-1]]
    assert summary["positions"][0] == effects["edited"].sum() > 5


def test_trace_and_top_keep_to_the_positions_that_the_query_names(store):
    named = set(store.sql(f"SELECT sequence, position {CATS}").rows())
    assert store.trace("neuron:1.3", sql=CATS)["positions"].item() == len(named)
    store.top(depths=1, sql=CATS, k=3)
    assert set(store.sql("SELECT sequence, position FROM top_activations").rows()) <= named
    whole = store.trace("neuron:1.3")["positions"].item()
    store.trace("neuron:1.3", sql=CATS)
    assert store.sql("SELECT count(*) FROM signals").item() == whole


def test_another_seed_adds_its_draws_to_the_random_control(store):
    draws = [store.usage.ablation("neuron:1.3", seed=seed).row(0, named=True) for seed in (0, 1)]
    pooled = store.sql("FROM ablation_summary WHERE subset = 'all'").row(0, named=True)
    assert draws[0]["random_change"] != draws[1]["random_change"]
    assert pooled["draws"] == 10
    assert pooled["change"] == pytest.approx(draws[0]["change"], abs=1e-6)
    assert pooled["random_change"] == pytest.approx(
        np.mean([d["random_change"] for d in draws]), abs=1e-6
    )


def test_every_direction_has_one_name_that_every_command_takes(study):
    rows = study.sql(
        "FROM directions WHERE depth = 1 QUALIFY row_number() OVER (PARTITION BY kind) = 1"
    )
    assert set(rows["kind"]) == {"logreg", "latent", "pair"}
    for feature, signal in rows["feature", "signal"].rows():
        by_name, as_listed = (
            study.steer(" a cat", feature=name, depth=1, norm=2) for name in (signal, feature)
        )
        assert by_name.equals(as_listed)
        assert signal in study.trace([signal, "loss"], text=" a cat")
        assert len(study.similar(feature=signal, k=2)) == 2


def test_a_labels_direction_is_added_followed_and_erased(tmp_path, tiny):
    store = residb.open(tmp_path / "store")
    store.ingest(labelled_rows(400), words_column="words", model=tiny["neox"])
    store.probe_labels("animal", depths=1)
    options = {"feature": "label:animal", "depth": 1}
    erased = store.usage.erasure(**options).row(0, named=True)
    assert erased["intact_f1"] > 0.9 > 0.7 > erased["validation_f1"]

    store.usage.addition(**options, target=" of", norms=3, windows=8)
    rows = store.sql("FROM stored.additions JOIN sequences USING (sequence)")
    row = rows.filter(vector_kind="direction").row(0, named=True)
    plain, w = (
        plain_model(tiny["neox"]),
        torch.tensor(store.vectors(store.sql("FROM directions"))[0]),
    )
    at_end = (torch.arange(row["position"] + 1) == row["position"])[:, None]
    plain.gpt_neox.layers[1].register_forward_pre_hook(
        lambda _, x: x[0] + at_end * 3 * w / w.norm()
    )
    logprobs = (
        plain(torch.tensor([row["tokens"][: row["position"] + 1]])).logits[0, -1].log_softmax(-1)
    )
    assert row["logprob"] == pytest.approx(
        logprobs[store.sql("SELECT token_id(' of')").item()].item(), abs=1e-4
    )

    lens = store.usage.lens(feature="label:animal@1", windows=8, lens_steps=0, lens_tokens=100)
    assert lens["delta_intervened"].abs().max() > 0


def test_either_spelling_of_an_option_works_and_a_slip_gets_the_nearest(store, cli):
    at = ["--store", store.folder.path, "--tokens", 300]
    assert cli("top", "--depth", 1, *at)[:2] == cli("top", "--depths=1", *at)[:2]
    assert store.top(depth=1, tokens=300, seeds=[0]).equals(store.top(depths=[1], tokens=300))
    assert "--depth " not in cli("top", "--help")[1]
    for typed, meant in (
        ("usage ablate", "usage ablation"),
        ("ablation", "usage ablation"),
        ("trac", "trace"),
    ):
        status, _, errors = cli(*typed.split())
        assert (status, f"Did you mean {meant}" in errors) == (2, True)
    with pytest.raises(residb.UserError, match=r"Did you mean blocks.1.mlp.hook_post"):
        store.top(sites="blocks.1.mlp.hook_pos")
    with pytest.raises(residb.UserError, match="Did you mean neuron"):
        store.trace("nueron:1.3")


def test_commands_and_a_views_inputs_are_found_however_they_are_written(monkeypatch):
    source = (
        'A: Command = Command("a", "Help.")  # why\nB = plugins.Experiment(name="b", help="H.")'
    )
    assert [(e.name, e.is_experiment) for e in declared_in_source(source, "m")] == [
        ("a", False),
        ("b", True),
    ]
    with pytest.raises(TypeError, match="literal"):
        list(declared_in_source("A = Command(NAME, 'Help.')", "m"))
    sql = "with signals as (from Tokens) select 1 as runs, mix(2) from signals, stored.fits"
    monkeypatch.setitem(catalog.views(), "odd_one", catalog.View("odd_one", sql, "", (), {}))
    assert set(catalog.dependencies("odd_one")) == {"tokens", "mix", "stored.fits"}
