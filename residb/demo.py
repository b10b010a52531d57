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
from store.export import write_file
from store.folder import Folder

log = logging.getLogger("residb")

LIBRARY_CHARACTERS = 1_000_000
PROMPTS, STEPS, TOP, REFERENCES = 240, 40, 60, 48
"""The task's prompts, the steps of its trained swap, the bigrams, and the references of pairs."""
STRONGEST_HEADS = """SELECT component FROM patch_effects
    WHERE kind = 'head' AND corpus = 'demo-agreement' ORDER BY abs(effect) DESC LIMIT 3"""


def demo(folder: Folder, options: DemoOptions) -> pl.DataFrame:
    store: Any = Store(folder.path)
    corpus = "demo" if options.sources else "python-standard-library"
    if options.sources:
        log.info("The demo reads the first 320 tokens of up to 1,000 documents.")
        sources, limits = options.sources, {"cut": "head", "max_documents": 1000}
    else:
        log.info("No source was given, so the demo reads the prose of Python's standard library.")
        prose = library_prose(LIBRARY_CHARACTERS).write_ndjson()
        sources, limits = (kept_input(folder, "standard-library.jsonl", prose.encode()),), {}
    store.ingest(*sources, corpus=corpus, model=DEFAULT_MODEL, length=320, **limits)
    _follow_the_number(store)
    scores = _study_bigrams(store, corpus)
    store.report(options.out)
    log.info(
        "The report is %s. `residb runs --out study.sh` writes down how it was made, and "
        "`residb serve` opens this store in a browser.",
        options.out,
    )
    return scores


def kept_input(folder: Folder, name: str, content: bytes) -> str:
    """Save an input beside the store, where a script of the study can find it."""
    path = folder.path.with_name(f"{folder.path.name}-inputs") / name
    if not (path.exists() and path.read_bytes() == content):
        write_file(path, content)
    return str(path)


def example_task(folder: Folder) -> dict[str, Any]:
    """Save prompts on subject-verb agreement beside the store, and give the options of `ingest`."""
    path = kept_input(folder, "agreement.csv", agreement_task(PROMPTS).write_csv().encode())
    columns = {name: name for name in ("answer", "foil", "counterfactual")}
    columns |= {"text_column": "prompt", "group_by": "noun"}
    return {"sources": [path], "corpus": "demo-agreement", **columns}


def _follow_the_number(store: Any) -> None:
    """Follow a subject's number from a probe, through the heads that carry it, to one direction.

    Each noun is one group, so that whatever is fitted is scored on nouns that it has not seen.
    """
    task = {"corpus": "demo-agreement", "model": DEFAULT_MODEL}
    options = example_task(store.folder)
    store.ingest(*options.pop("sources"), **options, model=DEFAULT_MODEL)
    store.probe_labels("number", **task, controls=["baseline", "shuffled", "tokens"])
    store.behaviour(**task)
    store.patch(**task)
    store.heads(**task)
    store.trace(STRONGEST_HEADS, **task, tokens=100)
    store.circuit(**task, sizes=[2, 5, 10, 20])
    store.interchange("number", **task, at="changed.last,last", depths=[1, 3, 5], steps=STEPS)


def _study_bigrams(store: Any, corpus: str) -> pl.DataFrame:
    """Probe the commonest bigrams, and test whether the model has more than their two tokens."""
    bigrams = {"corpus": corpus, "model": DEFAULT_MODEL, "supported": True, "top": TOP}
    probing = {"depths": [1, 2], "negatives": "mined", "pool_tokens": 100_000}
    scores = store.probe(**bigrams, **probing, controls="additive")
    store.pairs(**bigrams, references=REFERENCES)
    store.usage.pairs(**bigrams, references=REFERENCES, windows=10)
    store.usage.addition(**bigrams, windows=20, vectors=["logreg", "xmeanpos", "other"])
    return scores


DEMO_COMMAND = Command(
    "demo",
    """Follow a subject's number through the model, study bigrams, and write a report.

    Example: `residb demo pile/00.jsonl.zst`""",
    DemoOptions,
    demo,
    gives="file",
)
