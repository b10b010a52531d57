"""One forward pass over a window, under one or more conditions, as far as its deepest site."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import KeysValues
from ingest.model.engine.edits import Edit, EditList
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.engine.windows import Cells, Window
from ingest.model.network import Network
from ingest.model.sites import BY_KEY, Site
from ingest.model.stepper import TAPPED, Step
from store.errors import UserError
from store.progress import stop_if_asked

NARROW_BELOW = 0.9
"""If the rows are under this share of a window's cells, the last block *narrows* the window: after
its attention, it goes on with the rows alone."""


class _StopForwardError(Exception):
    """Ends a forward pass once the deepest site has been read."""


def row_sites(readouts: Iterable[Readout]) -> list[Site]:
    """List the sites that these readouts read at the rows, each once."""
    wanted = [part for readout in readouts for part in (readout, readout.gradient_of) if part]
    return list(dict.fromkeys(site.all_heads for readout in wanted for site in readout.sites))


class Pass:
    """One forward pass, which runs a copy of a window for each condition, all in one matrix."""

    def __init__(
        self,
        network: Network,
        cells: Cells,
        conditions: Mapping[int, EditList],
        readouts: Sequence[Readout],
        kept: Iterable[Site] = (),
        *,
        is_trained: bool = False,
        own_lines: Sequence[Window] = (),
    ) -> None:
        """Prepare the pass. One of `whole`, `step` and `through_bridge` then runs it.

        Args:
            network: The model.
            cells: The window to compute, with the stored activations that edits may read.
            conditions: The lists of edits, by their numbers in the job.
            readouts: What to compute. The pass stops once their sites have been read.
            kept: More sites to read in every cell, for later passes to use.
            is_trained: Whether gradients must reach the parameters of the edits.
            own_lines: For each condition, its share of the window's lines. If these are given, the
                lines are not copied.
        """
        stop_if_asked()
        self.network, self.readouts = network, readouts
        self.copies = 1 if own_lines else len(conditions)
        self._own_lines = own_lines
        self.window = cells.window
        self.reading = Reading(network, cells.window.batch, cells, list(conditions))
        self._cells = [replace(cells, notes={}) for _ in conditions]
        self.reading.edit_notes = [copy.notes for copy in self._cells]
        self._edits: dict[Site, dict[int, list[Edit]]] = {}
        self._wanted_by_edits: set[Site] = set()
        self._may_narrow = cells.window.starts is not None and not own_lines
        self._may_narrow &= not cells.window.batch.passages.reader  # two models must round alike
        for copy, condition in enumerate(conditions.values()):
            for edit in (*cells.window.batch.passages.edits, *condition):
                self._edits.setdefault(edit.site.all_heads, {}).setdefault(copy, []).append(edit)
                self._may_narrow &= edit.is_pointwise and not edit.shares_notes
                self._wanted_by_edits |= {*edit.read_sites}
        self._row_sites = set(row_sites(readouts))
        self._cell_sites = {*kept, *(site for readout in readouts for site in readout.cell_sites)}
        self._early: dict[int, Tensor] = {}
        self._unread = self._row_sites | self._cell_sites
        self._gradients = is_trained or any(readout.needs_gradients for readout in readouts)

    def whole(self, tokens: np.ndarray, is_fast: bool) -> None:
        """Run the pass from the embedding on.

        Args:
            tokens: The batch's token ids [line, column].
            is_fast: Whether to use the stepper. Otherwise TransformerLens runs the pass.
        """
        ids = self.window.put(self.window.of(tokens))
        if is_fast:
            x = self.network.embed(ids, self.window.layout)
            self.step(x, range(self.network.checkpoint.n_layers), {})
        else:
            self.through_bridge(ids)

    def through_bridge(self, tokens: Tensor) -> None:
        """Run TransformerLens's own forward pass on the token ids [line, column]."""
        hooks = [
            (site, _by_query(hook) if site.part in BY_KEY else hook) for site, hook in self._hooks()
        ]
        with self.network.hooked(hooks, self._gradients), suppress(_StopForwardError):
            self.network.bridge(tokens)
        self._require_all_read()

    def step(
        self,
        x: Tensor,
        blocks: range,
        past: Mapping[int, KeysValues],
        known: Sequence[Tensor] = (),
        inputs: dict[int, Tensor | None] | None = None,
        keys_values: dict[int, KeysValues] | None = None,
    ) -> None:
        """Run some of the model's blocks with the stepper.

        Args:
            x: The input [line, column, d_model] of the first of them, for one copy or for all.
            blocks: The blocks to run. The pass ends earlier if all its sites have been read.
            past: For each block, the keys and values of the columns before the window.
            known: What a `TokenTable` has already computed of block 0 for these cells.
            inputs: A dictionary whose keys are blocks. The pass fills in each one's input.
            keys_values: A dictionary in which the pass stores each block's keys and values.
        """
        hooks = self._hooks()
        layout = self.window.layout
        taps = [(site, self.network.at_home(hook)) for site, hook in hooks if site.part in TAPPED]
        points = [(site, hook) for site, hook in hooks if site.part not in TAPPED]
        opened = {site.block for site, _ in hooks if not site.is_residual}
        narrowed = self._block_to_narrow(inputs or {})
        if len(x) < self.copies * len(self.window.lines):
            x = x.repeat(self.copies, 1, 1)
        with self.network.hooked(points, self._gradients), suppress(_StopForwardError):
            for block in range(blocks.start, blocks.stop + 1):
                if inputs and block in inputs:
                    inputs[block] = x.to(self.network.device)
                if block < blocks.stop:
                    step = Step(
                        layout,
                        past.get(block),
                        [(site.part, hook) for site, hook in taps if site.block == block],
                        self._narrow if block == narrowed else None,
                        () if block else known,
                        keys_values,
                        is_bare=bool(self._own_lines) and block not in opened,
                    )
                    x = self.network.stepper.block(block, x, step)
        self._require_all_read()

    def results(self) -> list[Tensor]:
        """Compute each readout's result. The pass must have run."""
        results = []
        for number, readout in enumerate(self.readouts):
            if readout.gradient_of:
                with torch.enable_grad():
                    total = readout.gradient_of.reduce(self.reading).sum()
                inputs = [self.reading.in_cells[site] for site in readout.cell_sites]
                gradients = torch.autograd.grad(total, inputs, materialize_grads=True)
                self.reading.gradients = dict(zip(readout.cell_sites, gradients, strict=True))
            with torch.set_grad_enabled(readout.is_traced):
                early = number in self._early
                result = self._early[number] if early else readout.reduce(self.reading)
            results.append(result.detach())
        for cells in self._cells:  # or the next pass would run while these are still held
            cells.notes.clear()
        self.reading.gradients.clear()
        return results

    def _hooks(self) -> list[tuple[Site, Callable]]:
        """List the hooks of the pass. Edits come first, so that a site is read after its edits."""
        edits = [(site, partial(self._edit, site)) for site in self._edits]
        handed = [(site, partial(self._hand_to_edits, site)) for site in self._wanted_by_edits]
        return [*edits, *handed, *((site, partial(self._read, site)) for site in self._unread)]

    def _copies(self, x: Tensor) -> tuple[Sequence[Window], list[Tensor]]:
        """Split activations by condition, and give each one's window and [line, column, width]."""
        windows = self._own_lines or [self.window] * self.copies
        return windows, list(x.flatten(2).float().split([len(window.lines) for window in windows]))

    def _hand_to_edits(self, site: Site, x: Tensor) -> None:
        for cells, copy in zip(self._cells, self._copies(x)[1], strict=True):
            cells.notes[site] = copy

    def _edit(self, site: Site, x: Tensor) -> Tensor:
        """Make each condition's edits at a site, in that condition's copy of the lines."""
        windows, copies = self._copies(x)
        for copy, edits in self._edits[site].items():
            cells = self._cells[copy].within(windows[copy])
            for edit in edits:
                copies[copy] = edit.apply(copies[copy], cells, self.network.heads)
        edited = torch.cat(copies) if len(copies) > 1 else copies[0]
        return edited.reshape(x.shape).to(x.dtype)

    def _read(self, site: Site, x: Tensor) -> Tensor | None:
        """Keep a site's activations, and stop the pass if no other site is left to read."""
        if site in self._cell_sites:
            if self._gradients:  # a node of its own, which only what follows the site depends on
                x = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
            self.reading.in_cells[site] = x
        if site in self._row_sites:
            self.reading.at_rows[site] = self._at_rows(x).flatten(2).float()
            self._reduce_early(site)
        self._unread.discard(site)
        if not self._unread:
            raise _StopForwardError
        return x if self._gradients else None

    def _reduce_early(self, site: Site) -> None:
        """If only early readouts read a site, compute them now and free its activations."""
        if not any(readout.is_early for readout in self.readouts):
            return
        readers = {n: r for n, r in enumerate(self.readouts) if site in row_sites([r])}
        if all(readout.is_early for readout in readers.values()):
            with torch.autocast(self.network.device.type, enabled=False):
                self._early |= {n: readout.reduce(self.reading) for n, readout in readers.items()}
            del self.reading.at_rows[site]

    def _at_rows(self, x: Tensor) -> Tensor:
        """Pick the rows from activations [copy × line, column, ...], giving [copy, row, ...]."""
        by_copy = x.unflatten(0, (self.copies, -1))
        if self.window is not self.reading.cells.window:
            return by_copy[:, :, 0]
        lines, columns = self.window.rows
        cells = lines * x.shape[1] + columns
        if self.copies == 1:  # along the first dimension, whole rows are copied at once
            return x.flatten(0, 1).index_select(0, cells)[None]
        return by_copy.flatten(1, 2).index_select(1, cells)

    def _block_to_narrow(self, inputs: Iterable[int]) -> int | None:
        """Choose the block in which to drop all cells but the rows, if that is safe and pays."""
        few = len(self.window.batch.rows) < NARROW_BELOW * self.window.columns.size
        if not (few and self._may_narrow) or self._cell_sites or not self._row_sites:
            return None
        block = max(site.blocks_needed for site in self._row_sites) - 1
        return block if block >= max(inputs, default=0) else None

    def _narrow(self, *streams: Tensor) -> list[Tensor]:
        """Keep only the rows of each tensor, as lines of one column, and narrow the window."""
        home = self.network.device
        narrowed = [self._at_rows(x.to(home)).flatten(0, 1)[:, None].to(x.device) for x in streams]
        self.window = self.window.narrowed()
        return narrowed

    def _require_all_read(self) -> None:
        if self._unread:
            name = self.network.checkpoint.name
            site = min(site.name for site in self._unread)
            raise UserError(f"{name} computes nothing at {site}. Choose another.")


def _by_query(hook: Callable[[Tensor], Tensor | None]) -> Callable[[Tensor], Tensor | None]:
    """Adapt a hook to attention patterns and scores.

    The model gives them as [line, head, query, key], but every hook expects the position on the
    second axis.
    """

    def transposed(pattern: Tensor) -> Tensor | None:
        result = hook(pattern.transpose(1, 2))
        return None if result is None else result.transpose(1, 2)

    return transposed
