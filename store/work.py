"""`ensure`: reuse a finished run, or build it in resumable shards and publish it in one step."""

import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from store import vectors
from store.cost import Cost
from store.errors import UserError
from store.execution import DryRunError, check_cost, has_scheduler, local_workers, on_workers
from store.files import file_digest, read_json, write_json
from store.folder import MARKER, Folder, now
from store.history import History
from store.kinds import PLUGIN_CODE, Kind
from store.progress import Progress
from store.run import MANIFEST, SUPPORTING, Run, run_id
from store.shard import SCRATCH, Shard, fill, fill_in_turn

log = logging.getLogger("residb")
T = TypeVar("T")

BORDERS = "borders-2"
"""Marks unfinished work whose shards hold what this version puts in shards of those numbers."""
NONCE = "nonce"
"""A key of the spec of a run that nobody can ask for again, and so is never resumed."""
QUICK_SECONDS = 4
KEPT_AFTER_SECONDS = 60
"""A mistake clears an unfinished run only if less work than this is lost with it."""
LIBRARIES = (
    "residb concept-erasure duckdb lancedb numpy polars scikit-learn tokenizers torch "
    "transformer-lens transformers tuned-lens"
)


class Work:
    """A run that is being written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / SCRATCH
        """A place for files that pass between stages. It goes when the run ends."""
        if not (self.scratch / BORDERS).exists():
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(parents=True, exist_ok=True)
        (self.scratch / BORDERS).touch()
        self.facts: dict[str, Any] = {}
        self.indexed: set[str] = set()
        """The Lance tables that get a vector index."""
        self._records: list[dict[str, Any]] = []

    def map(
        self,
        stage: str,
        job: Callable[[Shard, T], Any],
        items: Iterable[T],
        distributed: bool = True,
    ) -> list[Any]:
        """Run `job` on each item that an earlier try has not finished; return what it returned.

        The items must come in the same order on every try, and `job` must return JSON. With
        `distributed`, it may be pickled and run on any worker, in any order.
        """
        markers: list[Path] = []
        total = len(items) if isinstance(items, Sized) else None

        def unfinished(bar: Progress) -> Iterator[tuple[Shard, T]]:
            for index, item in enumerate(items):
                shard = Shard(self.folder, f"{stage}-{index:06}")
                markers.append(shard.marker)
                if shard.marker.exists():
                    bar.update()
                else:
                    yield shard, item

        with Progress(None, stage, total, unit="shard") as bar:
            if distributed and has_scheduler():
                done = on_workers(partial(fill, shard, job, x) for shard, x in unfinished(bar))
            else:
                done = fill_in_turn(job, unfinished(bar))
            for _ in done:
                bar.update()
        records = [read_json(marker) for marker in markers]
        self._records += records
        return [record["result"] for record in records]

    def once(self, stage: str, job: Callable[[Shard], Any]) -> Any:
        """A stage of one shard, in this process."""
        return self.map(stage, lambda shard, _: job(shard), [None], distributed=False)[0]

    def seal(self) -> dict[str, tuple[int, str]]:
        """Commit the Lance tables, drop what killed tries left, and list the files."""
        kept = {self.folder / name for record in self._records for name in record["files"]}
        for table in {table for record in self._records for table in record["fragments"]}:
            parts = [f for record in self._records for f in record["fragments"].get(table, [])]
            kept |= vectors.commit(self.folder, table, parts, table in self.indexed)
        for path in list(self.folder.rglob("*")):
            if path.is_file() and path not in kept and not path.is_relative_to(self.scratch):
                path.unlink()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            digests = pool.map(file_digest, paths := sorted(kept))
            return {
                path.relative_to(self.folder).as_posix(): (path.stat().st_size, digest)
                for path, digest in zip(paths, digests, strict=True)
            }


def ensure(
    store: Folder,
    kind: Kind,
    spec: Mapping[str, Any],
    inputs: Mapping[str, Run],
    build: Callable[[Work], object],
    defines: Mapping[str, str] | None = None,
    cost: Cost | Callable[[], Cost] | None = None,
) -> Run:
    """Return the run of this kind, spec and inputs, calling `build` only if there is none.

    `defines` has the names that the run gives a meaning. A heavy run gives its `cost`.
    """
    # A plugin's author need not declare a correction for each change: its code is in the spec.
    job = getattr(build, "func", build)
    if code := PLUGIN_CODE.get(job.__module__.partition(".")[0]):
        spec = {**spec, "code": code}
    spec, ids = json.loads(json.dumps(spec)), {role: run.id for role, run in inputs.items()}
    name, history = run_id(kind.name, kind.version, spec, ids), History(store.runs())
    if found := history.by_id.get(name) or history.find_reusable_run(kind, spec, ids):
        return store.mark_latest(found)
    if kind.includes is not Kind.includes:
        unmoved = store.current(kind.name)
        if not store.supporting:
            unmoved = [run for run in unmoved[-1:] if not run.supporting]
        if found := history.find_including_run(kind, spec, ids, unmoved):
            return found if store.supporting else store.mark_latest(found)
    workers = 1
    if cost:
        workers = check_cost(store, kind.name, name, cost() if callable(cost) else cost).workers
    elif kind.latest_by is not None and store.is_dry_run:
        raise DryRunError({"next_run": kind.name})
    pins = {pin: digest for run in inputs.values() for pin, digest in run.pins.items()}
    manifest = {"kind": kind.name, "version": kind.version, "spec": spec, "inputs": ids}
    # A run belongs to the first model that it pins, which must not be that of a borrowed vector.
    models = {pin: digest for pin, digest in (defines or {}).items() if pin.startswith("model:")}
    manifest |= {"defines": defines or {}, "pins": models | pins | dict(defines or {})}
    done, existed = store.target / "runs" / name, store.target.exists()
    is_first = not (store.target / MARKER).exists()
    try:
        with local_workers(workers):
            _make(store, done, build, manifest, heavy=cost is not None)
    except UserError:
        if is_first:
            store.remove_if_empty(keep_folder=existed)
        raise
    return store.mark_latest(Run.load(done))


def _make(
    store: Folder, done: Path, build: Callable[[Work], object], manifest: dict, heavy: bool
) -> None:
    folder = store.target / "work" / done.name
    store.create()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        store.create()  # again: another process may have given up on the empty store meanwhile
        if done.exists():  # another process finished it while this one waited
            return
        state = "resuming" if folder.exists() else "working on"
        message = f"{manifest['kind']}: {state} run {done.name}"
        with _saying_if_slow(message) if heavy or folder.exists() else nullcontext():
            _write(folder, build, manifest)
        if store.supporting:
            (folder / SUPPORTING).touch()
        done.parent.mkdir(exist_ok=True)
        folder.rename(done)
        shutil.rmtree(done / SCRATCH, ignore_errors=True)  # `gc` may be clearing it too


def _write(folder: Path, build: Callable[[Work], object], manifest: dict[str, Any]) -> None:
    started, resumed = time.monotonic(), folder.exists()
    work = Work(folder)
    try:
        build(work)
    except BaseException as error:
        is_quick = not resumed and time.monotonic() - started < KEPT_AFTER_SECONDS
        if NONCE in manifest["spec"] or (is_quick and isinstance(error, UserError)):
            shutil.rmtree(folder)
        raise
    record = {
        "files": work.seal(),
        "facts": work.facts | {"seconds": round(time.monotonic() - started, 2)},
        "versions": _versions(),
        "created_at": now(),
    }
    write_json(folder / MANIFEST, manifest | record)


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES.split()}


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Hold the run's lock. The system frees it when the process dies, so none goes stale."""
    path = folder.with_suffix(".lock")
    with ExitStack() as stack:
        with _saying_if_slow(f"Waiting for another process, which is writing run {folder.name}"):
            stack.enter_context(FileLock(path))
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps a held file, and filelock deletes it there
                path.unlink()


@contextmanager
def _saying_if_slow(message: str) -> Iterator[None]:
    """Quick work stays silent, so that a mistake in it is the only line that the user sees."""
    timer = threading.Timer(QUICK_SECONDS, log.info, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
