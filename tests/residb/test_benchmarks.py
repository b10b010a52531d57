"""Every benchmark runs at a tiny size, for its check that residb and the baseline agree."""

import runpy
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
import transformers

from ingest.model import loading
from tests.conftest import labelled_rows, make_texts, save_model, task_rows, write_jsonl

ROOT = Path(__file__).parents[2]
NAMES = sorted({path.stem for path in ROOT.glob("benchmarks/*.py")} - {"common"})
LLAMA = {"model_type": "llama", "num_hidden_layers": 11, "num_attention_heads": 6}
LLAMA |= {"hidden_size": 24, "intermediate_size": 16}
PYTHIA = {"model_type": "gpt_neox", "num_hidden_layers": 6, "num_attention_heads": 8}
PYTHIA |= {"hidden_size": 32, "intermediate_size": 404, "rotary_pct": 0.5}
STAND_INS = {
    "EleutherAI/pythia-70m": PYTHIA,
    "EleutherAI/pythia-70m-deduped": PYTHIA,
    "HuggingFaceTB/SmolLM2-135M": LLAMA,
    "HuggingFaceTB/SmolLM2-135M-Instruct": LLAMA,
    "openai-community/gpt2": {"model_type": "gpt2", "n_embd": 24, "n_inner": 16},
}
"""They have the blocks and heads that the scripts name, and are narrow."""
INPUTS = dict.fromkeys(("behaviour", "edits", "patching", "paths", "task_precision"), "task.csv")
INPUTS |= dict.fromkeys(("labels", "wide"), "labels.csv:animal") | {"interchange": "swaps.csv"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder in which the models' names on the hub are those of local folders."""
    root = tmp_path_factory.mktemp("benchmarks")
    for seed, (name, shape) in enumerate(STAND_INS.items()):
        size = len(transformers.AutoTokenizer.from_pretrained(save_model(root / name, "neox")))
        ends = {"bos_token_id": 0, "eos_token_id": 0}
        config = transformers.AutoConfig.for_model(
            **shape, **ends, vocab_size=size, initializer_range=0.1
        )
        torch.manual_seed(seed)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(root / name)
    write_jsonl(root / "text.jsonl", make_texts(120))
    task_rows(21).rename({"other": "counterfactual"}).write_csv(root / "task.csv")
    labelled_rows(100).select("animal", text=pl.col("words").list.join(" ")).write_csv(
        root / "labels.csv"
    )
    task_rows(20).select(
        "answer",
        "foil",
        prefix=pl.col("prompt").str.head(8).str.strip_chars(),
        gap="animal",
        other_gap=pl.col("animal").replace({"cat": "dog", "dog": "cat"}),
        np1=pl.lit("big"),
        verb=pl.lit("sat"),
    ).write_csv(root / "swaps.csv")
    return root


@pytest.mark.xdist_group("benchmarks")
@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_agrees_with_its_baseline(name, inputs, monkeypatch, capsys, request):
    if name in ("report", "workbench"):
        request.getfixturevalue("has_browser")
    monkeypatch.chdir(inputs)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(sys, "argv", [name, INPUTS.get(name, "text.jsonl")])
    for variable, value in {
        "TINY": "1",
        "MODELS": "tiny",
        "DEPTHS": "1",
        "RESIDB_STORE": "",
    }.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(loading, "MOST_NATS", loading.MOST_NATS)  # one script lifts it
    runpy.run_path(str(ROOT / f"benchmarks/{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


def test_make_bench_has_every_benchmark():
    lists = (ROOT / "Makefile").read_text("utf-8").partition("ON_TEXT :=")[2].partition("bench:")[0]
    assert set(NAMES) <= set(lists.replace(",", " ").replace(")", " ").split())
