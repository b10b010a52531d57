"""Store a mean activation, or the difference of two, as a named vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.comparison.options import MeanOptions
from analysis.experiment.declaration import Experiment
from analysis.interventions.finding import defines_of
from analysis.interventions.means import MeanSource, without_answers
from analysis.interventions.names import find_names
from analysis.samples.holding_out import FOLDS, Training, borrowed_rows
from analysis.signals.mean_vectors import FoldSums
from analysis.signals.own_vectors import take_name
from analysis.signals.signal import Component, Head, Signal
from analysis.tasks.documents import Prompts, Role
from analysis.tasks.task import Task, find_task
from ingest.activations.options import SequenceOptions
from ingest.activations.positions import ALL, Positions, find_positions
from ingest.activations.sequences import digest_of
from ingest.model.engine.batches import Batch
from store.errors import UserError
from store.files import json_digest, summed_arrays, write_arrays
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import SCRATCH, Shard, Work, ensure

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.readouts import Reading

MEAN = Kind(
    "mean",
    options=MeanOptions,
    unsaved=(SequenceOptions,),
    latest_by=("name",),
    subjects=lambda _: {},
)


@dataclass(frozen=True)
class _Side:
    """One of the two means whose difference is taken."""

    task: Task
    at: Positions
    role: Role = "prompt"


def mean(store: Folder, options: MeanOptions) -> Run:
    task = find_task(store, options)
    signals = _summable(find_names(store, task, options.of, None))
    at = find_positions(store, task.corpus, options.at or "all")
    trainings = [training for signal in signals for training in signal.trainings]
    if options.less == "counterfactual":
        task.require_patchable()
        task = task.having([] if at == ALL else [at], is_paired=True)
        sides = [_Side(task, at), _Side(task, at, "counterfactual")]
    else:
        sides = [_Side(task := task.having([at]), at)]
    if options.less not in (None, "counterfactual"):
        other = MeanSource.of(store, task, str(options.less), at)
        if other.task.corpus == task.corpus:
            raise UserError(f"--less names the corpus {options.less!r} itself. Name another.")
        # Its texts never score the mean, and so lie in a fold that is never left out.
        rows = other.task.rows.with_columns(fold=FOLDS)
        sides.append(_Side(replace(other.task, rows=rows), other.at))
        trainings.append(Training(other.task.corpus.id, False, other.task.texts))
    is_by_depth = signals[0].site.is_residual
    depths = [signal.site.depth for signal in signals] if is_by_depth else [None]

    def build(work: Work) -> None:
        totals = [_total(work, f"side-{n}", side, signals) for n, side in enumerate(sides)]
        sums = FoldSums(*map(np.stack, zip(*totals, strict=True)))
        if not sums.counts.sum(1).all():
            raise UserError("No text has a token past its first. Give --at last.")

        def write(shard: Shard) -> None:
            sums.write(shard, options.name, depths, task.rows)
            task.write_as_training(shard)
            shard.table("borrowed_documents", borrowed_rows(trainings))

        work.once("vectors", write)

    config = task.model_config
    spec = MEAN.spec(
        options,
        **task.spec,
        of=[signal.name for signal in signals],
        at=at.spec,
        depths=depths,
        read=[digest_of(side.task.rows) for side in sides],
    )
    inputs = {"corpus": task.corpus} | {f"source {t.run}": store.get(t.run) for t in trainings}
    meaning = json_digest([spec, sorted(run.id for run in inputs.values())])
    defines = defines_of(task, []) | {f"vector:{options.name}": meaning}
    blocks = config.blocks_up_to([signal.site.name for signal in signals])
    cost = config.cost(sum(side.task.tokens for side in sides), blocks)
    take_name(store, run := ensure(store, MEAN, spec, inputs, build, defines, cost))
    return run


def _summable(signals: Sequence[Signal]) -> list[Signal]:
    """Order the signals by depth, and refuse all but residuals, or the parts that write one."""
    for signal in signals:
        if not isinstance(signal, Component):
            raise UserError(f"--of takes depths, heads and MLPs, not {signal.name}.")
    if len({signal.site.is_residual for signal in signals}) > 1:
        raise UserError("--of takes depths, or else heads and MLPs, and does not mix the two.")
    whole = {signal.site.depth for signal in signals if signal.kind == "attention"}
    if twice := [s.name for s in signals if s.kind == "head" and s.site.depth in whole]:
        raise UserError(f"{twice[0]} is part of its block's attention. Name one of the two.")
    distinct = {signal.site: signal for signal in signals}
    return sorted(distinct.values(), key=lambda signal: signal.site.depth)


def _total(work: Work, stage: str, side: _Side, signals: Sequence[Signal]) -> list[np.ndarray]:
    """Sum one side over all its shards, as the `sums` and `counts` of `FoldSums`."""
    task = without_answers(side.task)
    job = partial(_sum_shard, replace(side, task=task.unbatched()), signals)
    total = summed_arrays(work.scratch / name for name in work.map(stage, job, task.shards()))
    return [total["sums"], total["counts"]]


def _sum_shard(side: _Side, signals: Sequence[Signal], shard: Shard, rows: pl.DataFrame) -> str:
    import torch

    from ingest.model.engine.readouts import Readout

    prompts = Prompts(side.task, rows, side.role)
    model = prompts.config.load()
    batch = Batch(prompts.passages, np.arange(len(rows)), model.bos)
    chosen = batch.mask(prompts.where(side.at)) & (batch.positions >= 0)
    lines, columns = np.nonzero(chosen & (batch.steps > 0) if side.at == ALL else chosen)
    in_fold = np.eye(FOLDS + 1, dtype=np.float32)[rows["fold"].to_numpy()[lines]]
    is_by_depth = signals[0].site.is_residual

    def written(signal: Signal, reading: Reading) -> Tensor:
        if isinstance(signal, Head):
            site = signal.site.all_heads
            return model.writing.of_heads(site, reading.at(site)[0])[:, signal.site.head]
        return reading.at(signal.site)[0]

    def reduce(reading: Reading) -> Tensor:
        weights = reading.for_each_row(in_fold).T
        sums = torch.stack([weights @ written(signal, reading) for signal in signals], 1)
        return (sums if is_by_depth else sums.sum(1, keepdim=True))[None]

    sums = np.zeros((FOLDS + 1, len(signals) if is_by_depth else 1, model.checkpoint.d_model))
    if len(lines):
        read = {"row_passages": lines, "row_positions": batch.positions[lines, columns]}
        readout = Readout([signal.site for signal in signals], reduce, "batch")
        sums = model.collect(replace(prompts.passages, **read), [[]], [readout])[0][0].numpy()
    name = f"{shard.name}.npz"
    write_arrays(shard.folder / SCRATCH / name, sums=sums, counts=in_fold.sum(0, dtype=float))
    return name


MEAN_EXPERIMENT = Experiment(
    "mean",
    """Store a mean activation as a vector, for steering or as a function vector.

    It is then the direction vector:NAME@DEPTH, which `--norms own` adds at its own length. With
    `--less counterfactual` it is a contrast, and with --versus-model what sets this model apart.
    No prompt is scored by a mean that it is part of.

    Example: `residb mean plural --of residual:1-5 --at last --less counterfactual`

    Example: `residb mean antonym --of head:7.11,head:8.3 --at last`""",
    MeanOptions,
    mean,
)
