import inspect
import io
import pydoc
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from transformer_lens import TransformerBridge

import residb
from ingest.activations import vector_index as index

PROBES = "FROM directions WHERE depth = 1 AND negatives = 'mined' ORDER BY feature"


def test_vectors_reach_every_format_in_the_order_of_their_rows(study, tmp_path):
    rows = study.sql(PROBES)
    readers = {
        "npy": np.load,
        "pt": lambda path: torch.load(path).numpy(),
        "safetensors": lambda path: load_file(path)["vectors"],
    }
    for suffix, read in readers.items():
        study.export(PROBES, tmp_path / f"w.{suffix}")
        np.testing.assert_array_equal(read(tmp_path / f"w.{suffix}"), rows["vector"].to_list())
        assert pl.read_parquet(tmp_path / f"w.{suffix}.parquet").equals(rows.drop("vector"))


@pytest.mark.parametrize("erase", [False, True])
def test_a_hook_does_in_the_users_model_what_steer_reports(study, tiny, erase):
    options = {"feature": study.sql("FROM erasers")["feature"][0], "depth": 1, "erase": erase}
    model = TransformerBridge.boot_transformers(tiny["neox"], device="cpu")
    tokens = model.tokenizer(" we sat on the", add_special_tokens=False, return_tensors="pt")
    told = study.steer(" we sat on the", **options)
    options |= {} if erase else {"norm": told["norm"][0]}
    logits = model.run_with_hooks(tokens.input_ids, fwd_hooks=[study.hook(**options)])
    found = logits[0, -1].softmax(-1)[told["after_token"].to_list()].tolist()
    assert found == pytest.approx(told["after_probability"].to_list(), rel=1e-3)
    assert found != pytest.approx(told["before_probability"].to_list(), rel=1e-3)


def test_a_users_connection_sees_the_views_and_keeps_its_file_clean(study, tmp_path):
    with duckdb.connect(tmp_path / "my own.duckdb") as connection:
        study.attach(study.attach(connection))
        connection.execute("CREATE TABLE mine AS SELECT a, b FROM bigrams WHERE rank <= 3")
        for query in (PROBES, "SELECT token_id(' the')", "SELECT count(*) FROM superposition"):
            assert connection.sql(query).pl().equals(study.sql(query))
        assert len(connection.sql("FROM mine JOIN bigrams USING (a, b)")) == 3
    with duckdb.connect(tmp_path / "my own.duckdb") as connection:
        assert connection.sql("SELECT name FROM (SHOW ALL TABLES)").fetchall() == [("mine",)]


def test_a_query_from_a_file_or_standard_input_takes_parameters(
    cli, counted, tmp_path, monkeypatch
):
    query = (
        "\ufeff-- one row\r\nSELECT $word AS word, count(*) AS n FROM bigrams WHERE rank <= $top;"
    )
    (tmp_path / "q.sql").write_text(query, encoding="utf-8")
    monkeypatch.setattr("sys.stdin", io.StringIO(query))
    flags = ["--param", "word=it's=1", "--param", "top=4", "--store", counted.folder.path]
    for source in (["--file", tmp_path / "q.sql"], ["-"]):
        assert cli("sql", *source, *flags, "--format", "csv")[1] == "word,n\nit's=1,4\n"


def test_the_context_macro_marks_a_position(counted):
    words = counted.sql("FROM positions WHERE sequence = 3 ORDER BY position")["text"]
    found = counted.sql(
        "SELECT context(sequence, position, width := 2) FROM positions "
        "WHERE sequence = 3 AND position IN (0, 5) ORDER BY position"
    )
    assert found.to_series().to_list() == [
        "[{}]{}{}".format(*words[:3]),
        "{}{}[{}]{}{}".format(*words[3:8]),
    ]


def test_info_says_what_is_there_and_what_comes_next(counted, tmp_path):
    assert "residb ingest" in residb.open(tmp_path / "none").info()["detail"].item()
    rows = counted.info()
    assert rows["step"].to_list() == ["ingest", "count", *["to do"] * 3]
    assert rows["detail"][2].startswith("residb probe")


def test_an_index_is_made_once_for_a_large_table_and_finds_the_nearest(
    study, tmp_path, monkeypatch
):
    store = residb.open(shutil.copytree(study.folder.path, tmp_path / "store"))
    at = store.sql("FROM activations WHERE depth = 2 AND split = 'test' AND start = 0").row(
        0, named=True
    )
    query = {"at": (at["sequence"], at["position"]), "depth": 2, "k": 10}
    exact = store.examples(**query)
    monkeypatch.setattr(index, "MIN_ROWS", 1000)
    assert store.examples(**query, exact=True).equals(exact)
    assert not store.folder.current("index")
    for _ in range(2):
        found = store.examples(**query)
        assert found["cosine"].to_list() == pytest.approx(exact["cosine"].to_list(), abs=1e-5)
    (run,) = store.folder.current("index")
    assert any("_indices" in name for name in run.files)


def test_a_keyword_is_taken_in_its_flags_type_or_refused(store):
    store.advantage(top=3)
    before = len(store.runs())
    for top in (3.0, np.int64(3)):
        store.advantage(top=top)
    assert len(store.runs()) == before
    for top in ("3", 2.5, True, [3]):
        with pytest.raises(residb.UserError, match="top takes a valid integer"):
            store.advantage(top=top)


def test_sql_takes_the_support_that_a_score_needs(cli, study):
    query = ["sql", "SELECT count(*) AS n FROM rank_performance", "--store", study.folder.path]
    assert cli(*query, "--format", "csv")[1] != "n\n0\n"
    assert cli(*query, "--format", "csv", "--min-positives", 10**6)[1] == "n\n0\n"


def test_methods_have_real_signatures_and_help(counted):
    parameters = inspect.signature(counted.usage.addition).parameters
    assert (parameters["windows"].default, parameters["dry_run"].default) == (200, False)
    assert "Most 22-token test windows" in pydoc.render_doc(counted.usage.addition)
    assert str(inspect.signature(counted.ingest)).startswith("(*sources: str, ")
    assert counted.sae.import_.__name__ == "import_"


def test_mypy_checks_calls(tmp_path):
    (tmp_path / "calls.py").write_text(
        "from residb.methods import Methods\nstore = Methods()\n"
        "store.probe(top=5, depths=[1, 2]).height\nstore.usage('addition', norm=2, dry_run=True)\n"
        "store.probe(tpo=5)\nstore.sae.train(architecture='deep')\nstore.usage('lens', norm=2)\n"
    )
    line = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", "calls.py"]
    (tmp_path / "residb").mkdir()  # the stub alone, and none of Polars, which take long to check
    shutil.copy(Path(residb.__file__).with_name("methods.pyi"), tmp_path / "residb")
    found = subprocess.run(
        [*line, "--no-site-packages"], cwd=tmp_path, capture_output=True, text=True
    )
    assert set(re.findall(r"calls.py:(\d+): error", found.stdout)) == {"5", "6", "7"}


def test_folders_with_our_packages_names_hide_nothing(counted, tmp_path):
    shutil.copytree(counted.folder.path, tmp_path / "store")
    for name in ("ingest", "analysis/usage", "sql", "residb"):
        (tmp_path / name).mkdir(parents=True)
    script = "import residb; assert len(residb.open('store').sql('FROM bigrams'))"
    for arguments in (["-c", script], ["-m", "analysis.usage", "--help"]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)
