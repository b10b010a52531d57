"""Which parts write a subspace and which read it, against plain hooks."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import residb
from tests.analysis.tasks.oracle import prompts_of
from tests.analysis.tasks.test_paths import CLOSE, Paths
from tests.conftest import save_model, task_rows

pytestmark = pytest.mark.usefixtures("on_each_device")


def with_subspace(make, tmp_path, family, rank):
    """A task, its oracle, and the projection on a stored subspace whose rows are not orthogonal."""
    folder = save_model(tmp_path / "model", family)
    store, oracle = make(task_rows(3), folder, spans="animal"), Paths(folder)
    width = oracle.model.config.hidden_size
    rows = 3 * torch.randn(rank, width, generator=torch.manual_seed(0))
    store.put("mine", rows[0] if rank == 1 else rows)
    return store, oracle, torch.linalg.pinv(rows) @ rows


def at_last(changed, x):
    return torch.cat([x[:-1], changed[-1:]])


@pytest.mark.parametrize(("family", "rank"), [("neox", 1), ("llama", 12), ("gpt2", 12)])
@pytest.mark.parametrize("through", [None, "mlps"])
def test_a_path_into_a_subspace_moves_only_that_subspace(make, tmp_path, family, rank, through):
    store, oracle, projection = with_subspace(make, tmp_path, family, rank)
    frozen = ["head:1.0"] + ([] if through else ["mlp:0", "mlp:1"])
    effects = []
    for row in prompts_of(store):
        patched = oracle.residual_after_patch(row, "head:0.1", 2, frozen)
        edit = ("residual:2", lambda x, new=patched: at_last(x + (new - x) @ projection, x))
        effects.append((oracle.margin(row, lambda _, e=edit: [e]) - oracle.margin(row)).item())
    found = store.patch(over="heads", into="vector:mine@2", through=through, at="last")
    assert {name[:6] for name in found["component"]} == {"head:0", "head:1"}
    assert abs(np.mean(effects)) > 1e-4
    assert_allclose(found.filter(component="head:0.1")["effect"], np.mean(effects), 1e-2, 2e-5)


@pytest.mark.parametrize(("family", "rank"), [("neox", 12), ("llama", 1)])
def test_an_edge_from_a_subspace_reaches_only_its_input(make, tmp_path, family, rank):
    store, oracle, projection = with_subspace(make, tmp_path, family, rank)
    effects = []
    for row in prompts_of(store):
        own, other = (
            oracle.activations(row[k], "residual:1") for k in ("prompt", "counterfactual")
        )
        read = oracle.activations(row["prompt"], "residual:2") + (other - own) @ projection
        effects.append((oracle.margin_with_input(row, 2, 1, "v", read) - oracle.margin(row)).item())
    store.patch(over="vector:mine@1->head:*.*")
    found = dict(store.sql("SELECT component, effect FROM patch_effects").rows())
    assert len(found) == 2 * 3 * oracle.heads  # block 0 comes before it
    assert abs(np.mean(effects)) > 1e-4
    assert_allclose(found["vector:mine@1->head:2.1.v"], np.mean(effects), 1e-2, 2e-5)


def test_a_subspace_of_full_rank_at_the_last_depth_is_the_logits(make):
    store = make(task_rows(4))
    store.put("mine", np.eye(48, dtype=np.float32))
    whole, logits = (
        store.patch(into=into).sort("component") for into in ("vector:mine@3", "logits")
    )
    assert whole["component"].equals(logits["component"])
    assert_allclose(whole["effect"], logits["effect"], **CLOSE)


def test_without_counterfactuals_an_edge_from_a_subspace_sends_its_mean(make):
    store = make(task_rows(6), counterfactual=None)
    store.put("mine", np.eye(48, dtype=np.float32)[:20])
    edge = store.patch(over="vector:mine@3->logits")["effect"]
    assert abs(edge.item()) > 1e-3
    assert_allclose(edge, store.patch(over="vector:mine@3")["effect"], **CLOSE)


def test_a_trained_subspace_is_not_patched_on_its_training_prompts(make):
    store = make(task_rows(30))
    held_out = store.interchange(depths=2, steps=2, randoms=1, methods="das")["n"][0]
    assert held_out < 15
    for asked in ({"over": "das:last@2"}, {"over": "das:last@2->mlp:2"}, {"into": "das:last@2"}):
        assert set(store.patch(at="last", **asked)["n"]) == {held_out}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"into": "vector:mine@2,logits"}, "Give it alone"),
        ({"into": "vector:mine@1-2"}, "Give it alone"),
        ({"into": "unit:3@2"}, "no direction or subspace of the residual"),
        ({"over": "vector:mine@2->head:1.*"}, "Nothing in head:1.. comes after"),
        ({"over": "vector:mine@1->mlp:2", "method": "attribution"}, "patched exactly"),
        ({"over": "vector:mine@1->mlp:2", "into": "logits"}, "parts that write to the residual"),
        ({"over": "vector:mine@1->mlp:2", "ablate": "residual:1"}, "residual's own paths"),
        ({"over": "head:0.0->vector:mine@2"}, "alone after `patch --into`"),
    ],
)
def test_a_path_that_cannot_be_followed_is_refused(make, options, cause):
    store = make(task_rows(4))
    store.put("mine", np.ones(48, np.float32))
    with pytest.raises(residb.UserError, match=cause):
        store.patch(**options)
