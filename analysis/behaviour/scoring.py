"""Measure a shard of a task under each condition, as rows of `effects`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from analysis.interventions.measuring import (
    INTACT,
    Condition,
    Scored,
    by_conditions,
    measure,
    write_effects,
)
from analysis.interventions.metrics import SCORES, Metric, prompts_for
from analysis.tasks.documents import Role
from analysis.tasks.task import Task
from store.work import Shard

COUNTERFACTUAL = Condition("counterfactual")
_LABELS = ["document", "condition", "control", "draw"]


@dataclass(frozen=True)
class Plan:
    task: Task
    edited: Scored
    paired: pl.Series | None
    """The sequences that have a counterfactual, if any has."""
    metrics: Sequence[Metric]


def score_shard(plan: Plan, shard: Shard, rows: pl.DataFrame) -> None:
    """Measure each row intact and under its conditions in one pass, and then its counterfactual."""
    parts = [
        _measure(plan, alike, [INTACT, *conditions], "prompt")
        for alike, conditions in by_conditions(rows, plan.edited)
    ]
    sequences = rows["sequence"]
    if plan.paired is not None and len(
        paired := rows.filter(sequences.is_in(plan.paired.implode()))
    ):
        parts.append(_measure(plan, paired, [COUNTERFACTUAL], "counterfactual"))
    write_effects(shard, score_rows(plan, pl.concat(parts)))


def score_untrained(plan: Plan, shard: Shard, rows: pl.DataFrame) -> None:
    config = plan.task.model_config.untrained()
    untrained = replace(plan, task=replace(plan.task, model_config=config, versus=None))
    measured = _measure(untrained, rows, [replace(INTACT, control="random-weights")], "prompt")
    write_effects(shard, score_rows(plan, measured))


def _measure(
    plan: Plan, rows: pl.DataFrame, conditions: Sequence[Condition], role: Role
) -> pl.DataFrame:
    task, metrics = plan.task, [SCORES, *plan.metrics] if plan.task.has_answers else plan.metrics
    is_paired = any(
        edit.reads_counterfactual for condition in conditions for edit in condition.edits
    )
    rows = rows.with_columns(length=pl.col(role).list.len())
    prompts = prompts_for(task, rows, metrics, role, is_paired)
    keys = ["document", "sequence", "length"]
    return measure(task.model_config, prompts, conditions, metrics, keys)


def score_rows(plan: Plan, measured: pl.DataFrame) -> pl.DataFrame:
    """From rows of `measure`: one for each document and each metric that they have."""
    foil = pl.col("foil_logprob")
    of_task = {
        "answer_logprob": pl.col("answer_logprob"),
        "foil_logprob": pl.when(foil.is_finite()).then(foil),
        "margin": pl.col("task_margin"),
        "correct": pl.col("correct") > 0,
    }
    parts = []
    for metric in (metric for metric in plan.metrics if metric.name in measured):
        rows = measured.with_columns(value=pl.col(metric.name))
        if plan.task.has_answers:
            rows = rows.select(*_LABELS, "value", **of_task)
        else:
            rows = _by_document(rows, metric).with_columns(**dict.fromkeys(of_task))
        parts.append(rows.with_columns(metric=pl.lit(metric.name)))
    return pl.concat(parts)


def _by_document(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """A text's value is the mean over the positions of its sequences, or that at its last token."""
    weight = pl.col("length").cast(pl.Float64) - (metric.name == "loss")
    mean = (pl.col("value") * weight).sum() / weight.sum()
    value = pl.col("value").sort_by("sequence").last().cast(pl.Float64) if metric.function else mean
    return rows.filter(weight > 0).group_by(_LABELS, maintain_order=True).agg(value=value)
