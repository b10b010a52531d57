"""Edges, paths, knockouts and relevance, against plain hooks and against their theorems."""

import re

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import residb
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_behaviour import margins
from tests.conftest import plain_model, save_model, task_rows
from tests.ingest.model.test_families import WIRINGS_FIRST, blocks_of

pytestmark = pytest.mark.usefixtures("on_each_device")

CLOSE = {"atol": 1e-3, "rtol": 1e-3}
PROJECTING = r"\.(query_key_value|c_attn|qkv_proj|{}_proj)$"
PATCHED = {"to": "counterfactual", "randoms": 0}


class Paths(Oracle):
    """Runs in which single projections of one head read other inputs."""

    def __init__(self, folder):
        super().__init__(folder)
        self.blocks = blocks_of(self.model)

    def recorded(self, ids, edits, name):
        seen = []
        self.logprobs(ids, [*edits, (name, lambda x: seen.append(x) or x)])
        return seen[0]

    def residual_after_patch(self, row, sender, depth, frozen):
        """The residual at a depth if the sender is patched and the `frozen` parts stay intact."""
        intact = {name: self.activations(row["prompt"], name) for name in frozen}
        edits = [(name, lambda _, x=x: x) for name, x in intact.items()]
        edits += self.patching(sender, row["counterfactual"])([])
        return self.recorded(row["prompt"], edits, f"residual:{depth}")

    def margin_with_input(self, row, block, head, end, residual):
        """The margin if one head makes its query, key or value from another residual."""
        modules, config = (
            dict(self.blocks[block].named_modules()),
            self.model.config.get_text_config(),
        )
        norm = modules.get("input_layernorm") or modules.get("ln_1") or torch.nn.Identity()
        layer = next(m for name, m in modules.items() if re.search(PROJECTING.format(end), name))
        other, index = layer(norm(residual))[None], "qkv".index(end)
        columns, width = torch.arange(other.shape[-1]), config.hidden_size // self.heads
        if "attention.query_key_value" in modules:
            chosen = columns // width % 3 == index
        elif "attn.c_attn" in modules or "self_attn.qkv_proj" in modules:
            keys = getattr(config, "num_key_value_heads", self.heads)
            starts = torch.tensor([self.heads, self.heads + keys]) * width
            chosen = torch.bucketize(columns, starts, right=True) == index
        else:
            chosen = columns >= 0
        # All the heads get it, and then only this head's output is kept.
        name = f"head:{block}.{head}"
        with layer.register_forward_hook(lambda _, __, x: torch.where(chosen, other, x)):
            outputs = self.recorded(row["prompt"], [], name)
        mask = self.mask(name, outputs.shape[1])
        return self.margin(row, lambda _: [(name, lambda x: torch.where(mask, outputs, x))])

    def margin_with_barred_keys(self, row, block, head, key):
        """The margin if one head's last position may not attend to one key."""
        attention = next(
            m
            for n, m in self.blocks[block].named_children()
            if n in ("attn", "attention", "self_attn")
        )

        def bar(_, arguments, keywords):
            mask = keywords["attention_mask"].expand(-1, self.heads, -1, -1).clone()
            mask[0, head, -1, key] = -torch.inf
            return arguments, keywords | {"attention_mask": mask}

        with attention.register_forward_pre_hook(bar, with_kwargs=True):
            return self.margin(row)


@pytest.mark.parametrize("family", WIRINGS_FIRST)
def test_paths_and_knockouts_are_what_hooks_give(make, tmp_path, family):
    folder = save_model(tmp_path / "model", family)
    store, oracle = make(task_rows(2), folder, spans="animal"), Paths(folder)
    rows = prompts_of(store)
    intact = np.array([oracle.margin(row) for row in rows])
    attention = ["head:1.0"]  # an edit at a head's name gets all the heads of its block
    for end, through in (("q", None), ("k", "mlps"), ("v", None)):
        frozen = attention + ([] if through else ["mlp:0", "mlp:1"])
        inputs = [oracle.residual_after_patch(row, "head:0.1", 2, frozen) for row in rows]
        expected = [
            oracle.margin_with_input(r, 2, 1, end, x) for r, x in zip(rows, inputs, strict=True)
        ]
        found = store.patch(over="head:0.1", into=f"head:2.1.{end}", through=through)["effect"]
        assert_allclose(found, np.mean(expected - intact), **CLOSE, err_msg=end)
    others = [oracle.activations(row["counterfactual"], "residual:2") for row in rows]
    by_key = [oracle.margin_with_input(r, 2, 1, "k", x) for r, x in zip(rows, others, strict=True)]
    barred = [oracle.margin_with_barred_keys(row, 1, 1, -3) for row in rows]
    sender = [oracle.margin(r, oracle.patching("head:0.1", r["counterfactual"])) for r in rows]
    every_edge = ["head:0.1->head:1-2.*", "head:0.1->mlp:*", "head:0.1->logits"]
    for name, (edit, by_hooks) in {
        "edge": (residb.ablate("head:0.1->head:2.1.v", to="counterfactual"), expected),
        "key": (residb.ablate("head:2.1.k", to="counterfactual"), by_key),
        "barred": (residb.knockout("head:1.1", "animal", at="last"), barred),
        "all edges": (residb.ablate(every_edge, to="counterfactual"), sender),
    }.items():
        store.behaviour(edits=edit, name=name, randoms=0)
        assert_allclose(margins(store, name), by_hooks, **CLOSE, err_msg=name)


@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_keeping_the_top_parts_is_the_circuits_row(make, level):
    rows = (
        task_rows(40)
        .with_row_index()
        .with_columns(
            part=pl.when(pl.col("index") < 25).then(pl.lit("train")).otherwise(pl.lit("test"))
        )
    )
    store = make(rows)
    found = store.circuit(level=level, sizes=7, steps=1, randoms=0, split_column="part")
    top, held_out = "FROM circuit_parts WHERE rank <= 7", "FROM documents WHERE document >= 25"
    intact, other, kept = store.behaviour(keep=top, sql=held_out, **PATCHED)["margin"]
    assert found["faithfulness"].item() == pytest.approx(
        (kept - other) / (intact - other), abs=1e-3
    )


def test_barring_a_key_that_no_edited_position_sees_changes_nothing(make):
    store = make(task_rows(6), spans="animal")
    store.behaviour(knockout="head:*.*", keys="last", at="animal", randoms=2)
    assert (
        store.sql("SELECT max(abs(change)) FROM behaviour_scores WHERE edit NOTNULL").item() < 1e-5
    )
    rows = store.behaviour(knockout="head:*.*", keys="animal", at="last", randoms=2)
    assert rows["change"][2:].abs().min() > 1e-4
    assert rows["change"][2] != rows["change"][3]


def test_a_sweep_runs_in_the_ablated_model(make, tiny):
    store, oracle = make(task_rows(3)), Oracle(tiny["neox"])
    found = store.patch(over="head:1.1", ablate="head:0.0", to="zero")["effect"].item()
    zeroed, changes = [("head:0.0", lambda x: x * ~oracle.mask("head:0.0", 48))], []
    for row in prompts_of(store):
        seen = []
        oracle.logprobs(
            row["counterfactual"], [*zeroed, ("head:1.1", lambda x, s=seen: s.append(x) or x)]
        )
        patched = [
            *zeroed,
            ("head:1.1", lambda x, s=seen: torch.where(oracle.mask("head:1.1", 48), s[0], x)),
        ]
        changes.append(
            oracle.margin(row, lambda _, e=patched: e) - oracle.margin(row, lambda _: zeroed)
        )
    assert found == pytest.approx(np.mean(changes), abs=3e-4)


def test_relevance_sums_to_the_margin_in_a_model_without_biases_or_attention(make, tmp_path):
    model = plain_model(folder := save_model(tmp_path / "model", "llama"))
    for block in blocks_of(model):
        block.self_attn.o_proj.weight.zero_()
    vocabulary = transformers.AutoTokenizer.from_pretrained(folder)
    model.get_input_embeddings().weight[vocabulary.encode(" we")[-1]] = 0
    model.save_pretrained(folder)
    # The counterfactual's last embedding is 0, so patching removes all that the margin rests on.
    rows = task_rows(5).with_columns(
        prompt=pl.col("prompt") + " by", other=pl.col("prompt") + " we"
    )
    store = make(rows.with_columns(answer=pl.lit(" one"), foil=pl.lit(" two")), folder)
    margin = store.behaviour()["margin"][0]
    assert_allclose(
        store.patch(over="residual", method="relevance", check=0)["effect"], -margin, atol=1e-3
    )
    plain = store.patch(over="residual:0", method="attribution", check=0)["effect"].item()
    assert abs(plain + margin) > 0.1


def test_mibs_areas_are_trapezoids_under_the_two_rankings(tasked):
    found = tasked.sql("FROM circuit_scores WHERE corpus = 'roles'").row(0, named=True)
    runs = tasked.sql(
        "SELECT spec ->> 'ranking', run FROM runs WHERE kind = 'circuit' AND corpus = 'roles'"
    )
    for ranking, run in runs.rows():
        curve = tasked.sql(
            "FROM circuit_faithfulness WHERE control = 'none' ORDER BY size", run=run
        )
        heights = (
            curve["faithfulness"] if ranking == "signed" else (1 - curve["faithfulness"]).abs()
        )
        area = np.trapezoid(heights, curve["size"] / curve["size"].max())
        assert found["cpr" if ranking == "signed" else "cmd"] == pytest.approx(area)


def test_a_graph_of_nodes_can_be_printed_and_has_no_key_for_edges(tasked, tmp_path):
    for name in ("graph.png", "graph.svg"):
        tasked.chart("circuit_graph", corpus="roles", out=tmp_path / name)
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert "estimated effect of" not in (tmp_path / "graph.svg").read_text()


def test_a_circuits_graph_has_widths_and_is_exported_as_dot(tasked, tmp_path):
    model = tasked.sql("SELECT min(model) FROM circuit_parts").item()
    for name in ("graph.svg", "graph.dot"):
        tasked.chart("circuit_graph", corpus="animals", model=model, out=tmp_path / name)
    drawn = (tmp_path / "graph.svg").read_text()
    assert "NaN" not in drawn
    assert len(set(re.findall(r'stroke-width="([\d.]+)"', drawn))) > 3
    assert "estimated" in drawn.lower()
    assert re.search(r"->\s+\S*logits", (tmp_path / "graph.dot").read_text())


def test_a_query_is_drawn_as_a_heat_map(tasked):
    query = "FROM head_statistics WHERE corpus = 'roles'"
    chart = tasked.chart(sql=query, x="head", y="depth", color="entropy", mark="heatmap")
    assert '"rect"' in chart.to_json()


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("neox", {"ablate": "mlp:2->mlp:1"}, "does not run forwards"),
        ("neox", {"ablate": "head:1.0->mlp:1"}, "beside their blocks' heads"),
        ("neox", {"knockout": "head:0.0", "keys": "all"}, "nothing left to attend to"),
        ("phi", {"ablate": "mlp:0->logits"}, "fast path"),
        ("phi", {"ablate": "head:0.0.q"}, "fast path"),
    ],
)
def test_an_impossible_edit_is_refused(make, tiny, family, options, cause):
    store = make(task_rows(4), tiny[family])
    with pytest.raises(residb.UserError, match=cause):
        store.behaviour(**options)
    assert store.runs()["kind"].to_list() == ["ingest"]
