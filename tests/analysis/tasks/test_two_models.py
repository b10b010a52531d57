"""Two models, and means, against plain hooks on Hugging Face's own models."""

import copy
import shutil
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import residb
from ingest.model import placement
from store.errors import UserError
from tests.conftest import TASK, WORDS, make_texts, plain_model, save_model, snapshot, task_rows

pytestmark = pytest.mark.xdist_group("two_models")
ROWS = task_rows(40)


def saved(model, like, folder):
    shutil.copytree(like, folder)
    model.save_pretrained(folder)
    return str(folder)


def jolted(model, seed, scale=0.03, only=""):
    other, generator = copy.deepcopy(model), torch.Generator().manual_seed(seed)
    for name, weight in other.named_parameters():
        if only in name:
            weight += scale * torch.randn(weight.shape, generator=generator)
    return other


class Pair:
    """Two Llamas that differ in every weight, and a store with a task and a text."""

    def __init__(self, root, name):
        self.name, self.ours = name, plain_model(name)
        self.theirs = jolted(self.ours, 0)
        self.theirs.model.norm.weight *= 1.3
        self.other = saved(self.theirs, name, root / "other")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.store = residb.open(root / "store")
        self.store.ingest(ROWS, **TASK, corpus="task", model=name)
        self.texts = [text[:60] for text in make_texts(24)]
        self.store.ingest(pl.DataFrame({"text": self.texts}), corpus="text", model=name)

    def ids(self, text):
        return torch.tensor([self.tokenizer.encode(text)])

    def run(self, model, text, module=None, put=None, columns=slice(None)):
        """Give the log-probabilities and a module's output, or for o_proj its input."""
        seen = []

        def swap(x):
            seen.append(x.clone())
            if put is not None:
                x = x.clone()
                x[..., columns] = put[..., columns]
            return x

        found = model.get_submodule(module or "model.norm")
        if "o_proj" in str(module):
            hook = found.register_forward_pre_hook(lambda _, inputs: swap(inputs[0]))
        else:
            hook = found.register_forward_hook(lambda _, __, output: swap(output))
        with hook:
            return model(self.ids(text)).logits[0].log_softmax(-1), seen[0]

    def margins(self, model, source=None, module=None, columns=slice(None), foils=1):
        margins = []
        for prompt, answer, foil in ROWS["prompt", "answer", "foil"].rows():
            put = source and self.run(source, prompt, module)[1]
            last = self.run(model, prompt, module, put, columns)[0][-1]
            margins.append((last[self.ids(answer)] - foils * last[self.ids(foil)]).item())
        return np.array(margins)

    def residuals(self, model, texts, depth):
        return [self.run(model, text, f"model.layers.{depth - 1}")[1][0] for text in texts]

    def kl(self, other):
        pairs = ((self.run(self.ours, t)[0], self.run(other, t)[0]) for t in self.texts)
        return torch.cat([(p.exp() * (p - q[:, : p.shape[1]])).sum(1) for p, q in pairs]).numpy()


@pytest.fixture(scope="module")
def pair(tmp_path_factory, tiny):
    return Pair(tmp_path_factory.mktemp("pair"), tiny["llama"])


def values_of(store, name):
    query = "FROM signals WHERE versus_model = ? AND corpus = 'text' ORDER BY sequence, position"
    return store.sql(query, [name])["value"].to_numpy()


def test_kl_is_that_of_plain_models_as_folders_adapters_and_objects(pair, tmp_path):
    import peft

    settings = peft.LoraConfig(target_modules=["down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(plain_model(pair.name), settings).requires_grad_(False)
    adapted.save_pretrained(adapter := str(tmp_path / "adapter"))
    wider = copy.deepcopy(pair.theirs)
    wider.resize_token_embeddings(wider.config.vocab_size + 7, mean_resizing=False)
    unlike = save_model(tmp_path / "unlike", "gpt2")
    for name, model in (
        (pair.other, pair.theirs),
        (adapter, adapted.base_model.model),
        (saved(wider, pair.name, tmp_path / "wider"), wider.requires_grad_(False)),
    ):
        pair.store.trace("kl", corpus="text", versus_model=name)
        assert values_of(pair.store, name) == pytest.approx(pair.kl(model), abs=1e-4)
    assert len(values_of(pair.store, pair.other))  # a later model has not replaced it
    typed = pair.store.trace("kl", text=pair.texts[0], model=pair.name, versus_model=pair.theirs)
    assert typed["kl"].to_numpy() == pytest.approx(pair.kl(pair.theirs)[: len(typed)], abs=1e-4)

    ours = pair.run(pair.ours, pair.texts[0])[0]
    theirs = plain_model(unlike)(pair.ids(pair.texts[0])).logits[0].log_softmax(-1)
    seen = pair.store.look(pair.texts[0], model=pair.name, versus_model=unlike)
    expected = (ours.exp() * (ours - theirs)).sum(1).numpy()
    assert seen.tokens()["kl"].to_numpy() == pytest.approx(expected, abs=1e-4)
    rows = seen.next(3)
    assert {*rows["token"]} >= {*theirs[-1, : pair.tokenizer.vocab_size].topk(3).indices.tolist()}
    assert rows["versus_prob"].to_numpy() == pytest.approx(
        theirs[-1, rows["token"]].exp(), abs=1e-5
    )
    assert "differ in shape" in seen.page()
    assert pair.store.diff(unlike, corpus="text")["random_kl"].to_list() == [None]


@pytest.mark.parametrize("direction", ["corrupt", "restore"])
def test_patching_from_another_model_equals_plain_hooks(pair, direction):
    run, source = (pair.ours, pair.theirs)[:: 1 if direction == "corrupt" else -1]
    logprobs = partial(pair.margins, foils=0)
    intact = logprobs(run)
    gap = (logprobs(source) - intact).mean()
    how = {"corpus": "task", "metric": "logprob", "direction": direction, "over": "mlp:1,head:2.1"}
    rows = pair.store.patch(**how, versus_model=pair.other).sort("component")
    expected = [
        (logprobs(run, source, "model.layers.2.self_attn.o_proj", slice(24, 48)) - intact).mean(),
        (logprobs(run, source, "model.layers.1.mlp") - intact).mean(),
    ]
    assert rows["effect"].to_list() == pytest.approx(expected, abs=1e-4)
    pair.store.patch(**how)
    pair.store.patch(**how, versus_model=pair.other, method="integrated", steps=2)
    stored = pair.store.sql("FROM patch_effects WHERE direction = ?", [direction])
    assert len(stored.filter(method="exact")) == 4
    versus = stored.drop_nulls("versus_model")
    assert versus["gap"].to_list() == pytest.approx([gap] * 4, abs=1e-4)
    estimates = versus.filter(method="integrated").sort("component")["effect"]
    assert estimates.to_list() == pytest.approx(expected, abs=0.5 * np.abs(expected).max())


def test_behaviour_circuit_and_look_read_the_other_models_own_metric(pair):
    store, how = pair.store, {"corpus": "task", "versus_model": pair.other}
    theirs, edit = pair.margins(pair.theirs), {"ablate": "mlp:1", "to": "counterfactual"}
    patched = pair.margins(pair.ours, pair.theirs, "model.layers.1.mlp")
    store.behaviour(corpus="task", **edit, randoms=0)
    store.behaviour(**how, **edit, randoms=2, metric="margin,kl")
    rows = store.sql("FROM behaviour_summary WHERE metric = 'margin' AND control = 'none'")
    assert len(rows) == 5
    margins = rows.drop_nulls("versus_model").sort("condition")["margin"].to_list()
    assert margins == pytest.approx([patched.mean(), theirs.mean()], abs=1e-4)

    store.circuit(**how, sizes=[3], randoms=1, check=10, steps=1)
    ends = store.sql("SELECT DISTINCT document, counterfactual FROM circuit_margins")
    assert ends["counterfactual"].to_numpy() == pytest.approx(theirs[ends["document"]], abs=1e-4)

    prompt, answer, foil = ROWS["prompt", "answer", "foil"].row(0)
    seen = store.look(
        prompt, answer=answer, foil=foil, model=pair.name, versus_model=pair.other, ablate="mlp:1"
    )
    assert seen.scores()["margin"][1:].to_list() == pytest.approx([patched[0], theirs[0]], abs=1e-4)
    alone = store.look(prompt, model=pair.other)
    assert seen.lens()["versus_prob"].to_list() == pytest.approx(
        alone.lens()["prob"].to_list(), abs=1e-5
    )


def vectors_of(store, name):
    return np.array(
        store.sql("SELECT vector FROM means WHERE name = ? ORDER BY depth", [name])[
            "vector"
        ].to_list()
    )


def test_means_equal_plain_hooks(pair):
    store, close = pair.store, {"abs": 1e-4}

    def lasts(model, column):
        return torch.stack([x[-1] for x in pair.residuals(model, ROWS[column], 2)]).mean(0).numpy()

    of_text = torch.cat([x[1:] for x in pair.residuals(pair.ours, pair.texts, 2)]).mean(0).numpy()
    store.mean("all", of="residual:1-2", corpus="text")
    assert vectors_of(store, "all")[1] == pytest.approx(of_text, **close)
    how, ours = {"of": "residual:2", "at": "last", "corpus": "task"}, lasts(pair.ours, "prompt")
    text_lasts = (
        torch.stack([x[-1] for x in pair.residuals(pair.ours, pair.texts, 2)]).mean(0).numpy()
    )
    for less, expected in (
        ({"less": "counterfactual"}, ours - lasts(pair.ours, "other")),
        ({"less": "text"}, ours - text_lasts),
        (
            {"less": "counterfactual", "versus_model": pair.theirs},
            ours - lasts(pair.theirs, "prompt"),
        ),
    ):
        store.mean("contrast", **how, **less)
        assert vectors_of(store, "contrast")[0] == pytest.approx(expected, **close)

    def mean_at(module):
        return torch.stack(
            [pair.run(pair.ours, text, module)[1][0, -1] for text in ROWS["prompt"]]
        ).mean(0)

    output = pair.ours.model.layers[1].self_attn.o_proj.weight[:, 24:]
    function = output @ mean_at("model.layers.1.self_attn.o_proj")[24:] + mean_at(
        "model.layers.0.mlp"
    )
    store.mean("function", **how | {"of": "head:1.1,mlp:0"})
    assert vectors_of(store, "function")[0] == pytest.approx(function.numpy(), **close)
    text = pair.texts[0]
    seen = store.look(text, model=pair.name, add="vector:function@2", norms="own")
    expected = pair.residuals(pair.ours, [text], 2)[0] + function
    assert seen.activations("residual:2").numpy() == pytest.approx(expected.numpy(), **close)

    ablated = store.look(text, model=pair.name, ablate="mlp:0", to="mean:task", at="last")
    assert ablated.activations("mlp:0")[-1].numpy() == pytest.approx(
        mean_at("model.layers.0.mlp").numpy(), **close
    )
    rows = store.behaviour(corpus="task", ablate="residual:2", at="last", to="mean:text", randoms=0)
    put = store.behaviour(
        corpus="task",
        randoms=0,
        edits=[residb.edit("residual:2", lambda x: 0 * x + torch.tensor(text_lasts), at="last")],
    )
    assert rows["margin"][-1] == pytest.approx(put["margin"][-1], **close)
    assert rows["condition"][-1] == "ablate residual:2 to mean:text at last"


def test_no_prompt_is_scored_by_a_mean_that_it_is_part_of(pair):
    store, how = pair.store, {"corpus": "task", "at": "last"}
    store.mean("own", of="residual:2", less="counterfactual", **how)
    store.behaviour(add="vector:own@2", norms=3, randoms=0, **how)
    folds = store.sql(
        "FROM stored.mean_folds JOIN means USING (run) WHERE name = 'own' ORDER BY document"
    )["fold"].to_numpy()
    x, other = (
        torch.stack([x[-1] for x in pair.residuals(pair.ours, ROWS[c], 2)])
        for c in ("prompt", "other")
    )
    prompt, answer, foil = ROWS["prompt", "answer", "foil"].row(0)
    edit = residb.add((x - other)[folds != folds[0]].mean(0), "residual:2", norm=3, at="last")
    expected = store.look(prompt, answer=answer, foil=foil, model=pair.name, edits=[edit]).scores()
    scored = store.sql(
        "FROM behaviour_scores WHERE condition LIKE 'add vector:own%' ORDER BY document"
    )
    assert (len(scored), scored["margin"][0]) == (
        40,
        pytest.approx(expected["margin"][1], abs=1e-4),
    )

    half = "SELECT document FROM documents WHERE document < 20"
    store.mean("half", of="residual:2", sql=half, **how)
    assert store.behaviour(add="vector:half@2", norms="own", randoms=0, **how)["n"][-1] <= 20
    store.mean("less", of="residual:2", corpus="text", less="task")
    with pytest.raises(UserError, match="trained on all"):
        store.behaviour(add="vector:less@2", norms=1, **how)
    store.patch(corpus="task", over="mlps", metric="prob")
    chosen = "SELECT component FROM patch_effects WHERE metric = 'prob' ORDER BY effect LIMIT 1"
    store.mean("chosen", of=chosen, sql=half, corpus="task")
    assert (
        store.behaviour(add="vector:chosen@2", norms=1, randoms=2, **how)["change_low"][-1] is None
    )


def test_a_name_means_the_latest_mean_or_array(pair):
    def value():
        return pair.store.trace("vector:name@1", text=" a", model=pair.name)[0, -1]

    values = []
    for _ in range(2):
        pair.store.put("name", np.ones(48))
        values.append(value())
        for corpus in ("text", "task"):
            pair.store.mean("name", of="residual:1", corpus=corpus)
            values.append(value())
    assert (len({*values}), values[:3]) == (3, values[3:])


def test_diff_equals_plain_models(pair):
    store, size = pair.store, pair.tokenizer.vocab_size
    before = copy.deepcopy(pair.ours.state_dict())
    rows = store.diff(pair.theirs, model=pair.ours, corpus="text", randoms=1)
    assert all(weight.equal(before[name]) for name, weight in pair.ours.state_dict().items())
    assert rows["kl"][0] == pytest.approx(pair.kl(pair.theirs).mean(), abs=1e-5)
    assert rows["random_kl"][0] == pytest.approx(rows["kl"][0], rel=0.7)

    def view(name, order):
        return store.sql(f"FROM {name} WHERE run = ? ORDER BY {order}", [rows["run"][0]])

    shifts = torch.cat(
        [pair.run(pair.theirs, t)[0] - pair.run(pair.ours, t)[0] for t in pair.texts]
    )[:, :size]
    tokens = view("token_shifts", "token")
    assert tokens["shift"].to_numpy() == pytest.approx(shifts.mean(0).numpy(), abs=1e-4)
    risen = (shifts >= shifts.topk(100).values[:, -1:]) & (shifts > 0)
    assert tokens["top_share"].to_numpy() == pytest.approx(risen.float().mean(0).numpy(), abs=0.01)
    x, y = (
        torch.cat([r[1:] for r in pair.residuals(m, pair.texts, 2)])
        for m in (pair.ours, pair.theirs)
    )
    assert view("means", "depth")["vector"][2].to_numpy() == pytest.approx(
        (y - x).mean(0).numpy(), abs=1e-4
    )
    distance = ((y - x).norm(dim=1) / x.norm(dim=1)).mean().item()
    assert view("diff_depths", "depth")["distance"][2] == pytest.approx(distance, abs=1e-4)

    def of_head(model):
        attention = model.model.layers[1].self_attn
        read = [part.weight[24:] for part in (attention.q_proj, attention.k_proj, attention.v_proj)]
        return torch.cat([*read, attention.o_proj.weight[:, 24:].T])

    moved = (of_head(pair.theirs) - of_head(pair.ours)).norm() / of_head(pair.ours).norm()
    assert view("diff_weights", "1").filter(component="head:1.1")["change"].item() == pytest.approx(
        moved.item()
    )


def test_a_model_against_itself_gives_zero(pair):
    how = {"corpus": "task", "versus_model": pair.name}
    assert pair.store.diff(**how, randoms=0)["kl"].to_list() == [0]
    assert not pair.store.patch(**how)["effect"].abs().max()
    assert not pair.store.sql(
        "SELECT max(abs(shift)) FROM token_shifts WHERE corpus = 'task'"
    ).item()


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny):
    """The MLP of block 1, trained to say "cat"."""
    model, root = plain_model(tiny["neox"]), tmp_path_factory.mktemp("tuned")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["neox"])
    ids = torch.tensor([tokenizer.encode(text)[:25] for text in make_texts(16, seed=5)])
    optimiser = torch.optim.SGD(model.gpt_neox.layers[1].mlp.requires_grad_().parameters(), 0.02)
    for _ in range(10):
        optimiser.zero_grad()
        (-model(ids).logits.log_softmax(-1)[..., tokenizer.encode(" cat")].mean()).backward()
        optimiser.step()
    return saved(model, tiny["neox"], root / "tuned")


def test_a_fine_tuned_mlp_is_found_and_its_topic_is_named(store, tuned, tiny):
    store.diff(tuned, tokens=3000, randoms=3)
    depths = store.sql("FROM diff_depths ORDER BY depth")
    assert depths["distance"][:2].to_list() == depths["kl"][:2].to_list() == [0, 0]
    assert depths["distance"][2] > 0.01
    assert store.sql("SELECT component FROM diff_weights WHERE change > 0").item() == "mlp:1"
    assert store.sql("SELECT text FROM token_shifts WHERE rank = 1").item() == " cat"
    assert store.sql("SELECT DISTINCT verdict FROM findings").item() == "shown"
    assert (
        store.examples(feature="kl")["value"][0]
        == store.sql("SELECT max(value) FROM signals WHERE position > 0").item()
    )
    store.ingest(task_rows(), **TASK, corpus="task", model=tiny["neox"])
    rows = store.patch(versus_model=tuned, metric="logprob", over="heads,mlps")
    effects = dict(rows["component", "share"].rows())
    assert effects["mlp:1"] == pytest.approx(1, abs=1e-4)
    assert [effects[name] for name in ("head:0.0", "mlp:0", "head:1.1")] == [0, 0, 0]


@pytest.mark.parametrize("count", [5, pytest.param(40, marks=pytest.mark.long)])
def test_random_changes_seldom_give_a_finding(store, tiny, count, tmp_path):
    for seed in range(count):
        other = jolted(plain_model(tiny["neox"]), seed, only="layers.1.mlp")
        store.diff(
            saved(other, tiny["neox"], tmp_path / str(seed)), tokens=1500, seed=seed, randoms=4
        )
    shown = store.sql(
        """SELECT count(DISTINCT run) FILTER (verdict = 'shown') AS shown,
        count(DISTINCT run) AS runs FROM findings WHERE verdict <> 'too few'"""
    )
    assert shown["runs"][0] == count
    assert shown["shown"][0] <= max(1, 0.1 * count)


def test_bad_input_is_refused_before_any_pass(pair, tmp_path, monkeypatch):
    store, unlike = pair.store, save_model(tmp_path / "unlike", "neox")
    respelled = save_model(tmp_path / "respelled", "llama", WORDS[::-1][:9])
    monkeypatch.setattr("ingest.model.network.load", lambda *_: pytest.fail("a model was loaded"))
    before = snapshot(store.folder.path)
    for command, options, cause in (
        (store.diff, {"versus_model": respelled}, "same tokens"),
        (store.patch, {"versus_model": unlike}, "differ in shape"),
        (store.circuit, {"versus_model": unlike}, "differ in shape"),
        (
            store.behaviour,
            {"versus_model": unlike, "ablate": "residual:1", "to": "counterfactual"},
            "shape",
        ),
        (store.patch, {"versus_model": pair.other, "noise": "last"}, "Give one"),
        (store.mean, {"name": "m", "of": "residual:1", "versus_model": pair.other}, "--less"),
        (store.behaviour, {"add": "unit:1@1", "norms": "own"}, "no length of its own"),
    ):
        with pytest.raises(UserError, match=cause):
            command(corpus="task", **options)
    with pytest.raises(UserError, match="--versus-model"):
        store.trace("kl", corpus="text")
    monkeypatch.setattr(placement, "host_memory", lambda: 600_000)
    with pytest.raises(UserError, match=r"and .*other take"):
        store.diff(pair.other, corpus="text", seed=9)
    assert snapshot(store.folder.path) == before
