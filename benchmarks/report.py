"""The report of 5,000 bigrams at two depths: its size, and how soon it answers in Chromium."""

import shutil
import sys
import tempfile
from pathlib import Path

from common import require, sized, timed
from playwright.sync_api import sync_playwright
from scale import small_model

import residb

FEATURES, BUDGET = sized(5000, 8), 15e6

with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    store, path = residb.open(Path(name, "store")), Path(name, "report.html")
    store.ingest(*sys.argv[1:], cut="head", model=small_model(Path(name, "model")))
    store.probe(
        top=FEATURES, depths=[1, 2], positives=20, heldout=5, pool_tokens=0, validation_tokens=0
    )
    _, seconds = timed(lambda: store.report(path))
    size = path.stat().st_size
    print(f"report: {size / 1e6:.1f} MB, {size / BUDGET:.2f} of the budget, in {seconds:.0f} s")

    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    steps = {
        "opening": lambda: page.goto(path.as_uri()),
        "drawing every chart": lambda: page.wait_for_function(
            "!document.querySelector('.question:not([data-drawn])')"
        ),
        "another depth": lambda: page.select_option("#explorer-view", index=1),
        "a search": lambda: page.fill("#explorer-search", "e"),
        "a pick": lambda: page.locator("#explorer-table td button").nth(sized(5, 0)).click(),
    }
    print(", ".join(f"{step} {timed(job)[1]:.2f} s" for step, job in steps.items()))
    require(
        int(page.inner_text("#explorer-status").split()[2].replace(",", "")) > 0.98 * FEATURES,
        "features are missing.",
    )
