"""A small job of each kind, for tests that run it in other processes and compare the results."""

import os
import signal
import sys
import threading

import lance
import polars as pl
import torch
from polars.testing import assert_frame_equal

import residb
from analysis.circuits import summing, sweeps  # noqa: F401
from analysis.dictionary import latent_counts, saving, train  # noqa: F401
from analysis.directions import fitting
from analysis.generation import generate
from analysis.methods import erasers  # noqa: F401
from analysis.signals import values  # noqa: F401
from analysis.usage import tuned_lens  # noqa: F401
from ingest.activations import capture, sequences
from ingest.games import gpt  # noqa: F401
from ingest.text import tokenization
from tests.conftest import TASK, task_rows

ERASING = {"top": 2, "depth": 1, "positives": 50}
SAE = {"depth": 1, "latents": 16, "sparsity": 3, "tokens": 1280, "batch": 64}


def _on_a_task(command, prompts=12, **settings):
    def job(store, **options):
        model = store.sql("SELECT any_value(tokenizer) FROM corpora").item()
        store.ingest(task_rows(prompts), **TASK, corpus="task", model=model)
        getattr(store, command)(corpus="task", **settings, **options)

    return job


JOBS = {
    "ingest": (lambda s, **o: s.ingest(s.shard, corpus="again", length=9, **o), "sequences"),
    "count": (lambda s, **o: s.count(**o), "trigrams"),
    "advantage": (lambda s, **o: s.advantage(top=9, **o), "bigram_advantage"),
    "probe": (lambda s, **o: s.probe(top=6, depths=[1], **o), "directions"),
    "addition": (
        lambda s, **o: s.usage("addition", top=3, target=" cat", windows=20, **o),
        "additions",
    ),
    "loss": (lambda s, **o: s.usage("loss", tokens=1300, **ERASING, **o), "loss_changes"),
    "labels": (
        lambda s, **o: s.probe_labels("pile_set_name", depths=[1], seeds=[0, 1], **o),
        "label_scores",
    ),
    "trace": (lambda s, **o: s.trace("loss", "neuron:1.3", split="test", **o), "signals"),
    "top": (lambda s, **o: s.top(depth=1, k=3, split="test", **o), "top_activations"),
    "explain": (lambda s, **o: s.explain("unit:3@1", tokens=2000, **o), "signal_ngrams"),
    "ablation": (
        lambda s, **o: s.usage("ablation", "neuron:1.3", to=1, tokens=1100, **o),
        "ablation_effects",
    ),
    "pairs": (lambda s, **o: s.usage("pairs", top=9, references=3, **o), "pair_effects"),
    "patch": (_on_a_task("patch", over="heads", method="attribution", check=1), "patch_effects"),
    "interchange": (
        _on_a_task("interchange", 16, depths=1, steps=2, randoms=1),
        "interchange_effects",
    ),
    "generate": (_on_a_task("generate", ablate="mlp:1", new_tokens=2, randoms=1), "generations"),
    "sae": (lambda s, **o: s.sae("train", **SAE, **o), "dictionaries"),
}
"""How to start it, and a view or stored table with its results."""


def start(name, path, shard, **options):
    store = residb.open(path)
    store.shard = shard
    JOBS[name][0](store, **options)


def shrink_shards(patch=setattr):
    patch(tokenization, "SHARD_CHARACTERS", 20_000)
    patch(capture, "SHARD_TOKENS", 4000)
    patch(sequences, "SHARD_TOKENS", 400)
    patch(summing, "SHARD_PROMPTS", 5)
    patch(generate, "SHARD_TEXTS", 15)
    patch(fitting, "BLOCK", 3)
    patch(train, "SHARD_POSITIONS", 320)


def results(name, path):
    table = JOBS[name][1]
    source = f"stored.{table}" if table in ("additions", "loss_changes") else table
    rows = residb.open(path).sql(f"FROM {source} ORDER BY ALL")
    return rows.select(pl.exclude("precedence"))


def assert_same(name, path, expected):
    assert_frame_equal(results(name, path), expected, rel_tol=1e-3, abs_tol=1e-3)
    assert len(expected) > 0
    assert residb.open(path).verify().is_empty()


def run_until(name, path, shard, fatal, counter):
    """Count the job's writes to the store, and die by SIGKILL at the `fatal` one.

    A Lance write happens outside Python, so there the signal comes a moment after it starts.
    """

    def tick(delay=None):
        counter.value += 1
        if counter.value == fatal:
            die = (os.getpid(), signal.SIGKILL)
            threading.Timer(delay, os.kill, die).start() if delay else os.kill(*die)

    def audit(event, arguments):
        if event in ("os.rename", "os.remove", "os.mkdir") and str(path) in str(arguments[0]):
            tick()

    def watched(function):
        return lambda *a, **k: (tick(1e-4 * (1 + fatal % 20)), function(*a, **k))[1]

    lance.fragment.write_fragments = watched(lance.fragment.write_fragments)
    lance.LanceDataset.commit = watched(lance.LanceDataset.commit)
    sys.addaudithook(audit)
    torch.set_num_threads(1)
    shrink_shards()
    start(name, path, shard)
