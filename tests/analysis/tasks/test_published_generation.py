"""Texts end, are sampled and are judged as transformers does it."""

import json
from pathlib import Path

import numpy as np
import peft
import polars as pl
import pytest
import torch
import transformers

import residb
from analysis.generation.writing import Continuations
from ingest.model.classifier import Classifier
from ingest.model.engine.sampling import Sampler, Sampling
from ingest.text.vocabulary import Vocabulary
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.analysis.tasks.test_generation import TEXT, greedy, texts_of
from tests.conftest import plain_model, save_model, task_rows
from tests.ingest.model.test_model import load

TEXTS = [" the cat", " we sat on a big red dog", " one two", " it", " to a dog"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def update(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


@pytest.mark.parametrize("source", ["tokenizer", "adapter"])
def test_a_corrected_end_token_gives_new_texts(make, tmp_path, source, caplog):
    folder = base = Path(save_model(tmp_path / "model", "llama"))
    if source == "adapter":
        adapted = peft.get_peft_model(plain_model(base), peft.LoraConfig(target_modules=["v_proj"]))
        adapted.save_pretrained(folder := tmp_path / "adapter")
    (store := make(task_rows(1), folder)).generate(
        new_tokens=6, ablate="mlp:0", to="zero", randoms=0
    )
    (row,), size = prompts_of(store), Vocabulary(str(base)).size
    ids = greedy(Oracle(base), size, row["prompt"], [], stops=1)
    if source == "adapter":
        update(folder / "generation_config.json", eos_token_id=ids[3])
    else:
        spelled = Vocabulary(str(base)).tokenizer.id_to_token(ids[3])
        update(folder / "tokenizer_config.json", eos_token=spelled)
    store.generate(new_tokens=6)
    assert texts_of(store)["tokens", "ended"].rows() == [(ids.index(ids[3]), True)]
    assert "another end token" in caplog.text


@pytest.mark.parametrize("is_task", [False, True])
def test_prompts_are_the_templates_own(make, tmp_path, monkeypatch, is_task):
    """Its turns end in a mark that merges with a full stop, and their words follow a space."""
    folder = save_model(tmp_path / "model", "llama", ["the", "cat", "sat.!", "one", "two"])
    Path(folder, "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}!{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    asked, read, continued = ["the cat sat.", "cat sat\n"], {}, Continuations._continued

    def noting(self, rows, column, *others):
        read[column] = rows.sort("document")[column].to_list()
        return continued(self, rows, column, *others)

    monkeypatch.setattr(Continuations, "_continued", noting)
    rows = pl.DataFrame({"prompt": asked, "answer": " one", "foil": " two"})
    flags = {"counterfactual": None} if is_task else TEXT
    make(rows, folder, **flags, chat_template=True).generate(new_tokens=1, versus_prompt="one two")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for column, line in (("prompt", ""), ("instructed", "one two\n")):
        turns = [[{"role": "user", "content": line + text}] for text in asked]
        expected = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        assert read[column] == expected


def test_top_p_keeps_the_tokens_that_transformers_keeps(tiny):
    model = load(tiny["neox"])
    logits = torch.randn(1, size := model.checkpoint.vocabulary, generator=torch.manual_seed(0)) * 3
    sampling = Sampling(1, np.arange(size), temperature=1.5, top_p=0.6)
    sampler = Sampler(model, sampling, [np.array([1])] * 3000, np.arange(3000))
    counts = sampler.choose(logits.expand(3000, -1), np.arange(3000), 0).bincount(minlength=size)
    expected = transformers.TopPLogitsWarper(0.6)(None, logits / 1.5).softmax(1)[0]
    assert (counts > 0).equal(expected > 0)
    np.testing.assert_allclose(counts / 3000, expected, atol=0.03)


def test_a_models_own_sampling_is_named_and_not_applied(make, tmp_path, caplog):
    folder = Path(save_model(tmp_path / "model", "llama"))
    (store := make(task_rows(2), folder)).generate(new_tokens=3, temperature=0.7, top_p=0.8)
    assert "comes with" not in caplog.text
    own = {"do_sample": True, "temperature": 0.7, "top_p": 0.8, "top_k": 20}
    update(folder / "generation_config.json", **own, repetition_penalty=1.1)
    store.generate(new_tokens=3, temperature=0.7, top_p=0.8)
    assert "comes with repetition_penalty 1.1, top_k 20, which" in caplog.text


def judge(tiny, folder, family="llama", side="right", **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny[family], padding_side=side)
    if settings.get("pad_token_id") is not None:
        tokenizer.pad_token = tokenizer.eos_token
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(tiny[family], **{"pad_token_id": None} | settings).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model, tokenizer


def piped(model, tokenizer, label, **settings):
    pipeline = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device="cpu"
    )
    results = pipeline(TEXTS, top_k=None, **settings)
    return [next(own["score"] for own in row if own["label"] == label) for row in results]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pad_token_id": 7},
        {"pad_token_id": 0, "side": "left", "family": "gpt2"},
        {"problem_type": "regression"},
        {"problem_type": "multi_label_classification"},
    ],
)
def test_a_judge_equals_the_pipeline(tiny, tmp_path, settings):
    expected = piped(*judge(tiny, tmp_path, **settings), "LABEL_1")
    found = Classifier.named(f"{tmp_path}:label_1").scores(TEXTS, None)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_reward_model_gives_its_raw_score(tiny, tmp_path):
    expected = piped(*judge(tiny, tmp_path, num_labels=1), "LABEL_0", function_to_apply="none")
    found = Classifier.named(str(tmp_path)).scores(TEXTS, None)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("is_on_classifier", [False, True])
def test_a_judge_keeps_its_adapter(tiny, tmp_path, is_on_classifier):
    model, tokenizer = judge(tiny, tmp_path / "whole", num_labels=3)
    if is_on_classifier:
        model = type(model).from_pretrained(tmp_path / "whole")
    config = peft.LoraConfig(
        task_type="SEQ_CLS", target_modules=["v_proj"], init_lora_weights=False
    )
    (adapted := peft.get_peft_model(model, config).eval()).save_pretrained(tmp_path / "lora")
    found = Classifier.named(f"{tmp_path / 'lora'}:LABEL_2").scores(TEXTS, None)
    np.testing.assert_allclose(found, piped(adapted, tokenizer, "LABEL_2"), atol=1e-5)


@pytest.mark.parametrize("lacking", ["tokenizer", "weights"])
def test_a_broken_judge_is_refused_before_anything_is_written(make, tiny, tmp_path, lacking):
    judge(tiny, folder := tmp_path / "judge", "gpt2")
    if lacking == "tokenizer":
        for path in folder.glob("tokenizer*"):
            path.unlink()
    else:
        (folder / "model.safetensors").write_bytes(
            Path(tiny["gpt2"], "model.safetensors").read_bytes()
        )
    with pytest.raises(residb.UserError, match=f"The judge .*{lacking}"):
        (store := make(task_rows(2))).generate(judge=f"{folder}:LABEL_0")
    assert store.runs()["kind"].to_list() == ["ingest"]
