"""The whole pipeline on pythia-70m-deduped, through the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import residb
from ingest.model.hub import DEFAULT_MODEL
from residb import demo
from tests.conftest import plain_model, snapshot


@pytest.mark.xdist_group("undisturbed")  # groups go first, and this is the longest test
@pytest.mark.long
def test_the_demo_on_pythia(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "TOP", 16)
    monkeypatch.setattr(demo, "LIBRARY_CHARACTERS", 400_000)
    monkeypatch.setattr(demo, "STEPS", 2)
    monkeypatch.setattr(demo, "REFERENCES", 4)
    monkeypatch.setattr(demo, "PROMPTS", 60)
    monkeypatch.setattr("ingest.activations.pooling.EVERY_POSITION_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RESIDB_STORE", raising=False)
    status, _, err = cli("demo")
    assert status == 0, err
    assert "standard library" in err
    page = (tmp_path / "residb-report.html").read_text(encoding="utf-8")
    for question in (
        "probe_depth",
        "label_depth",
        "interchange",
        "pair_removal",
        "addition",
        "patch_heads",
    ):
        assert f'id="{question}"' in page

    assert "(plural or singular)" in page
    assert cli("runs", "--out", "study.sh") == (0, "", "")
    assert (tmp_path / "study.sh").read_text().count(DEFAULT_MODEL) == 1

    store, before = residb.open(), snapshot(tmp_path / "residb-store")
    monkeypatch.setattr(demo.Store, "report", lambda *_: None)
    assert cli("demo")[0] == 0
    assert snapshot(tmp_path / "residb-store") == before

    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    tokens = (
        store.sql("SELECT tokens FROM sequences WHERE sequence = 0 AND corpus LIKE 'py%'")
        .item()
        .to_list()
    )
    assert tokens == tokenizer(demo.library_prose(1)["text"][0]).input_ids[:320]

    rows = store.sql(
        "SELECT a.*, tokens[:position + 1] AS read FROM activations a "
        "JOIN sequences USING (corpus, sequence) WHERE depth = 2 ORDER BY hash(row) LIMIT 4"
    )
    plain = plain_model(DEFAULT_MODEL)
    for read, vector in zip(rows["read"], store.vectors(rows), strict=True):
        states = plain(torch.tensor([read]), output_hidden_states=True).hidden_states
        np.testing.assert_allclose(vector, states[2][0, -1], atol=1e-3, rtol=1e-3)

    assert store.sql("SELECT median(f1) FROM probe_scores WHERE eval_set = 'natural'").item() > 0.8
    assert (
        store.sql("SELECT min(gain) FROM addition_summary WHERE vector_kind = 'logreg'").item() > 0
    )
    similar = json.loads(cli("similar", " to", " a", "--format", "json")[1])
    assert (len(similar), similar[0]["type"], similar[0]["b_text"]) == (40, "A", " an")


@pytest.mark.xdist_group("undisturbed")
def test_the_notebook_runs_from_its_installation_to_a_chart(tmp_path, monkeypatch):
    cells = json.loads((Path(__file__).parents[2] / "examples/patching.ipynb").read_text("utf-8"))[
        "cells"
    ]
    install, *code = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert install.startswith("%pip install")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code), names := {})
    assert "rect" in names["chart"].to_json()
    assert names["effects"]["share"].max() > 0.2
    assert (tmp_path / "heads.png").read_bytes().startswith(b"\x89PNG")
