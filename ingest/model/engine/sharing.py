"""Run one batch under all conditions, and do only once the work that they have in common.

A condition starts at its first edited block, and at its first edited column. All that lies before
comes from one unedited pass. Conditions that start at the same place run side by side. If all lines
begin with the same tokens, such as a few-shot prompt, those tokens also run only once.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import KeysValues, as_heads
from ingest.model.engine.batches import Batch
from ingest.model.engine.edits import EditList
from ingest.model.engine.job import Job
from ingest.model.engine.passages import Passages
from ingest.model.engine.passes import Pass
from ingest.model.engine.readouts import activation
from ingest.model.engine.windows import Cells, Window
from ingest.model.sites import Part, Site

SHARE_BELOW = 0.8
"""A condition skips its unedited columns only if under this share of the columns is then left."""
LEAST_SAVING, LEAST_SAVED_SHARE = 64, 0.1
"""The number of cells, and the share of the batch, that a start common to all lines must save in
order to get a pass of its own."""
MANY_CONDITIONS = 16


def passes(job: Job, batch: Batch) -> Iterator[Pass]:
    """Run a batch, and yield finished passes that between them cover each condition once."""
    return _SharedPasses(job, batch).run() if job.shares_work else _separate_passes(job, batch)


def _separate_passes(job: Job, batch: Batch) -> Iterator[Pass]:
    """Run each condition through the whole model, after the runs that its edits read from."""
    network = job.network
    cells = Cells(Window.paths(batch, network.device), job.constants)
    if sites := job.counterfactual_sites:
        other = batch.counterfactual or batch
        within = cells.within(Window.paths(other, network.device))
        unedited = Pass(job.other_network, within, {0: []}, [], sites)
        unedited.whole(other.tokens, job.is_fast)
        _store(cells, "counterfactual", unedited, sites)
    if sites := job.intact_sites:
        unedited = Pass(network, cells, {0: []}, [], sites)
        unedited.whole(batch.tokens, job.is_fast)
        _store(cells, "intact", unedited, sites)
    for number, condition in enumerate(job.conditions):
        one = Pass(network, cells, {number: condition}, job.readouts, is_trained=job.is_trained)
        one.whole(batch.tokens, job.is_fast)
        yield one


def _store(cells: Cells, run: str, finished: Pass, sites: Sequence[Site]) -> None:
    """Keep the activations of a finished pass in `cells`, for edits and readouts to read.

    If every line is as long as its counterfactual, the two runs can use one window, which spares
    pairing their cells.
    """
    window = cells.window if cells.window.batch.is_aligned else finished.window
    for site in sites:
        cells.stored[run, site] = window, finished.reading.in_cells[site].flatten(2).float()


class _Group(NamedTuple):
    """The conditions, by their numbers, whose passes start at one block and compute one window."""

    block: int
    window: Window
    numbers: list[int]


class _SharedPasses:
    """Plans and runs the passes of one batch, where the conditions can share work.

    Attributes:
        starts: For each condition, the first column [line] that it edits or that is read.
        common: The number of columns at the start that are the same in all lines. They run once.
        before: The keys and values of those columns, by block.
        whole: The window of all later columns.
        linked: The passages' own edits that hand activations to each other. A pass must start early
            enough to make them all.
    """

    def __init__(self, job: Job, batch: Batch) -> None:
        self.job, self.batch, self.network = job, batch, job.network
        self.all_blocks = range(self.network.checkpoint.n_layers)
        first_read = self._first_read_columns()
        self.linked = [edit for edit in batch.passages.edits if edit.shares_notes]
        self.starts = [
            np.min([first_read, *map(batch.first_columns, {edit.where for edit in edits})], axis=0)
            for edits in job.conditions
        ]
        self.common = self._common_start(min(starts.min() for starts in self.starts))
        self.whole = self._past_common(batch)
        self.cells = Cells(self.whole, job.constants)
        self.before = self._keys_values_of(batch.tokens[0, : self.common]) if self.common else {}

    def run(self) -> Iterator[Pass]:
        """Run the counterfactual, then the unedited batch, and then each group of conditions."""
        job = self.job
        if job.counterfactual_sites:
            self._run_counterfactual()

        numbers = range(len(job.conditions))
        intact = [n for n in numbers if not (job.conditions[n] or job.has_gradients)]
        groups = self._groups([n for n in numbers if n not in intact])
        skips_columns = [group.window is not self.whole for group in groups]
        if intact and groups and all(skips_columns):
            # Beside the edited ones it is rounded as they are, so a null edit changes nothing.
            earliest = min(groups, key=lambda group: group.block)
            earliest.numbers[:0] = intact
            intact = []

        inputs: dict[int, Tensor | None] = {group.block: None for group in groups}
        keys_values: dict[int, KeysValues] | None = {} if any(skips_columns) else None
        base = self._run_base(bool(intact), inputs, keys_values)
        for number in intact:
            base.reading.conditions = [number]
            yield base

        past = {
            block: self._after_common(block, cached)
            for block, cached in (keys_values or {}).items()
        }
        if job.is_trained:
            for window in dict.fromkeys(group.window for group in groups):
                stairs = sorted((g.block, g.numbers) for g in groups if g.window is window)
                yield self._staircase(window, stairs, inputs, past)
        else:
            for group in groups:
                yield from self._run_group(group, cast(Tensor, inputs[group.block]), past)

    def _run_counterfactual(self) -> None:
        """Run the counterfactuals, and store their activations for the edits and readouts."""
        sites = self.job.counterfactual_sites
        window = self._past_common(self.batch.counterfactual or self.batch)
        network = self.job.other_network
        other = Pass(network, self.cells.within(window), {0: []}, [], sites)
        self._unedited(other, range(network.checkpoint.n_layers))
        _store(self.cells, "counterfactual", other, sites)

    def _run_base(
        self,
        has_readers: bool,
        inputs: dict[int, Tensor | None],
        keys_values: dict[int, KeysValues] | None,
    ) -> Pass:
        """Run the unedited batch, as far as the conditions need it.

        Args:
            has_readers: Whether some condition is the intact one, and so wants the readouts.
            inputs: Its keys are the blocks at which groups start. Their inputs are filled in.
            keys_values: If it is given, each block's keys and values are stored in it.
        """
        job, blocks = self.job, self.all_blocks
        if has_readers:
            readouts = job.readouts
        elif keys_values is not None or job.intact_sites:
            # Nobody wants its results, but a readout tells it how far keys and values are needed.
            readouts = [activation(job.deepest_read)]
        else:
            readouts, blocks = [], range(max(inputs))
        base = Pass(self.network, self.cells, {0: []}, readouts, job.intact_sites)
        self._unedited(base, blocks, inputs=inputs, keys_values=keys_values)
        _store(self.cells, "intact", base, job.intact_sites)
        return base

    def _run_group(
        self, group: _Group, unedited: Tensor, past: dict[int, KeysValues]
    ) -> Iterator[Pass]:
        """Run a group's conditions, from the `unedited` input of its first block.

        If their window skips columns, they attend to those through `past`, and as many as fit run
        side by side. So do the many conditions of a sweep on one text, each of which would
        otherwise spend most of its time reading the weights.
        """
        job, window = self.job, group.window
        x = window.taken_from(self.whole, unedited)
        size = max(1, job.side_by_side // window.columns.size)
        if window is self.whole:
            past = self.before
            if len(self.batch) > 1 or len(job.conditions) < MANY_CONDITIONS:
                size = 1
        for start in range(0, len(group.numbers), size):
            conditions = {n: job.conditions[n] for n in group.numbers[start : start + size]}
            edited = Pass(self.network, self.cells.within(window), conditions, job.readouts)
            edited.step(x, self.all_blocks[group.block :], past)
            yield edited

    def _staircase(
        self,
        window: Window,
        stairs: Sequence[tuple[int, list[int]]],
        inputs: dict[int, Tensor | None],
        past: dict[int, KeysValues],
    ) -> Pass:
        """Run all the conditions of one window in one matrix, which each joins at its own block.

        A training step has few cells, so most of its time goes to reading the model's weights. In
        this way they are read once, and not once for each depth.

        Args:
            window: The cells that the conditions compute.
            stairs: Each block at which some conditions start, with their numbers, in rising order.
            inputs: The unedited input of each of those blocks.
            past: The unedited keys and values of each block.
        """
        job = self.job
        conditions = dict[int, EditList]()
        streams = list[Tensor]()
        if any(edit.shares_notes for edit in job.edits):  # notes last for one pass only
            stairs = [(stairs[0][0], [number for _, numbers in stairs for number in numbers])]
        stops = [*(block for block, _ in stairs[1:]), self.all_blocks.stop]
        for (block, numbers), stop in zip(stairs, stops, strict=True):
            conditions |= {number: job.conditions[number] for number in numbers}
            joining = window.taken_from(self.whole, cast(Tensor, inputs[block]))
            is_last = stop == self.all_blocks.stop
            output: dict[int, Tensor | None] = {} if is_last else {stop: None}
            readouts = job.readouts if is_last else []
            cells = self.cells.within(window)
            stair = Pass(self.network, cells, conditions, readouts, is_trained=True)
            x = torch.cat([*streams, *[joining] * len(numbers)])
            stair.step(
                x, range(block, stop), self.before if window is self.whole else past, (), output
            )
            streams = cast(list[Tensor], [*output.values()])
        return stair

    def _first_read_columns(self) -> np.ndarray:
        """Find each line's first column that is read. An attention pattern reads them all."""
        batch = self.batch
        first = self.batch.lengths - 1
        np.minimum.at(first, batch.row_lines, batch.row_columns)
        masks = [readout.where for readout in self.job.readouts if readout.cell_sites]
        first = np.min([first, *map(batch.first_columns, masks)], axis=0)
        reads_a_pattern = any(site.part == Part.PATTERN for site in self.job.sites)
        return np.zeros_like(first) if reads_a_pattern else first

    def _common_start(self, limit: int) -> int:
        """Count the first columns that are the same and unedited in all lines, up to `limit`.

        The count is 0 if running those columns only once would save too little, or if two
        models read them.
        """
        batch = self.batch
        if batch.passages.reader:
            return 0
        for side in filter(None, (batch, batch.counterfactual)):
            width = min(limit, side.tokens.shape[1])
            is_same = (side.tokens[:, :width] == batch.tokens[0, :width]).all(0)
            limit = min(
                np.logical_and.accumulate(is_same).sum(),
                (side.prompt_lengths + side.offsets).min() - 1,
                *(side.first_columns(edit.where).min() for edit in side.passages.edits),
            )
        for where, partners in {(e.where, p) for e in self.job.edits for p in e.partners}:
            limit = partners(batch)[batch.mask(where)].min(initial=limit)
        saved = limit * (len(batch) - 1)
        return (
            int(limit) if saved >= max(LEAST_SAVING, LEAST_SAVED_SHARE * batch.tokens.size) else 0
        )

    def _past_common(self, batch: Batch) -> Window:
        """Make the window of a batch's columns after the common start."""
        return Window.ends(batch, self.network.device, np.full(len(batch), self.common))

    def _keys_values_of(self, tokens: np.ndarray) -> dict[int, KeysValues]:
        """Run the common start as a single line, and return each block's keys and values."""
        batch = Batch(Passages.of([tokens]), np.arange(1), None)
        window = Window.paths(batch, self.network.device)
        keys_values = dict[int, KeysValues]()
        x = self.network.embed(window.put(batch.tokens), window.layout)
        blocks = range(max(site.blocks_needed for site in self.job.sites))
        Pass(self.network, Cells(window), {0: []}, []).step(x, blocks, {}, keys_values=keys_values)
        return keys_values

    def _unedited(self, unedited: Pass, blocks: range, **kept: dict | None) -> None:
        """Run a pass that has no condition's edits. `kept` has the dictionaries that it fills."""
        window, table = unedited.window, self.job.table
        ids = window.put(window.of(window.batch.tokens))
        x = unedited.network.embed(ids, window.layout)
        unedited.step(x, blocks, self.before, table[ids] if table and blocks else (), **kept)

    def _groups(self, numbers: Sequence[int]) -> list[_Group]:
        """Group the conditions by the block and the window at which their edits start."""
        windows: dict[bytes, Window] = {}
        groups: dict[tuple[int, Window], list[int]] = {}
        first_read = min(site.block or 0 for site in self.job.read_sites)
        for number in numbers:
            starts = self.starts[number]
            window = self.whole
            if (self.batch.lengths - starts).max() < SHARE_BELOW * self.whole.columns.shape[1]:
                if (key := starts.tobytes()) not in windows:
                    windows[key] = Window.ends(self.batch, self.network.device, starts)
                window = windows[key]
            edited = (edit.site.block or 0 for edit in (*self.linked, *self.job.conditions[number]))
            groups.setdefault((min([first_read, *edited]), window), []).append(number)
        return [_Group(block, window, members) for (block, window), members in groups.items()]

    def _after_common(self, block: int, keys_values: KeysValues) -> KeysValues:
        """Put the keys and values of the common start before those of a block's later columns."""
        if block not in self.before:
            return keys_values
        keys, values = (
            torch.cat([as_heads(early, late.shape[1]).expand(len(late), -1, -1, -1), late], dim=2)
            for early, late in zip(self.before[block], keys_values, strict=True)
        )
        return keys, values
