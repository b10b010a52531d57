"""Every kind of command on a stand-in for a GPU, and on CUDA where there is one."""

import os
import re
import shutil
import threading
from importlib.resources import files

import numpy as np
import polars as pl
import psutil
import pytest
import torch
from polars.testing import assert_frame_equal

import residb
from analysis.directions import evaluate
from analysis.methods import erasers
from ingest.activations import sequences
from ingest.model import device as devices
from ingest.model import loading, network, placement
from ingest.model.checkpoint import locate
from ingest.model.engine import planning, running
from ingest.model.engine.job import Job
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import activation
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions
from ingest.model.stepper import Stepper
from tests import jobs, stand_in
from tests.conftest import TASK, labelled_rows, plain_model, predict, save_model, task_rows

ERASING = {"top": 2, "depth": 1, "positives": 50}
SAE = {"depth": 1, "latents": 16, "batch": 64}
TEXT, ANIMALS, LABELLED = ({"corpus": name} for name in ("words", "animals", "labelled"))


def with_sae(command):
    def run(store, size, **o):
        (name,) = store.sql("SELECT DISTINCT dictionary FROM dictionaries")["dictionary"]
        return command(store, name, size, **o)

    return run


COMMANDS = {
    "trace": lambda s, n, **o: s.trace(
        "loss", "entropy", "neuron:1.3", "head:1.0", tokens=200 * n, **TEXT, **o
    ),
    "top": lambda s, n, **o: s.top(depth=1, k=3, tokens=200 * n, **TEXT, **o),
    "capture": lambda s, n, **o: s.capture(depths=[1, 2], tokens=200 * n, **TEXT, **o),
    "heads": lambda s, n, **o: s.heads(tokens=200 * n, **TEXT, **o),
    "explain": lambda s, n, **o: s.explain("unit:3@1", tokens=2000 * n, **TEXT, **o),
    "ablation": lambda s, n, **o: s.usage.ablation(
        "neuron:1.3", to="zero", tokens=150 * n, **TEXT, **o
    ),
    "advantage": lambda s, n, **o: s.advantage(top=5 * n, **TEXT, **o),
    "probe": lambda s, n, **o: s.probe(
        top=2 * n,
        depths=1,
        negatives="mined",
        positives=20,
        test_tokens=300 * n,
        validation_tokens=300,
        pool_tokens=300,
        **TEXT,
        **o,
    ),
    "pairs": lambda s, n, **o: s.pairs(
        top=3 * n, depths=1, references=2, contexts=2 * n, controls="none", **TEXT, **o
    ),
    "labels": lambda s, n, **o: s.probe_labels(
        "animal", depths=1, folds=2 * n, pool="mean", controls="none", **LABELLED, **o
    ),
    "latents": with_sae(
        lambda s, sae, n, **o: s.probe_labels(
            "animal", sae=sae, sparse=n, method="mean-difference", folds=2, **LABELLED, **o
        )
    ),
    "topk": lambda s, n, **o: s.sae.train(sparsity=2, tokens=1280 * n, **SAE, **TEXT, **o),
    "annealed": lambda s, n, **o: s.sae.train(
        architecture="gated", anneal="yes", tokens=1280 * n, **SAE, **TEXT, **o
    ),
    "sae score": with_sae(
        lambda s, sae, n, **o: s.sae.score(
            sae=sae, top=2 * n, tokens=500 * n, controls="none", **TEXT, **o
        )
    ),
    "transcoders": lambda s, n, **o: s.sae.train(
        transcode=True, sparsity=2, tokens=1280 * n, **SAE, **TEXT, **o
    ),
    "behaviour": lambda s, _, **o: s.behaviour(
        ablate="head:1.0", randoms=3, controls="random-weights", **ANIMALS, **o
    ),
    "exact": lambda s, n, **o: s.patch(over=["mlps", "heads"][: min(n, 2)], **ANIMALS, **o),
    "attribution": lambda s, n, **o: s.patch(
        over="neurons", method="integrated", steps=n, check=n, **ANIMALS, **o
    ),
    "interchange": lambda s, n, **o: s.interchange(
        depths=1, steps=2 * n, randoms=1, **ANIMALS, **o
    ),
    "generate": lambda s, n, **o: s.generate(
        ablate="mlp:1", to="zero", new_tokens=2 * n, randoms=1, **ANIMALS, **o
    ),
    "edges": lambda s, n, **o: s.circuit(
        level="edges", sizes=[2, 5, 9][:n], steps=n, randoms=1, **ANIMALS, **o
    ),
}
"""Each at a size n, which multiplies its tokens, steps, folds or features within one shard."""
ONCE = {
    "addition": lambda s, **o: s.usage.addition(top=2, target=" cat", windows=5, **TEXT, **o),
    "erasure": lambda s, **o: s.usage.erasure(**ERASING, **TEXT, **o),
    "recovery": lambda s, **o: s.usage.recovery(
        tokens=300, later=1, **ERASING | {"top": 1}, **TEXT, **o
    ),
    "loss": lambda s, **o: s.usage.loss(tokens=300, **ERASING, **TEXT, **o),
    "pair removal": lambda s, **o: s.usage.pairs(
        top=4, references=3, contexts=2, windows=3, **TEXT, **o
    ),
    "lens": lambda s, **o: s.usage.lens(
        top=2, depth=1, windows=3, lens_steps=3, lens_tokens=500, **TEXT, **o
    ),
    "direct": lambda s, **o: s.patch(method="direct", **ANIMALS, **o),
    "erased label": lambda s, **o: s.behaviour(erase="label:animal@1", randoms=1, **ANIMALS, **o),
    "steering": lambda s, **o: s.steering(
        "neuron:1.3", neutral="words", neutral_tokens=64, randoms=2, **ANIMALS, **o
    ),
    "paths": lambda s, **o: s.patch(
        over="heads", into="head:2.0.q", through="mlps", **ANIMALS, **o
    ),
    "heads ablated": lambda s, **o: s.usage.ablation("head:1.0", tokens=200, **TEXT, **o),
    "graph": lambda s, **o: s.look(" the cat sat", **TEXT, **o).graph_check(k=20),
    "units": lambda s, **o: s.circuit(
        level="neurons", sizes=4, steps=1, randoms=1, check=2, **ANIMALS, **o
    ),
    "promotes": lambda s, **o: s.promotes("neuron:1.3", **TEXT, **o),
    "steer": lambda s, **o: s.usage.steer(
        " the cat", signal="neuron:1.3", norm=1, generate=3, **TEXT, **o
    ),
}


@pytest.fixture(scope="module")
def stocked(counted, tiny, tmp_path_factory):
    store = residb.open(
        shutil.copytree(counted.folder.path, tmp_path_factory.mktemp("all") / "store")
    )
    store.sae.train(sparsity=3, tokens=1280, **SAE)
    store.ingest(task_rows(24), **TASK, **ANIMALS, model=tiny["neox"])
    store.ingest(labelled_rows(90), words_column="words", **LABELLED, model=tiny["neox"])
    return store.folder.path


@pytest.fixture
def fresh(stocked, tmp_path):
    return lambda name: residb.open(shutil.copytree(stocked, tmp_path / name))


def assert_alike(found, expected):
    """Probes of tiny samples and ratios near 0 move by more than rounding, so they are left out."""
    if isinstance(expected, pl.DataFrame):
        kept = pl.exclude("seconds", "^natural_.*$", "median_ratio", "loss_recovered")
        found, expected = (rows.select(kept) for rows in (found, expected))
        if "component" in found:
            found, expected = found.sort("component"), expected.sort("component")
        assert_frame_equal(found, expected, rel_tol=0.02, abs_tol=0.02)
    else:
        assert found == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_a_device_gives_the_hosts_results_and_is_waited_for_once_a_shard(
    name, fresh, tiny, monkeypatch
):
    def waits(size, batch):
        monkeypatch.setitem(planning.BATCH_TOKENS, stand_in.NAME, batch)
        stand_in.waits.clear()
        rows = COMMANDS[name](fresh(f"{size}"), size, device="standin:0")
        # A solver looks at most five times, however many steps it takes.
        apart = ("lbfgs.py", "loading.py", "weights.py")
        counts = {
            line: n for line, n in stand_in.waits.items() if not any(f in line for f in apart)
        }
        return rows, counts

    _, few = waits(1, 4096)
    monkeypatch.setattr(evaluate, "BATCH", 200)
    rows, many = waits(3, 300)
    assert few
    assert {line: n for line, n in many.items() if n > few.get(line, 0) + 1} == {}
    assert_alike(rows, COMMANDS[name](fresh("host"), 3, device="cpu"))


@pytest.mark.parametrize("name", ONCE)
def test_every_other_command_runs_on_a_device(name, fresh):
    stand_in.waits.clear()
    assert_alike(*(ONCE[name](fresh(device), device=device) for device in ("standin", "cpu")))
    assert stand_in.waits


@pytest.mark.parametrize(
    "name", ["heads ablated", "behaviour", "erased label", "interchange", "paths"]
)
def test_no_float64_reaches_a_device_that_lacks_it(name, fresh, monkeypatch):
    monkeypatch.setattr(stand_in.Backend, "has_float64", False)
    for module in (network, erasers):
        monkeypatch.setattr(module, "precise_dtype", lambda _: torch.float32)
    command = ONCE.get(name) or (lambda store, **options: COMMANDS[name](store, 1, **options))
    assert len(command(fresh("store"), device="standin"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs CUDA.")
@pytest.mark.parametrize("name", [*COMMANDS, *ONCE])
def test_cuda_gives_the_hosts_results(name, fresh):
    command = ONCE.get(name) or (lambda store, **options: COMMANDS[name](store, 3, **options))
    assert_alike(*(command(fresh(device), device=device) for device in ("cuda", "cpu")))


def test_a_run_begun_on_one_device_resumes_on_another(fresh, monkeypatch):
    monkeypatch.setattr(sequences, "SHARD_TOKENS", 400)
    store, whole, devices, collect = fresh("resumed"), fresh("whole"), [], running.collect

    def dying(network, *arguments):
        devices.append(network.device.type)
        if len(devices) == 3:
            raise KeyboardInterrupt
        return collect(network, *arguments)

    whole.trace("loss", tokens=1500, **TEXT)
    monkeypatch.setattr(running, "collect", dying)
    with pytest.raises(KeyboardInterrupt):
        store.trace("loss", tokens=1500, device="standin", **TEXT)
    store.trace("loss", tokens=1500, device="cpu", **TEXT)
    assert devices == ["standin"] * 3 + ["cpu"] * 2
    jobs.assert_same("trace", store.folder.path, jobs.results("trace", whole.folder.path))


def test_each_of_several_devices_gets_a_worker(fresh, monkeypatch):
    monkeypatch.setattr(sequences, "SHARD_TOKENS", 200)
    store, whole, seen, collect = fresh("shared"), fresh("whole"), set(), running.collect

    def noting(network, *arguments):
        seen.add((str(network.device), threading.get_ident()))
        sockets = [s for s in psutil.net_connections() if s.pid == os.getpid()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} <= {"127.0.0.1"}
        return collect(network, *arguments)

    whole.trace("loss", tokens=1500, **TEXT)
    monkeypatch.setattr(running, "collect", noting)
    store.trace("loss", tokens=1500, device="standin:0,standin:1", **TEXT)
    assert sorted(device for device, _ in seen) == ["standin:0", "standin:1"]
    jobs.assert_same("trace", store.folder.path, jobs.results("trace", whole.folder.path))


@pytest.fixture
def cramped(tiny, monkeypatch):
    """Devices that hold all but one block of the model."""
    block, outside = placement.weight_bytes(locate(tiny["neox"]), False)
    monkeypatch.setattr(stand_in.Backend, "memory", int((outside + 2.1 * block) / placement.USABLE))
    loading.unload()
    with torch.autograd.set_multithreading_enabled(False):  # it has no thread for standin:1
        yield
    loading.unload()


@pytest.mark.parametrize("name", ["trace", "behaviour", "attribution", "edges"])
def test_a_model_too_large_for_one_device_is_spread(name, fresh, cramped):
    rows = COMMANDS[name](fresh("spread"), 1, device="standin:0,standin:1")
    ((where, *_),) = loading._loaded
    assert {str(device) for device in where.blocks} == {"standin:0", "standin:1"}
    assert_alike(rows, COMMANDS[name](fresh("host"), 1, device="cpu"))


def test_float32_that_cannot_fit_is_refused_before_loading(fresh, cramped, monkeypatch):
    store = fresh("store")
    with monkeypatch.context() as patch, pytest.raises(residb.UserError, match="--dtype bfloat16"):  # noqa: PT012
        patch.delattr(loading, "plain_model")
        store.trace("loss", tokens=100, device="standin", **TEXT)
    checkpoint = locate(store.sql("SELECT any_value(tokenizer) FROM corpora").item())
    assert not placement.place(checkpoint, "standin", reduced=True).blocks


@pytest.mark.parametrize("family", ["neox", "gpt2", "llama", "mamba"])
def test_random_weights_are_those_of_hugging_face_on_every_device(family, tmp_path):
    """The fixture's weights were drawn from this seed."""
    expected = plain_model(folder := save_model(tmp_path, family, seed=5))
    tokens = torch.arange(12).view(2, 6)
    for device in ("cpu", "standin")[: 1 if family == "mamba" else 2]:
        model = Model(locate(folder), ModelOptions(device=device), random_seed=5)
        found = predict(model, tokens).cpu()
        np.testing.assert_allclose(found, expected(tokens).logits[:, -1].log_softmax(-1), atol=1e-3)


def test_batches_follow_the_free_memory(tiny, monkeypatch):
    model, sizes = Model(locate(tiny["neox"]), ModelOptions(device="standin")), []
    job = Job(model, Passages.of([[1]]), [[]], [activation(model.final)])
    for memory in (2**22, 2**26, 2**28, 2**40):
        monkeypatch.setattr(stand_in.Backend, "memory", memory + sum(placement.held_bytes.values()))
        sizes.append(planning.plan_of(job).tokens)
    assert sizes == [256, 4096, 16384, planning.MOST_TOKENS]


def test_on_the_host_edges_are_planned_from_the_free_memory(fresh, monkeypatch):
    """Running out there would end the process, so a batch must be small before it is tried."""
    sizes, passes = [], running.passes

    def with_free_memory(name, size):
        sizes.clear()
        for module in (planning, devices):
            monkeypatch.setattr(module, "free_memory", lambda _: size)
        return COMMANDS["edges"](fresh(name), 1)

    monkeypatch.setattr(
        running,
        "passes",
        lambda job, batch: (
            sizes.append(batch.tokens.size * job.has_gradients) or passes(job, batch)
        ),
    )
    roomy = with_free_memory("roomy", 2**34)
    assert max(sizes) > 100
    assert_alike(with_free_memory("cramped", 2**21), roomy)
    assert 0 < max(sizes) <= 32
    with pytest.raises(residb.UserError, match="GB are free"):
        with_free_memory("full", 2**17)


@pytest.mark.parametrize("name", ["generate", "interchange"])
def test_writing_and_training_go_on_in_smaller_batches(name, fresh, monkeypatch):
    step, limit, failures = Stepper.block, [], []

    def cramped(self, index, x, settings):
        is_meant = settings.is_bare if name == "generate" else torch.is_grad_enabled()
        if limit and is_meant and len(x) > limit[0]:
            failures.append(len(x))
            raise torch.OutOfMemoryError
        return step(self, index, x, settings)

    monkeypatch.setattr(Stepper, "block", cramped)
    expected = COMMANDS[name](fresh("roomy"), 1)
    limit.append(2 if name == "interchange" else 20)
    assert_alike(COMMANDS[name](fresh("cramped"), 1), expected)
    assert failures
    limit[0] = 0
    with pytest.raises(residb.UserError, match="does not fit the device"):
        COMMANDS[name](fresh("full"), 1)


def test_a_device_sums_in_one_order_and_trains_with_kernels_that_apple_has(fresh, monkeypatch):
    """Torch lists each operation's kernels in a file, also in a build that lacks them."""
    seen, dispatch = {}, stand_in.OnDevice.__torch_dispatch__.__func__

    def noting(cls, func, *arguments, **more):
        seen[func.name().removeprefix("aten::")] = torch.are_deterministic_algorithms_enabled()
        return dispatch(cls, func, *arguments, **more)

    monkeypatch.setattr(stand_in.OnDevice, "__torch_dispatch__", classmethod(noting))
    was_fixed = torch.are_deterministic_algorithms_enabled()
    COMMANDS["interchange"](fresh("store"), 1, device="standin", rank=2)
    assert "index_add" in seen
    assert all(seen.values())
    assert torch.are_deterministic_algorithms_enabled() == was_fixed
    listing = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry.partition("(")[0]: entry for entry in listing.split("\n- func: ")}

    def runs_on_mps(name):
        if delegate := re.search(r"structured_delegate: (\S+)", entries[name]):
            return runs_on_mps(delegate[1])
        return "dispatch:" not in entries[name] or bool(re.search("MPS|Composite", entries[name]))

    assert not runs_on_mps("linalg_lu_solve")
    assert [name for name in seen if not runs_on_mps(name)] == []
