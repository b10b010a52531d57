"""Run shards here or on Dask. Before a heavy run, state its cost and check the disk space."""

import logging
import pickle
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import numpy as np

from store.cost import Cost, Timing
from store.errors import UserError
from store.folder import Folder
from store.workers import WORKER

log = logging.getLogger("residb")

WORTH_SAYING = 10
"""Seconds."""
IN_FLIGHT, POLL_SECONDS = 64, 5
"""Shards that wait on a cluster: so many, or two for each worker, who are counted so often."""


class DryRunError(Exception):
    """Stops a dry run at its first heavy step."""

    def __init__(self, estimate: dict) -> None:
        super().__init__("This is a dry run.")
        self.estimate = estimate


@dataclass(frozen=True)
class _Setting:
    executor: Executor | None = None
    workers: Callable[[], int] = lambda: 0
    """How many the cluster has now. They may arrive long after a job starts."""
    has_own_devices: bool = False
    """Whether each worker has a device, and so a model, that no other thread uses."""


_SETTING: ContextVar[_Setting | None] = ContextVar("execution", default=None)
_ONE_AT_A_TIME = threading.Lock()
_DEVICE_LOCKS: dict[int, threading.Lock] = {}
"""A shard of a run that failed may still be running when the next run starts."""


@contextmanager
def executing(scheduler: str | None) -> Iterator[None]:
    """For the block, spread shards over the Dask cluster at this address, if there is one."""
    with ExitStack() as stack:
        setting = _join_cluster(scheduler, stack) if scheduler else _Setting()
        stack.callback(_SETTING.reset, _SETTING.set(setting))
        yield


def _join_cluster(address: str, stack: ExitStack) -> _Setting:
    from distributed import Client

    try:
        client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}. Check the address.") from error
    if not client.nthreads():
        log.info("The cluster has no workers yet, so the job waits for some.")
    return _Setting(client.get_executor(pure=False), lambda: len(client.nthreads()))


@contextmanager
def local_workers(count: int) -> Iterator[None]:
    """For the block, spread shards over so many workers, unless a cluster was named.

    They are threads, so the first shares its model with whatever runs between the shards.
    """
    if count == 1 or has_scheduler():
        yield
        return
    from distributed import Client, LocalCluster

    settings: dict = {"protocol": "inproc", "processes": False, "silence_logs": logging.CRITICAL}
    settings |= dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    settings |= {"scheduler_kwargs": {"dashboard": False}, "dashboard": False, "memory_limit": 0}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        token = _SETTING.set(_Setting(client.get_executor(pure=False), lambda: count, True))
        try:
            yield
        finally:
            _SETTING.reset(token)


def has_scheduler() -> bool:
    setting = _SETTING.get()
    return bool(setting and setting.executor)


def on_workers(tasks: Iterable[Callable[[], None]]) -> Iterator[None]:
    """Do the tasks on the present cluster. Yields as each one ends."""
    setting = _SETTING.get()
    assert setting
    assert setting.executor
    import cloudpickle

    pending: set[Future] = set()
    do = _on_own_device if setting.has_own_devices else _alone

    def finish_until(room: Callable[[], bool]) -> Iterator[None]:
        while not room():
            for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                pending.remove(future)
                yield future.result()

    try:
        for task in tasks:
            # As bytes, a task is no work for the scheduler, which would otherwise unpickle it.
            pending.add(setting.executor.submit(do, cloudpickle.dumps(task)))
            yield from finish_until(
                lambda: len(pending) < IN_FLIGHT or len(pending) < 2 * setting.workers()
            )
        yield from finish_until(lambda: not pending)
    finally:
        for future in pending:
            future.cancel()


def _alone(task: bytes) -> None:
    """A worker's threads share one model, and would fire each other's hooks."""
    with _ONE_AT_A_TIME:
        pickle.loads(task)()


def _on_own_device(task: bytes) -> None:
    from distributed import get_worker

    WORKER.set(int(get_worker().name))
    with _DEVICE_LOCKS.setdefault(WORKER.get(), threading.Lock()):
        pickle.loads(task)()


def check_cost(store: Folder, kind: str, run_id: str, cost: Cost) -> Timing:
    """Say what a run will take. Refuse it if it cannot fit, and stop if this is a dry run."""
    timing = (
        cost.timing() if cost.timing else Timing(cost.flops and cost.flops / _flops_per_second())
    )
    seconds = cost.seconds + timing.seconds
    folder = store.path / "work" / run_id
    written = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    free = shutil.disk_usage(next(path for path in folder.parents if path.exists())).free
    if cost.bytes - written > free:
        raise UserError(
            f"This {kind} run needs about {(cost.bytes - written) / 1e9:.1f} GB, and the store's "
            f"disk has {free / 1e9:.1f} GB free. Ask for less, or free some with `residb rm`."
        )
    if store.is_dry_run:
        sizes = {"tokens": cost.tokens, "gigabytes": cost.bytes / 1e9, "minutes": seconds / 60}
        raise DryRunError({"next_run": kind} | sizes)
    if seconds > WORTH_SAYING:
        space = max(cost.bytes / 1e9, 0.01)
        log.info(
            f"{kind}: {cost.tokens:,} tokens, about {space:.2f} GB on disk and "
            f"{seconds / 60:.1f} minutes on {timing.place}"
        )
    return timing


def stop_dry_run(store: Folder, name: str, cost: Cost) -> None:
    """For a job that stores nothing: it has no shards to spread, and a dry run must not do it."""
    if store.is_dry_run:
        check_cost(store, name, name, cost)
    if has_scheduler():
        log.warning("This is one pass of the model, so it runs here and not on --scheduler.")


@cache
def _flops_per_second() -> float:
    """Three quarters of a bare matrix product's rate, which is what a model pass reaches."""
    x, times = np.ones((768, 768), dtype=np.float32), []
    for _ in range(4):
        started = time.perf_counter()
        x @ x
        times.append(time.perf_counter() - started)
    return 0.75 * 2 * len(x) ** 3 / min(times)
