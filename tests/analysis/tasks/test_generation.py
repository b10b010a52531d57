"""Generated texts against an uncached loop with hooks, their judges, and the choice of steering."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import residb
from ingest.model.engine import generation
from ingest.model.engine.sampling import Sampler, Sampling
from ingest.text.vocabulary import Vocabulary, detokenizer
from tests.analysis.tasks.oracle import Oracle
from tests.analysis.tasks.test_grid import UNIT
from tests.conftest import WORDS, save_model, task_rows
from tests.ingest.model.test_model import load

TEXT = {"answer": None, "foil": None, "counterfactual": None}
NEW = 7


def mixed_prompts():
    prompts = [
        " cat",
        " we sat on a big red cat by the dog",
        " the cat ran",
        " one cat and two of it",
    ]
    return pl.DataFrame({"prompt": prompts, "animal": "cat"})


def with_end_tokens(folder, count):
    """So many tokens end a text, so that some lines leave their batch early."""
    path = Path(folder, "generation_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token_id": [*range(count)]}))
    return folder


def greedy(oracle, size, prompt, hooks, stops):
    tokens = []
    while len(tokens) < NEW:
        if (token := int(oracle.logprobs(prompt + tokens, hooks)[-1, :size].argmax())) < stops:
            break
        tokens.append(token)
    return tokens


def texts_of(store, where="true"):
    key = "document, condition, control, draw, sample"
    return store.sql(f"FROM generations WHERE {where} ORDER BY {key}")


@pytest.mark.usefixtures("on_each_device")
@pytest.mark.parametrize(("family", "bos"), [("gpt2", True), ("gemma2", False), ("phi", False)])
def test_greedy_texts_are_those_of_an_uncached_loop_with_hooks(make, tmp_path, family, bos):
    folder = with_end_tokens(save_model(tmp_path / "model", family), stops := 30)
    store, oracle = make(mixed_prompts(), folder, **TEXT, spans="animal"), Oracle(folder, bos)
    vocabulary, cat = Vocabulary(folder), Vocabulary(folder).token(" cat")

    def adding(first, stop=99):
        def add(x):
            positions = torch.arange(len(x))[:, None] - int(bos)
            return x + 5 * UNIT * ((positions >= first) & (positions < stop))

        return [("residual:1", add)]

    def zeroing(name):
        return name, lambda x: x * ~oracle.mask(name, x.shape[1])

    listed = {
        "heads": (
            residb.ablate("head:0.1,head:2.0", to="zero"),
            lambda _: [zeroing("head:0.1"), zeroing("head:2.0")],
        ),
        "reply": (residb.add(UNIT, "residual:1", norm=5, at="reply"), lambda p: adding(len(p) - 1)),
        "span": (
            residb.add(UNIT, "residual:1", norm=5, at="animal"),
            lambda p: adding(p.index(cat), p.index(cat) + 1),
        ),
        "mixing": (
            residb.edit("mlp:0", lambda x: x.cumsum(0), whole=True),
            lambda _: [("mlp:0", lambda x: x.cumsum(0))],
        ),
    }
    for name, (edit, _) in listed.items():
        store.generate(edits=edit, name=name, new_tokens=NEW, randoms=1, bos=bos)
    rows, prompts = (
        texts_of(store, "control = 'none'"),
        store.sql("FROM sequences ORDER BY document")["tokens"],
    )
    for row in rows.to_dicts():
        prompt = prompts[row["document"]].to_list()
        hooks = listed[row["condition"]][1](prompt) if row["condition"] in listed else []
        tokens = greedy(oracle, vocabulary.size, prompt, hooks, stops)
        assert row["text"] == detokenizer(vocabulary.table())(tokens), row
        assert (row["tokens"], row["ended"]) == (len(tokens), len(tokens) < NEW)
        if tokens:
            logprobs = oracle.logprobs(prompt + tokens)[-len(tokens) - 1 : -1]
            assert row["logprob"] == pytest.approx(
                logprobs[range(len(tokens)), tokens].mean().item(), abs=1e-3
            )
    assert (len(rows), rows["ended"].n_unique()) == (20, 2)


def test_a_knockout_and_an_edge_give_the_same_texts_with_and_without_the_cache(make, tmp_path):
    folder = save_model(tmp_path / "model", "mistral")
    store = make(mixed_prompts()[1:], folder, **TEXT, spans="animal")
    edits = [
        residb.knockout("head:1.*", "animal", at="reply"),
        residb.ablate("mlp:0->head:1.1,head:2.2.k", to="zero", at="reply"),
    ]
    uncached = residb.edit("mlp:0", lambda x: x, whole=True)
    for name, own in (("cached", edits), ("uncached", [*edits, uncached])):
        store.generate(edits=own, name=name, new_tokens=NEW, randoms=0)
    cached, uncached, intact = (
        texts_of(store, f"condition = '{name}'")["text"]
        for name in ("cached", "uncached", "intact")
    )
    assert cached.to_list() == uncached.to_list() != intact.to_list()


def test_no_sample_depends_on_the_batch_and_conditions_are_paired(make, monkeypatch):
    settings = {"samples": 3, "temperature": 1.0, "new_tokens": NEW, "randoms": 1}
    settings["edits"] = residb.add(UNIT, "residual:1", norm=[0, 4])
    (store := make(mixed_prompts(), **TEXT)).generate(**settings)
    together = texts_of(store)
    monkeypatch.setattr(generation, "MOST_LINES", 1)
    (store := make(mixed_prompts()[2:3], **TEXT)).generate(**settings)
    assert texts_of(store)["text"].to_list() == together.filter(document=2)["text"].to_list()
    intact = together.filter(condition="intact")["text"]
    assert intact.n_unique() == 12
    assert together.filter(norm=0, control="none")["text"].to_list() == intact.to_list()


def test_samples_follow_the_tempered_distribution(tiny):
    logits, model = torch.tensor([1.0, 0, -1, 2]), load(tiny["neox"])
    sampler = Sampler(
        model, Sampling(2, np.arange(3), temperature=0.7), [[5]] * 4000, np.arange(4000)
    )
    padded = torch.nn.functional.pad(logits, (0, model.checkpoint.vocabulary - 4)).expand(4000, -1)
    first, second = (sampler.choose(padded, np.arange(4000), step) for step in (0, 1))
    expected = (logits[:3] / 0.7).softmax(0)
    assert_allclose(
        (3 * first + second).bincount() / 4000, expected.outer(expected).ravel(), atol=0.02
    )


def test_a_conversation_goes_on_where_the_assistant_writes(make, tmp_path):
    folder = save_model(tmp_path / "model", "llama")
    Path(folder, "chat_template.jinja").write_text(
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|endoftext|>{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    asked = {"role": "user", "content": "we sat"}
    rows = pl.DataFrame({"prompt": [[asked], [asked, {"role": "assistant", "content": "by the"}]]})
    store = make(rows, folder, **TEXT, chat_template=True)
    store.generate(new_tokens=3, versus_prompt="one two")
    opened = "[user]we sat<|endoftext|>[assistant]"
    assert texts_of(store, "condition = 'intact'")["prompt"].to_list() == [
        opened,
        f"{opened}by the",
    ]
    with_instruction = texts_of(store, "condition = 'asked: one two'")["text"][0]
    store = make(pl.DataFrame({"prompt": ["one two\nwe sat"]}), folder, **TEXT, chat_template=True)
    store.generate(new_tokens=3)
    assert texts_of(store)["text"].item() == with_instruction


@pytest.fixture
def classifier(tmp_path):
    """It reads at most 8 tokens."""
    letters = [*"abcdefghijklmnopqrstuvwxyz"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS[3:], *letters]
    tokenizer = transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)})
    sizes = {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16, "max_position_embeddings": 8}
    config = transformers.DistilBertConfig(
        vocab_size=len(pieces), **sizes, initializer_range=0.5, id2label={0: "SAD", 1: "GLAD"}
    )
    torch.manual_seed(0)
    model = transformers.DistilBertForSequenceClassification(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "judge")
    return tmp_path / "judge", model, tokenizer


def test_a_judge_scores_the_texts_in_pieces_that_it_can_read(make, classifier, tiny):
    (folder, model, tokenizer), store = classifier, make(task_rows(12), corpus="task")
    with pytest.raises(residb.UserError, match="GLAD"):
        store.generate(judge=f"{folder}:happy")
    assert store.runs()["kind"].to_list() == ["ingest"]
    settings = {"ablate": "mlp:0", "new_tokens": 60, "temperature": 1.0, "randoms": 2}
    table = store.generate(judge=f"{folder}:glad", **settings).filter(metric="score")
    rows, counts = texts_of(store), []
    for text, score in rows["text", "score"].drop_nulls().rows():
        pieces = torch.tensor(tokenizer(text, add_special_tokens=False)["input_ids"]).split(6)
        scores = [model(torch.tensor([[2, *p, 3]])).logits.softmax(1)[0, 1].item() for p in pieces]
        assert score == pytest.approx(np.average(scores, weights=[*map(len, pieces)]), abs=1e-4)
        counts.append(len(pieces))
    assert max(counts) > 1
    intact, edited = (
        rows.filter(control="none", condition=name)["score"] for name in table["condition"][:2]
    )
    assert table["change"][1] == pytest.approx((edited - intact).mean())
    store.generate(judge=lambda texts: [*map(len, texts)], **settings)
    assert (texts_of(store)["score"] == rows["text"].str.len_chars()).all()
    assert store.runs()["kind"].to_list().count("generation") == 1
    store.ingest(rows["text", "condition"], corpus="written", model=tiny["neox"], length=64)
    assert store.trace("loss", corpus="written")["positions"].item() > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ablate": "mlp:0", "to": "counterfactual"}, "New tokens have no counterfactual"),
        (
            {"edits": residb.edit("mlp:0", lambda x, other: other)},
            "New tokens have no counterfactual",
        ),
        ({"new_tokens": 125}, "leaves no room for 125 more. Lower --new-tokens to 11"),
        ({"samples": 2}, "give a --temperature"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(make, options, cause):
    store = make(task_rows(4))
    with pytest.raises(residb.UserError, match=cause):
        store.generate(**options)
    assert store.runs()["kind"].to_list() == ["ingest"]


def test_steering_takes_the_largest_change_within_the_budget_and_reports_on_other_prompts(
    make, tiny, shard, caplog
):
    part = pl.when(pl.col("team") < 10).then(pl.lit("train")).otherwise(pl.lit("test"))
    rows = task_rows(45).with_columns(answer=pl.lit(" one"), foil=pl.lit(" two"), part=part)
    (store := make(rows, corpus="task")).ingest(
        shard, model=tiny["neox"], max_documents=8, length=64
    )
    weights = Oracle(tiny["neox"]).model.get_output_embeddings().weight
    one, two = map(Vocabulary(tiny["neox"]).token, (" one", " two"))
    store.put("toward", weights[two] - weights[one])
    settings = {"neutral": "words", "split_column": "part", "neutral_tokens": 64}
    table = store.steering("vector:toward", **settings, versus_prompt="one one")
    chosen, sweep = table.row(0, named=True), store.sql("FROM steering_sweep")
    best = sweep.filter(pl.col("kl") <= 0.1).sort("change").row(-1, named=True)
    assert (len(sweep), sweep["change"].max() > best["change"]) == (32, True)
    assert (chosen["depth"], chosen["norm"], chosen["n"], best["n"]) == (
        best["depth"],
        best["norm"],
        15,
        30,
    )
    assert (chosen["norm"] < 0, chosen["stands_out"], chosen["wrong_way"]) == (True, True, 0)
    assert table["control"].to_list() == ["none", "random", "prompt"]
    edit = {"add": chosen["signal"], "norms": chosen["norm"], "randoms": 0}
    held_out = "FROM documents WHERE (fields ->> 'part') = 'test'"
    assert store.behaviour(corpus="task", sql=held_out, **edit)["change"][2] == pytest.approx(
        chosen["change"], abs=1e-4
    )
    assert store.behaviour(corpus="words", metric="kl", **edit)["value"].item() == pytest.approx(
        chosen["kl"], rel=0.3
    )
    nothing = store.steering("vector:toward", **settings, max_kl=0).row(0, named=True)
    assert (nothing["norm"], nothing["change"], nothing["stands_out"]) == (None, None, False)
    assert "No depth and norm keeps within" in caplog.text
