"""Signals as readouts of the engine."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from analysis.signals.signal import Divergence, Entropy, Loss, Signal
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.language_model import Model


def signal_values(model: Model, signals: Sequence[Signal], following: np.ndarray) -> Readout:
    """[row, signal], in the intact model. `following` is each row's next token."""
    groups: dict[tuple, list[Signal]] = defaultdict(list)
    for signal in signals:
        kind = Loss if isinstance(signal, Entropy) else type(signal)  # one softmax gives both
        site = signal.site if signal.reads_earlier_tokens else signal.site.all_heads
        groups[kind, site, getattr(signal, "sae", None)].append(signal)
    grouped = [signal for group in groups.values() for signal in group]
    columns = {signal: column for column, signal in enumerate(grouped)}
    order = np.array([columns[signal] for signal in signals])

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

    final = [model.final] if any(signal.needs_logits for signal in signals) else []
    others = [signal.other.checkpoint for signal in signals if isinstance(signal, Divergence)]
    theirs = [checkpoint.site(checkpoint.n_layers) for checkpoint in others]
    sites = [*(signal.reads for signal in signals), *final]
    everywhere = [signal.site.all_heads for signal in signals if signal.reads_earlier_tokens]
    return Readout(sites, reduce, cell_sites=everywhere, counterfactual_sites=theirs)
