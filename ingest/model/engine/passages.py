"""What an experiment gives the engine to read: tokens, and the positions that it asks about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Passages:
    """The texts that the model is to read, and the positions at which results are wanted.

    The tokens of all passages lie one after another in one array, with no BOS token and no padding.
    A *row* is a position at which results are wanted. A passage may be a tree, which is a prompt
    followed by several continuations that cannot attend to each other.
    """

    tokens: np.ndarray
    """[token]: the ids of all passages, one passage after another."""
    lengths: np.ndarray
    """[passage]: the number of tokens in each passage."""
    row_passages: np.ndarray
    """[row]: the passage that each row lies in."""
    row_positions: np.ndarray
    """[row]: the position of each row in its passage."""
    counterfactuals: "Passages | None" = None
    """The texts from which edits may take activations. There is one for each passage, with the same
    continuations, but its prompt may have another length."""
    reach: np.ndarray | None = None
    """[token]: for trees, the first position in the passage that may no longer attend to this
    token. It is None if every passage is a plain sequence."""
    prompt_lengths: np.ndarray | None = None
    """[passage]: the number of tokens before any continuation. By default, the whole passage is the
    prompt."""
    whole_lengths: np.ndarray | None = None
    """[passage]: if a passage is the start of a longer text, the length of that text. Some models
    choose their rotary frequencies by it."""
    edits: Sequence[Any] = ()
    """Edits that are made under every condition, even the one that counts as intact. Passages only
    carry them to the pass."""
    reader: Any = None
    """The `ModelConfig` that reads these passages, if another model reads their counterfactuals."""

    @classmethod
    def of(
        cls, texts: Sequence[Any] | np.ndarray, rows: tuple[Any, Any] | None = None
    ) -> "Passages":
        """Build passages from lists of token ids.

        Args:
            texts: The ids of each passage.
            rows: An array of passage numbers and an array of positions, which together say where
                results are wanted. By default, they are wanted at each passage's last token.
        """
        lengths = np.array([len(text) for text in texts], np.int64)
        passages, positions = rows or (np.arange(len(lengths)), lengths - 1)
        tokens = np.concatenate([np.asarray(text, np.int64) for text in texts])
        return cls(tokens, lengths, np.asarray(passages, np.int64), np.asarray(positions, np.int64))

    @classmethod
    def at_every_position(cls, texts: Sequence[Any]) -> "Passages":
        """Build passages from lists of token ids, with a row at each token."""
        plain = cls.of(texts)
        lines = np.arange(len(plain)).repeat(plain.lengths)
        positions = np.arange(len(lines)) - plain.starts[lines]
        return replace(plain, row_passages=lines, row_positions=positions)

    def read_by_both(self, first: Any, second: Any) -> "Passages":
        """Make these passages their own counterfactuals, which a second `ModelConfig` reads."""
        return replace(self, reader=first, counterfactuals=replace(self, reader=second))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """[passage]: the index in `tokens` at which each passage begins."""
        return self.lengths.cumsum() - self.lengths

    def rows_of(self, passages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the rows that lie in some of the passages.

        Returns:
            The numbers of those rows, passage by passage, and for each row the index of its passage
            in `passages`.
        """
        order, counts, firsts = self._rows_by_passage
        sizes = counts[passages]
        lines = np.arange(len(passages)).repeat(sizes)
        within = np.arange(len(lines)) - (sizes.cumsum() - sizes)[lines]
        return order[firsts[passages][lines] + within], lines

    @cached_property
    def _rows_by_passage(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort the rows by passage, and give each passage's count of rows and its first one."""
        counts = np.bincount(self.row_passages, minlength=len(self))
        return np.argsort(self.row_passages, kind="stable"), counts, counts.cumsum() - counts
