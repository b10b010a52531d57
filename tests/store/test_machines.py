"""What mocks can show of Windows, and of workers on other machines."""

import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import residb
from ingest.model import checkpoint
from ingest.text.vocabulary import Vocabulary
from store import execution
from tests.conftest import save_model


def test_a_lock_file_that_cannot_be_unlinked_stops_no_run(store, monkeypatch):
    unlink, refused = Path.unlink, []

    def as_on_windows(path, *arguments, **options):
        if path.suffix == ".lock":
            refused.append(path)
            raise PermissionError(13, "It is in use")
        unlink(path, *arguments, **options)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    store.define("first", sql="SELECT 0 AS sequence, 1 AS position")
    assert refused
    assert len(store.sql("FROM defined_positions")) == 1


def test_a_worker_checks_its_tokenizer(tiny, tmp_path):
    folder = shutil.copytree(tiny["neox"], tmp_path / "model")
    sent = pickle.dumps(Vocabulary(str(folder)))
    save_model(folder, "neox", words=["quite", "different"])
    with pytest.raises(residb.UserError, match="another tokenizer"):
        pickle.loads(sent)


def test_a_worker_takes_a_hub_model_from_its_own_cache(tiny, tmp_path, monkeypatch):
    sent = replace(
        checkpoint.locate(tiny["neox"]),
        name="owner/model",
        folder=tmp_path / "absent",
        revision="abc",
    )
    monkeypatch.setattr(
        checkpoint, "fetch_model", lambda name: {"owner/model@abc": Path(tiny[held])}[name]
    )
    monkeypatch.setattr(checkpoint, "fetch_adapter", lambda _: None)
    held = "neox"
    assert sent.files() == Path(tiny["neox"])
    held = "gpt2"
    with pytest.raises(residb.UserError, match="other weights"):
        sent.files()


def test_more_shards_wait_once_more_workers_have_arrived(monkeypatch):
    """No shard ends until ten wait, which the workers at the start do not allow."""
    workers, enough, sent = iter([0, 0, *[5] * 99]), threading.Event(), []

    class Cluster(ThreadPoolExecutor):
        def submit(self, _job, task):
            sent.append(task)
            if len(sent) == 10:
                enough.set()
            return super().submit(lambda: enough.wait(5) or 1 / 0)

    monkeypatch.setattr(execution, "IN_FLIGHT", 2)
    monkeypatch.setattr(execution, "POLL_SECONDS", 0.01)
    with execution.executing(None), Cluster(10) as cluster:
        execution._SETTING.set(execution._Setting(cluster, lambda: next(workers)))
        assert len(list(execution.on_workers([int] * 12))) == 12
    assert {type(task) for task in sent} == {bytes}
