"""Choose each feature's latents on training rows, and count their hits on every split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from torch import Tensor

from analysis.dictionary.stored import Dictionary, StoredSae
from analysis.directions.stored import read_directions
from analysis.methods.coverage import SETTINGS, Batch, LatentSelection, Outcomes, maxima
from analysis.methods.sparse_rows import sparse_rows
from analysis.samples.sets import labels, positives_in
from analysis.samples.sources import Captured
from ingest.model.device import find_device, room_for
from ingest.text.splits import SPLITS
from store.run import Run
from store.work import Shard

BATCH, DEVICE_BATCH = 8192, 65_536
"""Rows that are counted together. The second is for an SAE whose latents come from a GPU."""
BATCH_VALUES = 2**22
"""Latents that are computed at a time, before they are made sparse."""
BLOCK_CELLS = 2**24
"""Most pairs of a latent and a feature that are counted in one pass. Each takes under 100 bytes."""
KEPT_ENTRIES = 2**26
"""Most nonzero training latents that are kept between passes. The rest are computed again."""
MIN_PROBABILITY = 0.05


@dataclass(frozen=True)
class _Latents:
    names: np.ndarray
    """Each column's number for users."""
    between: Callable[[int, int], csr_array]


def count_latents(
    sample: Run, dictionary: Dictionary, spec: dict[str, Any], device: str | None, shard: Shard
) -> None:
    features = sample.read("features")
    slots, on = features["slot"].to_list(), find_device(device)
    latents, is_sae = _latents(sample, dictionary, on), isinstance(dictionary.weights, StoredSae)
    rows = DEVICE_BATCH if is_sae and on.type != "cpu" else BATCH
    kept: dict[int, csr_array] = {}

    def encoded(split: str) -> Iterator[tuple[int, csr_array]]:
        start, stop = sample.facts["natural"][split]
        for first in range(start, stop, rows):
            f = kept[first] if first in kept else latents.between(first, min(first + rows, stop))
            if split == "train" and f.nnz + sum(k.nnz for k in kept.values()) <= KEPT_ENTRIES:
                kept[first] = f
            yield first, f

    def without(f: csr_array, first: int, left_out: np.ndarray) -> np.ndarray:
        """Number the rows of a batch that are not among some of the sample's."""
        return np.flatnonzero(~np.isin(first + np.arange(f.shape[0]), left_out))

    def labelled(first_position: int, split: str, wanted: list[int]) -> Iterator[Batch]:
        left_out = np.union1d(unscored, starts) if first_position else unscored
        for first, f in encoded(split):
            feature, row = positives_in(sample, wanted, first, f.shape[0])
            y = csr_array((np.ones(len(row), np.int32), (row, feature)), (f.shape[0], len(wanted)))
            scored = without(f, first, left_out)
            yield (f[scored], y[scored]) if len(scored) < f.shape[0] else (f, y)

    def counted(first_position: int) -> tuple[pl.DataFrame, Outcomes]:
        """Give the rows of `latent_counts`, and the outcomes on the test documents."""
        unread = starts if first_position else starts[:0]
        training = (f[without(f, n, unread)] if len(unread) else f for n, f in encoded("train"))
        peaks = maxima(training, len(latents.names))
        size = max(1, BLOCK_CELLS // len(peaks))
        blocks = [slots[start : start + size] for start in range(0, len(slots), size)]
        choices = LatentSelection.join(
            [
                LatentSelection.fit(labelled(first_position, "train", b), peaks, len(b))
                for b in blocks
            ]
        )
        none = np.full(len(slots), -1)
        chosen = {
            "feature": pl.concat([features["feature"]] * len(SETTINGS)),
            "threshold": SETTINGS.repeat(len(slots)),
            "latent": np.append(np.where(choices.best < 0, -1, latents.names[choices.best]), none),
            "links": np.concatenate([*(links.sum(axis=0) for links in choices.links), 0 * none]),
        }
        parts = []
        for split in SPLITS if first_position else ("train", "test"):
            outcomes = Outcomes(choices, groups)
            for batch in labelled(first_position, split, slots):
                outcomes.add(*batch)
            counts = {name: values.ravel() for name, values in outcomes.counts.items()}
            counts["positives"] = np.tile(outcomes.positives, len(SETTINGS))
            parts.append(pl.DataFrame(chosen | counts).with_columns(split=pl.lit(split)))
        table = pl.concat(parts).with_columns(pl.col("latent").replace(-1, None))
        return table.with_columns(first_position=first_position), outcomes

    square = pl.when(kind="board").then(pl.col("feature").str.head(2)).otherwise("feature")
    groups = features.select(square.rank("dense")).to_series().to_numpy().astype(int) - 1
    starts = sample.scan("rows").filter(position=0).select("row").collect()["row"].to_numpy()
    unscored = sample.read("unscored_rows")["row"].to_numpy()
    table, outcomes = counted(1)
    # Of a game, the authors' code also scores position 0.
    shard.table("latent_counts", pl.concat([table, counted(0)[0]]) if len(starts) else table)
    arrays = {
        "sae": dictionary.weights.name if isinstance(dictionary.weights, StoredSae) else None,
        "sample": sample.id,
        "board_f1": outcomes.board_f1 / outcomes.boards if outcomes.boards else None,
    }
    shard.table("coverage_settings", pl.DataFrame([spec | arrays]))


def _latents(sample: Run, dictionary: Dictionary, device: torch.device) -> _Latents:
    if dictionary.kind == "token":
        return _tokens(sample)
    source, weights = Captured(dictionary.capture, dictionary.site), dictionary.weights
    encode: Callable[[Tensor], Tensor] = torch.relu
    width = source.width
    if isinstance(weights, StoredSae):
        sae = weights.load().to(device)
        encode, width = sae.encode, sae.shape.d_sae
    elif weights:
        probes, matrix = read_directions(weights)
        is_sampled = probes["feature"].is_in(sample.spec["features"]).to_numpy()
        parts = (matrix[is_sampled], probes["bias"].to_numpy()[is_sampled])
        w, b = (torch.tensor(part).float().to(device) for part in parts)
        width = len(w)

        def encode(x: Tensor) -> Tensor:
            return torch.threshold((x @ w.T + b).sigmoid(), MIN_PROBABILITY, 0)

    def between(start: int, stop: int) -> csr_array:
        pieces = source.batches(
            start, stop, max(1, room_for(device, BATCH_VALUES) // width), device
        )
        return sparse_rows(encode(x).relu_() for _, x in pieces)

    return _Latents(np.arange(width), between)


def _tokens(sample: Run) -> _Latents:
    """A latent for each token at which a feature is ever present in training. No other can help."""
    slots, rows = sample.read("features")["slot"].to_list(), sample.scan("rows").select("row", "b")
    present = labels(sample, slots, *sample.facts["natural"]["train"]).join(rows, on="row")
    tokens = np.union1d(present.select("b").unique().collect(engine="streaming")["b"], [0])

    def between(start: int, stop: int) -> csr_array:
        inside = rows.filter(pl.col("row").is_between(start, stop, closed="left"))
        seen = inside.collect()["b"].to_numpy()
        known = np.flatnonzero(np.isin(seen, tokens))
        entries = (np.ones(len(known), np.float32), (known, tokens.searchsorted(seen[known])))
        return csr_array(entries, (len(seen), len(tokens)))

    return _Latents(tokens, between)
