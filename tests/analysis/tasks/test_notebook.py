"""What a notebook brings: models in memory, its own tables and functions, and torch's state."""

import peft
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import residb
from tests.conftest import plain_model, task_rows


def without_names(table):
    return table.drop("run", "model", strict=False)


def test_a_model_in_memory_gives_its_folders_numbers_and_is_left_as_it_was(make, tiny):
    store, model = make(task_rows(6), tiny["llama"]), plain_model(tiny["llama"]).train()
    model.requires_grad_(True)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    modules, edit = [*map(type, model.modules())], {"ablate": "head:1.0", "randoms": 1}
    found = store.behaviour(model=model, **edit)
    assert_frame_equal(without_names(found), without_names(store.behaviour(**edit)), abs_tol=1e-5)
    assert model.training
    assert [*map(type, model.modules())] == modules
    assert all(weight.requires_grad for weight in model.parameters())
    assert all(torch.equal(weight, before[name]) for name, weight in model.state_dict().items())
    assert store.behaviour(model=model, **edit)["run"][0] == found["run"][0]
    with torch.no_grad():
        model.lm_head.weight.mul_(2)
    assert store.behaviour(model=model)["margin"][0] == pytest.approx(
        2 * found["margin"][0], rel=1e-3
    )


def test_a_peft_model_is_read_with_its_adapter(make, tiny, tmp_path):
    store = make(task_rows(4), tiny["llama"])
    torch.manual_seed(0)
    lora = peft.LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(plain_model(tiny["llama"]), lora)
    store.behaviour(model=model)
    rows = store.sql(
        "FROM task_prompts JOIN behaviour_scores USING (document) WHERE condition = 'intact'"
    )
    for row in rows.to_dicts():
        logits = model(torch.tensor([row["prompt"]])).logits[0, -1]
        expected = logits[row["answers"][0][0]] - logits[row["foils"][0][0]]
        assert row["margin"] == pytest.approx(expected.item(), abs=2e-4)
    assert store.behaviour()["margin"][0] != pytest.approx(rows["margin"].mean(), abs=1e-2)


def test_put_keeps_a_table_and_sql_refuses_to_lose_one(make):
    store = make(task_rows(4))
    for scores in ([1, 2], [3, 4]):
        store.put("my_scores", pl.DataFrame({"document": [0, 1], "score": scores}))
    again = residb.open(store.folder.path)
    assert again.sql("SELECT sum(score) FROM my_scores JOIN documents USING (document)").item() == 7
    with pytest.raises(residb.UserError, match=r"store\.put"):
        store.sql("CREATE TABLE mine AS SELECT 1")
    with pytest.raises(residb.UserError, match="documents"):
        store.put("documents", pl.DataFrame({"a": [1]}))


def test_a_run_with_a_function_is_never_reused_and_keeps_its_source(make):
    store, scale = make(task_rows(4)), [0.0]

    def scaled(x):
        return x * scale[0]

    changes = []
    for scale[0] in (0.0, 1.0):
        changes.append(store.behaviour(edits=residb.edit("mlp:0", scaled), randoms=0)["change"][2])
    assert abs(changes[0]) > 0.01
    assert changes[1] == pytest.approx(0, abs=1e-5)
    assert "x * scale[0]" in store.sql("SELECT max(spec) FROM runs WHERE kind = 'behaviour'").item()


def test_a_wrong_function_is_explained_and_its_own_exception_arrives_whole(make):
    store = make(task_rows(4))

    def failing(x):
        raise ZeroDivisionError("mine")

    for options, cause in (
        ({"edits": residb.edit("mlp:0", lambda x: x[:, :3])}, "the shape of its input"),
        ({"edits": residb.edit("mlp:0", lambda x: None)}, "the shape of its input"),
        ({"metric": lambda logprobs: logprobs}, "one number for each prompt"),
        ({"metric": lambda logits: logits}, "logprobs"),
        ({"metrics_": 1}, "Did you mean metric"),
    ):
        with pytest.raises(residb.UserError, match=cause):
            store.behaviour(**options)
    with pytest.raises(ZeroDivisionError, match="mine"):
        store.behaviour(edits=residb.edit("mlp:0", failing))
    with pytest.raises(residb.UserError, match="feature takes"):
        store.steer(" the", feature=torch.ones(48))
    assert store.runs()["kind"].to_list() == ["ingest"]


@pytest.mark.parametrize("state", [torch.no_grad, torch.inference_mode])
def test_the_state_of_torch_reaches_no_result(make, state):
    store, seen = make(task_rows(40)), []

    def noting(x):
        seen.append(torch.get_float32_matmul_precision())
        return x

    torch.set_float32_matmul_precision("high")
    try:
        with state():
            store.sae.train(depth=1, latents=8, sparsity=2, tokens=320, batch=16)
            estimated = store.patch(over="heads,mlps", method="attribution", check=0)
            store.behaviour(edits=residb.edit("mlp:0", noting), randoms=0)
            assert not torch.is_grad_enabled()
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(seen) == {"highest"}
    assert estimated["effect"].abs().max() > 0.01


def test_a_frame_has_the_same_columns_whatever_the_data(make):
    columns = []
    for options in ({}, {"counterfactual": None, "foil": None}):
        store = make(task_rows(2 if options else 30), **options)
        edit = {} if options else {"ablate": "head:0.0"}
        columns.append([store.behaviour(**edit).columns, store.patch(over="mlps").columns])
    assert columns[0] == columns[1]
    assert all("run" in own for own in columns[0])
