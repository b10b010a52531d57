"""The whole pipeline at a size that two cores finish in a few minutes."""

import logging
import os
import sysconfig
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from analysis.accessibility.options import ProbeOptions
from analysis.accessibility.probe import probe
from analysis.charts.options import ReportOptions
from analysis.experiment.declaration import Command
from analysis.experiment.summaries import summary
from analysis.geometry.advantage import advantage
from analysis.geometry.layout import geometry_of
from analysis.geometry.options import AdvantageOptions, GeometryOptions
from analysis.report.page import write_report
from analysis.usage.addition import addition
from analysis.usage.options import AdditionOptions
from ingest.model.checkpoint import DEFAULT_MODEL
from ingest.text.options import IngestOptions
from residb.corpora import ingest
from residb.options import DemoOptions
from store.folder import Folder

log = logging.getLogger("residb")

LIBRARY_BYTES = 1_000_000
TOP, ADDED = 150, 30
"""Bigrams that are probed, and those of them whose direction is added."""


def demo(store: Folder, options: DemoOptions) -> pl.DataFrame:
    names: dict[str, Any] = {"corpus": "demo", "model": DEFAULT_MODEL}
    if options.sources:
        log.info("The demo reads the first 320 tokens of up to 1,000 documents.")
        reading = IngestOptions(
            options.sources, **names, cut="head", length=320, max_documents=1000
        )
    else:
        log.info(
            "No source was given, so the demo reads source files of Python's standard library."
        )
        names["corpus"] = "python-standard-library"
        reading = IngestOptions(tuple(map(str, _standard_library())), **names, length=320)

    probing = ProbeOptions(**names, top=TOP, depths=(1, 2), pool_tokens=200_000)
    ingest(store, reading)
    matched = probe(store, probing)
    mined = probe(store, replace(probing, depths=(1,), negatives="mined", controls=("additive",)))
    advantage(store, AdvantageOptions(**names, top=TOP))
    geometry_of(store, matched[-1], GeometryOptions(equal_positives=20))
    addition(store, AdditionOptions(**names, top=ADDED, windows=60, probes=matched[-1].id))
    write_report(store, ReportOptions(out=options.out))
    log.info("The report is %s. `residb info` says what to try next.", options.out)
    return summary(store, *matched, *mined)


def _standard_library() -> list[Path]:
    """Its smallest modules, which give the most documents for the tokens."""
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
    paths = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = set(subfolders) - left_out
        paths += [Path(folder, name) for name in names if name.endswith(".py")]
    paths.sort(key=lambda path: (path.stat().st_size, path))
    totals = accumulate(path.stat().st_size for path in paths)
    return [path for path, total in zip(paths, totals, strict=True) if total <= LIBRARY_BYTES]


DEMO_COMMAND = Command(
    "demo",
    """Run the whole pipeline, small, and write a report.

    Example: `residb demo pile/00.jsonl.zst`""",
    DemoOptions,
    demo,
    gives="file",
)
