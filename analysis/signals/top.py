"""The strongest positions and the statistics of every unit of sites or SAEs, in one pass."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from analysis.dictionary.stored import find_sae_for
from analysis.experiment.declaration import Experiment
from analysis.methods.strongest import PLACE, pool_moments, strongest
from analysis.signals.options import TopOptions
from analysis.signals.signal import unit_name
from analysis.signals.units import Units
from ingest.activations.passages import passages_of
from ingest.activations.sequences import (
    IGNORED_POSITIONS,
    choice_of,
    choose_sequences,
    every_position,
    in_shards,
)
from ingest.model.config import ModelConfig
from ingest.model.corrections import READING
from ingest.text.corpus import find_corpus_and_model
from store.cost import Cost
from store.errors import UserError
from store.files import write_arrays
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import SCRATCH, Shard, Work, ensure

WAITING_PLACES = 2**20
"""Candidates that are gathered before all but the strongest are dropped."""

TOP = Kind(
    "top",
    (*READING, IGNORED_POSITIONS),
    options=TopOptions,
    unsaved=("depths", "sites"),
    latest_by=(),
    overlapping=False,
)


class _Gatherer:
    """Keeps the strongest places and the moments of some units."""

    def __init__(self, k: int) -> None:
        self.k, self.waiting, self.moments = k, list[np.ndarray](), np.zeros((4, 1))
        self.cells = 0

    def add(self, places: np.ndarray, moments: np.ndarray) -> None:
        self.moments = pool_moments(self.moments, moments)
        self.waiting.append(places)
        self.cells += places.size
        if self.cells >= max(WAITING_PLACES, self.k * len(places)):
            self.waiting, self.cells = [self.best()], 0

    def best(self) -> np.ndarray:
        return strongest(self.waiting, self.k)


def top(store: Folder, options: TopOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    checkpoint = model_config.checkpoint
    sites = sorted(checkpoint.sites(options.depths, options.sites), key=lambda s: (s.depth, s.name))
    saes = [find_sae_for(store, name, model_config) for name in sorted(set(options.sae))]
    groups = [*map(Units, sites), *map(Units.latents, saes)]
    sequences = choose_sequences(store, corpus, options).filter(pl.col("length") > 1)
    if "asked" in sequences:
        sequences = sequences.filter(pl.col("asked").list.max() > 0)
    if sequences.is_empty():
        raise UserError("No sequence has a position after the first. Ingest longer texts.")
    tokens = int(sequences["length"].sum())

    def count_units() -> int:
        widths = model_config.widths([site.name for site in sites])
        return sum(widths.values()) + sum(sae.latents for sae in saes)

    def cost() -> Cost:
        blocks = model_config.blocks_up_to([group.reads.name for group in groups])
        encoding = 2 * tokens * checkpoint.d_model * sum(sae.latents for sae in saes)
        return model_config.cost(
            tokens, blocks, size=12 * options.k * count_units(), flops=encoding
        )

    def build(work: Work) -> None:
        # Each shard leaves k places for every unit, so many units call for long shards.
        shards = in_shards(sequences, checkpoint.d_model, options.k * count_units() // 2)
        names = work.map("top", partial(_gather, corpus, model_config, groups, options.k), shards)
        work.map(
            "merge", partial(_merge, names, options.k), list(enumerate(groups)), distributed=False
        )
        work.facts["tokens"] = tokens

    named = {"site": [site.name for site in sites], "sae": [sae.name for sae in saes]}
    spec = TOP.spec(options, **model_config.spec, **named, **choice_of(sequences))
    inputs = {"corpus": corpus} | {f"source {sae.run.id}": sae.run for sae in saes}
    return ensure(store, TOP, spec, inputs, build, checkpoint.defines, cost)


def _partial_result(shard: Shard, name: str, number: int) -> Path:
    return shard.folder / SCRATCH / f"{name}-{number}.npz"


def _gather(
    corpus: Run,
    model_config: ModelConfig,
    groups: list[Units],
    k: int,
    shard: Shard,
    sequences: pl.DataFrame,
) -> str:
    from analysis.signals.peaks import strongest_and_moments

    rows = every_position(corpus, sequences).filter("asked", pl.col("position") > 0)
    read = rows.select("sequence", "document").unique().sort("sequence")
    gatherers = [_Gatherer(k) for _ in groups]
    results = strongest_and_moments(
        model_config.load(), passages_of(corpus, rows), read["document"].to_numpy(), groups, k
    )
    for gatherer, (values, passages, positions, moments) in zip(gatherers, results, strict=True):
        places = np.empty(values.shape, PLACE)
        places["value"], places["position"] = values, positions
        for key in ("sequence", "document"):
            places[key] = read[key].to_numpy()[passages]
        gatherer.add(places, moments)
    for number, gatherer in enumerate(gatherers):
        path = _partial_result(shard, shard.name, number)
        write_arrays(path, places=gatherer.best(), moments=gatherer.moments)
    return shard.name


def _merge(names: list[str], k: int, shard: Shard, numbered: tuple[int, Units]) -> None:
    (number, group), gatherer = numbered, _Gatherer(k)
    for name in names:
        with np.load(_partial_result(shard, name, number)) as part:
            gatherer.add(part["places"], part["moments"])
    places, (rows, mean, squares, active) = gatherer.best(), gatherer.moments
    dictionary = group.sae.name if group.sae else None
    owner = {"site": pl.lit(group.reads.name), "dictionary": pl.lit(dictionary, pl.String)}

    unit, rank = np.nonzero(places["value"] > (0 if group.sae else -np.inf))
    kept = pl.DataFrame(
        {name: places[name][unit, rank] for name in ("sequence", "position", "value")}
    )
    shard.table("top_activations", kept.with_columns(**owner, unit=unit, rank=rank + 1))
    statistics = {
        "unit": np.arange(len(places)),
        "signal": [unit_name(group.site, dictionary, unit) for unit in range(len(places))],
        "mean": mean,
        "sd": np.sqrt(squares / rows),
        "active": active / rows,
        "highest": places["value"][:, 0],
        "positions": rows.astype(np.int64),
    }
    shard.table(
        "unit_statistics", pl.DataFrame(statistics).with_columns(**owner, depth=group.site.depth)
    )


TOP_EXPERIMENT = Experiment(
    "top",
    """Find the strongest positions of every neuron or latent, with each one's statistics.

    The views top_activations and unit_statistics have them, and `residb examples --feature` shows
    them in their text. Position 0 is left out.

    Example: `residb top --sites blocks.2.mlp.hook_post --tokens 500000`""",
    TopOptions,
    top,
    charts=("unit_activity",),
)
