"""Remove runs, clear what killed runs left, and check a store's files."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from store.errors import UserError, damaged
from store.execution import DryRunError
from store.files import file_digest
from store.folder import Folder
from store.options import RemoveOptions
from store.progress import Progress
from store.run import MANIFEST, Run


def remove(store: Folder, options: RemoveOptions) -> pl.DataFrame:
    runs = store.runs(strict=False)
    named = {run_id: store.require(run_id) for run_id in options.runs}
    doomed = [run for run in sorted(runs, key=lambda run: run.created_at) if run.id in named]
    gone = set(named)
    while more := [r for r in runs if r.id not in gone and gone & set(r.inputs.values())]:
        doomed, gone = doomed + more, gone | {run.id for run in more}
    if (dependents := [run for run in doomed if run.id not in named]) and not options.yes:
        listed = ", ".join(f"{run.id} ({run.kind})" for run in dependents[:8])
        if len(dependents) > 8:
            listed += ", ..."
        question = f"{len(dependents)} runs stand on it: {listed}."
        if not sys.stdin.isatty():
            raise UserError(f"{question} Add --yes to remove them too.")
        print(f"{question} Remove them too? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("Nothing was removed.")
    rows = [(run.id, run.kind, _size(run.folder)) for run in doomed]
    for run in sorted(doomed, key=lambda run: run.created_at, reverse=True):  # none is orphaned
        store.discard(run.folder)
    for run_id in named.keys() - {run.id for run in doomed}:  # its manifest cannot be read
        rows.append((run_id, "damaged", _size(named[run_id])))
        store.discard(named[run_id])
    return pl.DataFrame(rows, ["removed", "kind", "bytes"], orient="row")


def collect_garbage(store: Folder, _: object = None) -> pl.DataFrame:
    """A run that another process is writing holds its lock, and stays."""
    store.require()
    rows = []

    def clear(path: Path) -> None:
        rows.append((path.relative_to(store.path).as_posix(), _size(path)))
        path.unlink() if path.is_symlink() or path.is_file() else shutil.rmtree(path)

    for name in sorted({path.stem for path in store.path.glob("work/*")}):
        folder = store.path / "work" / name
        try:
            with FileLock(lock := folder.with_suffix(".lock"), timeout=0):
                if folder.exists():
                    clear(folder)
                lock.unlink(missing_ok=True)
        except Timeout:
            continue
    for pattern in ("runs/.*", "runs/*/scratch", "runs/*/.*.tmp", ".*.tmp"):
        for path in sorted(store.path.glob(pattern)):
            if path.parent.resolve().is_relative_to(store.path):
                clear(path)
    return pl.DataFrame(rows, {"removed": pl.String, "bytes": pl.Int64}, orient="row")


def verify(store: Folder, _: object = None) -> pl.DataFrame:
    """The faults. Each names the run to remove and repeat."""
    store.require()
    folders = store.run_folders()
    rows: list[tuple[str | None, ...]] = []
    for folder in Progress(folders, "verify", unit="run"):
        try:
            run = Run.load(folder)
        except UserError:
            rows.append((folder.name, None, MANIFEST, "unreadable"))
            continue
        faults = {name: _fault(folder / name, *known) for name, known in run.files.items()}
        faults |= {MANIFEST: None if run.is_authentic else "altered"}
        lost = set(run.inputs.values()) - {other.name for other in folders}
        faults |= {f"input {run_id}": "missing" for run_id in sorted(lost)}
        rows += [(run.id, run.kind, name, fault) for name, fault in faults.items() if fault]
    return pl.DataFrame(rows, dict.fromkeys(["run", "kind", "file", "fault"], str), orient="row")


@contextmanager
def naming_damage(store: Folder) -> Iterator[None]:
    """If the block fails for no reason of the user's, and a run is damaged, blame that instead."""
    try:
        yield
    except Exception as error:
        blames_a_file = str(store.path) in str(error.__cause__ or "")
        if isinstance(error, DryRunError) or (isinstance(error, UserError) and not blames_a_file):
            raise
        runs = store.runs(strict=False)
        files = [(run, name, *known) for run in runs for name, known in run.files.items()]
        for thorough in (False, True):  # digests take as long as reading the whole store
            for run, name, size, digest in files:
                if fault := _fault(run.folder / name, size, digest if thorough else None):
                    raise damaged(run.id, f"{name} is {fault}") from error
        present = {run.id for run in runs}
        for run in runs:
            if lost := sorted(set(run.inputs.values()) - present):
                raise damaged(run.id, f"its input {lost[0]} is missing") from error
        raise


def _fault(path: Path, size: int, digest: str | None) -> str | None:
    if not path.is_file():
        return "missing"
    if path.stat().st_size < size:
        return "truncated"
    return "altered" if digest and file_digest(path) != digest else None


def _size(path: Path) -> int:
    return sum(p.lstat().st_size for p in (path, *path.rglob("*")) if not p.is_dir())
