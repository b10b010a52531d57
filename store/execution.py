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

from store.cost import Cost
from store.errors import UserError
from store.folder import Folder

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


_SETTING: ContextVar[_Setting | None] = ContextVar("execution", default=None)
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def executing(scheduler: str | None) -> Iterator[None]:
    """For the block, spread shards over the Dask cluster at this address, if there is one."""
    with ExitStack() as stack:
        setting = _join_cluster(scheduler, stack) if scheduler else _Setting()
        stack.callback(_SETTING.reset, _SETTING.set(setting))
        yield


def _join_cluster(address: str, stack: ExitStack) -> _Setting:
    try:
        from distributed import Client
    except ImportError as error:
        raise UserError("--scheduler needs Dask. Run `pip install distributed`.") from error
    try:
        client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}. Check the address.") from error
    if not client.nthreads():
        log.info("The cluster has no workers yet, so the job waits for some.")
    return _Setting(client.get_executor(pure=False), lambda: len(client.nthreads()))


def perform(tasks: Iterable[Callable[[], None]], distributed: bool) -> Iterator[None]:
    """Do the tasks, on the cluster if they may be `distributed`. Yields as each one ends."""
    setting = _SETTING.get()
    if not (distributed and setting and setting.executor):
        yield from (task() for task in tasks)
        return
    import cloudpickle

    pending: set[Future] = set()

    def finish_until(room: Callable[[], bool]) -> Iterator[None]:
        while not room():
            for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                pending.remove(future)
                yield future.result()

    try:
        for task in tasks:
            # As bytes, a task is no work for the scheduler, which would otherwise unpickle it.
            pending.add(setting.executor.submit(_alone, cloudpickle.dumps(task)))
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


def check_cost(store: Folder, kind: str, run_id: str, cost: Cost) -> None:
    """Say what a run will take. Refuse it if it cannot fit, and stop if this is a dry run."""
    seconds = cost.seconds + (cost.flops and cost.flops / _flops_per_second())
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
            f"{seconds / 60:.1f} minutes on this machine's CPU"
        )


def stop_dry_run(store: Folder, name: str, cost: Cost) -> None:
    """For a job that stores nothing: it has no shards to spread, and a dry run must not do it."""
    if store.is_dry_run:
        check_cost(store, name, name, cost)
    if (setting := _SETTING.get()) and setting.executor:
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
