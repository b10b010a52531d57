"""Set a signal at every position, and store what that does to the loss, beside random edits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.interventions.cross_fitting import kept_apart
from analysis.interventions.edits import Ablation
from analysis.interventions.finding import resolved
from analysis.interventions.means import MEAN_TOKENS, Mean, mean_of_rows
from analysis.interventions.measuring import (
    Condition,
    Scored,
    by_conditions,
    effects_of,
    write_effects,
)
from analysis.interventions.metrics import TOKEN_LOSS
from analysis.interventions.requests import setting_of
from analysis.signals.finding import (
    check_widths,
    described,
    find_signals,
    inputs_of,
    require_editable,
    spec_of,
    with_choices,
)
from analysis.signals.signal import Direction, Scalar
from analysis.signals.units import Units
from analysis.tasks.documents import Tokens
from analysis.tasks.grouping import with_clusters
from analysis.tasks.task import Task
from analysis.usage.options import AblationOptions
from ingest.activations.passages import passages_of
from ingest.activations.positions import PAST_FIRST, Positions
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
from ingest.model.corrections import READING, ROUNDING
from ingest.text.corpus import find_corpus_and_model
from store.cost import Cost
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind
from store.run import Run
from store.work import Shard, Work, ensure

ABLATION = Kind(
    "ablation",
    (
        *READING,
        IGNORED_POSITIONS,
        Correction(
            "the seed also chose the text of the mean",
            lambda spec: spec["seed"] != 0 and spec["to"] == "mean",
        ),
        ROUNDING,
        Correction("one random edit stood for all, and --together edited one after another"),
        Correction("a probe, a subspace or a queried part was scored on the texts that chose it"),
    ),
    options=AblationOptions,
    saved_if_set=("together",),
    latest_by=(),
    meanings=itemgetter("signals"),
    overlapping=False,
)


def ablation(store: Folder, options: AblationOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    sequences = choose_sequences(store, corpus, options)
    if "asked" in sequences:
        sequences = sequences.filter(pl.col("asked").list.min() < pl.col("length") - 1)
    else:
        sequences = sequences.filter(pl.col("length") > 2)
    if sequences.is_empty():
        raise UserError("No token follows the positions to edit, so no loss can change.")
    resolve = partial(find_signals, store, corpus, model_config, probes=options.probes)
    signals = with_choices(store, corpus, options.signals, resolve)
    require_editable(signals)
    task = Task(
        corpus, model_config, sequences.select("sequence", "document").with_columns(fold=0), {}
    )
    if any(signal.source and signal.source.kind == "labels" for signal in signals):
        task = replace(task, rows=with_clusters(store, corpus, task.rows, None)[0])
    signals = kept_apart(store, task, signals)
    sequences = sequences.join(task.rows["sequence", "fold"], "sequence", maintain_order="left")
    tokens, choice = int(sequences["length"].sum()), choice_of(sequences)
    setting, at = setting_of(options.to), PAST_FIRST
    if "asked" in sequences:
        asked = sequences.select("sequence", start="asked").explode("start")
        at = Positions("--sql", None, asked.with_columns(stop=pl.col("start") + 1))
    sets = [signals] if options.together else [[signal] for signal in signals]
    ablations = [Ablation(tuple(together), setting, has_peers=False, at=at) for together in sets]
    unseen = {
        trainings: task.unseen_by(trainings)
        for trainings in dict.fromkeys(e.trainings for e in ablations)
    }
    training = list_sequences(corpus, "train") if setting == "mean" else None

    def cost() -> Cost:
        check_widths(model_config, signals)
        layers, edits = model_config.checkpoint.n_layers, 1 + options.randoms
        blocks = layers + edits * sum(
            layers - min(s.site.depth for s in together) for together in sets
        )
        conditions = 1 + edits * len(sets)
        return model_config.cost(tokens, blocks, tokens * conditions, 7 * tokens * conditions)

    def build(work: Work) -> None:
        means = {}
        if training is not None:
            units = [
                *dict.fromkeys(
                    unit_set for edit in ablations for unit_set in edit.units(model_config)
                )
            ]
            sample = at_most(training, MEAN_TOKENS, 0)
            (values,) = work.map("means", partial(_means, corpus, model_config, units), [sample])
            arrays = [np.array(value, np.float32) for value in values]
            means = {
                unit_set: Mean(mean, mean) for unit_set, mean in zip(units, arrays, strict=True)
            }
        scored, listed = [], []
        for edit in (replace(edit, means=means) for edit in ablations):
            named = Condition(" + ".join(edit.names), (edit,))
            conditions = named.with_controls(options.randoms, options.seed, model_config)
            part = unseen[edit.trainings]
            scored.append((part.rows["sequence"], conditions))
            (control,) = next(one.edits for one in conditions if one.control == "random")
            assert isinstance(control, Ablation)
            row = _listed(model_config, control, choice.get("positions"), options.seed)
            listed.append(row | {"in_sample": part.is_in_sample})
        shards = in_shards(sequences, model_config.checkpoint.d_model)
        work.map("ablation", partial(_ablate, corpus, model_config, scored), shards)
        rows = pl.DataFrame(listed, infer_schema_length=None)
        work.once("settings", lambda shard: shard.table("ablated_signals", rows))
        work.facts["tokens"] = tokens

    spec = ABLATION.spec(options, **spec_of(model_config, signals), to=setting, **choice)
    if rules := resolved(task, [*unseen.values()], signals):
        spec[RESOLVED] = rules
    inputs, defines = inputs_of(corpus, signals), model_config.checkpoint.defines
    return ensure(store, ABLATION, spec, inputs, build, defines, cost)


def _listed(
    model_config: ModelConfig, control: Ablation, positions: str | None, seed: int
) -> dict[str, Any]:
    """A row of `ablated_signals`. A definition is the edit's digest, and then the seed's."""
    members = described(model_config, control.signals).sort("depth")
    row = members.row(0, named=True)
    if len(members) > 1 or positions:
        row["definition"] = json_digest([members["definition"].to_list(), positions])
    return row | {
        "signal": " + ".join(control.names),
        "setting": control.to,
        "definition": row["definition"] + json_digest(seed),
        "value": _value(control) if len(members) == 1 else None,
        "random_direction": np.concatenate(
            [control.turned[s][0] for s in control.signals]
        ).tolist(),
    }


def _value(edit: Ablation) -> float | None:
    """What its only signal is set to, if that is one number."""
    (signal,) = edit.signals
    if edit.to != "mean":
        return getattr(signal, "bias", 0.0) if edit.to == "zero" else float(edit.to)
    if not isinstance(signal, Scalar):
        return None
    mean = edit.means[signal.units].rest
    assert mean is not None
    if isinstance(signal, Direction):
        return float(mean @ signal.vector + signal.bias)
    return float(mean[signal.index])  # type: ignore[attr-defined]


def _means(
    corpus: Run, model_config: ModelConfig, units: Sequence[Units], _: Shard, sample: pl.DataFrame
) -> list[list[float]]:
    rows = every_position(corpus, sample).filter(pl.col("position") > 0)
    return [
        mean.tolist()
        for mean in mean_of_rows(model_config.load(), passages_of(corpus, rows), units)
    ]


def _ablate(
    corpus: Run,
    model_config: ModelConfig,
    scored: Scored,
    shard: Shard,
    sequences: pl.DataFrame,
) -> None:
    edited = pl.col("asked") if "asked" in sequences else pl.col("position") > 0
    rows = every_position(corpus, sequences).drop_nulls("next").with_columns(edited=edited)
    keys = ["document", "sequence", "position", "edited"]
    effects = [
        effects_of(model_config, Tokens.of(corpus, alike), conditions, [TOKEN_LOSS], keys)
        for alike, conditions in by_conditions(rows, scored)
        if conditions
    ]
    shard.table("read_sequences", sequences)
    if effects:
        write_effects(shard, pl.concat(effects))


ABLATION_EXPERIMENT = Experiment(
    "usage ablation",
    """Set a head, neuron, latent or direction in the corpus. What does that cost in loss?

    The edit is made at every position but 0, or at those that --sql names. The view
    ablation_effects has the change at each position, beside that of equally large edits in
    random directions.

    Example: `residb usage ablation neuron:3.669 --to mean --tokens 50000`""",
    AblationOptions,
    ablation,
    charts=("ablation",),
)
