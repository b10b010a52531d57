"""The store's folder: its format version, and which runs it holds."""

import copy
import errno
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from store.asking import note_asked
from store.errors import UserError, damaged, unknown
from store.files import read_json, write_json
from store.history import History, disagree, kind_of
from store.kinds import RESOLVED
from store.run import CHOSEN, SUPPORTING, Run

log = logging.getLogger("residb")

FORMAT = 1
MARKER = "residb.json"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Folder:
    """A store on disk. Nothing is created until the first run writes."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        named = path or os.environ.get("RESIDB_STORE") or "residb-store"
        self.path = Path(named).expanduser().resolve()
        self.target = self.path
        """Where new runs go: the store itself, or a temporary folder if it must stay unaltered."""
        self.is_dry_run = False
        self.supporting = False
        """Whether the runs made through this object only support another result."""
        self.is_sealed = False
        """Whether a query on it may only read, and only the store. See `store.sealing`."""
        self._warned: set[str] | None = None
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
        if not (self.target / MARKER).exists():
            write_json(self.target / MARKER, {"format": FORMAT})

    @contextmanager
    def unaltered(self, is_dry_run: bool = False) -> Iterator["Folder"]:
        """This store, but whatever is written to it goes to a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="residb-") as temporary:
            overlay = copy.copy(self)
            overlay.target, overlay.is_dry_run = Path(temporary), is_dry_run or self.is_dry_run
            yield overlay

    def for_support(self) -> "Folder":
        """This store, for making runs on the way to a result.

        The views show their rows only where no run that the user asked for has any.
        """
        supporting = copy.copy(self)
        supporting.supporting = True
        return supporting

    def sealed(self) -> "Folder":
        """This store, for queries that came from a web page, and so perhaps from a link."""
        sealed = copy.copy(self)
        sealed.is_sealed = True
        return sealed

    def runs(self, strict: bool = True) -> list[Run]:
        """Every finished run, the latest last. Unless `strict`, damaged ones are left out."""
        runs = []
        for folder in self.run_folders():
            try:
                runs.append(Run.load(folder))
            except UserError:
                if strict and folder.exists():  # else it was removed a moment ago
                    raise
        return sorted(runs, key=lambda run: run.precedence)

    def run_folders(self) -> list[Path]:
        homes = (self.target, self.path)
        return sorted({f.name: f for home in homes for f in home.glob("runs/[!.]*/")}.values())

    def require(self, run_id: str | None = None) -> Path:
        """The folder of the store, or of a run, which must exist."""
        if not self.target.exists():
            raise UserError(
                f"There is no store at {self.path}. Name one with --store, or start one with "
                "`residb ingest SOURCE` or `residb demo`."
            )
        folders = {folder.name: folder for folder in self.run_folders()}
        if run_id is not None and run_id not in folders:
            if users := [run for run in self.runs(strict=False) if run_id in run.inputs.values()]:
                raise damaged(users[0].id, f"its input {run_id} is missing")
            raise unknown("run", run_id, folders)
        return self.path if run_id is None else folders[run_id]

    def discard(self, folder: Path) -> None:
        """Take a run out of sight in one step, then delete it."""
        hidden = folder.rename(folder.with_name(f".{uuid.uuid4().hex}"))
        hidden.unlink() if hidden.is_symlink() else shutil.rmtree(hidden)

    def current(self, *kinds: str) -> list[Run]:
        """The runs that the views show, of these kinds or of all, the latest last.

        A run leaves them when a corpus, model or feature name no longer means what it meant, or
        when it is outdated, has been computed again, and no shown run stands on it.
        """
        return [run for run in shown_among(self.runs()) if not kinds or run.kind in kinds]

    def mark_latest(self, run: Run) -> Run:
        """Put a finished run into the views, ahead of those that overlap with it.

        One that only supports another result moves ahead of its like alone.
        """
        if self.target != self.path:
            return run
        kind = kind_of(run)
        note_asked(
            run,
            self.supporting,
            has_moved=run.supporting and not self.supporting and kind.latest_by is not None,
        )

        def view_key(other: Run) -> tuple:
            return other.corpus, other.model, *map(other.spec.get, kind.latest_by or ())

        if run.defines and run.id not in {other.id for other in self.current()}:
            _choose(run)
        if kind.latest_by is None:
            return run
        if run.supporting and not self.supporting:
            with _unless_read_only(run):
                (run.folder / SUPPORTING).unlink(missing_ok=True)
        alike = [r for r in self.current() if r.kind == run.kind or disagree(r, run)]
        rivals = [other for other in alike if view_key(other) == view_key(run)]
        ahead = [other for other in rivals if not self.supporting or other.supporting]
        if ahead and ahead[-1].id != run.id and (run.supporting or not self.supporting):
            _choose(run)
        if not self.supporting:
            self._warn_of_redefining(run)
            if not _warn_of_hiding(run, alike):
                self._warn_of_replacing(run, [other for other in rivals if other.kind == run.kind])
        return run

    def put_first(self, run: Run) -> None:
        """Move a run ahead of all others, whatever their kinds, corpora and models."""
        if self.target == self.path:
            _choose(run)

    def _warn_of_replacing(self, run: Run, rivals: list[Run]) -> None:
        """Say so if this run may take the place of rows that were measured in another way."""
        kind = kind_of(run)
        if run.kind in (self._warned or ()) or not (
            others := [r for r in rivals if r.id != run.id]
        ):
            return
        settings, subjects = History(self.runs()).settings, kind.subjects(run.spec)

        def is_replaced(other: Run) -> bool:
            theirs = kind.subjects(other.spec)
            is_alike = settings[other.id] == settings[run.id]
            shared = subjects.keys() & theirs.keys()
            return any(not is_alike or subjects[name] != theirs[name] for name in shared)

        if not (replaced := [other for other in others if is_replaced(other)]):
            return
        log.warning(
            "%s: run %s has other settings than run %s. It replaces the rows that both have%s. "
            "--run shows either alone.",
            *(run.kind, run.id, replaced[-1].id),
            ", and the views may show rows of both" if kind.overlapping else "",
        )
        if self._warned is not None:
            self._warned.add(run.kind)

    def _warn_of_redefining(self, run: Run) -> None:
        """Say so if this run gives a user's metric a new meaning, which hides its older results."""
        for name, meaning in run.defines.items():
            if name.startswith("metric:"):
                earlier = [
                    other for other in self.runs() if name in other.defines and other.id != run.id
                ]
                if earlier and earlier[-1].defines[name] != meaning:
                    log.warning(
                        "The metric %s is now another function, so the views leave out the runs "
                        "of the old one. Rename one of the two, or see those with --run %s.",
                        *(name.removeprefix("metric:"), earlier[-1].id),
                    )

    def warning_once(self) -> "Folder":
        """Return the same store, for a command whose many runs need only one warning."""
        same = copy.copy(self)
        same._warned = set()
        return same

    def get(self, run_id: str) -> Run:
        return Run.load(self.require(run_id))

    def lineage(self, *run_ids: str) -> list[Run]:
        """These runs and all that they stand on, the latest last."""
        runs = self.runs()
        for run_id in set(run_ids) - {run.id for run in runs}:
            self.require(run_id)
        return _with_inputs(runs, set(run_ids))

    def remove_if_empty(self, keep_folder: bool) -> None:
        """Undo `create`, after a mistake in a store's very first run."""
        with suppress(OSError):  # rmdir refuses a folder that another process has begun to use
            for folder in self.target.glob("[!.]*/"):
                folder.rmdir()
            (self.target / MARKER).unlink()
            if not keep_folder:
                self.target.rmdir()


def shown_among(runs: list[Run]) -> list[Run]:
    """Choose from all of a store's runs those that `Folder.current` lists."""
    meanings: dict[str, str] = {}
    for run in sorted(runs, key=lambda run: run.chosen_at):
        meanings |= run.defines
    meant = [run for run in runs if run.pins.items() <= meanings.items()]
    return _with_inputs(meant, {run.id for run in meant} - History(runs).replaced)


def _warn_of_hiding(run: Run, others: list[Run]) -> bool:
    """Say so if this run takes the one before it out of the views, and return whether it does."""
    earlier = [
        other
        for other in others
        if (other.kind, other.corpus, other.model) == (run.kind, run.corpus, run.model)
        and other.id != run.id
    ]
    for previous in earlier[-1:]:
        theirs, ours = ({**one.spec, **one.spec.get(RESOLVED, {})} for one in (previous, run))
        keys = [k for k in kind_of(run).shown_if_alike_in if theirs.get(k) != ours.get(k)]
        if keys:
            flags = {"sequences": "choice of documents", "test": "choice of held-out prompts"}
            flags |= dict.fromkeys(("digest", "function"), "--judge") | {"end_tokens": "end token"}
            log.warning(
                "%s: the views now leave out the earlier results, which have another %s. Repeat "
                "their commands in the same way as this one, or see them with --run %s.",
                *(run.kind, flags.get(keys[0], "--" + keys[0].replace("_", "-")), previous.id),
            )
            return True
    return False


def _choose(run: Run) -> None:
    note_asked(run, has_moved=True)
    with _unless_read_only(run):
        write_json(run.folder / CHOSEN, now())


@contextmanager
def _unless_read_only(run: Run) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise
        log.warning("The store is read-only, so the views may show another run than %s.", run.id)


def _with_inputs(runs: list[Run], wanted: set[str]) -> list[Run]:
    by_id = {run.id: run for run in runs}
    pending = list(wanted & by_id.keys())
    while pending:
        inputs = (set(by_id[pending.pop()].inputs.values()) & by_id.keys()) - wanted
        wanted |= inputs
        pending += inputs
    return [run for run in runs if run.id in wanted]
