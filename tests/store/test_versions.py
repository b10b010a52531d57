import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

import residb
from analysis.experiment.registry import entries
from ingest.model.options import ModelOptions
from store import kinds
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import run_id
from store.work import ensure


@pytest.fixture(autouse=True)
def own_kinds():
    yield
    for name in ("first", "second", "test"):
        kinds.KINDS.pop(name, None)


def chain(path, corrections, built):
    """Two runs of one kind, and one of another kind on each."""
    first, second = Kind("first", corrections), Kind("second")
    for size in (1, 2):
        base = ensure(Folder(path), first, {"size": size}, {}, lambda _, s=size: built.append(s))
        ensure(Folder(path), second, {}, {"base": base}, lambda _, s=size: built.append(-s))


def test_a_correction_outdates_what_it_affects_and_what_stands_on_that(tmp_path):
    chain(tmp_path, (), built := [])
    assert not residb.open(tmp_path).runs()["outdated"].any()
    corrections = (Correction("size 2 was wrong", lambda spec: spec["size"] == 2),)
    Kind("first", corrections)
    store = residb.open(tmp_path)
    runs = store.runs()
    assert runs["outdated"].to_list() == [False, False, True, True]
    assert runs["correction"][2:].to_list() == [
        "size 2 was wrong",
        f"it stands on {runs['run'][2]}",
    ]
    assert store.info().filter(step="outdated")["runs"].item() == 2

    for _ in range(2):
        chain(tmp_path, corrections, built)
        assert built == [1, -1, 2, -2, 2, -2]
    assert store.runs()["shown"].to_list() == [True, True, False, False, True, True]
    assert store.info().filter(step="outdated").is_empty()
    assert store.verify().is_empty()


def test_a_repeated_command_replaces_a_run_that_had_borrowed_its_input(tmp_path):
    store, second = Folder(tmp_path), Kind("second", once_borrowed=("base",))
    for size, corrections in ((1, ()), (2, (Correction("wrong"),))):
        base = ensure(store, Kind("first", corrections), {"size": size}, {}, lambda _: None)
        latest = ensure(store, second, {}, {"base": base}, lambda _: None)
    assert store.current("second") == [latest]


def as_version_1(run):
    """Rewrite a run as a release without versions would have stored it."""
    manifest = json.loads((run.folder / "manifest.json").read_text())
    del manifest["version"]
    (run.folder / "manifest.json").write_text(json.dumps(manifest))
    run.folder.rename(run.folder.with_name(run_id(run.kind, 1, run.spec, run.inputs)))


def test_only_the_old_advantages_in_bfloat16_are_computed_again(store, caplog):
    for dtype in ("float32", "bfloat16"):
        store.advantage(top=2, dtype=dtype)
    for run in store.folder.current("advantage"):
        as_version_1(run)
    query = "SELECT dtype, version, outdated, shown FROM runs WHERE kind = 'advantage' ORDER BY ALL"
    assert store.sql(query).rows() == [("bfloat16", 1, True, True), ("float32", 1, False, True)]
    store.sql("FROM bigram_advantage")
    assert "outdated runs (advantage)" in caplog.text
    for dtype in ("float32", "bfloat16"):
        store.advantage(top=2, dtype=dtype)
    assert store.sql(query).rows() == [
        ("bfloat16", 1, True, False),
        ("bfloat16", 3, False, True),
        ("float32", 1, False, True),
    ]


def test_an_old_run_of_a_model_that_scales_its_logits_is_outdated(store, tiny, tmp_path):
    folder = shutil.copytree(tiny["llama"], tmp_path / "model")
    store.advantage(top=2, model=folder)
    as_version_1(store.folder.current("advantage")[0])
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"logits_scaling": 8}))
    assert store.runs()["outdated"].to_list() == [False, False, True]


def test_a_new_option_is_saved_unless_the_kind_says_otherwise():
    @dataclass(frozen=True, kw_only=True)
    class Options(ModelOptions):
        size: int = 1
        depth: int = 2
        newer: bool = False

    kind = Kind("test", options=Options, unsaved=("depth",), saved_if_set=("newer",))
    assert kind.spec(Options(device="cpu", dry_run=True), site="s") == {"size": 1, "site": "s"}
    assert kind.spec(Options(newer=True), size=5) == {"size": 5, "newer": True}


def test_opening_a_store_declares_every_kind_that_has_corrections(tmp_path):
    for entry in entries().values():
        entry.load()
    corrected = {name for name, kind in kinds.KINDS.items() if kind.corrections}
    script = "import residb, store.kinds; residb.open('s'); print(*store.kinds.KINDS)"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert {"ingest", "probe"} <= corrected <= set(found.split())
