"""Choose the depth and the norm at which to add a direction, and report on other prompts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.generation.candidates import at_each_depth, neutral_texts
from analysis.generation.options import SteeringOptions
from analysis.generation.prompts import instructed, require_room
from analysis.interventions.cross_fitting import kept_apart
from analysis.interventions.edits import Addition
from analysis.interventions.finding import defines_of, inputs_of, nonce_for, resolved
from analysis.interventions.lengths import SHARES, median_norm_on, rounded
from analysis.interventions.measuring import INTACT, Condition, effects_of, measure, write_effects
from analysis.interventions.metrics import NAMED, Metric, find_metrics, prompts_for
from analysis.samples.holding_out import training_of
from analysis.signals.finding import with_directions
from analysis.tasks.grouping import held_out
from analysis.tasks.options import HeldOutOptions
from analysis.tasks.task import Task, find_task
from ingest.activations.positions import ALL, find_positions
from ingest.activations.sequences import digest_of
from ingest.text.retokenizing import for_each_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

STEERING = Kind(
    "steering",
    (
        Correction(
            "a probe was fitted on the held-out prompts, and norms held the answers' tokens"
        ),
        Correction(
            "--versus-prompt could move a space", lambda spec: bool(spec.get("versus_prompt"))
        ),
    ),
    options=SteeringOptions,
    unsaved=(HeldOutOptions, "neutral", "at", "probes"),
    latest_by=("direction", "metric"),
    overlapping=False,
)


@for_each_model
def steering(store: Folder, options: SteeringOptions) -> pl.DataFrame:
    task = find_task(store, options)
    config, (metric,) = task.model_config, find_metrics(store, task, options.metric)
    if metric.name in ("kl", "flipped"):
        raise UserError(f"More {metric.name} is no aim of steering. Use margin, prob or loss.")
    at = find_positions(store, task.corpus, options.at) if options.at else ALL
    signals = at_each_depth(store, task, options.direction, options.probes)
    trainings = [
        training
        for signal in signals
        for training in (*signal.trainings, *training_of(store, signal.source))
    ]
    whole, task = task, task.unseen_by(trainings).having([at])
    training, test = (
        replace(task, rows=r) for r in held_out(store, task.corpus, task.rows, options)
    )
    # A label's probe is fitted again without the held-out prompts, which form fold 0.
    sides = pl.concat([test.rows.with_columns(fold=0), training.rows.with_columns(fold=1)])
    apart = kept_apart(store, replace(task, rows=sides), signals, folds=1)
    refitted = with_directions([signal.without((0, 0)) for signal in apart])
    additions = [Addition.of([signal], None, at, config) for signal in refitted]
    choosing, reporting = neutral_texts(
        store, task, options.neutral, options.neutral_tokens, options.seed
    )
    if options.versus_prompt:
        require_room(instructed(test, options.versus_prompt), 1)

    def build(work: Work) -> None:
        trial = partial(_try, training, choosing, metric, options.norms)
        by_depth = work.map("sweep", trial, additions)
        tried = [
            _Trial(addition, *row)
            for addition, rows in zip(additions, by_depth, strict=True)
            for row in rows
        ]
        within = [attempt for attempt in tried if attempt.kl <= options.max_kl]
        best = max(within, key=lambda attempt: aim_of(metric) * attempt.change, default=None)
        choice: dict[str, Any] = {"signal": None, "depth": None, "norm": None, "kl": None}
        if best:
            (signal,), edit = best.addition.signals, replace(best.addition, norm=best.norm)
            conditions = Condition("steered", (edit,)).with_controls(
                options.randoms, options.seed, config
            )
            work.map(
                "report", partial(_report, test.unbatched(), metric, conditions), test.shards()
            )
            kl = work.once("cost", lambda _: float(_neutral_kl(reporting, [edit])[0]))
            choice = {
                "signal": signal.name,
                "depth": signal.site.depth,
                "norm": best.norm,
                "kl": kl,
            }
        if options.versus_prompt:
            asking = partial(_ask, test.unbatched(), metric, options.versus_prompt)
            work.map("asked", asking, test.shards())
        choice |= {"depths": len({attempt.addition for attempt in within}), "aim": aim_of(metric)}
        work.once("choice", lambda shard: shard.table("steering_choices", pl.DataFrame([choice])))
        work.once("clusters", test.write_clusters)
        work.once("training", training.write_as_training)
        work.facts |= config.checkpoint.facts

    trials = len(additions) * len(options.norms or SHARES)
    tokens = trials * (training.tokens + choosing.tokens) / 2 + options.randoms * test.tokens
    cost = config.cost(tokens, config.checkpoint.n_layers, trials * choosing.tokens)
    spec = STEERING.spec(
        options,
        **task.spec,
        **nonce_for([], [metric]),
        additions=[Addition.of([signal], None, at, config).spec for signal in signals],
        metric=metric.name,
        function=metric.function,
        sides=[digest_of(side.rows) for side in (training, test, choosing, reporting)],
        seed=options.seed,
    )
    if rules := resolved(whole, [test], [*signals, *apart]):
        spec[RESOLVED] = rules
    inputs = inputs_of(task, additions) | {"neutral": choosing.corpus}
    table = summary(
        store, ensure(store, STEERING, spec, inputs, build, defines_of(task, [metric]), cost)
    )
    if table.filter(control="none")["norm"].has_nulls():
        log.warning(
            "No depth and norm keeps within a KL of %g. The view steering_sweep has what each "
            "costs. Raise --max-kl, or try smaller --norms.",
            options.max_kl,
        )
    return table


def aim_of(metric: Metric) -> int:
    """1 if steering is to raise the metric, and −1 if it is to lower it."""
    return -1 if metric.name == "loss" else 1


@dataclass(frozen=True)
class _Trial:
    addition: Addition
    norm: float
    change: float
    kl: float


def _try(
    training: Task,
    neutral: Task,
    metric: Metric,
    norms: Sequence[float],
    shard: Shard,
    addition: Addition,
) -> list[list[float]]:
    """Try each norm at one depth, and return it with its change on the prompts and its KL."""
    (signal,) = addition.signals
    median = median_norm_on(training, signal.site)
    norms = sorted(set(norms)) or rounded(median, SHARES)
    edits = [replace(addition, norm=norm) for norm in norms]
    conditions = [Condition(str(edit.norm), (edit,)) for edit in edits]
    effects = pl.concat(_effects(training, metric, conditions, rows) for rows in training.shards())
    means = effects.group_by("condition", maintain_order=True).agg(pl.mean("change"))
    rows = pl.DataFrame(
        {"norm": norms, "change": means["change"], "kl": _neutral_kl(neutral, edits)}
    )
    listed = rows.with_columns(
        signal=pl.lit(signal.name),
        depth=signal.site.depth,
        median_norm=median,
        n=len(training.rows),
    )
    shard.table("steering_trials", listed)
    return [list(row) for row in rows.rows()]


def _effects(
    task: Task, metric: Metric, conditions: Sequence[Condition], rows: pl.DataFrame
) -> pl.DataFrame:
    return effects_of(task.model_config, prompts_for(task, rows, [metric]), conditions, [metric])


def _neutral_kl(neutral: Task, edits: Sequence[Addition]) -> np.ndarray:
    """Make each edit everywhere, and return its mean KL divergence over the texts' positions."""
    conditions = [Condition("steered", (replace(edit, at=ALL),)) for edit in edits]
    by_text = _effects(neutral, NAMED["kl"], conditions, neutral.rows)["value"].to_numpy()
    lengths = neutral.rows["prompt"].list.len().to_numpy()
    return np.average(by_text.reshape(len(edits), -1), 1, lengths)


def _report(
    task: Task, metric: Metric, conditions: Sequence[Condition], shard: Shard, rows: pl.DataFrame
) -> None:
    write_effects(shard, _effects(task, metric, conditions, rows))


def _ask(task: Task, metric: Metric, instruction: str, shard: Shard, rows: pl.DataFrame) -> None:
    """Store what the instruction changes for each prompt, as the control `prompt`."""
    if metric.name == "loss":
        raise UserError("An instruction changes the text whose loss is taken. Use another metric.")
    plain, asked = (
        measure(
            task.model_config, prompts_for(task, texts, [metric]), [INTACT], [metric], ["document"]
        )
        for texts in (rows, instructed(replace(task, rows=rows), instruction).rows)
    )
    effects = asked.select(
        "document",
        "draw",
        condition=pl.lit("asked"),
        control=pl.lit("prompt"),
        metric=pl.lit(metric.name),
        value=metric.name,
        change=asked[metric.name] - plain[metric.name],
    )
    write_effects(shard, effects)


STEERING_EXPERIMENT = Experiment(
    "steering",
    """Choose the depth and the norm at which adding a direction does most, within a budget.

    On the training prompts it takes the largest rise in the metric, or fall in a loss, whose KL on
    the neutral text is within --max-kl. It reports that choice on the other prompts, beside random
    directions. `wrong_way` is the share of prompts that move against it. The view steering_sweep
    has all that was tried.

    Example: `residb steering label:mood --corpus reviews --neutral pile --max-kl 0.1`""",
    SteeringOptions,
    steering,
    charts=("steering_frontier", "steering_grid"),
)
