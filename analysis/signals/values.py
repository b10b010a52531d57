"""Compute signals from activations, and edit activations along a signal's direction."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.dictionary.stored import StoredSae
from analysis.methods.sae import Sae
from analysis.signals.signal import Signal
from ingest.activations.passages import read_rows
from ingest.model.language_model import Model
from store.run import Run

ENCODED_ROWS = 1024


@lru_cache(maxsize=8)
def _loaded(stored: StoredSae, device: torch.device) -> Sae:
    return stored.load().to(device)


@torch.no_grad()
def units(x: Tensor, sae: StoredSae | None) -> Tensor:
    """The latents of activations [..., width], in float32; or without an SAE, the activations."""
    with torch.autocast(x.device.type, enabled=False):
        return _loaded(sae, x.device).encode(x) if sae else x


def signal_values(
    model: Model, signals: Sequence[Signal], found: dict[str, Tensor], following: Tensor
) -> Tensor:
    """[row, signal], from each site's activations [row, width] and each row's next token."""
    groups: dict[tuple, list[int]] = defaultdict(list)
    for column, signal in enumerate(signals):
        groups[signal.site.name, signal.sae, signal.index is None, signal.vector is None] += [
            column
        ]
    values = torch.empty(len(following), len(signals), device=model.device)
    for (site, sae, *_), columns in groups.items():
        x, own = found[site], [signals[column] for column in columns]
        if own[0].index is not None:
            chosen = [signal.index for signal in own]
            values[:, columns] = torch.cat(
                [units(p, sae)[:, chosen] for p in x.split(ENCODED_ROWS)]
            )
        elif own[0].vector is not None:
            weights = x.new_tensor(np.array([signal.vector for signal in own]))
            values[:, columns] = x @ weights.T + x.new_tensor([signal.bias for signal in own])
        else:
            wanted = any(signal.kind == "entropy" for signal in own)
            loss, entropy = model.loss_and_entropy(x, following, wanted)
            for column, signal in zip(columns, own, strict=True):
                values[:, column] = loss if entropy is None or signal.kind == "loss" else entropy
    return values.cpu()


def values_at(
    model: Model, corpus: Run, rows: pl.DataFrame, signals: Sequence[Signal]
) -> np.ndarray:
    """[signal, row], for rows of `every_position`. A loss means nothing where `next` is null."""
    sites = list(dict.fromkeys(signal.site.name for signal in signals))
    following, values = rows["next"].fill_null(0).to_torch(), torch.empty(len(signals), len(rows))
    for index, found in read_rows(corpus, rows, model, sites):
        values[:, index] = signal_values(model, signals, found, following[index]).T
    return values.numpy()


def direction_of(signal: Signal, width: int) -> Tensor:
    """What adds 1 to a unit or to a dot product, or what one unit of a latent stands for."""
    if signal.vector is not None:
        return torch.tensor(signal.vector / np.square(signal.vector, dtype=float).sum()).float()
    assert signal.index is not None
    if signal.sae:
        return _loaded(signal.sae, torch.device("cpu")).decoder_row(signal.index)
    return (torch.arange(width) == signal.index).float()


def setter(signal: Signal, target: float, instead: Tensor | None = None) -> Callable:
    """A change of activations [..., width] that sets the signal, and keeps an SAE's error.

    With a unit vector `instead`, each activation moves just as far, but along that.
    """

    def change(x: Tensor) -> Tensor:
        direction = direction_of(signal, x.shape[-1]).to(x)
        if signal.vector is None:
            gap = target - units(x, signal.sae)[..., signal.index, None]
        else:
            gap = target - signal.bias - (x * x.new_tensor(signal.vector)).sum(-1, keepdim=True)
        if signal.sae:
            gap = gap * _loaded(signal.sae, x.device).normaliser(x)[1]
        return x.addcmul(gap, direction if instead is None else direction.norm() * instead.to(x))

    return change
