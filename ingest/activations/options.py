"""The options that choose which of a corpus's sequences the model reads."""

from dataclasses import dataclass
from typing import Literal

from ingest.model.options import ModelOptions
from store.errors import require_at_least
from store.flags import Query


@dataclass(frozen=True, kw_only=True)
class SequenceOptions(ModelOptions):
    split: Literal["train", "validation", "test", "all"] = "all"
    """Read only the documents of this split."""
    tokens: int | None = None
    """Read only a random choice of whole sequences with about so many tokens. By default, all."""
    sql: Query = None
    """Take only what this query returns: positions, as sequence and position; or whole sequences;
    or whole documents."""
    seed: int = 0
    """Seed of every random choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, tokens=self.tokens)
        require_at_least(0, seed=self.seed)
