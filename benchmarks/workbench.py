"""The workbench's page against warm Python, a served shell against a cold one, and memory."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil
from common import report, require, sized, timed
from playwright.sync_api import sync_playwright

import residb

MODEL = "openai-community/gpt2"
PROMPT = "When Anna and Paul left the hall after a long and rather dull talk, {} gave his book to"[
    sized(0, 66) :
]
NAMES = ("Paul", "John", "Mark")[: sized(3, 1)]
IN_TURN = ("next", "tokens", "attention", "units", "lens", "text", "parts")
FEW = sized(100, 1)
RESIDB = [sys.executable, "-m", "residb"]
TIMING = """async (act) => {
  const drawn = {};
  const observer = new MutationObserver((changes) => {
    for (const { target } of changes) {
      if (target.ariaBusy !== "false" || target.hasAttribute("data-stale")) continue;
      requestAnimationFrame(() => setTimeout(() => { drawn[target.id.slice(6)] ??= performance.now() - start; }));
    }
  });
  observer.observe(document.getElementById("panels"), { subtree: true, attributeFilter: ["aria-busy"] });
  const start = performance.now();
  document.querySelector(act).click();
  while (!drawn.parts) await new Promise((resolve) => setTimeout(resolve, 50));
  observer.disconnect();
  return drawn;
}"""  # noqa: E501
"""Clicks something, and gives the milliseconds until each panel has been painted."""


def in_python(store: residb.Store, prompt: str, **edits: Any) -> dict[str, float]:
    """The seconds until each view is there, if they are asked for in the page's order."""
    started, seen = time.perf_counter(), store.look(prompt, model=MODEL, **edits)
    return {view: (getattr(seen, view)(), time.perf_counter() - started)[1] for view in IN_TURN}


def compare_page(store: residb.Store, address: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        page.goto(address)
        page.wait_for_selector("#panel-parts[aria-busy=false]")
        in_python(store, "A first prompt")
        timings: dict[str, list] = {"Enter": [], "a click on Ablate": []}
        for name in NAMES:
            page.goto(page.url.partition("#")[0] + "#prompt?prompt=A&pick=head:5.5")
            page.wait_for_selector("#panel-parts[aria-busy=false]:not([data-stale])")
            page.fill("[name=prompt]", prompt := PROMPT.format(name))
            drawn = page.evaluate(TIMING, "#prompt-form .primary")
            timings["Enter"].append((drawn, in_python(store, prompt)))
            drawn = page.evaluate(TIMING, "[data-action=ablate]")
            edited = in_python(store, prompt, ablate="head:5.5", to="zero")
            timings["a click on Ablate"].append((drawn, edited))
        shown = float(page.text_content("#next tr:nth-child(2) td:nth-child(2)"))
    expected = store.look(prompt, model=MODEL, ablate="head:5.5", to="zero").next()["prob"][0]
    require(abs(shown / expected - 1) < 0.01, "the page shows other numbers")
    for action, pairs in timings.items():
        for view in IN_TURN:
            ours = median(drawn[view] / 1000 for drawn, _ in pairs)
            baseline = median(seconds[view] for _, seconds in pairs)
            verdict = "met" if ours - baseline <= 0.3 else "NOT MET"
            print(
                f"From {action} to {view}: {ours:.2f} s against {baseline:.2f} s, "
                f"{ours - baseline:+.2f} s (at most 0.3: {verdict})"
            )


def compare_shell() -> None:
    line = [*RESIDB, "look", PROMPT.format("Paul"), "--model", MODEL]

    def run(**more: str) -> tuple[bytes, float]:
        return timed(lambda: subprocess.check_output(line, env=os.environ | more))

    served, alone = zip(*((run(), run(RESIDB_ALONE="1")) for _ in NAMES), strict=True)
    require(served[0][0] == alone[0][0], "the served command prints something else")
    ours, baseline = (median(seconds for _, seconds in runs) for runs in (served, alone))
    report("A served shell command", ours, baseline, 6, "the same output")


def measure_memory(server: subprocess.Popen, address: str) -> None:
    root, token = address.split("/?token=")
    processes = [parent := psutil.Process(server.pid), *parent.children()]
    sizes = {}
    with httpx.Client(headers={"authorization": f"token {token}"}, trust_env=False) as client:
        for number in range(1, 10 * FEW + 1):
            for view in IN_TURN[: 5 if number % 10 == 0 else 1]:
                body = {"prompt": {"prompt": PROMPT.format(number)}, "view": {"show": view}}
                client.post(f"{root}/api/look", json=body, timeout=100).raise_for_status()
            sizes[number] = sum(process.memory_info().rss for process in processes) / 1e9
    early, late = sizes[FEW], sizes[10 * FEW]
    verdict = "met" if late <= 1.1 * early else "NOT MET"
    print(
        f"Memory: {late:.2f} GB after {10 * FEW:,} prompts, and {early:.2f} GB after {FEW}, "
        f"{late / early:.2f} times (at most 1.1: {verdict})"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RESIDB_STORE"] = str(Path(folder, "store"))
        line = [*RESIDB, "serve", "--model", MODEL, "--port", "0", "--no-browser"]
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().strip()
                compare_page(residb.open(), address)
                compare_shell()
                measure_memory(server, address)
            finally:
                server.terminate()
