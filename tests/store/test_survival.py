"""RESIDB_KILLS=15 kills each kind of job that often instead of once."""

import multiprocessing
import os
import shutil
import signal
import tarfile
import threading
import time
from pathlib import Path

import duckdb
import numpy as np
import pytest
from distributed import Client, LocalCluster

import residb
from store import catalog
from tests import jobs

KILLS = int(os.environ.get("RESIDB_KILLS", "1"))
FORK = multiprocessing.get_context("forkserver")
FORK.set_forkserver_preload(["tests.jobs", "ingest.model.language_model"])


def fresh(counted, path, name):
    store = residb.open(shutil.copytree(counted.folder.path, path))
    if name == "count":
        store.rm(store.folder.current("count")[0].id)
    return path


def launch(name, path, shard, fatal=0):
    counter = FORK.RawValue("i", 0)
    process = FORK.Process(target=jobs.run_until, args=(name, path, shard, fatal, counter))
    process.start()
    return process, counter


@pytest.fixture(scope="module")
def undisturbed(counted, shard, tmp_path_factory):
    """For each job: its results, its results before it ran, and how often it wrote."""
    found = {}
    for name in jobs.JOBS:
        path = fresh(counted, tmp_path_factory.mktemp(name) / "store", name)
        before = jobs.results(name, path)
        process, counter = launch(name, path, shard)
        process.join()
        assert process.exitcode == 0
        found[name] = jobs.results(name, path), before, counter.value
    return found


@pytest.mark.parametrize("turn", range(KILLS))
@pytest.mark.parametrize("name", jobs.JOBS)
def test_a_killed_job_shows_nothing_and_resumes(
    undisturbed, counted, shard, tmp_path, monkeypatch, name, turn
):
    (expected, before, writes), path = undisturbed[name], fresh(counted, tmp_path / "store", name)
    fatal = np.random.default_rng([turn, *name.encode()]).integers(1, writes)
    process, _ = launch(name, path, shard, int(fatal))
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert len(jobs.results(name, path)) in (len(before), len(expected))
    assert residb.open(path).verify().is_empty()

    finished = {
        (marker.parent.parent.name, file.relative_to(marker.parent.parent)): file.stat().st_mtime_ns
        for marker in path.glob("work/*/scratch/*.json")
        for file in marker.parent.parent.glob(f"*/{marker.stem}.parquet")
    }
    jobs.shrink_shards(monkeypatch.setattr)
    jobs.start(name, path, shard)
    jobs.assert_same(name, path, expected)
    for (run, file), written in finished.items():
        assert (path / "runs" / run / file).stat().st_mtime_ns == written


def test_processes_share_a_store(undisturbed, counted, shard, tmp_path):
    path = fresh(counted, tmp_path / "store", "probe")
    processes = [launch(name, path, shard)[0] for name in ("probe", "probe", "advantage")]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    for name in ("probe", "advantage"):
        jobs.assert_same(name, path, undisturbed[name][0])
    assert len(residb.open(path).folder.current("probe")) == 1


@pytest.fixture(scope="module")
def cluster():
    import dask

    local = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "name", ["ingest", "count", "addition", "loss", "labels", "trace", "top", "ablation", "pairs"]
)
def test_a_cluster_gives_the_same_results(
    undisturbed, cluster, counted, shard, tmp_path, monkeypatch, name
):
    def executed():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    path, before = fresh(counted, tmp_path / "store", name), executed()
    jobs.shrink_shards(monkeypatch.setattr)
    jobs.start(name, path, shard, scheduler=cluster.scheduler.address)
    jobs.assert_same(name, path, undisturbed[name][0])
    assert executed() >= before + 3


def test_a_cluster_outlives_a_killed_worker(
    undisturbed, cluster, counted, shard, tmp_path, monkeypatch
):
    path, victim = fresh(counted, tmp_path / "store", "probe"), min(cluster.run(os.getpid).values())

    def kill_during_capture():
        while not list(path.glob("work/*/*.lance")):
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)

    threading.Thread(target=kill_during_capture, daemon=True).start()
    jobs.shrink_shards(monkeypatch.setattr)
    jobs.start("probe", path, shard, scheduler=cluster.scheduler.address)
    jobs.assert_same("probe", path, undisturbed["probe"][0])
    assert victim not in cluster.run(os.getpid).values()


def test_a_store_of_format_1_opens_whole(tmp_path):
    """The fixture is never rewritten. Its note lists the rows that each view had."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store = residb.open(tmp_path / "store")
    assert store.verify().is_empty()
    connection = store.attach(duckdb.connect())
    for line in (tmp_path / "rows.txt").read_text().splitlines():
        view, rows, *columns = line.split()
        assert view in catalog.views()
        assert len(connection.sql(f"FROM {view}").pl().select(columns)) == int(rows), view
    assert store.vectors(store.sql("FROM activations LIMIT 3")).shape[0] == 3
