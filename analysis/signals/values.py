"""Signals as readouts of the engine, and as its edits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from analysis.signals.signal import Entropy, Loss, SaeError, Scalar, Signal
from ingest.model.engine.batches import Positions
from ingest.model.engine.edits import Edit
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.engine.windows import Cells
from ingest.model.language_model import INTACT, Model
from ingest.model.sites import Site


def signal_values(model: Model, signals: Sequence[Signal], following: np.ndarray) -> Readout:
    """[row, signal], in the intact model. `following` is each row's next token."""
    groups: dict[tuple, list[Signal]] = defaultdict(list)
    for signal in signals:
        kind = Loss if isinstance(signal, Entropy) else type(signal)  # one softmax gives both
        groups[kind, signal.site.all_heads, getattr(signal, "sae", None)].append(signal)
    grouped = [signal for group in groups.values() for signal in group]
    order = np.array([grouped.index(signal) for signal in signals])

    def measure(kind: type[Signal], group: list[Signal], reading: Reading) -> Tensor:
        tokens = reading.for_each_row(following).long()
        if kind is not Loss:
            return kind.measure(group, model, reading, tokens)
        wanted = any(isinstance(signal, Entropy) for signal in group)
        loss, entropy = model.unembedding.loss_and_entropy(
            reading.at(model.final)[0], tokens, wanted
        )
        return torch.stack(
            [loss if entropy is None or s.kind == "loss" else entropy for s in group], 1
        )

    def reduce(reading: Reading) -> Tensor:
        columns = [measure(kind, group, reading) for (kind, *_), group in groups.items()]
        return torch.cat(columns, dim=1)[None, :, reading.cells.constant(order)]

    final = [model.final] * any(signal.needs_logits for signal in signals)
    return Readout([*(signal.site for signal in signals), *final], reduce)


def level_of(signal: Signal, x: Tensor, cells: Cells) -> Tensor:
    """What an ablation sets, from the activations that its edit gets: [..., 1 or width]."""
    if isinstance(signal, Scalar):
        return signal.value(x, cells)
    return signal.of(x) if isinstance(signal, SaeError) else x


Level = tuple[Site, Callable[[Tensor, Cells], Tensor]]
"""A site, and a function of its activations [..., width] -> [..., any]."""


def levels_of(signals: Sequence[Signal]) -> list[Level]:
    return [(signal.site, partial(level_of, signal)) for signal in signals]


def mean_levels(model: Model, passages: Passages, levels: Sequence[Level]) -> list[np.ndarray]:
    """Each one's mean over the rows."""

    def summed(site: Site, level: Callable) -> Readout:
        return Readout([site], lambda r: level(r.at(site), r.cells).sum(1), per="batch")

    sums = model.collect(passages, INTACT, [summed(*level) for level in levels])
    return [total[0].numpy() / len(passages.row_passages) for total in sums]


def set_level(
    signal: Signal,
    target: float | np.ndarray | None,
    where: Positions,
    instead: np.ndarray | None = None,
) -> Edit:
    """Set a signal to a value or a component to a vector. Setting a latent keeps its SAE's error.

    Args:
        target: None takes it from the counterfactual.
        instead: A unit vector. Each activation then moves just as far, but along that.
    """
    cached: dict[int, np.ndarray] = {}

    def goal(x: Tensor, cells: Cells) -> Tensor | float:
        if target is None:
            return level_of(signal, cells.counterfactual(signal.site, x.shape[-1]), cells)
        return cells.constant(target).to(x.dtype) if isinstance(target, np.ndarray) else target

    def change(x: Tensor, cells: Cells) -> Tensor:
        gap = goal(x, cells) - level_of(signal, x, cells)
        if not isinstance(signal, Scalar):
            if instead is None:
                return x + gap
            return x.addcmul(gap.norm(dim=-1, keepdim=True), cells.constant(instead).to(x.dtype))
        if (width := x.shape[-1]) not in cached:
            direction = signal.direction(width)
            cached[width] = direction if instead is None else np.linalg.norm(direction) * instead
        return x.addcmul(gap * signal.scale(x), cells.constant(cached[width]).to(x.dtype))

    return Edit(signal.site, change, where, (signal.site,) * (target is None), is_pointwise=True)
