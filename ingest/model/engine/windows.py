"""The cells of a batch that one pass computes, and what edits and readouts know of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import Layout
from ingest.model.device import upload
from ingest.model.engine.batches import Batch, Mask, Partners, equally_far_from_end
from ingest.model.sites import Site


@dataclass(frozen=True, eq=False)
class Window:
    """The cells of a batch that one pass computes, as a matrix [line, column] of its own.

    A window may leave out the start of each line, whose keys and values then come from an earlier
    pass. Its arrays say which cell of the batch each of its cells stands for.
    """

    batch: Batch
    device: torch.device
    lines: np.ndarray
    """[line]: the line of the batch."""
    columns: np.ndarray
    """[line, column]: the column of the batch."""
    real: np.ndarray
    """[line, column]: false for padding."""
    row_cells: tuple[np.ndarray, np.ndarray]
    """Two arrays [row], which give the window's line and column for each of the batch's rows."""
    starts: np.ndarray | None = None
    """[line]: the column of the batch at which each line starts. It is None unless the window holds
    the ends of the batch's lines."""
    _masks: dict[Mask, Tensor | None] = field(default_factory=dict)
    _partners: dict[Partners, tuple[Tensor, Tensor]] = field(default_factory=dict)

    @classmethod
    def ends(cls, batch: Batch, device: torch.device, starts: np.ndarray) -> "Window":
        """Make a window of the end of each line, from the column that `starts` [line] gives."""
        width = max((batch.lengths - starts).max(), batch.least_columns - starts.min())
        columns = starts[:, None] + np.arange(width)
        rows = batch.row_lines, batch.row_columns - starts[batch.row_lines]
        inside = np.minimum(columns, batch.tokens.shape[1] - 1)
        real = columns < batch.lengths[:, None]
        return cls(batch, device, np.arange(len(batch)), inside, real, rows, starts)

    @classmethod
    def paths(cls, batch: Batch, device: torch.device) -> "Window":
        """Make a window with a line for each prompt and answer, for a model without tree masks."""
        if batch.reach is None:
            return cls.ends(batch, device, np.zeros(len(batch), np.int64))
        every = np.arange(batch.tokens.shape[1])
        lines, leaves = np.nonzero((batch.reach == every + 1) & batch.real)
        on_path = (every <= leaves[:, None]) & (batch.reach[lines] > leaves[:, None])
        width = max(on_path.sum(1).max(), batch.least_columns)
        columns = np.argsort(~on_path, axis=1, kind="stable")[:, :width]
        real = np.arange(width) < on_path.sum(1, keepdims=True)
        path_of = np.zeros(batch.tokens.shape, np.int64)
        path, column = np.nonzero(on_path)
        path_of[lines[path], column] = path
        at_rows = batch.row_lines, batch.row_columns
        return cls(batch, device, lines, columns, real, (path_of[at_rows], batch.steps[at_rows]))

    def narrowed(self) -> "Window":
        """Make a window of only the positions that are read, each as a line of one column."""
        batch = self.batch
        count = len(self.batch.rows)
        cells = np.arange(count), np.zeros(count, np.int64)
        columns = batch.row_columns[:, None]
        real = np.ones((count, 1), bool)
        return Window(batch, self.device, batch.row_lines, columns, real, cells)

    def of_lines(self, chosen: np.ndarray) -> "Window":
        """Keep the lines of a mask [line], for an edit that is made in those alone."""
        cells = self.lines[chosen], self.columns[chosen], self.real[chosen]
        return Window(self.batch, self.device, *cells, self.row_cells, self.starts)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Pick this window's cells from an array [line, column] of the whole batch."""
        return values[self.lines[:, None], self.columns]

    def put(self, values: np.ndarray) -> Tensor:
        """Send an array to the device, without waiting for it."""
        return upload(values, self.device)

    def mask(self, where: Mask) -> Tensor | None:
        """Return the mask [line, column, 1] of some positions, on the device.

        It is None if the positions include every cell that is not padding.
        """
        if where not in self._masks:
            mask = self.of(self.batch.mask(where)) & self.real
            self._masks[where] = None if (mask == self.real).all() else self.put(mask[..., None])
        return self._masks[where]

    @cached_property
    def rows(self) -> tuple[Tensor, Tensor]:
        """`row_cells` on the device, for indexing activations [line, column, ...]."""
        return self.put(self.row_cells[0]), self.put(self.row_cells[1])

    @cached_property
    def passages(self) -> Tensor:
        """[line]: the number of each line's passage, on the device."""
        return self.put(self.batch.members[self.lines])

    @cached_property
    def layout(self) -> Layout:
        """The position of each cell, and the keys before and inside the window that it may see."""
        if self.starts is None:
            return Layout(self.put(np.arange(self.columns.shape[1])[None]))
        batch = self.batch
        past = int(self.starts.max())
        width = self.columns.shape[1]
        if not past and batch.reach is None:
            return Layout(self.put(np.arange(width)[None]))
        earlier = (np.arange(past) < self.starts[:, None])[:, None].repeat(width, axis=1)
        inside = np.tri(width, dtype=bool)[None].repeat(len(self.lines), axis=0)
        if batch.reach is not None:
            queries = self.columns[..., None]
            earlier &= batch.reach[:, None, :past] > queries
            inside &= self.of(batch.reach)[:, None] > queries
            inside |= np.eye(width, dtype=bool)
        steps = self.of(batch.steps)
        visible = np.concatenate([earlier, inside], axis=2)
        key_steps = np.concatenate([batch.steps[self.lines, :past], steps], axis=1)
        return Layout(self.put(steps), self.put(visible), self.put(key_steps), past)

    def at_keys(self, mask: np.ndarray) -> np.ndarray:
        """Rearrange a mask [line, column] of the batch as [line, key], for this window's keys."""
        past = 0 if self.starts is None else self.starts.max()
        return np.concatenate([mask[self.lines, :past], self.of(mask) & self.real], axis=1)

    def paired_in(self, other: "Window", x: Tensor, partners: Partners) -> Tensor:
        """Pick each cell's partner from the counterfactual's activations.

        Args:
            other: The window in which the counterfactual ran.
            x: The counterfactual's activations [line, column, ...] in that window.
            partners: Says which of the counterfactual's columns each cell is paired with.
        """
        if partners not in self._partners:
            columns = self.of(partners(self.batch)).clip(max=other.batch.tokens.shape[1] - 1)
            lines = self.lines[:, None]
            if other.starts is None:  # both windows have the same ways through their trees
                columns = other.batch.steps[lines, columns]
                lines = np.arange(len(x))[:, None]
            else:
                columns = columns - other.starts[lines]
            self._partners[partners] = self.put(lines), self.put(columns.clip(0, x.shape[1] - 1))
        return x[self._partners[partners]]

    def taken_from(self, wider: "Window", x: Tensor) -> Tensor:
        """Pick this window's cells from activations [line, column, ...] of a wider window."""
        if wider is self:
            return x
        assert wider.starts is not None
        columns = (self.columns - wider.starts[self.lines, None]).clip(max=x.shape[1] - 1)
        return x[self.put(self.lines[:, None]), self.put(columns)]


@dataclass(frozen=True)
class Cells:
    """What an edit or a readout may know about the activations that it is given."""

    window: Window
    """Says which cells of the batch the activations [line, column, width] belong to."""
    constants: dict[int, tuple[Any, Tensor]] = field(default_factory=dict)
    """The arrays that `constant` has already sent to the device, by their `id`."""
    stored: dict[tuple[str, Site], tuple[Window, Tensor]] = field(default_factory=dict)
    """The activations of the intact run and of the counterfactual, each with its window. The key is
    "intact" or "counterfactual", and a site."""
    notes: dict[Any, Any] = field(default_factory=dict)
    """A place in which one edit leaves tensors for a later edit of the same condition and pass."""

    def constant(self, values: Tensor | np.ndarray) -> Tensor:
        """Return an array on the device. It is sent there only once for all batches."""
        if id(values) not in self.constants:
            self.constants[id(values)] = values, upload(values, self.window.device)
        return self.constants[id(values)][1]

    def for_each_line(self, values: Tensor | np.ndarray) -> Tensor:
        """Pick each line's entry [line, 1, ...] from an array [passage, ...], on the device."""
        return self.constant(values)[self.window.passages, None]

    def counterfactual(
        self, site: Site, head_width: int = 0, partners: Partners | None = None
    ) -> Tensor:
        """Return the counterfactual's activations [line, column, width] at each cell's partner.

        Args:
            site: One of the `counterfactual_sites` of the edit or readout that asks.
            head_width: If the site names a head, the number of that head's coordinates.
            partners: How cells are paired. By default, it goes by their distance from the end.
        """
        window, x = self.stored["counterfactual", site.all_heads]
        if site.head is not None:
            x = x.narrow(-1, site.head * head_width, head_width)
        if partners is None and window.batch is self.window.batch:
            return self.window.taken_from(window, x)
        return self.window.paired_in(window, x, partners or equally_far_from_end)

    def intact(self, site: Site) -> Tensor:
        """Return the activations [line, column, width] under no edit but the passages' own."""
        return self.window.taken_from(*self.stored["intact", site.all_heads])

    def present(self, site: Site) -> Tensor:
        """Return this pass's activations [line, column, width] at one of an edit's `read_sites`."""
        return self.notes[site]

    def presenting(self, site: Site, x: Tensor) -> "Cells":
        """Return cells whose `present` gives `x`, for a change that is called outside a pass."""
        return replace(self, notes={site: x})

    def within(self, window: Window) -> "Cells":
        """Return the same knowledge for another window of the batch."""
        return replace(self, window=window)
