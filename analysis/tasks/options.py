"""The options that every command on a task takes."""

from dataclasses import dataclass
from typing import ClassVar

from ingest.model.options import ModelOptions
from store.errors import require_at_least


@dataclass(frozen=True, kw_only=True)
class TaskOptions(ModelOptions):
    needs_task: ClassVar = True

    group_by: str | None = None
    """Treat the prompts that share this column's value as one group, in intervals and splits."""
    seed: int = 0
    """Seed of every random choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, seed=self.seed)
