"""The store's folder: its format version, and which runs it holds."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from store.errors import UserError, unknown
from store.execution import is_dry_run
from store.files import read_json, write_json
from store.run import CHOSEN, Run, settings_digests

log = logging.getLogger("residb")

FORMAT = 1
MARKER = "residb.json"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _make_latest(run: Run) -> None:
    if not is_dry_run():
        write_json(run.folder / CHOSEN, now())


class Folder:
    """A store on disk. Nothing is created until the first run writes."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        named = path or os.environ.get("RESIDB_STORE") or "residb-store"
        self.path = Path(named).expanduser().resolve()
        self.made: list[Run] = []
        """The runs that were computed through this object, oldest first."""
        self._check_format()

    def _check_format(self) -> None:
        if not (self.path / MARKER).exists():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise UserError(
                    f"{self.path} is not a residb store: it has no {MARKER}. "
                    "Name a store, or a new or empty folder, with --store."
                )
            return
        try:
            version = int(read_json(self.path / MARKER)["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.path / MARKER} names no format version. Restore it from a copy."
            ) from error
        if version > FORMAT:
            raise UserError(
                f"{self.path} has store format {version}, and this residb reads up to {FORMAT}. "
                "Upgrade residb."
            )

    def create(self) -> None:
        if not (self.path / MARKER).exists():
            write_json(self.path / MARKER, {"format": FORMAT})

    def runs(self, strict: bool = True) -> list[Run]:
        """Every finished run, the latest last. Unless `strict`, damaged ones are left out."""
        runs = []
        for folder in self.run_folders():
            try:
                runs.append(Run.load(folder))
            except UserError:
                if strict and folder.exists():  # else it was removed a moment ago
                    raise
        return sorted(runs, key=lambda run: (run.chosen_at, run.id))

    def run_folders(self) -> list[Path]:
        return sorted(self.path.glob("runs/[!.]*/"))

    def require(self, run_id: str | None = None) -> Path:
        """The folder of the store, or of a run, which must exist."""
        if not self.path.exists():
            raise UserError(
                f"There is no store at {self.path}. Name one with --store, or start one with "
                "`residb ingest SOURCE` or `residb demo`."
            )
        folders = {folder.name: folder for folder in self.run_folders()}
        if run_id is not None and run_id not in folders:
            raise unknown("run", run_id, folders)
        return self.path if run_id is None else folders[run_id]

    def discard(self, folder: Path) -> None:
        """Take a run out of sight in one step, then delete it."""
        hidden = folder.rename(folder.with_name(f".{uuid.uuid4().hex}"))
        hidden.unlink() if hidden.is_symlink() else shutil.rmtree(hidden)

    def current(self, kind: str | None = None) -> list[Run]:
        """The runs for which each corpus, model and feature name still means what it meant."""
        runs = self.runs()
        meanings: dict[str, str] = {}
        for run in runs:
            meanings |= run.defines
        return [r for r in runs if r.pins.items() <= meanings.items() and kind in (None, r.kind)]

    def choose(self, run: Run) -> Run:
        """Make the names that a finished run defines mean what it says, if they no longer do."""
        if run.defines and run.id not in {other.id for other in self.current()}:
            _make_latest(run)
        return run

    def bring_forward(self, run: Run, keys: Sequence[str], warn: bool) -> Run:
        """Make a run the latest of those that overlap with it: its kind, and these spec keys."""

        def place(other: Run) -> tuple:
            return other.corpus, other.model, *(other.spec.get(key) for key in keys)

        rivals = [other for other in self.current(run.kind) if place(other) == place(run)]
        if rivals and rivals[-1].id != run.id:
            _make_latest(run)
        settings = settings_digests(self.runs())
        unlike = [other.id for other in rivals if settings[other.id] != settings[run.id]]
        if warn and unlike:
            log.warning(
                "%s: run %s has other settings than run %s, whose rows stay in the views for any "
                "features that only it covers. --run shows either alone.",
                *(run.kind, run.id, unlike[-1]),
            )
        return run

    def get(self, run_id: str) -> Run:
        return Run.load(self.require(run_id))

    def lineage(self, *run_ids: str) -> list[Run]:
        """These runs and all that they stand on, oldest first."""
        wanted = {self.get(run_id).id for run_id in run_ids}
        runs = self.runs()
        by_id = {run.id: run for run in runs}
        pending = list(wanted)
        while pending:
            inputs = (set(by_id[pending.pop()].inputs.values()) & by_id.keys()) - wanted
            wanted |= inputs
            pending += inputs
        return [run for run in runs if run.id in wanted]

    @contextmanager
    def undo_on_mistake(self, wanted: bool = True) -> Iterator[None]:
        """Take back the block's runs if it ends in a `UserError`. For cheap, preparing runs."""
        before, existed = len(self.made), self.path.exists()
        was_store = (self.path / MARKER).exists()
        try:
            yield
        except UserError:
            if not wanted:
                raise
            while len(self.made) > before:
                self.discard(self.made.pop().folder)
            if not was_store:
                self._remove_if_unused(keep_folder=existed)
            raise

    def _remove_if_unused(self, keep_folder: bool) -> None:
        with suppress(OSError):  # rmdir refuses a folder that another process has begun to use
            for folder in self.path.glob("[!.]*/"):
                folder.rmdir()
            (self.path / MARKER).unlink()
            if not keep_folder:
                self.path.rmdir()
