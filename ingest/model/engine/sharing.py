"""Run one batch under all conditions, and do only once the work that they have in common.

A condition starts at its first edited block, and at its first edited column. What lies before
comes from one unedited pass. Conditions that start alike run side by side. So does a start that all
the lines share, such as a few-shot prompt, run only once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import KeysValues
from ingest.model.engine.batches import Batch
from ingest.model.engine.edits import Condition, Edit
from ingest.model.engine.passages import Passages
from ingest.model.engine.passes import Pass, row_sites
from ingest.model.engine.readouts import Readout, activation
from ingest.model.engine.windows import Cells, Window
from ingest.model.network import Network
from ingest.model.sites import Part, Site
from ingest.model.stepper import TokenTable

SHARE_BELOW = 0.8
"""Earlier columns are shared if that leaves under this share of a pass's cells to compute."""
LEAST_SAVING, LEAST_SAVED_SHARE = 64, 0.1
"""The cells that a start common to all lines must save, in order to get a pass of its own."""


@dataclass
class Job:
    """What stays the same from batch to batch."""

    network: Network
    conditions: Sequence[Condition]
    readouts: Sequence[Readout]
    side_by_side: int
    """The most cells of several conditions that go through the model together."""
    table: TokenTable | None = None
    constants: dict = field(default_factory=dict)

    @cached_property
    def counterfactual_sites(self) -> list[Site]:
        users: list[Edit | Readout] = [
            *(edit for edits in self.conditions for edit in edits),
            *self.readouts,
        ]
        return _distinct([site for user in users for site in user.counterfactual_sites])

    @cached_property
    def intact_sites(self) -> list[Site]:
        return _distinct([site for readout in self.readouts for site in readout.intact_sites])

    @cached_property
    def read_sites(self) -> list[Site]:
        in_cells = [site for readout in self.readouts for site in readout.cell_sites]
        return _distinct([*row_sites(self.readouts), *in_cells])

    @property
    def deepest_read(self) -> Site:
        """The residual after the last block that has a share in anything that is read."""
        return self.network.checkpoint.site(max(site.blocks_needed for site in self.read_sites))

    @cached_property
    def sites(self) -> list[Site]:
        edited = [edit.site for edits in self.conditions for edit in edits]
        stored = [*self.counterfactual_sites, *self.intact_sites]
        return _distinct([*self.read_sites, *edited, *stored])

    @cached_property
    def is_fast(self) -> bool:
        return self.network.stepper.knows(self.sites)

    @cached_property
    def has_gradients(self) -> bool:
        return any(readout.gradient_of for readout in self.readouts)


def _distinct(sites: Sequence[Site]) -> list[Site]:
    return list(dict.fromkeys(site.all_heads for site in sites))


def passes(job: Job, batch: Batch) -> Iterator[Pass]:
    """Passes that have run, and that between them cover each condition once."""
    return _SharedPasses(job, batch).run() if job.is_fast else _separate_passes(job, batch)


def _separate_passes(job: Job, batch: Batch) -> Iterator[Pass]:
    cells = Cells(window := Window.paths(batch, job.network.device), job.constants)
    tokens = window.put(window.of(batch.tokens))
    for run, sites, ids in (
        ("counterfactual", job.counterfactual_sites, batch.counterfactuals),
        ("intact", job.intact_sites, batch.tokens),
    ):
        if sites:
            unedited = Pass(job.network, cells, {0: []}, [], sites)
            unedited.through_bridge(window.put(window.of(ids)))
            _store(cells, run, unedited, sites)
    for number, condition in enumerate(job.conditions):
        (one := Pass(job.network, cells, {number: condition}, job.readouts)).through_bridge(tokens)
        yield one


def _store(cells: Cells, run: str, finished: Pass, sites: Sequence[Site]) -> None:
    for site in sites:
        cells.stored[run, site] = cells.window, finished.reading.in_cells[site].flatten(2).float()


class _SharedPasses:
    def __init__(self, job: Job, batch: Batch) -> None:
        self.job, self.batch, self.network = job, batch, job.network
        self.all_blocks = range(self.network.checkpoint.n_layers)
        first_read = self._first_read_columns()
        self.starts = [
            np.min([first_read, *map(batch.first_columns, {edit.where for edit in edits})], axis=0)
            for edits in job.conditions
        ]
        common = self._common_start(min(starts.min() for starts in self.starts))
        self.whole = Window.ends(batch, self.network.device, np.full(len(batch), common))
        self.cells = Cells(self.whole, job.constants)
        self.before = self._keys_values_of(batch.tokens[0, :common]) if common else {}

    def run(self) -> Iterator[Pass]:
        job, batch, cells = self.job, self.batch, self.cells
        if sites := job.counterfactual_sites:
            other = Pass(self.network, cells, {0: []}, [], sites)
            self._unedited(other, batch.counterfactuals, self.all_blocks)
            _store(cells, "counterfactual", other, sites)

        intact = [n for n, edits in enumerate(job.conditions) if not (edits or job.has_gradients)]
        groups = self._groups([n for n in range(len(job.conditions)) if n not in intact])
        if intact and groups and all(window is not self.whole for _, window, _ in groups):
            # Beside the edited ones it is rounded as they are, so a null edit changes nothing.
            min(groups, key=lambda group: group[0])[2][:0], intact = intact, []
        inputs: dict[int, Tensor | None] = {block: None for block, _, _ in groups}
        sharing = any(window is not self.whole for _, window, _ in groups)
        keys_values: dict[int, KeysValues] | None = {} if sharing else None
        reads = bool(intact or sharing or job.intact_sites)
        # Even if nobody wants its results, the sites tell it how far keys and values are needed.
        readouts = job.readouts if intact else [activation(job.deepest_read)] * reads
        base = Pass(self.network, cells, {0: []}, readouts, job.intact_sites)
        blocks = self.all_blocks if reads else range(max(inputs))
        self._unedited(base, batch.tokens, blocks, inputs=inputs, keys_values=keys_values)
        _store(cells, "intact", base, job.intact_sites)
        for number in intact:
            base.reading.conditions = [number]
            yield base

        past = {block: self._after_common(block, own) for block, own in (keys_values or {}).items()}
        for block, window, numbers in groups:
            block_input = inputs[block]
            assert block_input is not None
            x, shares = window.taken_from(self.whole, block_input), window is not self.whole
            size = max(1, job.side_by_side // window.columns.size) if shares else 1
            for start in range(0, len(numbers), size):
                conditions = {n: job.conditions[n] for n in numbers[start : start + size]}
                edited = Pass(self.network, cells.within(window), conditions, job.readouts)
                edited.step(x, self.all_blocks[block:], past if shares else self.before)
                yield edited

    def _first_read_columns(self) -> np.ndarray:
        """[line]. A pattern spans all the columns, so it leaves none to share."""
        batch, first = self.batch, self.batch.lengths - 1
        np.minimum.at(first, batch.row_lines, batch.row_columns)
        masks = [readout.where for readout in self.job.readouts if readout.cell_sites]
        first = np.min([first, *map(batch.first_columns, masks)], axis=0)
        return first * all(site.part != Part.PATTERN for site in self.job.sites)

    def _common_start(self, limit: int) -> int:
        batch = self.batch
        same = (batch.tokens == batch.tokens[0]) & (batch.counterfactuals == batch.tokens[0])
        length = int(min(limit, np.logical_and.accumulate(same.all(0)).sum()))
        length = min(length, int((batch.prompt_lengths + batch.offsets).min()))
        saved = length * (len(batch) - 1)
        return length if saved >= max(LEAST_SAVING, LEAST_SAVED_SHARE * same.size) else 0

    def _keys_values_of(self, tokens: np.ndarray) -> dict[int, KeysValues]:
        batch = Batch(Passages.of([tokens]), np.arange(1), None)
        window, keys_values = Window.paths(batch, self.network.device), dict[int, KeysValues]()
        x = self.network.embed(window.put(batch.tokens), window.layout)
        blocks = range(max(site.blocks_needed for site in self.job.sites))
        Pass(self.network, Cells(window), {0: []}, []).step(x, blocks, {}, keys_values=keys_values)
        return keys_values

    def _unedited(
        self, unedited: Pass, tokens: np.ndarray, blocks: range, **kept: dict | None
    ) -> None:
        ids, table = self.whole.put(self.whole.of(tokens)), self.job.table
        x = self.network.embed(ids, self.whole.layout)
        unedited.step(x, blocks, self.before, table[ids] if table and blocks else (), **kept)

    def _groups(self, numbers: Sequence[int]) -> list[tuple[int, Window, list[int]]]:
        """The conditions that start at one block and in one window."""
        windows: dict[bytes, Window] = {}
        groups: dict[tuple[int, Window], list[int]] = {}
        first_read = min(site.block or 0 for site in self.job.read_sites)
        for number in numbers:
            starts, window = self.starts[number], self.whole
            if (self.batch.lengths - starts).max() < SHARE_BELOW * self.whole.columns.shape[1]:
                if (key := starts.tobytes()) not in windows:
                    windows[key] = Window.ends(self.batch, self.network.device, starts)
                window = windows[key]
            edited = (edit.site.block or 0 for edit in self.job.conditions[number])
            groups.setdefault((min([first_read, *edited]), window), []).append(number)
        return [(block, window, members) for (block, window), members in groups.items()]

    def _after_common(self, block: int, keys_values: KeysValues) -> KeysValues:
        if block not in self.before:
            return keys_values
        keys, values = (
            torch.cat([early.expand(len(late), -1, -1, -1), late], dim=2)
            for early, late in zip(self.before[block], keys_values, strict=True)
        )
        return keys, values
