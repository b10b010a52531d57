"""Distributed alignment search (Geiger et al., 2024): train the subspace that is swapped."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from analysis.interchange.places import SwapPlace
from analysis.interventions.metrics import FOIL_LOSS
from analysis.interventions.setting import orthonormal
from analysis.tasks.documents import Prompts
from analysis.tasks.task import Task
from ingest.model.engine.edits import Edit
from ingest.model.engine.training import Schedule, train
from ingest.model.engine.windows import Cells


def trained_bases(
    task: Task,
    places: Sequence[SwapPlace],
    rank: int,
    schedule: Schedule,
    saved_at: Path | None = None,
) -> list[np.ndarray]:
    """Train orthonormal rows [rank, width] for each place, whose swap makes the foil likely."""
    model, prompts = task.model_config.load(), Prompts(task, task.rows, is_paired=True)
    starts = [place.random_basis(rank, schedule.seed, "start") for place in places]
    parameters = [model.put(start).clone().requires_grad_() for start in starts]
    conditions = [[swap(prompts, *pair)] for pair in zip(places, parameters, strict=True)]
    loss = FOIL_LOSS.readout(model, prompts)
    trained = train(model, prompts.passages, conditions, parameters, loss, schedule, saved_at)
    return [orthonormal(rows.numpy()) for rows in trained]


def swap(prompts: Prompts, place: SwapPlace, rows: Tensor) -> Edit:
    """Take from the counterfactual the part of an activation that lies in the span of `rows`."""
    site, partners = place.component.site, prompts.partners(place.at)

    def change(x: Tensor, cells: Cells) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            difference = cells.counterfactual(site, place.width, partners) - x
            # Unlike solve, inv_ex makes the host wait for no check, and has a gradient on MPS.
            return x + difference @ rows.T @ (torch.linalg.inv_ex(rows @ rows.T).inverse @ rows)

    assert partners is not None
    where = prompts.where(place.at)
    return Edit(site, change, where, (site,), is_pointwise=True, partners=(partners,))
