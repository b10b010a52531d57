"""Tiny models, a synthetic corpus, and one store that holds a whole study of them."""

import gc
import json
import os
import shutil

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import residb
from analysis.experiment.console import main
from ingest.model import device as devices
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import of_log_probs
from store import instances
from tests import stand_in  # noqa: F401  (autograd must know the device before its first use)

WORDS = "the of a to in and is cat dog sat ran on it we big red one two by for".split()  # noqa: SIM905


ORACLE_DEVICES = os.environ.get("RESIDB_DEVICES", "cpu" + ",cuda" * torch.cuda.is_available())
"""The tests that use `on_each_device` run on each. RESIDB_DEVICES=standin rehearses a GPU."""
devices.best_device = lambda: "cpu"
os.fsync = lambda _: None  # no test cuts the power
instances.SETTINGS["threads"] = 1  # on tiny tables, waking a thread costs more than it saves


@pytest.fixture(params=ORACLE_DEVICES.split(","))
def on_each_device(request, monkeypatch):
    monkeypatch.setattr(devices, "best_device", lambda: request.param)


def pytest_collection_finish():
    """Torch and transformers leave millions of objects, which each collection would walk."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send the tests that share a costly fixture to one process, so that it is built once."""
    for item in items:
        used = set(getattr(item, "fixturenames", ()))
        for group in (
            {"study", "arcade", "labelled", "tasked"},
            {"undisturbed"},
            {"twins"},
            {"cases"},
        ):
            if used & group:
                item.add_marker(pytest.mark.xdist_group(min(group)))


def make_texts(count=240, seed=0):
    """A Markov chain over Zipf-distributed words, so that some bigrams are far commoner."""
    rng = np.random.default_rng(seed)
    chain = rng.dirichlet(4 / np.arange(1, len(WORDS) + 1), size=len(WORDS))
    texts = []
    for _ in range(count):
        state, words = 0, []
        for _ in range(rng.integers(30, 90)):
            state = rng.choice(len(WORDS), p=chain[state])
            words.append(WORDS[state])
        texts.append(" " + " ".join(words))
    return texts


def write_jsonl(path, texts):
    rows = ({"text": t, "meta": {"pile_set_name": f"set{i % 2}"}} for i, t in enumerate(texts))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def save_model(folder, architecture, words=WORDS, seed=7):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" " + " ".join(words)], trainer)
    special = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(
        folder
    )
    shape = {
        "vocab_size": tokenizer.get_vocab_size() + 9,  # padding rows, as Pythia has
        "hidden_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "max_position_embeddings": 128,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    gated = shape | {"intermediate_size": 64, "num_key_value_heads": 2}
    grouped = gated | {"num_attention_heads": 4, "head_dim": 16, "sliding_window": 6}
    layers = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    bare = {
        key: shape[key]
        for key in shape
        if key not in ("max_position_embeddings", "num_attention_heads")
    }
    vision = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 8,
        "patch_size": 4,
    }
    hybrid = gated | {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
    hybrid |= {"head_dim": 16, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
    hybrid |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    scaled = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 32.0, "llama_4_scaling_beta": 0.5}
    scaled["original_max_position_embeddings"] = 4
    model_type, settings = {
        "neox": ("gpt_neox", shape | {"intermediate_size": 64}),
        "llama": ("llama", gated),
        "granite": ("granite", gated | {"logits_scaling": 4, "embedding_multiplier": 3}),
        "cohere": ("cohere", gated | {"logit_scale": 0.25}),
        "mistral": ("mistral", grouped),
        "starcoder2": ("starcoder2", grouped | {"head_dim": 12}),
        "cohere2": ("cohere2", grouped | layers | {"head_dim": 12}),
        "ministral": ("ministral", grouped | layers),
        "ministral3": ("ministral3", grouped | {"sliding_window": None, "rope_parameters": scaled}),
        "mistral3": (
            "mistral3",
            {"text_config": grouped, "vision_config": vision | {"head_dim": 8}},
        ),
        "mixtral": ("mixtral", gated | {"num_local_experts": 4}),
        "qwen2": ("qwen2", grouped | layers | {"use_sliding_window": True}),
        "qwen3": ("qwen3", grouped),
        "gemma": ("gemma", gated | {"head_dim": 16}),
        "gemma2": (
            "gemma2",
            grouped | {"final_logit_softcapping": 1.0, "attn_logit_softcapping": 0.5},
        ),
        "gemma3_text": ("gemma3_text", grouped | layers),
        "gemma3": (
            "gemma3",
            {"text_config": grouped | layers, "vision_config": vision, "mm_tokens_per_image": 4},
        ),
        "opt": ("opt", shape | {"ffn_dim": 64, "init_std": 0.2}),
        "opt-350m": (
            "opt",
            shape
            | {
                "ffn_dim": 64,
                "init_std": 0.2,
                "word_embed_proj_dim": 24,
                "do_layer_norm_before": False,
            },
        ),
        "bloom": ("bloom", bare | {"n_head": 2}),
        "mpt": ("mpt", bare | {"n_heads": 2, "max_seq_len": 128}),
        "mamba": ("mamba", bare | {"state_size": 4}),
        "phi": ("phi", gated),
        "phi3": ("phi3", grouped | {"head_dim": 12, "pad_token_id": None}),
        "olmo2": ("olmo2", gated | {"num_attention_heads": 4, "pad_token_id": None}),
        "olmo3": ("olmo3", grouped | layers | {"head_dim": 12, "pad_token_id": None}),
        "gpt_oss": ("gpt_oss", grouped | {"num_local_experts": 2, "num_experts_per_tok": 1}),
        "qwen3_next": ("qwen3_next", hybrid | {"mlp_only_layers": [0, 1, 2]}),
        "qwen3_5": ("qwen3_5_text", hybrid),
        "lfm2": ("lfm2", gated | {"layer_types": ["conv", "full_attention", "conv"]}),
        "gptj": ("gptj", shape | {"rotary_dim": 8}),
    }.get(architecture, (architecture, shape))
    config = transformers.AutoConfig.for_model(model_type, **settings)
    torch.manual_seed(seed)
    factory_for(config).from_config(config).save_pretrained(folder)
    return str(folder)


def factory_for(config):
    if config.model_type == "mistral3":
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def plain_model(name):
    """The oracle: Hugging Face's model, with no residb and no TransformerLens."""
    model = factory_for(transformers.AutoConfig.from_pretrained(name)).from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval().requires_grad_(False)


def snapshot(path):
    return {p: p.stat().st_mtime_ns for p in path.rglob("*") if p.is_file()}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {name: save_model(root / name, name) for name in ("neox", "gpt2", "llama", "phi")}


@pytest.fixture(scope="session")
def shard(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("text") / "words.jsonl", make_texts())


@pytest.fixture(scope="session")
def counted(tmp_path_factory, tiny, shard):
    store = residb.open(tmp_path_factory.mktemp("counted") / "store")
    store.ingest(shard, model=tiny["neox"], length=64)
    store.count()
    return store


@pytest.fixture
def store(counted, tmp_path):
    """A corpus and its counts, to write to."""
    return residb.open(shutil.copytree(counted.folder.path, tmp_path / "store"))


@pytest.fixture(scope="session")
def study(counted, tmp_path_factory):
    """Every kind of run, with overlaps. Tests only read it."""
    path = shutil.copytree(counted.folder.path, tmp_path_factory.mktemp("study") / "store")
    store = residb.open(path)
    store.define("odd", sql="FROM positions WHERE text = ' the' AND position % 2 = 1")
    for top in (6, 20):
        store.advantage(top=top, gamma=0.5)
        store.probe(top=top, depths=[1, 2], storage="float32")
        store.geometry(depth=1, equal_positives=10, neighbours=40)
    store.probe(top=20, depths=[1], negatives="mined", controls="all", storage="float32")
    store.probe(feature=["odd", "bigram:1,2"], depths=[1], storage="float32")
    store.simulate(vectors=200, repeats=2)
    for top in (4, 6):
        store.usage("addition", top=top, windows=10, sweep=True)
    for top in (2, 3):
        store.usage("erasure", top=top, depth=1, positives=100, curve=True)
        store.usage("recovery", top=top, depth=1, positives=100, tokens=800)
        store.usage("loss", top=top, depths=[1, 2], positives=100, tokens=1300)
        store.usage("lens", top=2 * top, depth=1, windows=10, lens_steps=40, lens_tokens=5000)
    saes = store.sae("train", depth=1, latents=64, sparsity=4, tokens=6400, batch=64)
    store.sae("score", top=20, sae=saes["dictionary"])
    signals = ["neuron:1.3", f"latent:{saes['dictionary'][0]}.2", "probe:odd@1"]
    store.top(site="blocks.1.mlp.hook_post", sae=saes["dictionary"], k=5, tokens=4000)
    store.capture(depths=1, sql="FROM positions WHERE text = ' cat'", tokens=1000)
    store.trace("loss", "entropy", *signals)
    store.trace("loss", tokens=500)
    store.explain("loss", *signals)
    for top in (5, 20):
        store.pairs(top=top, depths=[1, 2], references=6, contexts=2)
        store.usage("pairs", top=top, depth=1, references=6, contexts=2, windows=5)
    for tokens in (300, 900):
        store.usage("ablation", *signals, to="zero", tokens=tokens)
    return store


def labelled_rows(count=200, seed=0):
    """Texts whose last word gives `animal`, and whose share of "the" gives `share`."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        words = [*rng.choice(["the", "of", "a", "big", "red"], rng.integers(5, 10))]
        words.append(rng.choice(["cat", "dog", "one", "two", "we"]))
        row = {"words": words, "length": [len(word) for word in words]}
        row |= {
            "animal": int(words[-1] in ("cat", "dog")),
            "share": words.count("the") / len(words),
        }
        row |= {"noise": rng.choice(["x", "y"]), "team": number % 12, "id": f"r{number}"}
        rows.append(row | {"part": "test" if number % 4 == 0 else "train"})
    return pl.DataFrame(rows)


@pytest.fixture(scope="session")
def labelled(tmp_path_factory, tiny):
    """Probes of two classes, many classes and a number. Tests only read it."""
    store = residb.open(tmp_path_factory.mktemp("labelled") / "store")
    store.ingest(labelled_rows(), words_column="words", model=tiny["neox"])
    store.probe_labels("animal", controls="all", seeds=[0, 1], fpr=0.1)
    store.probe_labels("animal", depths=1, sparse=[1, 4])
    store.probe_labels("share", depths=[0, 2], pool="mean")
    store.probe_labels("length", depths=[0, 2], controls="tokens")
    store.geometry(depth=2)
    return store


def task_rows(count=60, seed=0):
    """Prompts of several lengths, whose counterfactual has the other animal near the end."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        start, end = (" ".join(rng.choice(WORDS[:6], size)) for size in (rng.integers(4, 8), 2))
        own, other = rng.permutation(["cat", "dog"])
        row = {"prompt": f" {start} {own} {end}", "other": f" {start} {other} {end}"}
        rows.append(row | {"answer": " one", "foil": " two", "animal": own, "team": number % 15})
    frame = pl.DataFrame(rows)
    is_cat = pl.col("animal") == "cat"
    return frame.with_columns(
        answer=pl.when(is_cat).then("answer").otherwise("foil"),
        foil=pl.when(is_cat).then("foil").otherwise("answer"),
    )


TASK = {"text_column": "prompt", "answer": "answer", "foil": "foil", "counterfactual": "other"}


TEMPLATE = (
    "{{ bos_token }}{{ strftime_now('%Y') }}{% for m in messages %}{{ m.reasoning_content }}"
    "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.arguments.city }}{% endfor %}"
    "{% endfor %}{% if add_generation_prompt %} we{% endif %}"
)


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """Its tokenizer adds a BOS token, and so does its template."""
    folder = tmp_path_factory.mktemp("chat")
    tokenizer = Tokenizer.from_file(f"{save_model(folder, 'llama')}/tokenizer.json")
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return str(folder)


@pytest.fixture(scope="session")
def tasked(tmp_path_factory, tiny):
    """A task under every kind of edit and patch, and two checkpoints. Tests only read it."""
    root = tmp_path_factory.mktemp("tasked")
    store = residb.open(root / "store")
    steps = [save_model(root / f"run-step{step}", "neox", seed=step) for step in (7, 70)]
    task = {"corpus": "animals", "model": steps[0]}
    store.ingest(task_rows(), **TASK, **task)
    store.ingest(task_rows(40, seed=1), text_column="prompt", corpus="more", model=steps[0])
    store.probe_labels("animal", depths=1, test_on=["animals", "more"], model=steps[0], fpr=0.2)
    store.ingest(task_rows(30), **TASK, spans="animal", corpus="roles", model=steps[0])
    roles = {"corpus": "roles", "model": steps[0]}
    store.behaviour(corpus="animals", model=steps, controls="random-weights", counts="more")
    for randoms in (3, 2):
        store.behaviour(**task, ablate="neuron:1.3", randoms=randoms)
    store.behaviour(**task, add="label:animal@1", norms=[-2, 2], randoms=2)
    store.patch(**task)
    store.patch(**task, over=["heads", "neurons"], method="attribution", check=4)
    store.patch(**task, over="residual", by="position")
    for level in ("nodes", "edges"):
        store.circuit(**task, level=level, sizes=[2, 5, 9], steps=2)
    store.circuit(**task, level="neurons", sizes=[2, 9], steps=2, randoms=2, check=2)
    store.circuit(corpus="animals", model=steps[1], sizes=2, method="attribution", randoms=0)
    store.heads(**task)
    for seed in (1, 0):
        store.diff(steps[1], corpus="more", model=steps[0], randoms=2 - 2 * seed, seed=seed)
    store.mean("animal", of="residual:1-2", at="last", less="counterfactual", **task)
    for command in (store.behaviour, store.patch):
        command(**task, versus_model=steps[1])
    store.heads(**roles)
    store.behaviour(**roles, knockout="attention:*", each=True, keys="animal", at="last", randoms=2)
    store.patch(**roles, over="residual", by="span")
    store.patch(**roles, over="heads", into="head:2.0.q,mlp:2")
    store.circuit(**roles, method="attribution", randoms=0, check=0, ranking="signed")
    store.circuit(**roles, method="attribution", randoms=0, check=0)
    store.interchange("animal", **roles, depths=[1, 2], steps=4, randoms=2)
    writing = {"new_tokens": 5, "randoms": 2, "versus_prompt": " <b>we sat", **roles}
    store.generate(add="das:last@1", norms=[4], judge=lambda texts: [*map(len, texts)], **writing)
    store.steering("das:last", **task, neutral="more", max_kl=0.5, randoms=3, neutral_tokens=64)
    text = {"corpus": "more", "model": steps[0]}
    store.behaviour(add="das:last@1", norms=2, randoms=0, **text)
    store.usage.ablation("head:0.0", "head:1.0", split="all", **text)
    checked = store.sql("FROM patch_checks WHERE component LIKE 'neuron:%' ORDER BY component")
    store.explain(checked["component"][0], **task)
    store.trace("head:1.0", "mlp:2", **task)
    return store


@pytest.fixture
def cli(capfd):
    """Run a command; return its exit status, standard output and standard error."""

    def run(*arguments):
        capfd.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, *capfd.readouterr()
        return 0, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def arcade(tmp_path_factory):
    """Othello games, a barely trained model of them, and SAEs. Tests only read it."""
    root = tmp_path_factory.mktemp("arcade")
    store = residb.open(root / "store")
    store.games(root / "games.txt", count=150)
    store.ingest(root / "games.txt", game="othello")
    store.train(root / "gpt", layers=2, width=16, heads=2, batch=8)
    small = {"depth": 1, "latents": 24, "tokens": 6400, "batch": 64}
    saes = store.sae("train", architecture="standard", sparsity=[0.2], anneal="both", **small)
    features = ["a1:mine", "a1:yours", "d4:mine", "d4:yours", "f5:mine"]
    store.sae("score", feature=features, sae=saes["dictionary"])
    return store


def predict(model, tokens):
    """The engine's log-probabilities [line, vocabulary] of the token after each line."""
    readout = of_log_probs(model, lambda logprobs: logprobs)
    return model.collect(Passages.of(tokens.cpu().numpy()), [()], [readout])[0][0]


BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="session")
def has_browser():
    if not BROWSER and not os.environ.get("RESIDB_NEEDS_BROWSER"):
        pytest.skip("Chromium is not installed")


@pytest.fixture(scope="module")
def browser(has_browser):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER or "chromium")
