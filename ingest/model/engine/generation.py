"""Continue many prompts under many conditions, a token at a time.

A *line* is one sample of one prompt under one condition. All the lines of a batch go through the
model together, and each condition edits its own lines. A line leaves the batch once it has ended.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import KeysValues, as_heads
from ingest.model.device import download, is_out_of_memory
from ingest.model.engine.batches import Batch
from ingest.model.engine.edits import EditList
from ingest.model.engine.passages import Passages
from ingest.model.engine.passes import Pass
from ingest.model.engine.planning import WORKING_WIDTHS, cells_to_keep
from ingest.model.engine.readouts import activation
from ingest.model.engine.sampling import Sampler, Sampling
from ingest.model.engine.windows import Cells, Window
from ingest.model.network import Network
from store.errors import UserError

MOST_LINES = 1024
"""The most lines in a batch."""
LOOK_EVERY = 8
"""On an accelerator, the host asks which lines have ended only once in so many steps."""


class Line(NamedTuple):
    """One text to write, named by the numbers of its condition, its prompt and its sample."""

    condition: int
    passage: int
    sample: int


@dataclass(frozen=True)
class Continuation:
    """The tokens that the model wrote after a prompt."""

    tokens: list[int]
    """The new tokens, without the one that ended the text."""
    ended: bool
    """Whether the model ended the text itself, before the limit on new tokens."""


def generate(
    network: Network, prompts: Passages, conditions: Sequence[EditList], sampling: Sampling
) -> Iterator[tuple[Line, Continuation]]:
    """Continue each prompt under each condition, a batch at a time.

    Args:
        network: The model.
        prompts: The texts to continue.
        conditions: Lists of edits. Their masks are asked about a prompt together with all its new
            tokens.
        sampling: How the tokens are chosen, and where a text ends.

    Yields:
        Each line with its continuation. No text depends on which others are in its batch.
    """
    widths = prompts.lengths + (network.bos is not None) + sampling.new_tokens
    waiting = [
        Line(condition, passage, sample)
        for passage in np.argsort(-widths, kind="stable").tolist()
        for condition in range(len(conditions))
        for sample in range(sampling.samples)
    ]
    checkpoint = network.checkpoint
    constants = dict[int, tuple]()
    for_a_cell = (WORKING_WIDTHS + 2 * checkpoint.n_layers) * checkpoint.d_model
    for_a_cell += max(sum(edit.held for edit in edits) for edits in conditions)
    cells = cells_to_keep(network, for_a_cell)
    while waiting:
        width = widths[waiting[0].passage]
        # Such a model chooses its rotary frequencies by the width of its batch.
        may_switch = bool(network.long_from and width >= network.long_from)
        size = 1 if may_switch else int(np.clip(cells // width, 1, MOST_LINES))
        lines = sorted(waiting[:size])
        try:
            written = _Writer(network, prompts, conditions, lines, sampling, constants).write(
                may_use_cache=not may_switch
            )
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if len(lines) == 1:
                raise UserError(
                    f"One text of {width} tokens does not fit the device's memory. Choose another "
                    "--device, or fewer --new-tokens."
                ) from error
            cells = len(lines) // 2 * width
            continue
        waiting = waiting[size:]
        yield from zip(lines, written, strict=True)


class _Writer:
    """Writes the continuations of one batch of lines, which are sorted by their conditions."""

    def __init__(
        self,
        network: Network,
        prompts: Passages,
        conditions: Sequence[EditList],
        lines: Sequence[Line],
        sampling: Sampling,
        constants: dict,
    ) -> None:
        self.network, self.conditions, self.sampling = network, conditions, sampling
        self.of_line, members, samples = np.array(lines).T
        self.batch = Batch(prompts, members, network.bos, room=sampling.new_tokens)
        self.lengths = self.batch.lengths - sampling.new_tokens
        """[line]: the columns that are filled so far."""
        network.require_room(int(self.batch.lengths.max()) - 1)
        texts = [self.batch.tokens[line, :length] for line, length in enumerate(self.lengths)]
        self.sampler = Sampler(network, sampling, texts, samples)
        self.ids = network.put(self.batch.tokens).clone()
        self.constants = constants
        self.edits = [edit for number in set(self.of_line) for edit in conditions[number]]
        self.is_fast = network.stepper.knows(
            [s for e in self.edits for s in (e.site, *e.read_sites)]
        )

    def write(self, may_use_cache: bool) -> list[Continuation]:
        """Add a token to every unfinished line, until all have ended or reached the limit."""
        network = self.network
        put = self.network.put
        firsts = self.lengths.copy()
        uses_cache = may_use_cache and self.is_fast and all(e.is_pointwise for e in self.edits)
        cache, final = self._read_prompts() if uses_cache else (None, None)
        alive = np.arange(len(firsts))
        stops = put(np.array(self.sampling.stops, np.int64))
        ended = torch.zeros_like(self.ids[:, 0], dtype=torch.bool)
        is_sound = torch.ones_like(ended[0])
        for step in range(self.sampling.new_tokens):
            if step or final is None:
                final = self._from_start(alive) if cache is None else self._one_column(alive, cache)
            logits = network.unembedding(final)
            is_sound &= final.norm(dim=-1).isfinite().all() & ~logits[:, 0].isnan().any()
            tokens = self.sampler.choose(logits, alive, step)
            lines = put(alive)
            self.ids[lines, put(self.lengths[alive])] = tokens
            self.lengths[alive] += 1
            ended[lines] |= (tokens[:, None] == stops).any(1)
            if network.device.type == "cpu" or step % LOOK_EVERY == LOOK_EVERY - 1:
                going = np.flatnonzero(~download([ended])[0].numpy()[alive])
                if len(going) == 0:
                    break
                if cache is not None and len(going) < len(alive):
                    cache = _of_lines(cache, put(going))
                alive = alive[going]
        ids, is_sound = download([self.ids, is_sound])
        if not is_sound:
            raise UserError(
                f"{network.checkpoint.name} overflows or predicts NaN. Check its weights, and "
                "lower any --norm."
            )
        spans = zip(ids.tolist(), firsts, self.lengths, strict=True)
        return [self._until_stop(row[first:stop]) for row, first, stop in spans]

    def _until_stop(self, tokens: list[int]) -> Continuation:
        stop = next((n for n, token in enumerate(tokens) if token in self.sampling.stops), None)
        return Continuation(tokens[:stop], stop is not None)

    def _read_prompts(self) -> tuple[dict[int, KeysValues], Tensor | None]:
        """Fill the key-value cache with the prompts, and leave room for more.

        Lines with the same prompt share this work, unless their conditions edit those tokens. If
        edits of the last token would spoil that, it is left out.

        Returns:
            The cache, and each line's final residual at its last token if that was read.
        """
        whole, short = (self._sharing(self.lengths - left_out) for left_out in (0, 1))
        is_whole = len(whole[0]) == len(short[0])
        lines, shared = whole if is_whole else short
        window = self._whole_window(lines, self.lengths[lines] - (not is_whole))
        keys_values: dict[int, KeysValues] = {}
        final, index = self._run(window, {}, keys_values), self.network.put(shared)
        room = (0, 0, 0, self.batch.tokens.shape[1] - window.columns.shape[1])
        padded = {
            block: (torch.nn.functional.pad(k, room), torch.nn.functional.pad(v, room))
            for block, (k, v) in keys_values.items()
        }
        return _of_lines(padded, index), final[index] if is_whole else None

    def _sharing(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find lines that differ in their first columns, and each line's like among those."""
        batch = self.batch
        earlier = np.arange(batch.tokens.shape[1]) < lengths[:, None]
        is_edited = np.zeros(len(batch), bool)
        for number in set(self.of_line):
            for edit in self.conditions[number]:
                is_edited |= (self.of_line == number) & (batch.mask(edit.where) & earlier).any(1)
        keys = np.stack([np.where(is_edited, self.of_line, -1), batch.members], axis=1)
        _, lines, shared = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(lines)  # so that the lines of each condition stay together
        return lines[order], np.argsort(order)[shared.ravel()]

    def _one_column(self, lines: np.ndarray, cache: dict[int, KeysValues]) -> Tensor:
        """Run each line's newest token, add it to the cache, and return its final residual."""
        columns = self.lengths[lines] - 1
        rows = np.arange(len(lines))
        real = np.ones((len(lines), 1), bool)
        window = Window(
            self.batch,
            self.network.device,
            lines,
            columns[:, None],
            real,
            (rows, 0 * rows),
            columns,
        )
        newest: dict[int, KeysValues] = {}
        final = self._run(window, cache, newest)
        slots = window.put(columns[:, None, None, None])
        for block, pair in newest.items():
            heads = max(pair[0].shape[1], cache[block][0].shape[1])
            keys, values = (as_heads(part, heads) for part in cache[block])
            for whole, new in zip((keys, values), pair, strict=True):
                new = as_heads(new, heads).to(whole.dtype)
                whole.scatter_(2, slots.to(whole.device).expand_as(new), new)
            cache[block] = keys, values
        return final

    def _from_start(self, lines: np.ndarray) -> Tensor:
        """Run each line's whole text without a cache, and return its last final residual."""
        return self._run(self._whole_window(lines, self.lengths[lines]), {}, None)

    def _whole_window(self, lines: np.ndarray, lengths: np.ndarray) -> Window:
        """Make a window of the first `lengths` columns of some lines, with a row at each end."""
        columns = np.arange(max(1, lengths.max()))[None].repeat(len(lines), axis=0)
        lasts = np.arange(len(lines)), (lengths - 1).clip(0)
        real = columns < lengths[:, None]
        return Window(self.batch, self.network.device, lines, columns, real, lasts, 0 * lines)

    def _run(
        self, window: Window, past: dict[int, KeysValues], keys_values: dict[int, KeysValues] | None
    ) -> Tensor:
        """Run a window, each line under its own condition, and return the rows' final residuals."""
        network = self.network
        of_line = self.of_line[window.lines]
        numbers = np.unique(of_line).tolist()
        one = Pass(
            network,
            Cells(window, self.constants),
            {number: self.conditions[number] for number in numbers},
            [activation(network.final)],
            own_lines=[window.of_lines(of_line == number) for number in numbers],
        )
        ids = self.ids[window.put(window.lines[:, None]), window.put(window.columns)]
        if self.is_fast:
            blocks = range(network.checkpoint.n_layers)
            one.step(network.embed(ids, window.layout), blocks, past, keys_values=keys_values)
        else:
            one.through_bridge(ids)
        return one.results()[0][0]


def _of_lines(cache: dict[int, KeysValues], lines: Tensor) -> dict[int, KeysValues]:
    """Keep only some lines of a key-value cache, in the given order."""
    kept = {}
    for block, (keys, values) in cache.items():
        index = lines.to(keys.device)
        kept[block] = keys.index_select(0, index), values.index_select(0, index)
    return kept
