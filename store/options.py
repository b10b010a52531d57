"""Options that many commands share, and those of the commands that only need the store."""

from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Literal

from store.errors import UserError

Format = Literal["table", "csv", "exact-csv", "json", "parquet", "latex", "markdown"]
_ENDINGS = {".csv": "csv", ".json": "json", ".parquet": "parquet", ".tex": "latex"}
_ENDINGS |= {".md": "markdown", ".txt": "table", "": "table"}


def format_for(out: Path | None) -> str:
    """How rows are written to a file of this name."""
    if (ending := out.suffix.lower() if out else "") not in _ENDINGS:
        raise UserError(
            f"Rows cannot be saved as {ending}. End --out in .csv, .json, .parquet, .tex, .md "
            "or .txt, or give --format."
        )
    return _ENDINGS[ending]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """What every command that computes runs takes."""

    chooses_inputs: ClassVar = True

    scheduler: str | None = None
    """Address of a Dask scheduler, whose workers see the store at the same path."""
    dry_run: bool = False
    """Only show the tokens, disk space and time of the first heavy step that is missing."""


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True, kw_only=True)
class ScoreThresholds:
    """The test positives and documents that a score needs in order to count."""

    min_positives: int = 10
    """Test positives that a feature needs for its score to count."""
    min_documents: int = 3
    """Documents that those must come from."""

    @property
    def settings(self) -> dict[str, int]:
        return {"min_positives": self.min_positives, "min_documents": self.min_documents}


@dataclass(frozen=True)
class RemoveOptions:
    runs: tuple[str, ...]
    """Ids from `residb runs`."""
    _: KW_ONLY
    yes: bool = False
    """Also remove the runs that stand on them, without asking."""

    def __post_init__(self) -> None:
        if not self.runs:
            raise UserError("Name a run. `residb runs` lists them.")


@dataclass(frozen=True)
class DescribeOptions:
    view: str
    """The view's name."""


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(JobOptions):
    chooses_inputs: ClassVar = True
    needs_task: ClassVar = False

    corpus: str | None = None
    """Name of the corpus. By default the store's only text, or for a task's command its only
    task."""


def inherited(options: Any, base: type) -> dict[str, Any]:
    """The values that options inherit from one of their base classes."""
    return {field.name: getattr(options, field.name) for field in fields(base)}
