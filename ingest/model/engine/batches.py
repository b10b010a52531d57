"""Passages of similar length, padded into one matrix, and the masks of positions in it."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache

import numpy as np

from ingest.model.engine.passages import Passages


class Batch:
    """Some passages, padded into a matrix of *lines* and *columns*.

    Each line holds a BOS token if the model needs one, then one passage, and then padding. A *cell*
    is one column of one line. All arrays are on the host, so planning a pass never waits for the
    device.

    Attributes:
        members: [line], the number of each line's passage.
        offsets: [line], 1 where a BOS token was put first, and otherwise 0.
        lengths: [line], the number of columns that are not padding.
        tokens: [line, column], the token ids.
        real: [line, column], false for padding.
        positions: [line, column], each cell's position in its passage. A BOS token is at −1.
        steps: [line, column], the number of earlier tokens that a cell attends to. This is what the
            model takes as the cell's position.
        reach: [line, column], the first column that may no longer attend to a cell. It is None if
            no passage is a tree.
        rows: [row], the numbers of the batch's rows. They lie at `row_lines` and `row_columns`.
        counterfactual: The batch of the same passages' counterfactuals, if there are any.
    """

    def __init__(
        self,
        passages: Passages,
        members: np.ndarray,
        bos: int | None,
        least_columns: int = 0,
        room: int = 0,
    ) -> None:
        """Lay out some of the passages.

        Args:
            passages: All the passages of the job.
            members: The numbers of those that go into this batch.
            bos: The id of the token to put before each passage, or None for no such token.
            least_columns: The matrix is padded to at least this width.
            room: The number of columns to add to each line for tokens that will be generated.
        """
        self.passages, self.members, self.bos = passages, members, bos
        self.least_columns, self.room = least_columns, room
        self.offsets = bos_offsets(passages, bos)[members]
        self.lengths = passages.lengths[members] + self.offsets + room
        columns = np.arange(max(self.lengths.max(), least_columns))
        self.positions = columns - self.offsets[:, None]
        self.real = columns < self.lengths[:, None]
        self.tokens = self._with_bos(passages.tokens)
        self.counterfactual: Batch | None = None
        if passages.counterfactuals is not None:
            self.counterfactual = Batch(passages.counterfactuals, members, bos, least_columns)
        prompts = passages.lengths if passages.prompt_lengths is None else passages.prompt_lengths
        self.prompt_lengths = prompts[members]
        self.rows, self.row_lines = passages.rows_of(members)
        self.row_columns = passages.row_positions[self.rows] + self.offsets[self.row_lines]
        self.reach, self.steps = self._tree(columns)
        self._masks: dict[Mask, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def is_aligned(self) -> bool:
        """Whether each line has as many tokens as its counterfactual."""
        other = self.counterfactual
        return other is None or bool((other.lengths == self.lengths).all())

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Lay out a value for each token as [line, column]. BOS tokens and padding get 0."""
        inside = (self.positions >= 0) & (
            self.positions < self.passages.lengths[self.members, None]
        )
        index = self.passages.starts[self.members, None] + self.positions
        return values[index * inside] * inside

    def mask(self, where: "Mask") -> np.ndarray:
        """Return the mask [line, column] of some positions. It is false for padding."""
        if where not in self._masks:
            self._masks[where] = where(self) & self.real
        return self._masks[where]

    def first_columns(self, where: "Mask") -> np.ndarray:
        """Find the first chosen column of each line. A line with none gets its last column."""
        mask = self.mask(where)
        return np.where(mask.any(1), mask.argmax(1), self.lengths - 1)

    def halves(self) -> list["Batch"]:
        """Split the lines into two batches, for when this one does not fit in memory."""
        parts = np.array_split(self.members, 2)
        return [Batch(self.passages, part, self.bos, self.least_columns) for part in parts]

    def _with_bos(self, tokens: np.ndarray) -> np.ndarray:
        return np.where(self.positions < 0, self.bos or 0, self.padded(tokens)).astype(np.int64)

    def _tree(self, columns: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """Work out the attributes `reach` and `steps`."""
        in_order = np.broadcast_to(columns, self.real.shape)
        if self.passages.reach is None:
            return None, in_order
        reach = self.padded(self.passages.reach) + self.offsets[:, None]
        reach = np.where(self.positions < 0, self.lengths[:, None], reach)
        if (reach == self.lengths[:, None])[self.real].all():
            return None, in_order
        reach = np.where(self.real, reach, columns + 1)
        ended = np.zeros((len(self), len(columns) + 1), np.int64)
        np.add.at(ended, (np.arange(len(self))[:, None], reach), 1)
        return reach, columns - ended.cumsum(1)[:, :-1]


def bos_offsets(passages: Passages, bos: int | None) -> np.ndarray:
    """Give 1 for each passage that gets a BOS token, and 0 for one that starts with it already."""
    if bos is None:
        return np.zeros(len(passages), np.int64)
    return (passages.tokens[passages.starts] != bos).astype(np.int64)


def in_batches(
    passages: Passages,
    bos: int | None,
    budget: int,
    long_from: int | None,
    among: np.ndarray | None = None,
) -> Iterator[Batch]:
    """Group passages of similar length into batches, the longest first.

    Args:
        passages: The texts to read.
        bos: The id of the token to put before each passage, or None for no such token.
        budget: The most cells in a batch. A passage that is longer gets a batch of its own.
        long_from: The length at which the model switches its rotary frequencies, if it does. Such a
            model goes by the width of its batch. So a short text is never padded that far, and the
            start of a long text always is.
        among: The numbers of the passages to take. By default, all are taken.
    """
    offsets = bos_offsets(passages, bos)
    widths = passages.lengths + offsets
    is_long = np.zeros(len(passages), bool)
    if passages.counterfactuals is not None:
        widths = np.maximum(widths, passages.counterfactuals.lengths + offsets)
    if long_from:
        whole = passages.prompt_lengths if passages.reach is not None else passages.whole_lengths
        is_long = (passages.lengths if whole is None else whole) + offsets >= long_from
        widths = np.where(is_long, np.maximum(widths, long_from), widths)
    for long in (True, False):
        waiting = (
            np.flatnonzero(is_long == long) if among is None else among[is_long[among] == long]
        )
        waiting = waiting[np.argsort(widths[waiting], kind="stable")[::-1]]
        while len(waiting):
            members, waiting = np.split(waiting, [max(1, budget // widths[waiting[0]])])
            yield Batch(passages, members, bos, long_from if long and long_from else 0)


Mask = Callable[[Batch], np.ndarray]
"""A function that says where an edit applies, as a mask [line, column] of a batch."""
Partners = Callable[[Batch], np.ndarray]
"""A function that gives each cell [line, column] its *partner*, which is the column of the
counterfactual from which an edit takes that cell's activations."""


def equally_far_from_end(batch: Batch) -> np.ndarray:
    """Pair each cell with the counterfactual's cell that is equally far from the end.

    This is the default pairing. If the two texts have the same length, it pairs equal columns.
    """
    assert batch.counterfactual is not None
    longer_by = batch.counterfactual.lengths - batch.lengths
    return (np.arange(batch.tokens.shape[1]) + longer_by[:, None]).clip(0)


def everywhere(batch: Batch) -> np.ndarray:
    """Choose every token that the model reads, including a BOS token."""
    return batch.real


def past_first(batch: Batch) -> np.ndarray:
    """Choose every position after 0. The activations at position 0 are often huge."""
    return batch.positions > 0


def last_onward(batch: Batch) -> np.ndarray:
    """Choose the prompt's last token, and all the tokens that continue it."""
    return batch.positions >= batch.prompt_lengths[:, None] - 1


def differing(batch: Batch) -> np.ndarray:
    """Choose the first token that the counterfactual changes, and all later ones.

    Before that token, the two runs have the same activations. A token also counts as changed if the
    passages' own edits, such as noise, apply to it, and in two models all do.
    """
    differs = np.full(batch.tokens.shape, batch.passages.reader is not None)
    if (other := batch.counterfactual) is not None:
        width = min(batch.tokens.shape[1], other.tokens.shape[1])
        differs[:, width:] = True
        differs[:, :width] |= batch.tokens[:, :width] != other.tokens[:, :width]
        for side in (batch, other):
            for edit in side.passages.edits:
                differs[:, :width] |= side.mask(edit.where)[:, :width]
    return np.logical_or.accumulate(differs, axis=1)


@cache
def from_end(count: int) -> Mask:
    """Choose one position of each prompt by counting back, where 1 is its last token."""
    return lambda batch: batch.positions == batch.prompt_lengths[:, None] - count


last = from_end(1)


@lru_cache(maxsize=256)
def from_first(where: Mask) -> Mask:
    """Choose the first of these positions in each text, and every position after it."""
    return lambda batch: np.logical_or.accumulate(batch.mask(where), axis=1)


def chosen(mask: np.ndarray) -> Mask:
    """Choose positions by a mask [token] that has an entry for each token of the passages."""
    return lambda batch: batch.padded(mask)
