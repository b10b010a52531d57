"""What an experiment gives the engine to read: tokens, and the positions that it asks about."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ingest.model.engine.edits import Edit


@dataclass(frozen=True, eq=False)
class Passages:
    """Stretches of text, one after another, with no BOS and no padding.

    A *row* is a position at which results are wanted. A passage may be a tree: a prompt and then
    several continuations, none of which sees another.
    """

    tokens: np.ndarray
    """[token]"""
    lengths: np.ndarray
    """[passage]"""
    row_passages: np.ndarray
    row_positions: np.ndarray
    """[row]: each row's passage, and its position there."""
    counterfactuals: "Passages | None" = None
    """The other run, from which edits may take activations. It has a passage for each of these,
    with the same continuations, but its prompts may have other lengths."""
    reach: np.ndarray | None = None
    """[token]: in a tree, the position in its passage from which on a token is no longer seen."""
    prompt_lengths: np.ndarray | None = None
    """[passage]: the tokens before any continuation. By default, all."""
    whole_lengths: np.ndarray | None = None
    """[passage]: that of the text whose start it is. Some models read a long text differently."""
    edits: "Sequence[Edit]" = ()
    """Those under which the passages are always read, also in the run that counts as intact."""

    @classmethod
    def of(
        cls, texts: Sequence[Any] | np.ndarray, rows: tuple[Any, Any] | None = None
    ) -> "Passages":
        """Build passages from lists of tokens. By default, the rows are their last positions."""
        lengths = np.array([len(text) for text in texts], np.int64)
        passages, positions = rows or (np.arange(len(lengths)), lengths - 1)
        tokens = np.concatenate([np.asarray(text, np.int64) for text in texts])
        return cls(tokens, lengths, np.asarray(passages, np.int64), np.asarray(positions, np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """[passage]: where it begins in `tokens`."""
        return self.lengths.cumsum() - self.lengths

    def rows_of(self, passages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these passages, passage by passage, and each one's index in `passages`."""
        order, counts, firsts = self._rows_by_passage
        lines = np.arange(len(passages)).repeat(sizes := counts[passages])
        within = np.arange(len(lines)) - (sizes.cumsum() - sizes)[lines]
        return order[firsts[passages][lines] + within], lines

    @cached_property
    def _rows_by_passage(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = np.bincount(self.row_passages, minlength=len(self))
        return np.argsort(self.row_passages, kind="stable"), counts, counts.cumsum() - counts
