"""Circuits of neurons and latents equal plain hooks, and claim nothing where there is nothing."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

import residb
from analysis.circuits import ranking
from tests.analysis.graphs.oracle import Linear
from tests.conftest import TASK, plain_model, task_rows


def margin(model, ids, answer, foil, change):
    """`change` gets each block's number and its neurons."""
    hooks = [
        block.mlp.c_proj.register_forward_pre_hook(lambda _, x, n=n: change(n, x[0]))
        for n, block in enumerate(model.transformer.h)
    ]
    logits = model(torch.tensor([ids])).logits[0, -1]
    for hook in hooks:
        hook.remove()
    return (logits[answer] - logits[foil]).item()


def margin_keeping(model, row, names, blocks=(0, 1, 2)):
    ids, other, *answers = row
    theirs = {}
    margin(model, other, *answers, theirs.__setitem__)

    def change(block, x):
        kept = torch.tensor([f"neuron:{block}.{n}" in names for n in range(x.shape[-1])])
        return x.where(kept, theirs[block]) if block in blocks else x

    return margin(model, ids, *answers, change)


def prompts_of(store, model):
    rows = task_rows(30)["prompt", "other", "answer", "foil"].rows()
    tokens = {text: store.look(text, model=model).prompt.tokens for row in rows for text in row}
    return [(tokens[a], tokens[b], *tokens[answer], *tokens[foil]) for a, b, answer, foil in rows]


def test_a_circuit_of_neurons_and_its_edges_equal_plain_hooks(cases, tmp_path):
    store, model, _ = cases
    task, plain, prompts = (
        {"corpus": "task", "model": model},
        plain_model(model),
        prompts_of(store, model),
    )
    store.circuit(level="neurons", sizes=[6, 576], randoms=2, steps=2, check=3, **task)
    parts = store.sql("FROM circuit_parts WHERE level = 'neurons' ORDER BY rank")
    top = parts["component"][:6].to_list()
    margins = store.sql(
        "FROM circuit_margins WHERE control = 'none' AND size = 6 ORDER BY document"
    )
    for document, alone, removed, none in margins[
        "document", "alone", "removed", "counterfactual"
    ].rows():
        expected = [
            margin_keeping(plain, prompts[document], names)
            for names in (top, {*parts["component"]} - {*top}, ())
        ]
        np.testing.assert_allclose([alone, removed, none], expected, atol=1e-3)
    whole = store.sql("FROM circuit_margins WHERE size = 576")
    np.testing.assert_allclose(whole["alone"], whole["intact"], atol=1e-3)

    of_one_block = [name for name in top if name[7] == top[0][7]]
    store.behaviour(keep=of_one_block, to="counterfactual", randoms=2, **task)
    kept = store.sql(
        "FROM behaviour_scores WHERE condition LIKE 'keep%' AND control = 'none' ORDER BY document"
    )
    expected = [margin_keeping(plain, row, of_one_block, [int(top[0][7])]) for row in prompts]
    np.testing.assert_allclose(kept["margin"], expected, atol=1e-3)

    edges = store.sql("FROM circuit_edges WHERE level = 'neurons' ORDER BY rank")
    between = edges.filter(pl.col("source") != "embedding", pl.col("target") != "logits")
    asked = pl.concat(
        [between[:2], edges.filter(target="logits")[:1], edges.filter(source="embedding")[:1]]
    )
    training = [row for n, row in enumerate(prompts) if n not in margins["document"]]
    expected = np.mean(
        [edges_on(model, row, asked["source", "target"].rows()) for row in training], 0
    )
    np.testing.assert_allclose(asked["weight"], expected, 2e-3, 1e-5)
    assert store.chart("circuit_graph").to_json().count("neuron ") >= 6


def edges_on(model, row, pairs):
    ids, other, answer, foil = row
    cut, theirs, through = (
        Linear(model, ids),
        Linear(model, other),
        Linear(model, ids, is_cut=False),
    )
    totals, _ = through.gradients(through.logits[answer] - through.logits[foil])
    weights = []
    for source, target in pairs:
        scalar = cut.logits[answer] - cut.logits[foil]
        if target != "logits":
            prefix, index = target.split(".")
            scalar = cut.values[prefix][0, :, int(index)] @ totals[prefix][:, int(index)]
        prefix, _, index = source.partition(".")
        moved = (theirs.leaves | theirs.wholes)[prefix] - (cut.leaves | cut.wholes)[prefix]
        products = moved[0] * cut.gradients(scalar)[0][prefix]
        weights.append((products[:, int(index)] if index else products).sum().item())
    return weights


def test_a_circuit_of_latents_has_the_errors_among_its_parts(cases):
    store, model, names = cases
    task = {"corpus": "task", "model": model}
    store.circuit(
        level="latents", sae=names.values(), sizes=[8], randoms=2, steps=8, check=3, **task
    )
    parts = store.sql("FROM circuit_parts WHERE level = 'latents' ORDER BY rank")
    assert len(parts) == 50
    assert {f"error:{name}" for name in names.values()} < {*parts["component"]}
    assert parts.select(pl.corr("score", "exact")).item() > 0.7
    top = parts["component"][:8].to_list()
    store.behaviour(keep=top, to="counterfactual", randoms=0, name="top", **task)
    joined = store.sql(
        """SELECT margin, alone FROM behaviour_scores JOIN circuit_margins m USING (document)
        WHERE condition = 'top' AND m.control = 'none' AND size = 8"""
    )
    assert parts[:8]["depth"].n_unique() == 2
    assert len(joined) > 3
    np.testing.assert_allclose(joined["margin"], joined["alone"], atol=1e-3)
    edges = store.sql("FROM circuit_edges WHERE level = 'latents'")
    assert {*edges["source"]} == {"embedding", *top}
    with pytest.raises(residb.UserError, match="go together"):
        store.circuit(level="latents", **task)


@pytest.mark.long
@pytest.mark.parametrize("noise", ["answers", "ranking"])
def test_with_no_signal_a_circuit_of_units_is_seldom_shown(tmp_path, tiny, monkeypatch, noise):
    """Coins as answers leave no gap to explain. A random ranking leaves one, and misses it."""
    verdicts, rng, load = [], np.random.default_rng(1), np.load
    if noise == "ranking":
        shuffled = SimpleNamespace(**vars(np) | {"load": lambda path: rng.permutation(load(path))})
        monkeypatch.setattr(ranking, "np", shuffled)
    for seed in range(30):
        store, rows = residb.open(tmp_path / str(seed)), task_rows(200, seed)
        is_swapped = pl.Series(rng.random(len(rows)) < 0.5 * (noise == "answers"))
        rows = rows.with_columns(
            answer=pl.when(is_swapped).then("foil").otherwise("answer"),
            foil=pl.when(is_swapped).then("answer").otherwise("foil"),
        )
        store.ingest(rows, **TASK, model=tiny["neox"])
        store.circuit(level="neurons", sizes=[1, 5, 20, 50], check=0, steps=2)
        verdicts.append(store.sql("SELECT verdict FROM findings").item())
    assert noise == "answers" or verdicts.count("too few") <= 10
    assert verdicts.count("shown") <= 3
