import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import residb
from analysis.charts.drawing import MIXED
from store import catalog
from store.database import connect, with_memory_limit
from store.folder import Folder
from store.kinds import Kind
from store.vectors import VectorTable, vector_column
from store.work import ensure
from tests.conftest import make_texts, snapshot, write_jsonl


def write_numbers(shard, number):
    shard.table("embedding_norms", pl.DataFrame({"token": [number], "norm": [1.0]}))
    shard.vectors("points", pa.table({"vector": vector_column(np.full((2, 3), number, "f4"))}))


def numbers(path, job=write_numbers):
    return ensure(Folder(path), Kind("test"), {}, {}, lambda work: work.map("n", job, range(4)))


def stored_numbers(path):
    return sorted(residb.open(path).sql("SELECT token FROM stored.embedding_norms")["token"])


def test_a_finished_run_is_not_repeated(tmp_path):
    first = numbers(tmp_path)
    before = snapshot(tmp_path)
    assert numbers(tmp_path, job=None) == first
    assert snapshot(tmp_path) == before


def test_a_killed_run_is_invisible_and_resumes_at_its_missing_shards(tmp_path):
    script = f"""
import os, numpy as np, polars as pl, pyarrow as pa
from store.database import with_memory_limit
from store.folder import Folder
from store.kinds import Kind
from store.vectors import vector_column
from store.work import ensure
def job(shard, n):
    shard.table("embedding_norms", pl.DataFrame(dict(token=[n], norm=[1.0])))
    shard.vectors("points", pa.table(dict(vector=vector_column(np.full((2, 3), n, "f4")))))
    if n == 2:
        os.kill(os.getpid(), 9)
ensure(Folder({str(tmp_path)!r}), Kind("test"), dict(), dict(), lambda w: w.map("n", job, range(4)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert stored_numbers(tmp_path) == []

    redone = []
    run = numbers(tmp_path, lambda shard, n: (redone.append(n), write_numbers(shard, n))[1])
    assert redone == [2, 3]
    assert stored_numbers(tmp_path) == [0, 1, 2, 3]
    assert VectorTable(run.folder, "points").span(0, 8)[:, 0].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert len(list(run.folder.glob("points.lance/data/*"))) == 4


def test_a_reader_works_while_a_job_writes(store):
    expected = store.sql("FROM bigrams ORDER BY rank")

    def job(shard, number):
        write_numbers(shard, number)
        assert residb.open(store.folder.path).sql("FROM bigrams ORDER BY rank").equals(expected)
        assert stored_numbers(store.folder.path) == []

    numbers(store.folder.path, job)
    assert stored_numbers(store.folder.path) == [0, 1, 2, 3]


def test_two_writers_of_one_run_do_the_work_once(tmp_path):
    done = []

    def job(shard, number):
        done.append(number)
        write_numbers(shard, number)

    threads = [threading.Thread(target=numbers, args=(tmp_path, job)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert done == stored_numbers(tmp_path) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["moved", "it's [odd] a=b * é"])
def test_a_moved_store_opens_whole(study, tmp_path, name):
    moved = residb.open(shutil.copytree(study.folder.path, tmp_path / name))
    for view in ("bigrams", "probe_scores", "directions", "addition_summary"):
        query = f"SELECT count(*) FROM {view}"
        assert moved.sql(query).item() == study.sql(query).item() > 0
    query = {"ids": study.sql("SELECT a, b FROM bigrams WHERE rank = 1").row(0), "by": "direction"}
    assert moved.similar(**query).equals(study.similar(**query))


def test_a_newer_format_and_a_stranger_folder_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(residb.UserError, match="is not a residb store"):
        residb.open(tmp_path)
    (tmp_path / "residb.json").write_text('{"format": 2}')
    with pytest.raises(residb.UserError, match="format 2"):
        residb.open(tmp_path)


def test_a_lost_file_is_an_error_not_a_shorter_table(store):
    next(store.folder.path.glob("runs/*/bigram_counts/*")).unlink()
    with pytest.raises(residb.UserError, match="bigram_counts"):
        store.sql("FROM bigrams")


def test_a_changed_source_never_mixes_with_old_results(store, shard, tiny, tmp_path):
    old = store.sql("SELECT sum(count) FROM bigrams").item()
    old_run = store.sql("SELECT run FROM runs WHERE kind = 'count'").item()
    store.ingest(write_jsonl(tmp_path / shard.name, make_texts(20, seed=1)), length=64)
    assert store.sql("FROM bigrams").is_empty()
    assert store.sql("SELECT sum(count) FROM bigrams", run=old_run).item() == old
    store.ingest(shard, model=tiny["neox"], length=64)
    assert store.sql("SELECT sum(count) FROM bigrams").item() == old


def test_changed_weights_never_mix_with_old_results(store, tiny, tmp_path):
    from tests.conftest import save_model

    model = save_model(tmp_path / "model", "neox", seed=1)
    store.advantage(top=8, model=model)
    save_model(tmp_path / "model", "neox", seed=2)
    store.advantage(top=3, model=model)
    assert len(store.sql("FROM bigram_advantage WHERE method = 'model'")) == 3


def test_the_manifest_records_provenance(study):
    run = study.folder.current("capture")[0]
    manifest = json.loads((run.folder / "manifest.json").read_text())
    assert manifest["spec"]["dtype"] == "float32"
    assert manifest["spec"]["model"]["fingerprint"]
    assert manifest["versions"]["torch"]
    assert study.folder.get(run.inputs["sample"]).spec["seed"] == 0
    assert study.folder.get(run.inputs["corpus"]).spec["tokenizer"]


@pytest.fixture(scope="module")
def databases(tasked, labelled, arcade, study):
    """Those with the most overlapping runs first."""
    with ExitStack() as stack:
        stores = (study, labelled, tasked, arcade)
        yield [stack.enter_context(connect(store.folder)) for store in stores]


@pytest.mark.parametrize("view", catalog.views())
def test_each_view_has_a_unique_key_and_explained_columns_that_take_filters(
    counted, databases, view
):
    for database in databases:
        database.prepare(view)
        database.connection.execute(f"CREATE OR REPLACE TABLE whole AS FROM {view}")
        if len(rows := database.rows("FROM whole")):
            break
    assert len(rows)
    explained = counted.describe(view).drop_nulls("meaning")["column"].to_list()
    labelled = [databases[1].rows(f"FROM {view}")] if database is databases[0] else []
    for found in (rows, *labelled):
        assert found.select(catalog.views()[view].key).is_unique().all()
        assert found.columns == explained

    whole, tests = database.connection.table("whole"), []
    for column, kind, value in zip(
        whole.columns, whole.types, whole.limit(1).fetchall()[0], strict=True
    ):
        # A float's last digits vary with the order of summing, so floats get no equality.
        if value is None or str(kind).startswith(("DOUBLE", "FLOAT")) or "[" in str(kind):
            tests.append((f'"{column}" {"ISNULL" if value is None else "NOTNULL"}', []))
        else:
            tests.append((f'"{column}" = ?', [value]))
    together = (" AND ".join(test for test, _ in tests), [v for _, own in tests for v in own])
    for test, params in [together, *(tests if view == "directions" else [])]:
        found, expected = (
            database.sql(f"SELECT count(*) FROM {source} WHERE {test}", params).fetchall()
            for source in (view, "whole")
        )
        assert found == expected != [(0,)], test


def test_a_query_leaves_nothing_behind_for_the_next(counted):
    state = (
        "SELECT current_setting('default_order'), getvariable('x'), count(*) FROM duckdb_tables()"
    )
    before = counted.sql(state).rows()
    counted.sql(
        "SET GLOBAL default_order = 'DESC'; SET VARIABLE x = 1; CREATE TABLE memory.t (a INT); "
        "SELECT 1"
    )
    counted.sql("FROM bigrams")
    assert counted.sql(state).rows() == before


def test_views_without_data_are_empty(tmp_path):
    counts = " UNION ALL ".join(f"SELECT count(*) FROM {view}" for view in catalog.views())
    assert residb.open(tmp_path).sql(counts).to_series().to_list() == [0] * len(catalog.views())
    assert set(residb.open(tmp_path).sql("SHOW TABLES")["name"]) >= catalog.views().keys()


def test_overlapping_runs_show_the_latest_and_keep_the_older(study):
    scores = study.sql(
        "FROM probe_scores WHERE depth = 2 AND eval_set = 'natural' AND negatives = 'matched'"
    )
    assert len(scores) == 20
    asked = (run for run in study.folder.current("probe") if not run.supporting)
    older = next(run for run in asked if run.spec["depth"] == 2)
    assert older.id not in scores["run"]
    assert len(study.sql("FROM probe_scores WHERE eval_set = 'natural'", run=older.id)) == 6


def test_unlike_runs_are_flagged_and_a_repeated_command_wins_again(store, caplog):
    store.probe(top=4, depths=1)
    store.probe(top=6, depths=1)
    clean = store.superposition()
    assert clean["mixed"].to_list() == [False]
    store.probe(top=2, depths=1, bos=True)
    assert "other settings" in caplog.text
    assert store.superposition()["mixed"].to_list() == [True]
    assert store.sql("FROM score_by_frequency")["mixed"].all()
    assert MIXED in store.chart("rank_performance").title.subtitle
    runs = len(store.sql("FROM runs"))
    store.probe(top=6, depths=1)
    assert not store.sql("FROM activations")["bos"].any()
    assert store.superposition().equals(clean)
    assert len(store.sql("FROM runs")) == runs


@pytest.mark.parametrize("count", [0, 5, 1200, 30_000])
def test_vectors_come_in_the_order_asked_whether_sought_or_scanned(tmp_path, count):
    rng = np.random.default_rng(count)
    x = rng.normal(size=(40_000, 3)).astype(np.float16)

    def write(shard, part):
        shard.vectors("points", pa.table({"vector": vector_column(part)}))

    def build(work):
        work.map("points", write, np.split(x, [7, 15_000]))

    table = VectorTable(ensure(Folder(tmp_path), Kind("points"), {}, {}, build).folder, "points")
    for offsets in (rng.integers(len(x), size=count), rng.integers(8000, 8400, size=count)):
        np.testing.assert_array_equal(table.take(offsets), x[offsets], strict=True)


def test_probes_mined_among_other_features_are_flagged(store):
    for top in (4, 2):
        store.probe(top=top, depths=1, negatives="mined")
    flags = store.sql("SELECT DISTINCT negatives, mixed FROM superposition ORDER BY ALL")
    assert flags.rows() == [("matched", False), ("mined", True)]


def test_an_addition_wins_again_over_one_that_named_its_norm(store):
    small = {"top": 2, "windows": 10, "target": " cat"}
    norm = store.usage("addition", **small)["norm"][0]
    first = set(store.sql("FROM addition_effects")["run"])
    store.usage("addition", **small, norm=norm, seed=1)
    assert set(store.sql("FROM addition_effects")["run"]) != first
    store.usage("addition", **small)
    assert set(store.sql("FROM addition_effects")["run"]) == first


def test_additions_at_other_norms_are_not_flagged(store, caplog):
    for top, norm in ((3, [1, 2]), (2, [2, 3])):
        store.usage("addition", top=top, windows=10, target=" cat", norm=norm)
    found = store.sql("SELECT DISTINCT norm, features, mixed FROM addition_summary ORDER BY ALL")
    assert found.rows() == [(1, 3, False), (2, 3, False), (3, 2, False)]
    assert "other settings" not in caplog.text


def test_coverage_is_flagged_against_unlike_advantages(store):
    store.advantage(top=8)
    store.advantage(top=3, bos=True)
    store.sae("train", depth=1, latents=16, sparsity=3, tokens=1280, batch=64)
    store.sae("score", top=8, controls="none")
    query = "SELECT DISTINCT against, mixed FROM coverage_correlations ORDER BY ALL"
    assert store.sql(query).rows() == [("count", False), ("unweighted", True), ("weighted", True)]


def test_a_query_defines_a_feature_from_its_own_corpus_alone(store, tiny, tmp_path):
    first = store.folder.current("ingest")[0]
    store.ingest(write_jsonl(tmp_path / "b.jsonl", make_texts(9, seed=1)), model=tiny["neox"])
    inputs = {"corpus": store.folder.current("ingest")[1], "borrowed": first}
    ensure(store.folder, Kind("bridge"), {}, inputs, lambda work: None)
    query = "FROM positions WHERE text = ' of'"
    store.define("x", sql=query, corpus="b")
    found = store.sql("SELECT sequence, position FROM defined_positions").rows()
    expected = store.sql(f"SELECT sequence, position {query} AND corpus = 'b'").rows()
    assert sorted(found) == sorted(expected)


def test_a_mistake_while_resuming_keeps_the_finished_shards(tmp_path):
    def failing(error):
        def job(shard, number):
            if number == 2:
                raise error
            write_numbers(shard, number)

        return job

    for error in (KeyboardInterrupt, residb.UserError):
        with pytest.raises(error):
            numbers(tmp_path, failing(error))
    numbers(tmp_path, lambda shard, number: write_numbers(shard, number + 10))
    assert stored_numbers(tmp_path) == [0, 1, 12, 13]


def test_a_redefined_feature_leaves_the_views_and_a_reworded_one_stays(store):
    store.define("x", sql="FROM positions WHERE text = ' of'")
    store.probe(feature="x", depths=0)
    store.define("x", sql="from positions where text in (' of')")
    assert len(store.sql("FROM directions")) == 1
    store.define("x", sql="FROM positions WHERE text = ' a'")
    assert store.sql("FROM directions").is_empty()


def test_a_frugal_job_that_runs_out_of_memory_gets_the_usual_limit(study, monkeypatch):
    monkeypatch.delenv("RESIDB_SQL_MEMORY", raising=False)
    limits = []

    def job(database):
        limits.append(database.sql("SELECT current_setting('memory_limit')").fetchall()[0][0])
        return database.sql("SELECT len(list(range)) FROM range(3000000)").fetchall()

    assert with_memory_limit(study.folder, [], 2, job) == [(3_000_000,)]
    assert [limit.split()[1] for limit in limits] == ["MiB", "GiB"]


def test_describe_gives_a_meaning_in_place_of_a_reference_to_another_view(tmp_path):
    store = residb.open(tmp_path)
    meanings = {
        view: dict(store.describe(view)["column", "meaning"].rows())
        for view in ("patch_effects", "patch_positions", "circuit_faithfulness")
    }
    assert meanings["patch_positions"]["share"] == meanings["patch_effects"]["share"]
    assert "whole prompt" in meanings["patch_positions"]["share"]
    # That file has a comment further down, which is no note on a column.
    assert (
        catalog.views()["circuit_faithfulness"].columns.keys()
        <= meanings["circuit_faithfulness"].keys()
    )
