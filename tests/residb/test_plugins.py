"""The example plugin, found through its entry point as an installed package would be."""

import json
import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch

from analysis.experiment.registry import entries
from residb import plugins
from tests.conftest import plain_model

EXAMPLE = Path(__file__).parents[2] / "examples/residual-norms"
SCRIPT = """
import sys, residb
from residb.cli import main
store = residb.open(sys.argv[1])
main(["norms", "--sequences", "3", "--store", sys.argv[1], "--out", "norms.json"])
assert len(store.norms(sequences=3)) == len(store.sql("FROM norms")) == 8
assert store.describe("norms")["meaning"].null_count() == 0
store.report("report.html")
"""


def installed(folder, points):
    (info := folder / "plugin-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 0\n")
    lines = [f"[{group}]\n{k} = {v}\n" for group, own in points.items() for k, v in own.items()]
    (info / "entry_points.txt").write_text("".join(lines))
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{EXAMPLE}"}}


def test_a_plugin_adds_an_experiment_and_its_store_opens_without_it(store, tiny, tmp_path):
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    subprocess.run(
        [sys.executable, "-c", SCRIPT, store.folder.path], check=True, **installed(tmp_path, points)
    )
    assert "the median norm at depth 2" in (tmp_path / "report.html").read_text()

    plain, rows = plain_model(tiny["neox"]), json.loads((tmp_path / "norms.json").read_text())
    texts = store.sql("SELECT tokens FROM sequences WHERE sequence < 3")["tokens"].to_list()
    states = [plain(torch.tensor([ids]), output_hidden_states=True).hidden_states for ids in texts]
    expected = np.median(torch.cat([own[2][0, 1:] for own in states]).norm(dim=1))
    (row,) = [row for row in rows if row["depth"] == 2 and not row["first"]]
    np.testing.assert_allclose(row["median_norm"], expected, rtol=1e-4)

    assert "norms" not in entries()
    assert store.verify().is_empty()
    assert "norms" in store.info()["step"]
    assert len(store.sql("FROM stored.residual_norms")) == 4 * sum(map(len, texts))


def test_a_broken_plugin_is_named_and_stops_nothing(counted, tmp_path):
    settings = installed(tmp_path, {"residb.experiments": {"a": "no_such_module:A"}})
    line = [sys.executable, "-m", "residb", "runs", "--store", counted.folder.path]
    done = subprocess.run(line, capture_output=True, text=True, check=True, **settings)
    assert "no_such_module" in done.stderr
    assert "ingest" in done.stdout


def test_help_reads_each_declaration_as_it_imports():
    for entry in entries().values():
        assert (entry.load().name, entry.load().help) == (entry.name, entry.help)


def test_a_plugin_whose_code_changed_runs_again(store, tmp_path):
    source = (EXAMPLE / "residual_norms.py").read_text()
    settings = installed(tmp_path, {"residb.experiments": {"norms": "changing:NORMS"}})
    line = [sys.executable, "-B", "-m", "residb", "norms", "--sequences", "1", "--format", "json"]
    medians = []
    for factor in (1, 2):
        changed = source.replace(".norm(dim=1)", f".norm(dim=1).mul({factor})")
        (tmp_path / "changing.py").write_text(changed)
        printed = subprocess.check_output([*line, "--store", store.folder.path], **settings)
        medians.append(np.array([row["median_norm"] for row in json.loads(printed)]))
    np.testing.assert_allclose(medians[1], 2 * medians[0])


def test_a_plugin_edits_and_measures_as_behaviour_does(store, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Options(plugins.TaskOptions, plugins.MetricOptions, plugins.EditOptions):
        pass

    keywords = {"ablate": ["mlp:1"], "tokens": 300}
    task = plugins.find_task(store.folder, options := Options(**keywords))
    metrics = plugins.find_metrics(store.folder, task, options.metric)
    found = plugins.find_interventions(store.folder, task, options.requests, None)
    conditions, _ = plugins.conditions_of(plugins.Work(tmp_path / "work"), task, found, 2, 0)
    prompts = plugins.prompts_for(task, task.rows, metrics)
    rows = plugins.measure(task.model_config, prompts, conditions, metrics, ["document"])
    store.behaviour(**keywords, randoms=2)
    whole = task.rows.filter(pl.col("document").is_unique()).select("document")
    expected = store.sql("FROM behaviour_scores").join(whole, "document")
    pairs = rows.join(expected, ["document", "condition", "control", "draw"])
    assert len(pairs) == 3 * len(whole) > 0
    np.testing.assert_allclose(pairs["loss"], pairs["value"], atol=1e-5)
