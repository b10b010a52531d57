"""Runs of the release b4921d8, which kept a table for each command, are read into `effects`."""

import tarfile
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import residb
from store import catalog


def test_the_views_of_older_runs_are_what_their_release_showed(tmp_path):
    """The archive has a store, and the rows that its views gave then. It is never rewritten."""
    with tarfile.open(Path(__file__).with_name("task-tables.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store = residb.open(tmp_path / "store")
    tables = {name.partition("/")[0] for run in store.folder.runs() for name in run.files}
    assert tables >= catalog.queries_in("older").keys()
    for path in (tmp_path / "views").iterdir():
        then, now = pl.read_parquet(path), store.sql(f"FROM {path.stem}")
        key = [name for name in catalog.views()[path.stem].key if name in then]
        assert len(then)
        assert_frame_equal(now.select(then.columns).sort(key), then.sort(key), abs_tol=1e-6)
    assert store.sql("SELECT count(DISTINCT run) FROM findings").item() == 6
    assert set(store.runs()["command"]) == {None}
