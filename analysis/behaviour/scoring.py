"""Measure a shard of a task under each condition, as rows of `behaviour_scores`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from analysis.interventions.edits import Erasure
from analysis.interventions.measuring import INTACT, Condition, measure
from analysis.interventions.metrics import SCORES, Metric, prompts_for
from analysis.tasks.documents import Role
from analysis.tasks.task import Task
from store.work import Shard

COUNTERFACTUAL = Condition("counterfactual")
_LABELS = ["document", "condition", "control", "draw"]


@dataclass(frozen=True)
class Plan:
    task: Task
    editable: pl.Series
    """The sequences that have the positions which the edits need."""
    conditions: Sequence[Condition]
    metrics: Sequence[Metric]


def score_shard(plan: Plan, shard: Shard, rows: pl.DataFrame) -> None:
    is_editable = pl.col("sequence").is_in(plan.editable.implode())
    parts = [
        (rows.filter(is_editable), [INTACT, *plan.conditions], "prompt"),
        (rows.filter(~is_editable), [INTACT], "prompt"),
        (
            rows if plan.task.has_counterfactuals else rows.clear(),
            [COUNTERFACTUAL],
            "counterfactual",
        ),
    ]
    measured = pl.concat(_measure(plan, *part) for part in parts if len(part[0]))  # type: ignore[arg-type]
    shard.table("behaviour_scores", score_rows(plan, _without_own_folds(plan, measured)))


def score_untrained(plan: Plan, shard: Shard, rows: pl.DataFrame) -> None:
    untrained = replace(
        plan, task=replace(plan.task, model_config=plan.task.model_config.untrained())
    )
    measured = _measure(untrained, rows, [replace(INTACT, control="random-weights")], "prompt")
    shard.table("behaviour_scores", score_rows(plan, measured))


def _measure(
    plan: Plan, rows: pl.DataFrame, conditions: Sequence[Condition], role: Role
) -> pl.DataFrame:
    task, metrics = plan.task, [SCORES, *plan.metrics] if plan.task.has_answers else plan.metrics
    is_paired = any(edit.reads_counterfactual for own in conditions for edit in own.edits)
    rows = rows.with_columns(length=pl.col(role).list.len())
    prompts = prompts_for(task, rows, metrics, role, is_paired)
    keys = ["document", "sequence", "length"]
    return measure(task.model_config, prompts, conditions, metrics, keys)


def _without_own_folds(plan: Plan, rows: pl.DataFrame) -> pl.DataFrame:
    """A replicate of the jackknife scores no document of the fold that it leaves out."""
    edits = (edit for condition in plan.conditions for edit in condition.edits)
    folds = next((edit.folds for edit in edits if isinstance(edit, Erasure) and edit.folds), None)
    if folds is None:
        return rows
    is_own = pl.col("draw") == pl.col("sequence").replace_strict(folds)
    return rows.filter((pl.col("control") != "refit") | ~is_own)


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
