"""The options that every command on a task, or on whole texts, takes."""

from dataclasses import dataclass
from typing import ClassVar

from ingest.activations.options import SequenceOptions
from store.flags import Query


@dataclass(frozen=True, kw_only=True)
class TaskOptions(SequenceOptions):
    needs_task: ClassVar = True

    sql: Query = None
    """Take only the documents that this query returns."""
    group_by: str | None = None
    """Treat the documents that share this column's value as one group, in intervals and splits. By
    default that is a column named template, if it has ten values or more."""
