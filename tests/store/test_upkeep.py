import errno
import fcntl
import io
import json
import shutil
from collections import namedtuple

import pytest

import residb
from store import work
from tests.conftest import snapshot, write_jsonl


def kinds(store):
    return store.runs()["kind"].to_list()


def test_rm_asks_about_the_runs_that_stand_on_one(cli, store, monkeypatch):
    corpus, counts = store.runs()["run"]
    assert store.runs()["inputs"][1] == corpus
    status, _, err = cli("rm", corpus, "--store", store.folder.path)
    assert (status, counts in err, "--yes" in err) == (2, True, True)
    for answer, left in (("n\n", ["ingest", "count"]), ("y\n", [])):
        monkeypatch.setattr("sys.stdin", typed := io.StringIO(answer))
        typed.isatty = lambda: True
        cli("rm", corpus, "--store", store.folder.path)
        assert kinds(store) == left
    assert not list(store.folder.path.glob("runs/*"))


@pytest.mark.parametrize("fault", ["missing", "truncated", "altered", "unreadable"])
def test_verify_names_the_run_to_repeat(cli, store, fault):
    assert cli("verify", "--store", store.folder.path)[0] == 0
    before, (run,) = store.sql("FROM bigrams ORDER BY rank"), store.folder.current("count")
    path = run.folder / "manifest.json" if fault == "unreadable" else run.paths("bigram_counts")[0]
    content = path.read_bytes()
    path.write_bytes(content[::-1] if fault == "altered" else content[:50])
    if fault == "missing":
        path.unlink()
    status, out, _ = cli("verify", "--store", store.folder.path, "--format", "json")
    assert (status, [(row["run"], row["fault"]) for row in json.loads(out)]) == (
        1,
        [(run.id, fault)],
    )
    store.rm(run.id)
    store.count()
    assert store.verify().is_empty()
    assert store.sql("FROM bigrams ORDER BY rank").equals(before)


def test_gc_clears_dead_work_and_spares_live_work(store):
    for name in ("work/dead", "work/live", "runs/.removed"):
        (store.folder.path / name).mkdir(parents=True)
        (store.folder.path / name / "part").write_text("four")
    assert store.info().filter(step="unfinished")["runs"].item() == 2
    with (store.folder.path / "work/live.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert store.gc().rows() == [("work/dead", 4), ("runs/.removed", 4)]
    assert (store.folder.path / "work/live/part").exists()
    assert store.verify().is_empty()


def test_a_manifest_or_a_link_cannot_lead_out_of_the_store(store, tmp_path):
    (outside := tmp_path / "outside/scratch").mkdir(parents=True)
    for link in ("runs/.link", "work/link"):
        (store.folder.path / link).symlink_to(outside.parent)
    store.gc()
    assert outside.exists()
    manifest = store.folder.current("count")[0].folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"bigram_counts/', '"../../../'))
    with pytest.raises(residb.UserError, match="outside the run"):
        store.sql("FROM bigrams")


def test_a_dry_run_tells_the_cost_and_writes_nothing(store):
    before = snapshot(store.folder.path)
    (told,) = store.probe(top=5, depths=[1, 2], dry_run=True).to_dicts()
    assert snapshot(store.folder.path) == before
    store.probe(top=5, depths=[1, 2])
    (run,) = store.folder.current("capture")
    assert (told["next_run"], told["tokens"]) == ("capture", run.facts["tokens"])
    size = sum(size for size, _ in run.files.values())
    assert told["gigabytes"] * 1e9 == pytest.approx(size, rel=0.15)
    assert "no heavy step" in store.probe(top=5, depths=[1, 2], dry_run=True).item()


def test_a_dry_run_of_a_finished_or_a_light_job_writes_nothing(store):
    for top in (4, 5):
        store.probe(top=top, depths=[1])
    before = snapshot(store.folder.path)
    store.probe(top=4, depths=[1], dry_run=True)
    assert store.geometry(dry_run=True)["next_run"].item() != "no heavy step is missing"
    assert snapshot(store.folder.path) == before


def test_a_job_that_cannot_fit_is_refused(store, monkeypatch):
    before = snapshot(store.folder.path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
    with pytest.raises(residb.UserError, match="capture run needs about"):
        store.probe(top=5)
    assert snapshot(store.folder.path).items() >= before.items()
    assert kinds(store) == ["ingest", "count", "sample"]


@pytest.mark.parametrize(
    ("failure", "status", "advice"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 2, "free space"),
        (OSError(errno.EROFS, "Read-only file system"), 2, "permissions"),
        (KeyboardInterrupt(), 130, "Repeat the command"),
    ],
)
def test_a_failed_write_or_ctrl_c_damages_nothing(cli, store, monkeypatch, failure, status, advice):
    def failing(*_):
        raise failure

    arguments = ("define", "x", "--sql", "FROM positions LIMIT 9", "--store", store.folder.path)
    with monkeypatch.context() as patch:
        patch.setattr(work, "write_json", failing)
        stopped, _, err = cli(*arguments)
    assert (stopped, advice in err, kinds(store)) == (status, True, ["ingest", "count"])
    assert store.verify().is_empty()
    assert cli(*arguments)[0] == 0


def test_names_stay_out_of_paths_and_sql(tiny, tmp_path):
    name = "../../x'); DROP TABLE t; --"
    store = residb.open(tmp_path / "a" / "store")
    store.ingest(write_jsonl(tmp_path / "a.jsonl", [" the cat"]), model=tiny["neox"], corpus=name)
    store.define(name.replace("/", "\\"), sql="FROM positions")
    assert store.sql("SELECT DISTINCT corpus FROM defined_positions").item() == name
    assert {path.name for path in tmp_path.iterdir()} == {"a", "a.jsonl"}
