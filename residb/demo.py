"""The whole pipeline at a size that two cores finish in a few minutes."""

import logging
from typing import Any

import polars as pl

from analysis.experiment.declaration import Command
from ingest.model.hub import DEFAULT_MODEL
from residb.api import Store
from residb.options import DemoOptions
from residb.sample_task import agreement_task
from residb.sample_text import library_prose
from store.folder import Folder

log = logging.getLogger("residb")

LIBRARY_CHARACTERS = 1_000_000
TOP, TOKENS, REFERENCES, PROMPTS = 60, 80_000, 48, 160
"""Bigrams, tokens for a neuron, references for pairs, and prompts of the task."""
NEURONS = "blocks.2.mlp.hook_post"
IN_BRACKETS = """-- The label in_brackets is true at a token after which a round bracket
-- is still open, however deeply nested. It is missing if that one is never closed.
WITH brackets AS (
    SELECT sequence, position, regexp_replace(text, '[^()]', '', 'g')
        .replace('()', '').replace('()', '').replace('()', '') AS unmatched,
        len(replace(unmatched, ')', '')) AS opened,
        sum(2 * opened - len(unmatched)) OVER earlier AS balance
    FROM positions WHERE sequence % 8 = 0
    WINDOW earlier AS (PARTITION BY sequence ORDER BY position)
)
SELECT sequence, position,
    CASE WHEN balance <= least(0, min(balance - opened) OVER earlier) THEN false
        WHEN min(balance - opened) OVER later < balance THEN true END AS value
FROM brackets
WINDOW earlier AS (PARTITION BY sequence ORDER BY position),
    later AS (earlier ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
QUALIFY position % 6 = 5"""
"""A label that any text has. The report shows its opening comment."""
LATEST_PROBES = """SELECT arg_max(run, precedence) FROM runs
    WHERE kind = 'probe'
    AND json_contains(spec, '{"depth": 2, "control": "none", "negatives": "mined"}')
    AND corpus = ?"""


def demo(folder: Folder, options: DemoOptions) -> pl.DataFrame:
    store: Any = Store(folder.path)
    names = {
        "corpus": "demo" if options.sources else "python-standard-library",
        "model": DEFAULT_MODEL,
    }
    if options.sources:
        log.info("The demo reads the first 320 tokens of up to 1,000 documents.")
        store.ingest(*options.sources, **names, cut="head", length=320, max_documents=1000)
    else:
        log.info("No source was given, so the demo reads the prose of Python's standard library.")
        store.ingest(library_prose(LIBRARY_CHARACTERS), **names, length=320)

    bigrams: dict[str, Any] = names | {"supported": True, "top": TOP}
    probing = {"depths": [1, 2], "negatives": "mined", "pool_tokens": 100_000}
    scores = store.probe(**bigrams, **probing, controls="additive")
    mined = store.sql(LATEST_PROBES, [names["corpus"]]).item()
    _follow_a_label_to_a_neuron(store, names)
    store.pairs(**bigrams, references=REFERENCES)
    store.usage.pairs(**bigrams, references=REFERENCES, windows=10)
    store.usage.addition(
        **bigrams, windows=20, vectors=["logreg", "xmeanpos", "other"], probes=mined
    )
    _patch_a_task(store)
    store.report(options.out)
    log.info("The report is %s. `residb info` says what to try next.", options.out)
    return scores


def _follow_a_label_to_a_neuron(store: Any, names: dict[str, str]) -> None:
    """Probe a label, find the neuron that tells most of it, read that one's text, and ablate it."""
    label = names | {"sql": IN_BRACKETS, "controls": ["baseline", "shuffled", "tokens"]}
    store.probe_labels("in_brackets", **label, depths=[0, 1, 2, 3])
    store.probe_labels("in_brackets", **label, sites=NEURONS, sparse=[1, 4, 16])
    chosen = """SELECT unit FROM label_units
        WHERE (corpus, model, site, k, label) = (?, ?, ?, 1, 'in_brackets')"""
    neuron = f"neuron:2.{store.sql(chosen, [*names.values(), NEURONS])['unit'][0]}"
    store.top(**names, sites=NEURONS, k=8, tokens=TOKENS // 2)
    store.explain(neuron, **names, tokens=TOKENS)
    store.usage.ablation(neuron, **names, to="zero", tokens=TOKENS // 20, randoms=3)


def _patch_a_task(store: Any) -> None:
    """Measure subject-verb agreement, patch every head and MLP, judge the circuit, and swap the
    direction that carries the number."""
    task = {"corpus": "demo-agreement", "model": DEFAULT_MODEL}
    columns = {name: name for name in ("answer", "foil", "counterfactual")}
    store.ingest(agreement_task(PROMPTS), text_column="prompt", **columns, **task)
    store.behaviour(**task)
    patched = store.patch(**task)["component"]
    store.heads(**task)
    store.trace(patched.filter(patched.str.starts_with("head:"))[:4], **task, tokens=100)
    store.circuit(**task, sizes=[2, 5, 10, 20])
    store.interchange(
        "number", **task, at="changed.last,last", depths=[1, 3, 5], steps=40, randoms=3
    )


DEMO_COMMAND = Command(
    "demo",
    """Study a label, a neuron, a task and bigrams in a few minutes, and write a report.

    Example: `residb demo pile/00.jsonl.zst`""",
    DemoOptions,
    demo,
    gives="file",
)
