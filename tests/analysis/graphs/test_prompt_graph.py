"""One prompt's graph equals plain autograd's, is pruned by its rule, and names what works."""

import json

import numpy as np
import polars as pl
import pytest
import torch

import residb
from analysis.graphs import attribution
from analysis.graphs.pruning import Graph
from ingest.model.engine import gradients
from tests.analysis.graphs.conftest import WIDTH, imported, rough_model, weights_for
from tests.analysis.graphs.oracle import Linear
from tests.conftest import save_model

PROMPT = " the cat sat on"
TARGET = ["target", "target_position"]


def assert_equal_graphs(seen, oracle, sae=None, target=None):
    """Compare all the edges into the outputs and into some of the units."""
    edges, nodes = seen.graph(sae, prune=False), seen.graph_nodes(sae, prune=False)
    by_target = edges.partition_by(TARGET, as_dict=True)
    units = nodes.filter(pl.col("kind").is_in(["neuron", "latent"]))
    firing = sum(int(x.count_nonzero()) for x in oracle.values.values())
    assert len(units) == pytest.approx(firing, abs=2)  # in float32, a GELU may round to 0
    asked = pl.concat([nodes.filter(kind="output")[:3], units.sample(12, seed=0)])
    for name, position, activation in asked["component", "position", "activation"].rows():
        node = oracle.node(name, position) if ":" in name else target
        expected = oracle.edges_into(node, position)
        ours = {(s, p): w for s, p, *_, w in by_target[name, position].rows()}
        assert ours.keys() <= expected.keys()
        np.testing.assert_allclose(
            [ours.get(key, 0) for key in expected], [*expected.values()], 1e-3, 2e-4
        )
        assert activation == pytest.approx(node.item(), abs=2e-4)
    sums = edges.group_by(TARGET).agg(pl.sum("weight"))
    sums = sums.join(nodes, left_on=TARGET, right_on=["component", "position"])
    assert len(sums) == len(units) + len(nodes.filter(kind="output"))
    np.testing.assert_allclose(sums["weight"], sums["activation"], 1e-3, 2e-4)


@pytest.mark.parametrize("family", ["neox", "gpt2", "llama", "gemma2"])
def test_a_graph_of_neurons_equals_plain_autograds(tmp_path, family, monkeypatch, on_each_device):
    monkeypatch.setattr(gradients, "VALUES_ON_HOST", 100 * 20 * 4 * WIDTH)
    model = rough_model(tmp_path / "model", family)
    seen = residb.open(tmp_path / "store").look(PROMPT, model=model)
    assert_equal_graphs(seen, oracle := Linear(model, seen.prompt.tokens))
    outputs = seen.graph_nodes(prune=False).filter(kind="output")
    likeliest = oracle.probabilities.topk(10)
    count = int((likeliest.values.cumsum(0) - likeliest.values < 0.95).sum())
    assert outputs["component"].to_list() == [
        f"logit:{n}" for n in likeliest.indices[:count].tolist()
    ]
    np.testing.assert_allclose(outputs["influence"], likeliest.values[:count], 1e-3)


def test_a_graph_of_transcoders_and_an_sae_equals_plain_autograds(cases, tmp_path):
    store, model, names = cases
    sae = imported(store, tmp_path / "sae", 1, model, "hook_resid_pre", None)
    dictionaries = {block: (name, weights_for(block), "mlp") for block, name in names.items()}
    dictionaries[1] = sae, weights_for(1) | {"W_skip": torch.zeros(WIDTH, WIDTH)}, "residual"
    seen = store.look(PROMPT, model=model, answer=" one", foil=" two")
    oracle, ((answer,),), ((foil,),) = (
        Linear(model, seen.prompt.tokens, dictionaries),
        *seen.prompt.task.rows["answers", "foils"].row(0),
    )
    margin = oracle.logits[answer] - oracle.logits[foil]
    assert_equal_graphs(seen, oracle, [sae, *names.values()], margin)


def test_a_transcoder_may_read_a_norm_before_its_gain(tmp_path, shard):
    store, model = residb.open(tmp_path / "store"), rough_model(tmp_path / "model", "gemma2")
    store.ingest(shard, model=model, length=32, corpus="text")
    name = imported(store, tmp_path / "sae", 1, model, "ln2.hook_normalized")
    seen = store.look(PROMPT, model=model)
    oracle = Linear(model, seen.prompt.tokens, {1: (name, weights_for(1), "unscaled")})
    assert_equal_graphs(seen, oracle, name)


def test_pruning_as_worked_by_hand():
    """The output's row of Â is a: 0.6, b: 0.3, c: 0.05, error: 0.05. Then a has token: 0.5 and
    b: 0.5, b has token: 0.99 and error: 0.01, and c has error: 1."""
    names = ["token", "error", "b", "c", "a", "output"]
    kinds = ["embedding", "error", "neuron", "neuron", "neuron", "output"]
    nodes = pl.DataFrame({"component": names, "kind": kinds, "position": 0})
    weights = [[99, -1, 0, 0, 0, 0], [0, 7, 0, 0, 0, 0], [2, 0, -2, 0, 0, 0], [0, 1, 6, -1, 12, 0]]
    graph = Graph(nodes, np.arange(2, 6), np.array(weights, np.float32), np.ones(1))
    # b has 0.3 + 0.6 × 0.5, the token 0.6 × 0.5 + 0.6 × 0.99, and the error 0.05 + 0.05 + 0.006.
    np.testing.assert_allclose(graph.influence, [0.894, 0.106, 0.6, 0.05, 0.6, 0], 1e-6)

    def edges(*shares):
        return {row[0] + ">" + row[2] for row in graph.pruned(*shares).edge_rows().rows()}

    # Of 2.25, the token, a and b hold 0.93. Their edges hold 2/3, 2/3, and three times 1/3.
    assert edges() == {"token>b", "token>a", "b>a", "a>output", "b>output"}
    assert graph.pruned().from_tokens == pytest.approx(0.894)
    # With every node, the edge from the error to b has 0.006 of 2.25, and is the one to go.
    assert edges(1, 0.98) == edges() | {"error>c", "c>output", "error>output"}
    # The two largest edges are not joined, so a lacks an input, b an output, and nothing is left.
    assert edges(0.8, 0.5) == set()


def test_the_units_with_the_largest_attributions_get_edges_and_are_checked(cases):
    store, model, _ = cases
    seen = store.look(PROMPT, model=model)
    whole, through = seen.graph(prune=False), Linear(model, seen.prompt.tokens, is_cut=False)
    every = seen.graph_nodes(prune=False)
    outputs = every.filter(kind="output")["component", "influence"].rows()
    strengths, effects = {}, {}
    for name, probability in outputs:
        for key, weight in through.edges_into(through.node(name, 3), 3).items():
            if key[0].startswith("neuron"):
                strengths[key] = strengths.get(key, 0) + probability * abs(weight)
                effects[key] = effects.get(key, 0) + probability * weight
    strongest = sorted(strengths, key=strengths.get)[-60:]
    nodes = seen.graph_nodes(k=60).filter(kind="neuron")
    keys = nodes["component", "position"].rows()
    assert 10 < len(keys) < 60
    assert {*keys} <= {*strongest}
    np.testing.assert_allclose(nodes["attribution"], [effects[key] for key in keys], 1e-3, 1e-5)
    shared = seen.graph(k=60).join(whole, ["source", "source_position", *TARGET], "left")
    np.testing.assert_allclose(shared["weight"], shared["weight_right"], 1e-3, 1e-4)
    check, checked = seen.graph_check(k=60).to_dicts()[0], nodes.drop_nulls("exact")
    assert check["covered"] == pytest.approx(
        sum(map(strengths.get, strongest)) / sum(strengths.values()), 1e-3
    )
    assert check["correlation"] == pytest.approx(
        np.corrcoef(checked["estimate"], checked["exact"])[0, 1]
    )
    name, position, exact = checked["component", "position", "exact"].row(0)
    logits = [name for name, _ in outputs]
    before = seen.tokens(*logits)[-1, logits].to_numpy()[0]
    after = store.look(PROMPT, model=model, ablate=name, at=position).tokens(*logits)
    change = after[-1, logits].to_numpy()[0] - before
    assert exact == pytest.approx(change @ [p for _, p in outputs], abs=1e-4)
    np.testing.assert_allclose(before, every.filter(kind="output")["activation"], 1e-4)


def test_an_ablated_node_leaves_the_graph(cases):
    store, model, names = cases
    saes, answer = [*names.values()], {"answer": " one", "foil": " two", "model": model}
    for sae in (None, saes):
        nodes = store.look(PROMPT, **answer).graph_nodes(sae)
        name, position = nodes.filter(pl.col("kind").is_in(["neuron", "latent"])).row(0)[:2]
        seen = store.look(PROMPT, **answer, ablate=name, at=position)
        edges = seen.graph(sae, prune=False)
        assert edges.filter(source=name, source_position=position).is_empty()
        margin = seen.scores()["margin"][1]
        assert edges.filter(target="margin")["weight"].sum() == pytest.approx(margin, abs=1e-3)
    edges = store.look(PROMPT, **answer, ablate="mlp:1").graph(prune=False)
    assert {name[:8] for name in edges["source"]} == {"embeddin", "bias", "neuron:0", "neuron:2"}
    edges = store.look(PROMPT, **answer, ablate=f"error:{saes[0]}").graph(saes, prune=False)
    assert edges.filter(source=f"error:{saes[0]}")["weight"].abs().sum() < 1e-3


def test_an_added_bos_token_is_a_source_at_minus_one(chat_model, tmp_path):
    edges = residb.open(tmp_path).look(PROMPT, model=chat_model, bos=True).graph(prune=False)
    assert edges.filter(source="embedding")["source_position"].unique().to_list() == [
        -1,
        0,
        1,
        2,
        3,
    ]
    # This model has no biases, so nothing may be left over for them.
    assert edges.filter(source="bias")["weight"].abs().max() < 1e-4 * edges["weight"].abs().max()


def test_the_shell_prints_it_and_writes_it_for_neuronpedia(cases, cli, tmp_path):
    store, model, names = cases
    saes = ",".join(names.values())
    line = ["look", PROMPT, "--store", store.folder.path, "--model", model, "--show", "graph"]
    status, printed, _ = cli(*line, "--sae", saes)
    assert status == 0
    assert "starts at tokens" in " ".join(printed.split())
    assert cli(*line, "--sae", saes, "--out", tmp_path / "graph.json")[0] == 0
    graph = json.loads((tmp_path / "graph.json").read_text())
    assert graph.keys() == {"metadata", "qParams", "nodes", "links"}
    assert all(isinstance(graph["metadata"][key], str) for key in ("slug", "scan", "prompt"))
    assert "".join(graph["metadata"]["prompt_tokens"]) == PROMPT
    types = dict.fromkeys(("node_id", "feature_type", "jsNodeId", "clerp"), str)
    types |= {"feature": int | None, "layer": int | str, "ctx_idx": int}
    assert all(
        isinstance(node[key], kind) for node in graph["nodes"] for key, kind in types.items()
    )
    ids = {node["node_id"] for node in graph["nodes"]}
    assert len(ids) == len(graph["nodes"])
    assert {link[end] for link in graph["links"] for end in ("source", "target")} == ids
    expected = store.look(PROMPT, model=model).graph(saes)["weight"].sort()
    np.testing.assert_allclose(sorted(link["weight"] for link in graph["links"]), expected, 1e-5)


def test_a_graph_that_cannot_be_had_is_refused(cases, tiny, tmp_path, monkeypatch):
    store, model, names = cases
    twin = imported(store, tmp_path / "sae", 0, model, "hook_mlp_out", None)
    monkeypatch.setattr(attribution, "MOST_UNITS", 20)
    for options, asked, cause in (
        ({}, {"sae": [names[0], twin]}, "both stand for blocks.0.hook_mlp_out"),
        ({"model": tiny["gpt2"]}, {"sae": names[0]}, "of another model"),
        ({"model": save_model(tmp_path / "opt", "opt")}, {}, "off the fast path"),
        ({}, {"prune": False}, "More than 20 units"),
        ({}, {"prune": False, "sae": [*names.values()]}, "More than 20 units"),
        ({}, {"k": 10**5}, "--k"),
        ({"answer": " one two"}, {}, "one next token"),
        ({"metric": "accuracy"}, {}, "--metric margin"),
    ):
        with pytest.raises(residb.UserError, match=cause):
            store.look(PROMPT, **{"model": model} | options).graph(**asked)


def test_relevance_reaches_an_mlp_whose_output_is_normalised(tmp_path):
    """Without biases, what an MLP adds is the sum of what its neurons do."""
    seen = residb.open(tmp_path / "store").look(PROMPT, model=rough_model(tmp_path / "m", "gemma2"))
    mlps, neurons = (seen.parts(kind, method="relevance")["effect"] for kind in ("mlps", "neurons"))
    assert mlps.abs().min() > 1e-3
    np.testing.assert_allclose(mlps, neurons.to_numpy().reshape(3, -1).sum(1), 1e-2, 1e-4)


def test_the_shell_gives_the_whole_graph_or_the_pruned_one(cli, tiny, tmp_path):
    line = ["look", " the cat", "--show", "graph", "--model", tiny["neox"], "--store", tmp_path]
    seen = residb.open(tmp_path).look(" the cat", model=tiny["neox"])
    for flags in ([], ["--no-prune"]):
        status, printed, _ = cli(*line, *flags, "--format", "csv")
        assert (status, printed.count("\n") - 1) == (0, len(seen.graph(prune=not flags)))
