"""How long an added vector is if the user does not say."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from analysis.interventions.means import sample_of
from analysis.methods.geometry import median_norm
from analysis.tasks.task import Task
from ingest.model.engine.passages import Passages
from ingest.model.sites import Site

if TYPE_CHECKING:
    from ingest.model.language_model import Model


BOTH_WAYS = (-0.5, -0.25, 0.25, 0.5)
"""The default lengths, as shares of the site's median norm. `look` takes the last alone."""
SHARES = (-1 / 2, -1 / 4, -1 / 8, -1 / 16, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
"""The shares that `steering` chooses among."""


def median_norm_at(model: Model, passages: Passages, site: Site) -> float:
    """Measure the median norm of a site's activations at the passages' rows."""
    from ingest.model.engine.readouts import Readout

    lengths = Readout([site], lambda reading: reading.at(site).norm(dim=-1, keepdim=True))
    return median_norm(model.collect(passages, [[]], [lengths])[0][0].numpy())


def median_norm_on(task: Task, site: Site) -> float:
    """Measure a site's median norm on a task's prompts, without their answers."""
    sample = sample_of(task, with_text=not task.has_answers)
    return median_norm_at(task.model_config.load(), sample.passages, site)


def rounded(median: float, shares: np.ndarray | tuple[float, ...], digits: int = 2) -> list[float]:
    """Multiply a median norm by each share, and round the products to some significant digits."""
    return [float(f"{median * share:.{digits}g}") for share in shares]
