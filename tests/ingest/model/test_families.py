"""A tiny random model of each family, against plain Hugging Face with hooks."""

import shutil

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers
from torch.testing import assert_close

import residb
from analysis.directions.pair_codes.grid import grid_residuals
from analysis.usage.tuned_lens import new_lens
from ingest.model import loading
from ingest.model.engine.batches import everywhere
from ingest.model.engine.edits import add
from ingest.model.engine.generation import generate
from ingest.model.engine.passages import Passages
from ingest.model.engine.sampling import Sampling
from ingest.text.vocabulary import Vocabulary
from tests.conftest import make_texts, plain_model, predict, save_model, write_jsonl
from tests.ingest.model.test_model import EVERYWHERE, TOKENS, VECTOR, last_positions, load, sweep

FAST = ["neox", "gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3"]
FAST += ["ministral", "mistral3", "olmo2", "olmo3", "phi3", "gptj"]
WIRINGS = ["neox", "gpt2", "llama", "gemma2", "olmo2"]
"""One family for each way of wiring a block. Slow oracles leave the rest to `make test-long`."""
WIRINGS_FIRST = WIRINGS + [
    pytest.param(family, marks=pytest.mark.long) for family in FAST if family not in WIRINGS
]
OTHERS = ["opt", "opt-350m", "bloom", "mpt", "mamba", "phi", "falcon", "granite", "cohere"]
OTHERS += ["ministral3"]
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def probed(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("families")
    store = residb.open(folder / "store")
    store.ingest(
        write_jsonl(folder / "a.jsonl", make_texts(40)), model=tiny["neox"], cut="head", length=16
    )
    store.probe(top=1, depths=0)
    return store


def blocks_of(plain):
    return next(m for m in plain.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == 3)


def hooked(plain, tokens, block, change=lambda x: x):
    """The input of a block, and the log-probabilities if it is changed."""
    seen = []

    def hook(_, inputs):
        seen.append(inputs[0])
        return change(inputs[0]), *inputs[1:]

    with blocks_of(plain)[block].register_forward_pre_hook(hook):
        logprobs = plain(tokens).logits.log_softmax(-1)
    return seen[0], logprobs


@pytest.mark.parametrize("family", FAST + OTHERS)
def test_a_family_gives_hugging_faces_numbers(probed, tmp_path, family):
    folder = save_model(tmp_path / "model", family)
    plain, model = plain_model(folder), load(folder)
    assert model.stepper.usable == (family in FAST)
    final, (hidden, logprobs) = model.final_site, hooked(plain, TOKENS, 1)

    store = residb.open(shutil.copytree(probed.folder.path, tmp_path / "store"))
    store.probe(top=1, depths=1, model=folder, storage="float32")
    row = store.sql(
        "FROM activations JOIN sequences USING (sequence) WHERE depth = 1 ORDER BY row LIMIT 1"
    )
    expected = hooked(plain, torch.tensor(row["tokens"].to_list()), 1)[0][:, row["position"][0]]
    assert_close(torch.tensor(store.vectors(row)), expected, **CLOSE)

    traced = store.trace("loss", text=" the cat sat on a big red dog", model=folder)
    ids = traced["token"].to_torch()
    assert_close(
        traced["loss"][:-1].to_torch(),
        -hooked(plain, ids[None], 0)[1][0, range(7), ids[1:]],
        **CLOSE,
    )

    by_token, by_position = model.first_residuals(9)
    assert_close(
        by_token[TOKENS] + (0 if by_position is None else by_position),
        hooked(plain, TOKENS, 0)[0],
        **CLOSE,
    )

    edit, at_end = add("blocks.1.hook_resid_pre", VECTOR), (torch.arange(9) == 8)[:, None]
    for places in (last_positions(TOKENS), EVERYWHERE):
        (found,) = sweep(model, TOKENS, [[edit]], [final], places)
        assert_close(
            model.log_probs(found[final]),
            hooked(plain, TOKENS, 1, lambda x: x + VECTOR * at_end)[1][places],
            **CLOSE,
        )

    def swap(_module, _inputs, output):
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    with blocks_of(plain)[2].register_forward_hook(swap):
        assert_close(new_lens(model)(hidden, 1), plain(TOKENS).logits, **CLOSE)

    prompts = [TOKENS[0, :7].tolist(), TOKENS[0, 2:4].tolist()]
    sampling = Sampling(5, np.arange(logprobs.shape[-1]))
    for line, written in generate(model, Passages.of(prompts), [[]], sampling):
        text = torch.tensor([prompts[line.passage] + written.tokens])
        assert hooked(plain, text, 0)[1][0, -6:-1].argmax(1).tolist() == written.tokens
    seconds = torch.cat([TOKENS[:1, :2], TOKENS[:1, 8:]], dim=1).numpy()
    ((*_, x),) = grid_residuals(model, TOKENS[:1, :7].numpy(), TOKENS[:1, 7].numpy(), seconds, [1])
    assert_close(x[0, 0, 2], hidden[0, 8], **CLOSE)


@pytest.mark.parametrize(
    ("family", "last"),
    [
        ("opt", "fc2"),
        ("opt-350m", "fc2"),
        ("granite", "mlp.down_proj"),
        ("gemma2", "mlp.down_proj"),
    ],
)
def test_neurons_are_read_and_edited_in_any_layout(tmp_path, family, last):
    plain, model, seen = plain_model(folder := save_model(tmp_path, family)), load(folder), []
    site, shift = "blocks.1.mlp.hook_post", torch.linspace(-1, 1, 64)
    blocks_of(plain)[1].get_submodule(last).register_forward_pre_hook(
        lambda _, x: seen.append(x[0]) or x[0] + shift
    )
    expected = plain(TOKENS).logits.log_softmax(-1)[EVERYWHERE]
    assert_close(model.read(TOKENS, [site], EVERYWHERE)[site], seen[0].reshape(27, 64), **CLOSE)
    (found,) = sweep(
        model, TOKENS, [[add(site, shift, everywhere)]], [model.final_site], EVERYWHERE
    )
    assert_close(model.log_probs(found[model.final_site]), expected, **CLOSE)


@pytest.mark.parametrize(("family", "sites"), [("opt", 5), ("phi", 5)])
def test_recovery_reads_the_sites_that_an_mlp_has(store, tmp_path, family, sites):
    sizes = {"top": 1, "positives": 50, "tokens": 300, "depth": 2}
    store.usage.recovery(**sizes, model=save_model(tmp_path / "model", family))
    assert store.sql("FROM recovery")["read_site"].n_unique() == sites


def test_a_model_that_looks_ahead_is_refused(tmp_path):
    with pytest.raises(residb.UserError, match="looks ahead"):
        load(save_model(tmp_path, "bert"))


def test_a_stepper_that_disagrees_with_the_model_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("ingest.model.stepper.rotate", lambda x, *_: x)
    model = load(folder := save_model(tmp_path, "llama"))
    assert not model.stepper.usable
    assert_close(
        predict(model, TOKENS), plain_model(folder)(TOKENS).logits[:, -1].log_softmax(-1), **CLOSE
    )
    loading.unload()


@pytest.mark.parametrize("family", ["neox", "qwen3", "opt"])
def test_bfloat16_halves_the_blocks_and_gives_the_numbers_of_autocast(tiny, tmp_path, family):
    def size(model):
        return sum(weight.nbytes for weight in model.bridge.blocks.parameters())

    whole, site = load(folder := save_model(tmp_path, family)), "blocks.2.hook_resid_pre"
    half, whole.reduced = load(folder, dtype="bfloat16"), True
    assert size(half) < 0.53 * size(whole)
    assert_close(*(model.read(TOKENS, [site], EVERYWHERE) for model in (half, whole)))


def test_a_sentencepiece_token_is_named_by_its_own_bytes(tmp_path):
    pieces = ["t", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "s", "▁s", "o", "to", "▁to"]
    merges = [("t", "o"), ("▁", "s"), ("▁", "to")]
    tokenizer = Tokenizer(
        models.BPE({p: i for i, p in enumerate(pieces)}, merges, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vocabulary = Vocabulary(str(tmp_path))
    assert vocabulary.encode(["s"]) == [[pieces.index("▁s")]]
    store = residb.open(tmp_path / "store")
    tokenizer.save(f"{(model := save_model(tmp_path / 'model', 'llama'))}/tokenizer.json")
    store.ingest(write_jsonl(tmp_path / "a.jsonl", ["to s"]), model=model)
    named = {"s": "s", "t": "t", " s": "▁s", "\n": "<0x0A>", " to": "▁to", "to": "to"}
    for text, piece in named.items():
        in_sql = store.sql("SELECT token_id(?)", [text]).item()
        assert vocabulary.token(text) == in_sql == pieces.index(piece)
    with pytest.raises(residb.UserError, match="not one token"):
        vocabulary.token("tos")
