"""Edits by metrics by kinds of corpus, against plain Hugging Face with hooks."""

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose

import residb
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_behaviour import mixed_rows
from tests.conftest import task_rows

pytestmark = pytest.mark.usefixtures("on_each_device")

UNIT = torch.nn.functional.normalize(torch.randn(48, generator=torch.manual_seed(0)), dim=0)
OF_A_TASK = ["margin", "logprob", "prob", "prob-diff", "accuracy", "flipped", "kl", "loss"]


def entropy(logprobs):
    return -(logprobs.exp() * logprobs).sum(-1)


def edits_with_hooks(oracle, has_counterfactuals):
    """By name: our edits, and a function of a prompt and its counterfactual that gives hooks."""

    def at(position, change):
        return lambda x: torch.where((torch.arange(len(x)) == position)[:, None], change(x), x)

    def from_other(name, other, prompt):
        last = oracle.activations(other, name)[-1]
        return at(len(prompt) - 1, last.expand_as)

    def without(name):
        return name, lambda x: x * ~oracle.mask(name, x.shape[1])

    listed = {
        "zeroed": (
            [residb.ablate("head:1.*,neuron:0.3", to="zero")],
            lambda *_: [without("head:1.0"), without("head:1.1"), without("neuron:0.3")],
        ),
        "added": (
            [residb.add(UNIT, "residual:1-2", norm=3, at="last")],
            lambda prompt, _: [
                (f"residual:{depth}", at(len(prompt) - 1, lambda x: x + 3 * UNIT))
                for depth in (1, 2)
            ],
        ),
        "own": (
            [
                residb.edit("mlp:1", lambda x: x.clamp(-0.1, 0.1)),
                residb.ablate(UNIT, "residual:2", to=1),
            ],
            lambda *_: [
                ("mlp:1", lambda x: x.clamp(-0.1, 0.1)),
                ("residual:2", lambda x: x + (1 - x @ UNIT)[:, None] * UNIT),
            ],
        ),
        "mixing": (
            [residb.edit("residual:1", lambda x: x.roll(1, 0), at="last", whole=True)],
            lambda prompt, _: [("residual:1", at(len(prompt) - 1, lambda x: x.roll(1, 0)))],
        ),
    }
    if has_counterfactuals:
        listed["patched"] = (
            [residb.ablate("attention:1", to="counterfactual", at="last")],
            lambda prompt, other: [("attention:1", from_other("attention:1", other, prompt))],
        )
    return listed


def expected_values(oracle, row, hooks):
    prompt = row["prompt"]
    intact, edited = oracle.logprobs(prompt), oracle.logprobs(prompt, hooks)
    divergences = (intact.exp() * (intact - edited)).sum(1)
    loss = -edited[range(len(prompt) - 1), prompt[1:]].mean()
    values = {"loss": loss, "kl": divergences.mean(), "entropy": entropy(edited[-1])}
    if "answers" in row:
        answer, foil = (
            oracle.side(prompt, row[side], lambda _: hooks) for side in ("answers", "foils")
        )
        best, rival = (
            max(oracle.side(prompt, [own], lambda _: hooks) for own in row[side])
            for side in ("answers", "foils")
        )
        values |= {"margin": answer - foil, "logprob": answer, "prob": answer.exp()}
        values |= {"prob-diff": answer.exp() - foil.exp(), "kl": divergences[-1]}
        values |= {"accuracy": best > rival, "flipped": rival > best}
    return {name: float(value) for name, value in values.items()}


@pytest.mark.parametrize("corpus", ["text", "single tokens", "lists"])
@pytest.mark.parametrize("family", ["llama", "phi"])
def test_each_edit_and_metric_is_what_hooks_give(make, tiny, family, corpus):
    oracle = Oracle(tiny[family])
    if corpus == "text":
        store = make(task_rows(3), tiny[family], answer=None, foil=None, counterfactual=None)
        rows = store.sql("SELECT tokens AS prompt FROM sequences ORDER BY document").to_dicts()
    else:
        store = make(mixed_rows(3) if corpus == "lists" else task_rows(3), tiny[family])
        rows = prompts_of(store)
    metrics = [*(["loss", "kl"] if corpus == "text" else OF_A_TASK), entropy]
    listed = edits_with_hooks(oracle, corpus != "text")
    for name, (edits, _) in listed.items():
        store.behaviour(edits=edits, metric=metrics, name=name, randoms=0)
    found = store.sql("FROM behaviour_scores")
    for name, (_, hooks_for) in listed.items():
        for document, row in enumerate(rows):
            expected = expected_values(
                oracle, row, hooks_for(row["prompt"], row.get("counterfactual"))
            )
            own = found.filter(condition=name, document=document)
            assert dict(own["metric", "value"].rows()) == pytest.approx(expected, abs=5e-4), name


def test_a_function_that_restates_a_named_edit_gives_its_numbers(make):
    store = make(task_rows(12), spans="animal")
    pairs = [
        (residb.ablate("mlp:1", to="zero"), residb.edit("mlp:1", torch.zeros_like)),
        (
            residb.ablate("head:1.1", to="counterfactual", at="animal"),
            residb.edit("head:1.1", lambda x, other: other, at="animal"),
        ),
    ]
    for pair in pairs:
        named, own = (store.behaviour(edits=edit, randoms=0).row(2, named=True) for edit in pair)
        assert abs(named["change"]) > 1e-3
        for column in ("margin", "change", "change_low", "change_high"):
            assert own[column] == pytest.approx(named[column], abs=1e-5)


def test_patch_and_circuit_take_a_metric_and_refuse_one_without_a_gradient(make):
    store = make(task_rows(30))

    def doubled(logprobs, rows):
        assert rows["animal"].is_in(["cat", "dog"]).all()
        return 2 * entropy(logprobs)

    metrics = ["prob-diff", "kl", entropy, doubled]
    patched = store.patch(over="mlp:1", metric=metrics)
    edited = store.behaviour(ablate="mlp:1", to="counterfactual", metric=metrics, randoms=0)
    changes = dict(
        edited.filter(pl.col("condition").str.starts_with("ablate"))["metric", "change"].rows()
    )
    gaps = dict(edited.filter(condition="counterfactual")["metric", "change"].rows())
    assert dict(patched["metric", "effect"].rows()) == pytest.approx(changes, abs=1e-5)
    assert changes["doubled"] == pytest.approx(2 * changes["entropy"], abs=1e-5)
    assert patched.filter(metric="kl")["share"].item() == pytest.approx(
        changes["kl"] / gaps["kl"], rel=1e-3
    )
    whole = store.circuit(metric="logprob", sizes=10, randoms=0, check=0, steps=1)
    assert_allclose(whole["faithfulness"].fill_null(1), 1, atol=1e-4)
    for metric, advice in (("accuracy", "--metric margin"), ("kl", "--method integrated")):
        with pytest.raises(residb.UserError, match=advice):
            store.patch(method="attribution", metric=metric)


def test_each_gives_every_name_the_condition_that_it_has_alone(make):
    store = make(task_rows(6))
    query = "SELECT 'head:1.' || range AS component FROM range(2)"
    together = store.behaviour(ablate=query, each=True, randoms=0)["change"][2:]
    alone = [store.behaviour(ablate=f"head:1.{n}", randoms=0)["change"][2] for n in (0, 1)]
    assert_allclose(together, alone, atol=1e-5)
    assert np.ptp(alone) > 1e-3
