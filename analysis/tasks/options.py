"""The options that every command on a task, or on whole texts, takes."""

from dataclasses import dataclass
from typing import ClassVar

from ingest.activations.options import SequenceOptions
from store.errors import UserError
from store.flags import Query


@dataclass(frozen=True, kw_only=True)
class TaskOptions(SequenceOptions):
    needs_task: ClassVar = True

    sql: Query = None
    """Take only the documents that this query returns."""
    group_by: str | None = None
    """Treat the documents that share this column's value as one group, in intervals and splits. By
    default that is a column named template, if it has ten values or more."""


@dataclass(frozen=True, kw_only=True)
class HeldOutOptions(TaskOptions):
    """For the commands that fit or choose on some prompts, and score the others."""

    held_out: float = 0.2
    """The share of the prompts to hold out for scoring."""
    split_column: str | None = None
    """Instead, fit or choose on this column's train rows, and score its test rows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.held_out < 1:
            raise UserError(f"--held-out must be a share between 0 and 1, not {self.held_out}.")
        if self.split_column and self.held_out != HeldOutOptions.held_out:
            raise UserError("--held-out and --split-column both divide the prompts. Give one.")
