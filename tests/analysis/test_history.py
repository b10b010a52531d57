"""A command's numbers follow from what was typed, and no process takes another's work away."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import residb
from tests.conftest import TASK, task_rows

SMALL = {"depth": 1, "windows": 6}
SAE = {"depth": 1, "sparsity": 3, "tokens": 1280, "batch": 64}


def score(store):
    names = store.sae("train", latents=16, **SAE)["dictionary"]
    return store.sae("score", top=3, sae=names, tokens=1500)


COMMANDS = {
    "probe": lambda s: s.probe(top=4, depths=1),
    "addition": lambda s: s.usage("addition", top=4, **SMALL),
    "lens": lambda s: s.usage("lens", top=4, lens_steps=1, lens_tokens=500, **SMALL),
    "erasure": lambda s: s.usage("erasure", top=2, depth=1, positives=50),
    "loss": lambda s: s.usage("loss", top=2, depth=1, positives=50, tokens=300),
    "score": score,
}
OTHERS = [
    lambda s: s.probe(top=4, depths=1, positives=10),
    lambda s: s.probe(top=6, depths=1, seed=3, negatives="mined"),
    lambda s: s.probe(top=4, depths=1, context="window"),
    lambda s: s.probe(top=4, depths=1, storage="float32"),
    lambda s: s.advantage(top=9, gamma=0.1, k=1),
    lambda s: s.usage("erasure", top=2, depth=1, positives=50, curve=True),
    lambda s: s.usage("erasure", top=3, depth=1, positives=30, seed=1),
    lambda s: s.sae("train", latents=40, **SAE),
]


@pytest.mark.parametrize("seed", [0])
@pytest.mark.long
def test_a_command_after_any_others_equals_that_command_in_a_fresh_store(store, tmp_path, seed):
    rng, expected = np.random.default_rng(seed), {}
    for name, command in COMMANDS.items():
        expected[name] = command(residb.open(shutil.copytree(store.folder.path, tmp_path / name)))
    for index in rng.permutation(len(OTHERS)):
        OTHERS[index](store)
    for name in rng.permutation(list(COMMANDS)):
        assert len(expected[name]) > 0
        rows = (own.drop("run") for own in (COMMANDS[name](store), expected[name]))
        assert_frame_equal(*rows, rel_tol=1e-6, abs_tol=1e-7)


EDIT = {"ablate": "label:animal@2", "at": "last", "randoms": 1}
STEER = {"neutral": "words", "neutral_tokens": 16, "norms": 2, "randoms": 1, "max_kl": 9}
SWAP = {"depths": 2, "at": "last", "randoms": 1}
ON_A_TASK = {
    "probe-labels": lambda s, **o: s.probe_labels("animal", depths=2, controls="none", **o),
    "behaviour": lambda s, **o: s.behaviour(**EDIT, **o),
    "erase": lambda s, **o: s.behaviour(erase="label:animal@2", randoms=1, **o),
    "generate": lambda s, **o: s.generate(**EDIT, new_tokens=2, **o),
    "patch": lambda s, **o: s.patch(over="mlps,label:animal@2", at="last", **o),
    "circuit": lambda s, **o: s.circuit(sizes=3, steps=1, check=1, randoms=1, **o),
    "interchange": lambda s, **o: s.interchange("animal", **SWAP, steps=2, **o),
    "steering": lambda s, **o: s.steering("label:animal@2", **STEER, **o),
}


def test_a_command_on_a_task_is_the_same_after_others_with_other_settings(store, tiny, tmp_path):
    store.ingest(task_rows(40), **TASK, corpus="task", model=tiny["neox"])
    ON_A_TASK["probe-labels"](store, corpus="task")
    expected = {
        name: command(
            residb.open(shutil.copytree(store.folder.path, tmp_path / name)), corpus="task"
        )
        for name, command in ON_A_TASK.items()
    }
    for name, command in ON_A_TASK.items():
        command(store, corpus="task", group_by="team")
        if name != "probe-labels":
            command(store, corpus="task", seed=1, sql="FROM documents WHERE document > 4")
    for name, command in ON_A_TASK.items():
        rows = (own.drop("run") for own in (command(store, corpus="task"), expected[name]))
        assert_frame_equal(*rows, rel_tol=1e-5, abs_tol=1e-6)


def test_named_runs_stand_in_and_supporting_runs_replace_nothing(store):
    store.probe(top=6, depths=1, positives=10)
    store.advantage(top=6, gamma=-9, k=1)
    store.usage("erasure", top=2, depth=1, positives=30)
    views = [f"FROM {view} ORDER BY ALL" for view in ("directions", "consequents", "erasers")]
    before = [store.sql(view) for view in views]
    (probes,), (advantage,) = (store.folder.current(kind) for kind in ("probe", "advantage"))
    own = store.usage("addition", top=4, **SMALL)
    named = store.usage("addition", top=4, probes=probes.id, advantage=advantage.id, **SMALL)
    assert not named.equals(own)
    inputs = store.folder.current("addition")[-1].inputs
    assert (inputs["probes"], inputs["advantage"]) == (probes.id, advantage.id)
    store.usage("loss", top=2, depth=1, positives=50, tokens=300)
    for view, rows in zip(views, before, strict=True):
        assert store.sql(view).equals(rows)
    for wrong in (
        {"probes": advantage.id},
        {"advantage": probes.id},
        {"probes": probes.id, "bos": True, "target": " cat"},
    ):
        with pytest.raises(residb.UserError, match="Name another"):
            store.usage("addition", top=4, **SMALL, **wrong)


def test_steering_takes_the_probe_with_its_bos_and_says_which(store, caplog):
    caplog.set_level("INFO", "residb")
    store.probe(top=1, depths=1)
    (run,) = store.folder.current("probe")
    edit = {"feature": run.read("fits")["feature"].item(), "depth": 1}
    expected = store.steer(" the cat", **edit)
    with pytest.raises(residb.UserError, match=r"residb probe .* --bos"):
        store.steer(" the cat", **edit, bos=True)
    store.probe(top=1, depths=1, bos=True)
    caplog.clear()
    assert store.steer(" the cat", **edit).equals(expected)
    assert run.id in caplog.text


def test_correlations_across_bos_are_flagged(store):
    store.usage("loss", top=3, depth=1, positives=50, tokens=300)
    query = "SELECT DISTINCT against, mixed FROM loss_correlations ORDER BY ALL"
    for bos in (False, True):
        store.advantage(top=3, bos=bos)
        assert store.sql(query).rows() == [("count", False), ("unweighted", bos), ("weighted", bos)]


def test_the_curve_and_the_scores_of_erasure_show_one_run(store):
    store.usage("erasure", top=1, depth=1, positives=100, curve=True)
    store.usage("erasure", top=1, depth=1, positives=50)
    curve, scores = (set(store.sql(f"FROM erasure_{view}")["run"]) for view in ("curve", "scores"))
    assert curve == scores == {store.folder.current("erasure")[-1].id}


PAUSED = """
import pathlib, sys, time, residb
from analysis.directions import feature_probes as probe
store, flag, capture = residb.open(sys.argv[1]), pathlib.Path(sys.argv[2]), probe.capture
def paused(*arguments):
    flag.touch()
    while flag.exists():
        time.sleep(0.05)
    if sys.argv[3] == "mistake":
        raise residb.UserError("a mistake")
    return capture(*arguments)
probe.capture = paused
try:
    store.probe(top=3, depths=1, dry_run=sys.argv[3] == "dry")
except residb.UserError:
    pass
"""


@pytest.mark.parametrize("ending", ["dry", "mistake"])
def test_another_process_that_gives_up_takes_no_run_away(store, tmp_path, ending):
    """It has chosen the same rows when the correct job starts, and stops once that has ended."""
    flag = tmp_path / "paused"
    with subprocess.Popen([sys.executable, "-c", PAUSED, store.folder.path, flag, ending]) as other:
        while not flag.exists() and other.poll() is None:
            time.sleep(0.05)
        try:
            store.probe(top=3, depths=1)
        finally:
            flag.unlink()
    assert other.returncode == 0
    assert len(store.sql("FROM probe_scores")) == 6
    assert store.verify().is_empty()
