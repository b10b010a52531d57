"""Set a signal at every position, and store what that does to the loss, beside a random edit."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.methods.geometry import random_directions
from analysis.signals.signal import (
    Signal,
    check_widths,
    described,
    find_signals,
    inputs_of,
    require_directions,
    spec_of,
)
from analysis.usage.options import AblationOptions
from ingest.activations.passages import in_batches
from ingest.activations.sequences import (
    at_most,
    choose_sequences,
    digest_of,
    every_position,
    in_shards,
    list_sequences,
)
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus_and_model
from store.cost import Cost
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

MEAN_TOKENS = 50_000

ABLATION = Kind("ablation", options=AblationOptions, latest_by=(), overlapping=False)


def ablation(store: Folder, options: AblationOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    names = sorted(options.signals)  # any order is the same run, and may resume it
    signals = find_signals(store, corpus, model_config, names, options.probes)
    require_directions(signals)
    sequences = choose_sequences(store, corpus, options).filter(pl.col("length") > 2)
    if sequences.is_empty():
        raise UserError("No chosen sequence has three tokens, so none has a loss that can change.")
    tokens = int(sequences["length"].sum())
    setting = str(options.to) if options.to in ("mean", "zero") else f"{float(options.to):z.15g}"
    training = list_sequences(corpus, "train") if setting == "mean" else None

    def cost() -> Cost:
        check_widths(model_config, signals)
        layers = model_config.checkpoint.n_layers
        blocks = layers + 2 * sum(layers - signal.site.depth for signal in signals)
        conditions = 1 + 2 * len(signals)
        return model_config.cost(tokens, blocks, tokens * conditions, 7 * tokens * conditions)

    def build(work: Work) -> None:
        if training is None:
            values = [s.bias if setting == "zero" else float(setting) for s in signals]
        else:
            sample = at_most(training, MEAN_TOKENS, options.seed)
            (values,) = work.map("means", partial(_means, corpus, model_config, signals), [sample])
        widths = model_config.widths([signal.site.name for signal in signals])
        randoms = [_random_direction(s, widths[s.site.name], options.seed) for s in signals]
        job = partial(
            _ablate, corpus, model_config, list(zip(signals, values, randoms, strict=True))
        )
        work.map("ablation", job, in_shards(sequences))
        listed = described(model_config, signals).with_columns(
            definition=pl.col("definition") + json_digest(options.seed),
            setting=pl.lit(setting),
            value=pl.Series(values, dtype=pl.Float64),
            random_direction=pl.Series([vector.tolist() for vector in randoms]),
        )
        work.once("settings", lambda shard: shard.table("ablated_signals", listed))
        work.facts["tokens"] = tokens

    own = {"to": setting, "sequences": digest_of(sequences)}
    spec = ABLATION.spec(options, **spec_of(model_config, signals), **own)
    inputs, defines = inputs_of(corpus, signals), model_config.checkpoint.defines
    return ensure(store, ABLATION, spec, inputs, build, defines, cost)


def _random_direction(signal: Signal, width: int, seed: int) -> np.ndarray:
    """It follows from what the signal is, not from its name or from the others in the run."""
    return random_directions(np.random.default_rng([seed, int(signal.meaning, 16)]), 1, width)[0]


def _means(
    corpus: Run,
    model_config: ModelConfig,
    signals: Sequence[Signal],
    _: Shard,
    sample: pl.DataFrame,
) -> list[float]:
    from analysis.signals.values import values_at

    rows = every_position(corpus, sample).filter(pl.col("position") > 0)
    return values_at(model_config.load(), corpus, rows, signals).mean(1, dtype=float).tolist()


def _ablate(
    corpus: Run,
    model_config: ModelConfig,
    settings: list[tuple[Signal, float, np.ndarray]],
    shard: Shard,
    sequences: pl.DataFrame,
) -> None:
    import torch

    from analysis.signals.values import setter
    from ingest.model.interventions import Edit, sweep

    model, rows = model_config.load(), every_position(corpus, sequences)
    first, final = 1 + model_config.options.bos, model.final_site
    conditions = [
        [Edit(signal.site.name, setter(signal, value, instead), False, first)]
        for signal, value, random in settings
        for instead in (None, torch.tensor(random))
    ]

    def losses(tokens: torch.Tensor, places: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        swept = sweep(model, tokens, [[], *conditions], [final], places)
        following = tokens.roll(-1, 1)[places]
        return -torch.stack([model.log_probs_of(found[final], following) for found in swept])

    loss = torch.empty(1 + len(conditions), len(rows))
    for index, own in in_batches(corpus, rows, model, losses):
        loss[:, index] = own
    intact, changes = loss[0].numpy(), (loss[1:] - loss[0]).unflatten(0, (-1, 2)).numpy()
    parts = [
        rows.select(
            "sequence",
            "position",
            signal=pl.lit(signal.name),
            loss=intact,
            change=change,
            random_change=random,
        ).filter(rows["next"].is_not_null())
        for (signal, *_), (change, random) in zip(settings, changes, strict=True)
    ]
    shard.table("ablation_effects", pl.concat(parts))
    shard.table("read_sequences", sequences)


ABLATION_EXPERIMENT = Experiment(
    "usage ablation",
    """Set a neuron, latent or direction at every position but 0. What does that cost in loss?

    The view ablation_effects has the change at each position, beside that of an equally large edit
    in a random direction.

    Example: `residb usage ablation neuron:3.669 --to mean --tokens 50000`""",
    AblationOptions,
    ablation,
    charts=("ablation",),
)
