"""Activations of whole sequences, straight from the model and never stored."""

from collections.abc import Iterable, Iterator
from itertools import count

import polars as pl
import torch
from torch import Tensor

from ingest.activations.passages import passages_of
from ingest.activations.pooling import OUTLIER
from ingest.model.engine.readouts import activation
from ingest.model.language_model import UNEDITED, Model
from ingest.model.sites import Site
from ingest.text.splits import shuffled
from store.run import Run

NORM_POSITIONS = 4000


def positions_of(sequences: pl.DataFrame) -> pl.DataFrame:
    """Rows for the shared pass: every position from 1 on of these sequences, with their length."""
    return sequences.with_columns(position=pl.int_ranges(1, "length")).explode("position")


def first_sequences(corpus: Run, split: str, positions: int, seed: int | list[int]) -> pl.DataFrame:
    """As many of a split's shuffled sequences as hold so many positions, or all."""
    usable = pl.col("length") - 1
    return shuffled(corpus, split, seed).filter(usable.cum_sum() - usable < positions)


def training_parts(corpus: Run, sizes: list[int]) -> list[pl.DataFrame]:
    """Training sequences with at least these numbers of positions, reshuffled for each pass."""
    passes = (shuffled(corpus, "train", [0, number]) for number in count())
    waiting, parts = next(passes), []
    for size in sizes:
        while (ends := (waiting["length"] - 1).cum_sum()).is_empty() or ends[-1] < size:
            waiting = pl.concat([waiting, next(passes)])
        taken = int((ends < size).sum()) + 1
        parts.append(waiting[:taken])
        waiting = waiting[taken:]
    return parts


def activations(
    model: Model, corpus: Run, sequences: pl.DataFrame, sites: Iterable[Site]
) -> Iterator[dict[Site, Tensor]]:
    """Batches [position, width] of each site, in no particular order."""
    passages, sites = passages_of(corpus, positions_of(sequences)), [*dict.fromkeys(sites)]
    for _, results in model.run(passages, UNEDITED, [*map(activation, sites)]):
        yield {site: x[0] for site, x in zip(sites, results, strict=True)}


def outlier_norms(model: Model, corpus: Run, sites: list[Site], split: str) -> list[float]:
    """Measure the norm above which each site's vector is an outlier, on some text of a split.

    Many models give a few positions, such as a text's first full stop, a huge vector. Those would
    hold most of the variance, so dictionaries are neither trained nor scored on them.
    """
    batches = activations(model, corpus, first_sequences(corpus, split, NORM_POSITIONS, 0), sites)
    norms = torch.cat([torch.stack([x[site].norm(dim=1) for site in sites], 1) for x in batches])
    return [OUTLIER * norm or torch.finfo().max for norm in norms.cpu().median(0).values.tolist()]
