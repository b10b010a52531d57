"""Today's models, read as they were trained: BOS, chats, experts and long contexts."""

import json

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import residb
from tests.conftest import make_texts, plain_model, save_model


def losses(model, ids):
    logprobs = plain_model(model)(torch.tensor([ids])).logits[0].log_softmax(-1)
    return -logprobs[range(len(ids) - 1), ids[1:]].numpy()


def test_bos_follows_the_tokenizer_unless_a_flag_says_otherwise(chat_model, tiny, tmp_path, cli):
    store = residb.open(tmp_path)
    for model, bos, added in (
        (chat_model, None, 1),
        (chat_model, False, 0),
        (tiny["llama"], None, 0),
    ):
        rows = store.trace("loss", text=" the cat sat", model=model, bos=bos)
        expected = losses(model, [0] * added + rows["token"].to_list())[added:]
        np.testing.assert_allclose(rows["loss"][:-1], expected, atol=1e-4)
    command = ["trace", "loss", "--text", " a cat", "--model", chat_model, "--store", tmp_path]
    assert cli(*command)[2].count("A BOS token comes first") == 1
    assert cli(*command, "--no-bos")[::2] == (0, "")


def test_a_chat_keeps_its_calls_and_reasoning_and_gets_no_date_and_no_second_bos(
    chat_model, tmp_path
):
    call = {"function": {"name": "f", "arguments": json.dumps({"city": " red"})}}
    turns = [
        {"role": "user", "content": " the cat"},
        {"role": "assistant", "content": None, "reasoning_content": " big", "tool_calls": [call]},
    ]
    (path := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": turns}))
    store = residb.open(tmp_path / "store")
    store.ingest(path, model=chat_model, chat_template=True)
    rows = store.sql("FROM positions ORDER BY position")
    assert "".join(rows["text"]) == "<|endoftext|>2024 the cat big red"
    store.trace("loss")
    found = store.sql("FROM signals ORDER BY position")["value"]
    np.testing.assert_allclose(found, losses(chat_model, rows["token"].to_list()), atol=1e-4)


def test_a_prompt_may_be_a_chat_or_spell_special_tokens(chat_model, tmp_path, caplog):
    store, options = residb.open(tmp_path), {"model": chat_model}
    chat = store.trace("loss", text=" the cat", chat_template=True, **options)
    assert "".join(chat["text"]) == "<|endoftext|>2024 the cat we"
    spelled = "".join(chat["text"])
    assert store.trace("loss", text=spelled, special_tokens=True, **options).equals(chat)
    assert len(store.trace("loss", text=spelled, **options)) > len(chat)
    assert "--special-tokens" in caplog.text


def test_generation_ends_with_the_models_turn(tmp_path):
    model, store = save_model(tmp_path / "model", "llama"), residb.open(tmp_path / "store")
    options = {"feature": "neuron:1.3", "norm": 0, "model": model}
    first = store.steer(" the cat", **options)["before_token"][0]
    assert store.steer(" the cat", generate=5, **options)["continuation"][0]
    (tmp_path / "model/generation_config.json").write_text(json.dumps({"eos_token_id": [7, first]}))
    assert store.steer(" the cat", generate=5, **options)["continuation"].to_list() == ["", ""]
    assert store.steer(" the cat", dry_run=True, **options)["next_run"].item() == "look"


def resaved(folder, model_type, **settings):
    config = transformers.AutoConfig.from_pretrained(save_model(folder, "llama")).to_dict()
    kept = ["vocab_size", "hidden_size", "intermediate_size", "initializer_range", "bos_token_id"]
    kept += ["num_hidden_layers", "num_attention_heads", "num_key_value_heads", "eos_token_id"]
    config = transformers.AutoConfig.for_model(
        model_type, pad_token_id=0, **{key: config[key] for key in kept} | settings
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def test_a_mixture_of_experts_has_no_neurons(store, tmp_path):
    model = resaved(tmp_path / "model", "mixtral", num_local_experts=4)
    with pytest.raises(residb.UserError, match="mixture of experts"):
        store.trace("neuron:1.3", model=model)
    with pytest.raises(residb.UserError, match="mixture of experts"):
        store.top(sites="blocks.0.mlp.hook_pre", model=model)
    assert len(store.trace("unit:3@blocks.1.hook_mlp_out", text=" a cat", model=model)) == 2


def test_with_longrope_each_text_is_read_as_it_would_be_alone(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 12, "long_factor": [9.0] * 12}
    sizes = {"max_position_embeddings": 128, "original_max_position_embeddings": 16}
    model = resaved(tmp_path / "model", "phi3", rope_parameters=rope, **sizes)
    texts = [
        " " + " ".join(t.split()[:n]) for t, n in zip(make_texts(4), (5, 16, 17, 30), strict=True)
    ]
    store = residb.open(tmp_path / "store")
    store.ingest(pl.DataFrame({"text": texts}), model=model)
    store.trace("loss", sql="FROM positions WHERE position < 4")
    for sequence, ids in store.sql("SELECT sequence, tokens FROM sequences").rows():
        found = store.sql("FROM signals WHERE sequence = ? ORDER BY position", [sequence])["value"]
        np.testing.assert_allclose(found, losses(model, ids)[:4], atol=1e-4)
