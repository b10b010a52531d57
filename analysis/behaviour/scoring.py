"""Score a shard of a task under an intervention and its controls."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from analysis.behaviour.intervention import Draw, Intervention
from analysis.behaviour.rows import score_rows
from analysis.directions.erasers import load_eraser
from analysis.methods.erasers import in_float32, turned_at_random
from analysis.signals.signal import Scalar, Signal
from analysis.signals.values import levels_of, set_level
from analysis.tasks.means import Mean, sample_for_means, set_to_mean, task_means
from analysis.tasks.prompts import Prompts
from analysis.tasks.task import Task
from ingest.model.engine import batches
from ingest.model.engine.edits import Condition, Edit, add, transform
from ingest.model.engine.readouts import Readout
from ingest.model.language_model import INTACT, Model
from store.work import Shard


@dataclass(frozen=True)
class Plan:
    task: Task
    intervention: Intervention
    draws: list[Draw]
    means: dict[Signal, Mean]
    norms: list[float | None]


def where_edited(
    intervention: Intervention, rows: pl.DataFrame, prompts: Prompts
) -> batches.Positions:
    if intervention.positions is None:
        return batches.last if intervention.at == "last" else batches.everywhere
    starts = rows.select("sequence", start=prompts.passages.starts)
    named = starts.join(intervention.positions, "sequence")
    mask = np.zeros(len(prompts.passages.tokens), bool)
    mask[named["start"] + named["position"]] = True
    return batches.chosen(mask)


def means_of(task: Task, intervention: Intervention, signals: list[Signal]) -> list[Mean]:
    prompts = Prompts(rows := sample_for_means(task.rows))
    where = where_edited(intervention, rows, prompts)
    return task_means(task.model_config.load(), prompts, levels_of(signals), where)


def median_norm(task: Task, signal: Signal) -> float:
    """Of the activations at its site, where the answers are predicted."""
    norms = Readout([signal.site], lambda reading: reading.at(signal.site).norm(dim=-1))
    passages = Prompts(sample_for_means(task.rows)).passages
    return task.model_config.load().collect(passages, INTACT, [norms])[0].median().item()


def score_shard(plan: Plan, shard: Shard, rows: pl.DataFrame) -> None:
    task, intervention = plan.task, plan.intervention
    model, tables = task.model_config.load(), []
    labels = [
        (intervention.in_words(norm), "random" if number else "none", max(0, number - 1))
        for norm in plan.norms
        for number in range(len(plan.draws))
    ]
    intact, together = [("intact", "none", 0)], intervention.to != "counterfactual"
    edited = (
        rows
        if together
        else rows.filter(pl.col("prompt").list.len() == pl.col("counterfactual").list.len())
    )
    if len(edited):
        prompts = Prompts(edited, patched=not together)
        where = where_edited(intervention, edited, prompts)
        conditions = [
            _edits(model, plan, draw, norm, where) for norm in plan.norms for draw in plan.draws
        ]
        tables.append(_scores(model, edited, prompts, [[], *conditions], intact + labels))
    if len(rest := rows.join(edited, "document", "anti", maintain_order="left")):
        tables.append(_scores(model, rest, Prompts(rest), [[]], intact))
    if task.has_counterfactuals:
        others = Prompts(rows, "counterfactual")
        tables.append(_scores(model, rows, others, [[]], [("counterfactual", "none", 0)]))
    shard.table("behaviour_scores", pl.concat(tables))


def score_untrained(task: Task, shard: Shard, rows: pl.DataFrame) -> None:
    model, label = task.model_config.untrained().load(), ("intact", "random-weights", 0)
    shard.table("behaviour_scores", _scores(model, rows, Prompts(rows), [[]], [label]))


def _edits(
    model: Model, plan: Plan, draw: Draw, norm: float | None, where: batches.Positions
) -> list[Edit]:
    intervention, edits = plan.intervention, []
    for signal in draw.ablated:
        instead, to = draw.instead.get(signal), intervention.to
        if to == "mean":
            edits += set_to_mean(signal, plan.means[signal], where, instead)
        elif to == "zero":
            edits.append(
                set_level(
                    signal, signal.at_zero if isinstance(signal, Scalar) else 0, where, instead
                )
            )
        else:
            edits.append(
                set_level(signal, None if to == "counterfactual" else float(to), where, instead)
            )
    for erased, seed in zip(intervention.erased, draw.noise, strict=True):
        eraser = load_eraser(erased.run, erased.feature)
        eraser = eraser if seed is None else turned_at_random(eraser, np.random.default_rng(seed))
        edits.append(transform(erased.site, in_float32(eraser, model.device), where))
    for signal, unit in zip(intervention.added, draw.added, strict=True):
        edits.append(add(signal.site, torch.tensor((norm or 0) * unit), where))
    return edits


def _scores(
    model: Model,
    rows: pl.DataFrame,
    prompts: Prompts,
    conditions: list[Condition],
    labels: list[tuple[str, str, int]],
) -> pl.DataFrame:
    (results,) = model.collect(prompts.passages, conditions, [prompts.scores(model)])
    pairs = zip(labels, results.double().numpy(), strict=True)
    return pl.concat(score_rows(rows["document"], *label, values) for label, values in pairs)
