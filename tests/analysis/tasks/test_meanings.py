"""Names mean their latest definition, views keep apart what differs, and no figure misleads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch

import residb
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.conftest import plain_model, save_model, task_rows

VECTORS = np.random.default_rng(0).standard_normal((3, 48))


def test_a_vector_without_a_depth_replaces_those_with_one(make):
    store = make(task_rows(8))

    def value(name):
        return store.trace(name, text=" the cat")[name].to_list()

    for number, vector in enumerate(VECTORS):
        store.put(f"v{number}", vector)
    for number, depth in ((0, 2), (1, None), (2, 2), (1, None), (0, 2)):
        store.put("mine", VECTORS[number], depth=depth)
        assert value("vector:mine@2") == value(f"vector:v{number}@2")
    assert value("vector:mine@1") == value("vector:v1@1")


def replace_activation(model):
    model.model.layers[1].mlp.act_fn = torch.nn.ReLU()


def patch_forward(model):
    forward = (mlp := model.model.layers[1].mlp).forward
    mlp.forward = lambda x: 0.9 * forward(x)


def scale_frequencies(model):
    model.model.rotary_emb.inv_freq.mul_(0.5)


def change_scaling(model):
    model.model.layers[2].self_attn.scaling *= 1.1


@pytest.mark.parametrize(
    "change", [replace_activation, patch_forward, scale_frequencies, change_scaling]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_whose_code_was_changed_is_refused_even_after_a_run(make, tiny, change, dtype):
    store, model = make(task_rows(8), tiny["llama"]), plain_model(tiny["llama"]).to(dtype).train()
    store.behaviour(model=model)
    assert model.training
    change(model)
    with pytest.raises(residb.UserError, match="Give a plain model"):
        store.behaviour(model=model)


def test_the_stores_name_for_a_model_in_memory_is_understood(make, tiny, cli):
    store, model = make(task_rows(8)), plain_model(tiny["neox"])
    first = store.trace("neuron:1.3", model=model)
    name = store.sql("SELECT DISTINCT model FROM signals").item()
    assert len(store.behaviour(model=name)) == 2
    model.get_input_embeddings().weight.mul_(2)
    assert store.trace("neuron:1.3", model=name).equals(first)
    shell = ["--model", name, "--store", store.folder.path]
    assert cli("examples", "--feature", "neuron:1.3", *shell)[0] == 0
    for command in (["trace", "loss"], ["promotes", "--text", " the"]):
        status, _, said = cli(*command, *shell)
        assert (status, "was a model in memory" in said, "hub" in said) == (2, True, False)


def test_a_run_with_noise_stands_beside_the_one_without(make):
    store = make(task_rows(12), spans="animal")
    edit = {"ablate": "mlp:0", "to": "counterfactual", "at": "last", "randoms": 2}
    tables = {None: store.behaviour(**edit), "animal": store.behaviour(**edit, noise="animal")}
    shown = store.sql("FROM behaviour_summary WHERE condition <> 'intact'")
    assert len(shown) == 6
    for noise, table in tables.items():
        own = shown.filter(pl.col("noise").eq_missing(noise))
        assert sorted(own["value"]) == pytest.approx(sorted(table["value"][1:]))


def test_two_labels_each_have_their_best_swap(make):
    rows = task_rows(50).with_columns(pet=pl.col("animal") + "s")
    store = make(rows)
    for label, depth in (("animal", 1), ("pet", 2)):
        store.interchange(label, depths=depth, at="last", methods="mean", randoms=1)
    best = store.sql("SELECT label, component, places FROM interchange_best ORDER BY label")
    assert best.rows() == [("animal", "residual:1", 1), ("pet", "residual:2", 1)]


def test_two_vectors_of_one_name_form_no_curve(make, tmp_path, caplog):
    store = make(task_rows(8))
    for norm, vector in enumerate(VECTORS[:2], 1):
        np.save(tmp_path / "v.npy", vector)
        edit = {"add": f"vector:{tmp_path / 'v.npy'}@1", "norms": norm, "randoms": 0}
        store.behaviour(**edit)
        store.generate(**edit, new_tokens=2)
    for view in ("behaviour_summary", "generations"):
        assert store.sql(f"SELECT DISTINCT norm FROM {view} WHERE norm NOTNULL").item() == 2
    assert caplog.text.count("It replaces the rows") == 2


def test_two_functions_are_never_one_metric(make, caplog):
    store = make(task_rows(8))
    for token in (3, 4):
        store.behaviour(metric=lambda logprobs, token=token: logprobs[:, token])
    assert store.sql("SELECT count(DISTINCT metric) FROM behaviour_summary").item() == 2

    def pick(token, logprobs):
        return logprobs[:, token]

    for token in (3, 4):
        store.behaviour(metric=partial(pick, token), ablate=f"mlp:{token - 3}", randoms=0)
    edits = store.sql("SELECT edit FROM behaviour_summary WHERE metric = 'pick' AND edit NOTNULL")
    assert edits.item() == "ablate mlp:1 to mean"
    assert "now another function" in caplog.text


def test_only_the_latest_judges_scores_are_shown_and_under_its_name(make, caplog):
    store = make(task_rows(8))

    def short(texts):
        return [-len(text) for text in texts]

    def long(texts):
        return [len(text) for text in texts]

    store.generate(ablate="mlp:0", new_tokens=3, randoms=0, judge=short)
    table = store.generate(ablate="mlp:1", new_tokens=3, randoms=0, judge=long)
    assert set(table.filter(metric="score")["judge"]) == {"long"}
    scores = store.sql("FROM generation_summary WHERE metric = 'score'")
    assert set(scores["judge"]) == {"long"}
    assert scores["value"].min() > 0
    assert "another --judge" in caplog.text


@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_an_edits_function_learns_which_token_each_row_is(make, tiny, bos, whole):
    store = make(task_rows(25).with_columns(foil=pl.lit([" we ran", " big red cat"])))
    oracle, prompts = Oracle(tiny["neox"], bos), prompts_of(store)
    others = [oracle.activations(row["counterfactual"], "residual:1") for row in prompts]

    def stored(x, rows):
        for number, (document, position) in enumerate(rows["document", "position"].rows()):
            if position < len(prompts[document]["prompt"]):
                x[number] = others[document][position + bos]
        return x

    settings = {"bos": bos, "randoms": 0}
    store.behaviour(edits=[residb.edit("residual:1", stored, whole=whole)], name="own", **settings)
    at = "FROM positions"
    store.behaviour(ablate="residual:1", to="counterfactual", at=at, name="ours", **settings)
    own, ours = (
        store.sql("FROM behaviour_scores WHERE condition = ? ORDER BY document", [name])["change"]
        for name in ("own", "ours")
    )
    assert ours.abs().mean() > 0.01
    np.testing.assert_allclose(own, ours, atol=1e-4)


def test_accuracy_sets_the_likeliest_answer_against_the_likeliest_foil(make, tiny):
    sides = {"answer": pl.lit([" one", " big", " red"]), "foil": pl.lit([" two", " we", " it"])}
    store, oracle = make(task_rows(40).with_columns(**sides)), Oracle(tiny["neox"])
    store.behaviour(metric=["accuracy", "flipped"])
    expected = []
    for row in prompts_of(store):
        logprobs = oracle.logprobs(row["prompt"])[-1]
        answer, foil = (logprobs[torch.tensor(row[side])].max() for side in ("answers", "foils"))
        expected.append(bool(answer > foil))
    scores = store.sql("FROM behaviour_scores WHERE condition = 'intact' ORDER BY document")
    assert scores.filter(metric="accuracy")["value"].to_list() == expected
    assert scores.filter(metric="flipped")["value"].to_list() == [not own for own in expected]


def test_intervals_stay_inside_the_range_of_their_metric(make):
    store = make(task_rows(4))
    ranges = {"prob": (0, 1), "accuracy": (0, 1), "flipped": (0, 1), "kl": (0, np.inf)}
    store.behaviour(ablate="mlp:*", each=True, to="zero", metric=[*ranges], randoms=2)
    store.patch(metric="accuracy")
    store.generate(ablate="mlp:0", new_tokens=8, randoms=0)
    rows = store.sql("FROM behaviour_summary WHERE metric = 'prob'")
    assert (rows["low"] == 0).any()
    for metric, low, high in store.sql("SELECT metric, low, high FROM behaviour_summary").rows():
        assert ranges[metric][0] <= low <= high <= ranges[metric][1]
    assert (
        store.sql("SELECT max(greatest(-chosen_low, chosen_high)) FROM patch_effects").item() == 1
    )
    assert (
        store.sql("SELECT min(low) FROM generation_summary WHERE metric <> 'logprob'").item() == 0
    )


def test_kl_is_never_given_between_a_model_and_itself(make, tiny, tmp_path):
    models = [tiny["neox"], save_model(tmp_path / "other", "neox", seed=1)]
    table = make(task_rows(8)).behaviour(model=models, metric="kl", controls="random-weights")
    assert table["condition"].to_list() == ["counterfactual"] * 2
    with pytest.raises(residb.UserError, match="Add an edit or --versus-model"):
        make(task_rows(8), counterfactual=None).behaviour(model=models, metric="kl")


def test_direct_effects_are_not_called_corruptions(make):
    rows = task_rows(20).with_columns(answer=pl.lit(" one"), foil=pl.lit(" big red cat"))
    (store := make(rows)).patch(over="heads", method="direct")
    drawn = str(store.chart("patch_heads").to_dict())
    assert "share of the margin" in drawn
    assert "corrupting" not in drawn
    assert "share of the gap" not in drawn


@pytest.mark.parametrize("family", ["starcoder2", "cohere2"])
def test_a_knockout_of_a_whole_window_is_refused_off_the_fast_path(make, tmp_path, family):
    model = save_model(tmp_path / "model", family)
    store, bar = make(task_rows(8), model), {"knockout": "attention:0", "at": "last", "randoms": 0}
    last_few = "FROM positions JOIN sequences USING (sequence) WHERE position >= len(tokens) - {}"
    assert store.behaviour(**bar, keys=last_few.format(5))["change"][-1] != 0
    with pytest.raises(residb.UserError, match="nothing left to attend to"):
        store.behaviour(**bar, keys=last_few.format(6))


def test_threads_do_not_fire_each_others_hooks(make):
    from analysis.interventions.measuring import measured
    from analysis.tasks.options import TaskOptions
    from residb import plugins

    store = make(task_rows(30))
    task = plugins.find_task(store.folder, TaskOptions())
    metrics = plugins.find_metrics(store.folder, task, ())

    def through_the_engine(name):
        found = plugins.find_interventions(
            store.folder, task, [residb.ablate(name, to="zero")], None
        )
        conditions = [plugins.INTACT, type(plugins.INTACT)(name, found[0].edits)]
        prompts = plugins.prompts_for(task, task.rows, metrics)
        return measured(task.model_config, prompts, conditions, metrics)[0]

    def through_a_command(name):
        return store.trace(name, text=" the cat sat on the dog")[name].to_numpy()[:-1]

    names = ["mlp:0", "head:1.0", "mlp:2", "attention:2"] * 5
    for job in (through_the_engine, through_a_command):
        expected = [*map(job, names)]
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_allclose([*pool.map(job, names)], expected, atol=1e-5)


def test_components_name_sites_in_every_command(make, tiny):
    store, oracle = make(task_rows(30)), Oracle(tiny["neox"])
    store.capture(
        sites="head:1.1,mlp:0-1,neuron:2.*,residual:1",
        sql="FROM positions WHERE sequence = 0",
        storage="float32",
    )
    ids = prompts_of(store)[0]["prompt"]
    for site, expected in {
        "head:1.1": oracle.activations(ids, "head:1.1")[:, 24:],
        "blocks.1.hook_mlp_out": oracle.activations(ids, "mlp:1"),
        "blocks.2.mlp.hook_post": oracle.activations(ids, "neuron:2.0"),
        "blocks.1.hook_resid_pre": oracle.activations(ids, "residual:1"),
    }.items():
        rows = store.sql("FROM activations WHERE site = ? ORDER BY position", [site])
        np.testing.assert_allclose(store.vectors(rows), expected, atol=1e-4)
    store.probe_labels("animal", sites="head:1.*", controls="none")
    probe = store.sql("FROM directions WHERE site = 'head:1.1'")
    values = store.trace(probe["signal"].item(), "unit:2@head:1.1", text=" the cat")
    z = oracle.activations(values["token"].to_list(), "head:1.1")[:, 24:].numpy()
    np.testing.assert_allclose(
        values[:, -2], z @ store.vectors(probe)[0] + probe["bias"][0], atol=1e-3
    )
    np.testing.assert_allclose(values[:, -1], z[:, 2], atol=1e-4)
    assert store.behaviour(ablate=probe["signal"].item(), randoms=0)["change"][-1] != 0
    assert store.behaviour(erase="label:animal@head:1.1", randoms=0)["change"][-1] != 0
    store.top(sites="head:1.1", k=1)
    assert len(store.sql("FROM unit_statistics WHERE signal LIKE 'unit:%@head:1.1'")) == 24
    assert store.trace("neuron:1.*", text=" the").width == 3 + 64
    assert store.trace("neuron:0-1.3-4", text=" the").width == 3 + 4


def test_python_reads_a_string_as_the_shell_does(make):
    store = make(task_rows(30))
    assert store.capture(depths="2").equals(store.capture(depths=2))
    assert len(store.probe_labels("animal", depths="1-2", controls="none")) == 2
    assert len(store.behaviour(add="neuron:1.3", norms="-2,2", randoms=0)) == 4


def test_a_task_of_which_nothing_can_be_scored_names_the_answer_at_fault(make):
    rows = pl.DataFrame({"prompt": [" the ca", " a ca"], "answer": " one", "foil": "t"})
    with pytest.raises(residb.UserError, match=r"No prompt can be scored.*at fault is 't'"):
        make(rows, counterfactual=None)


def test_steps_have_a_limit(make):
    store = make(task_rows(8))
    for command in (store.patch, store.circuit, store.interchange):
        with pytest.raises(residb.UserError, match="--steps must be at most"):
            command(steps=10**7)
