"""Set a signal at every position, and store what that does to the loss, beside a random edit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.methods.geometry import random_directions
from analysis.signals.finding import (
    check_widths,
    described,
    find_signals,
    inputs_of,
    require_editable,
    spec_of,
)
from analysis.signals.signal import Scalar, Signal
from analysis.usage.options import AblationOptions
from ingest.activations.passages import passages_of
from ingest.activations.sequences import (
    IGNORED_POSITIONS,
    at_most,
    choice_of,
    choose_sequences,
    every_position,
    in_shards,
    list_sequences,
)
from ingest.model.config import ModelConfig
from ingest.model.corrections import READING
from ingest.text.corpus import find_corpus_and_model
from store.cost import Cost
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import Shard, Work, ensure

MEAN_TOKENS = 50_000

ABLATION = Kind(
    "ablation",
    (
        *READING,
        IGNORED_POSITIONS,
        Correction(
            "the seed also chose the text of the mean",
            lambda spec: spec["seed"] != 0 and spec["to"] == "mean",
        ),
    ),
    options=AblationOptions,
    saved_if_set=("together",),
    latest_by=(),
    meanings=itemgetter("signals"),
    overlapping=False,
)


@dataclass(frozen=True)
class _Setting:
    signal: Signal
    target: float | np.ndarray
    random_direction: np.ndarray


def ablation(store: Folder, options: AblationOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    signals = find_signals(store, corpus, model_config, options.signals, options.probes)
    signals.sort(key=lambda signal: signal.name)  # any order is the same run, and may resume it
    require_editable(signals)
    sequences = choose_sequences(store, corpus, options)
    if "asked" in sequences:
        sequences = sequences.filter(pl.col("asked").list.min() < pl.col("length") - 1)
    else:
        sequences = sequences.filter(pl.col("length") > 2)
    if sequences.is_empty():
        raise UserError("No token follows the positions to edit, so no loss can change.")
    tokens, choice = int(sequences["length"].sum()), choice_of(sequences)
    setting = str(options.to) if options.to in ("mean", "zero") else f"{float(options.to):z.15g}"
    training = list_sequences(corpus, "train") if setting == "mean" else None
    groups = [signals] if options.together else [[signal] for signal in signals]

    def cost() -> Cost:
        check_widths(model_config, signals)
        layers = model_config.checkpoint.n_layers
        blocks = layers + 2 * sum(layers - min(s.site.depth for s in group) for group in groups)
        conditions = 1 + 2 * len(groups)
        return model_config.cost(tokens, blocks, tokens * conditions, 7 * tokens * conditions)

    def build(work: Work) -> None:
        targets = [_fixed_target(signal, setting) for signal in signals]
        if training is not None:
            sample = at_most(training, MEAN_TOKENS, 0)
            (means,) = work.map("means", partial(_means, corpus, model_config, signals), [sample])
            targets = [mean[0] if len(mean) == 1 else np.array(mean) for mean in means]
        settings = {
            signal: _Setting(signal, target, _random_direction(model_config, signal, options.seed))
            for signal, target in zip(signals, targets, strict=True)
        }
        conditions = {_joined(group): [settings[signal] for signal in group] for group in groups}
        work.map(
            "ablation",
            partial(_ablate, corpus, model_config, conditions),
            in_shards(sequences, model_config.checkpoint.d_model),
        )
        listed = _listed(model_config, conditions, choice.get("positions"), options.seed)
        listed = listed.with_columns(setting=pl.lit(setting))
        work.once("settings", lambda shard: shard.table("ablated_signals", listed))
        work.facts["tokens"] = tokens

    spec = ABLATION.spec(options, **spec_of(model_config, signals), to=setting, **choice)
    inputs, defines = inputs_of(corpus, signals), model_config.checkpoint.defines
    return ensure(store, ABLATION, spec, inputs, build, defines, cost)


def _fixed_target(signal: Signal, setting: str) -> float | np.ndarray:
    if setting in ("mean", "zero"):
        return signal.at_zero if isinstance(signal, Scalar) else 0.0
    return float(setting)


def _joined(signals: Sequence[Signal]) -> str:
    return " + ".join(signal.name for signal in signals)


def _random_direction(model_config: ModelConfig, signal: Signal, seed: int) -> np.ndarray:
    """It follows from what the signal is, not from its name or from the others in the run."""
    width = model_config.widths([signal.site.name])[signal.site.name]
    width //= 1 if signal.site.head is None else model_config.checkpoint.heads
    return random_directions(np.random.default_rng([seed, int(signal.meaning, 16)]), 1, width)[0]


def _listed(
    model_config: ModelConfig,
    conditions: dict[str, list[_Setting]],
    positions: str | None,
    seed: int,
) -> pl.DataFrame:
    """Rows of `ablated_signals`. A definition is the edit's digest, and then the seed's."""
    rows = []
    for name, settings in conditions.items():
        members = described(model_config, [setting.signal for setting in settings]).sort("depth")
        row, (first, *others) = members.row(0, named=True), settings
        if others or positions:
            row["definition"] = json_digest([members["definition"].to_list(), positions])
        row |= {
            "signal": name,
            "definition": row["definition"] + json_digest(seed),
            "value": None if others or np.ndim(first.target) else float(first.target),
            "random_direction": np.concatenate([s.random_direction for s in settings]).tolist(),
        }
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)


def _means(
    corpus: Run,
    model_config: ModelConfig,
    signals: Sequence[Signal],
    _: Shard,
    sample: pl.DataFrame,
) -> list[list[float]]:
    from analysis.signals.values import levels_of, mean_levels

    rows = every_position(corpus, sample).filter(pl.col("position") > 0)
    means = mean_levels(model_config.load(), passages_of(corpus, rows), levels_of(signals))
    return [mean.tolist() for mean in means]


def _ablate(
    corpus: Run,
    model_config: ModelConfig,
    conditions: dict[str, list[_Setting]],
    shard: Shard,
    sequences: pl.DataFrame,
) -> None:
    from analysis.signals.values import set_level
    from ingest.model.engine.batches import chosen
    from ingest.model.engine.readouts import loss

    edited = pl.col("asked") if "asked" in sequences else pl.col("position") > 0
    rows = every_position(corpus, sequences).drop_nulls("next").with_columns(edited=edited)

    model, where = model_config.load(), chosen(rows["edited"].to_numpy())
    edits = [
        [
            set_level(s.signal, s.target, where, s.random_direction if random else None)
            for s in group
        ]
        for group in conditions.values()
        for random in (False, True)
    ]
    readout = loss(model, rows["next"].to_numpy())
    (losses,) = model.collect(passages_of(corpus, rows), [[], *edits], [readout])

    changes = (losses[1:] - losses[0]).unflatten(0, (-1, 2)).numpy()
    rows = rows.select("sequence", "position", "edited", loss=losses[0].numpy())
    parts = [
        rows.with_columns(signal=pl.lit(name), change=change, random_change=random)
        for name, (change, random) in zip(conditions, changes, strict=True)
    ]
    shard.table("ablation_effects", pl.concat(parts))
    shard.table("read_sequences", sequences)


ABLATION_EXPERIMENT = Experiment(
    "usage ablation",
    """Set a head, neuron, latent or direction in the corpus. What does that cost in loss?

    The edit is made at every position but 0, or at those that --sql names. The view
    ablation_effects has the change at each position, beside that of an equally large edit in a
    random direction.

    Example: `residb usage ablation neuron:3.669 --to mean --tokens 50000`""",
    AblationOptions,
    ablation,
    charts=("ablation",),
)
