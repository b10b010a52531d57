import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest

import residb
from store.files import write_array
from tests.conftest import TASK, task_rows


@contextmanager
def files_of_at_most(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.parametrize("values", [200, 200_000])
def test_an_array_that_does_not_fit_leaves_no_file(tmp_path, values):
    with files_of_at_most(1024), pytest.raises(OSError, match="too large"):
        write_array(tmp_path / "x.npy", np.ones(values))
    assert not [*tmp_path.iterdir()]


def test_a_circuit_that_met_a_full_disk_is_right_when_repeated(tiny, tmp_path):
    fresh, store = (residb.open(tmp_path / name) for name in ("fresh", "store"))
    for each in (fresh, store):
        each.ingest(task_rows(30), model=tiny["neox"], **TASK)
    options = {"level": "edges", "sizes": 3, "randoms": 0}
    expected = fresh.circuit(**options)
    with files_of_at_most(512), pytest.raises(OSError, match="too large"):
        store.circuit(**options)
    assert store.circuit(**options).equals(expected)
