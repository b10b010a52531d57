"""The mean activations that an ablation puts in place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.signals.units import Units
from analysis.tasks.documents import Documents, Prompts
from analysis.tasks.options import TaskOptions
from analysis.tasks.task import Task, find_task
from ingest.activations.positions import Positions, find_positions
from ingest.model.engine.batches import Batch
from ingest.model.engine.passages import Passages
from ingest.model.options import ModelChoice
from ingest.text.corpus import find_corpus
from ingest.text.retokenizing import corpus_for
from store.errors import UserError
from store.folder import Folder
from store.options import inherited

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.windows import Cells
    from ingest.model.language_model import Model

MEAN_PROMPTS, MEAN_TOKENS = 1000, 50_000
"""The most prompts that a mean is taken over, and about the most tokens."""


@dataclass(frozen=True)
class Mean:
    """The mean of some units' values, in the form that `Units.with_error` gives them.

    The first token that a model reads is unlike any other, so it has the mean `first`, and all
    later tokens have the mean `rest`. If one of the two is None, those positions stay as they are.
    """

    first: np.ndarray | None
    rest: np.ndarray | None

    def in_place_of(self, values: Tensor, cells: Cells) -> Tensor:
        """Return the means that take the place of the `values` [line, column, unit]."""
        import torch

        first, rest = (values if v is None else cells.constant(v) for v in (self.first, self.rest))
        is_first = cells.window.mask(_first_token)
        return (first if is_first is None else torch.where(is_first, first, rest)).expand_as(values)


@dataclass(frozen=True, eq=False)
class MeanSource:
    """Another corpus to take a mean over, and the positions there that an edit's own stand for."""

    task: Task
    at: Positions

    @classmethod
    def of(cls, store: Folder, task: Task, corpus: str, at: Positions) -> MeanSource:
        """Spans go by their names. A query names positions of the first corpus, and means all."""
        config = task.model_config
        named = corpus_for(store, find_corpus(store, corpus), config.checkpoint.name).corpus
        how: dict = inherited(config.options, ModelChoice) | {"model": config.checkpoint.name}
        other = replace(find_task(store, TaskOptions(**how, corpus=named)), model_config=config)
        if at.items or not at.rule:
            at = find_positions(store, other.corpus, ",".join(at.items or ["all"]))
        return cls(other.having([at]), at)


def _first_token(batch: Batch) -> np.ndarray:
    return batch.steps == 0


def sample_of(task: Task, with_text: bool = False) -> Prompts:
    """Choose the prompts over which to measure means and norms.

    They are all the prompts of a small task, and evenly spaced ones of a large task.
    """
    bare = without_answers(task)
    count = min(len(bare.rows), MEAN_PROMPTS, max(20, MEAN_TOKENS * len(bare.rows) // bare.tokens))
    chosen = np.unique(np.linspace(0, len(bare.rows) - 1, count).astype(int))
    return Prompts(task, bare.rows[chosen], with_text=with_text)


def without_answers(task: Task) -> Task:
    """Drop the answers and foils, so that no mean depends on those.

    Of whole sentences, which have no prompt, the answers are kept.
    """
    dropped = ["answers", "foils"] if task.has_prompts else ["foils"]
    return replace(task, rows=task.rows.with_columns(pl.col(dropped).list.head(0)))


def require_several_prompts(task: Task) -> None:
    """Refuse to ablate to the mean on a task of one prompt, where that would change nothing."""
    if task.has_prompts and task.rows.select(pl.col("prompt").n_unique()).item() < 2:
        raise UserError(
            "A mean over one prompt is that prompt's own value. Add prompts, or give the task a "
            "counterfactual, or ablate --to zero."
        )


def means_at(
    model: Model, documents: Documents, at: Positions, units: Sequence[Units]
) -> dict[Units, Mean]:
    """Measure the mean of each set of units over some positions of the documents.

    A BOS token is left out. It is the same in all documents, so ablating it would change nothing.
    """
    batch = Batch(documents.passages, np.arange(len(documents.passages)), model.bos)
    chosen = batch.mask(documents.where(at)) & (batch.positions >= 0)
    by_role = []
    for mask in (chosen & (batch.steps == 0), chosen & (batch.steps > 0)):
        lines, columns = np.nonzero(mask)
        rows = {"row_passages": lines, "row_positions": batch.positions[lines, columns]}
        passages = replace(documents.passages, **rows)
        by_role.append(mean_of_rows(model, passages, units) if len(lines) else [None] * len(units))
    return {
        unit_set: Mean(first, rest) for unit_set, first, rest in zip(units, *by_role, strict=True)
    }


def mean_of_rows(model: Model, passages: Passages, units: Sequence[Units]) -> list:
    """Measure the mean [unit] of each set of units over the rows of the passages."""
    from ingest.model.engine.readouts import Readout
    from ingest.model.language_model import UNEDITED

    def summed(unit_set: Units) -> Readout:
        return Readout(unit_set.sites, lambda seen: unit_set.with_error(seen.at).sum(1), "batch")

    sums = model.collect(passages, UNEDITED, [*map(summed, units)])
    return [(total[0].numpy() / len(passages.row_passages)).astype(np.float32) for total in sums]
