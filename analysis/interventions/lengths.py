"""How long an added vector is if the user does not say."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.interventions.edits import Addition
from analysis.interventions.measuring import Condition, measured
from analysis.interventions.metrics import TOKEN_KL
from analysis.methods.geometry import median_norm
from analysis.tasks.documents import Tokens
from ingest.activations.positions import Positions
from ingest.activations.sequences import every_position
from ingest.model.config import ModelConfig
from ingest.model.engine.passages import Passages
from ingest.model.sites import Site
from ingest.text.splits import shuffled
from store.run import Run

if TYPE_CHECKING:
    from ingest.model.language_model import Model

log = logging.getLogger("residb")

BOTH_WAYS = (-0.5, -0.25, 0.25, 0.5)
"""The lengths that `behaviour` tries, as shares of the site's median norm."""
MOST_NATS = 0.5
"""How far the default norm of `usage steer` may move the predictions, as a mean KL divergence."""
_DOWNWARDS = 2 ** -(np.arange(13) / 2)
"""The lengths that `usage steer` tries, as shares of the site's median norm, the longest first."""
_TRIAL_SEQUENCES, _TRIAL_TOKENS = 8, 24


def median_norm_at(model: Model, passages: Passages, site: Site) -> float:
    """Measure the median norm of a site's activations at the passages' rows."""
    from ingest.model.engine.readouts import Readout

    lengths = Readout([site], lambda reading: reading.at(site).norm(dim=-1, keepdim=True))
    return median_norm(model.collect(passages, [[]], [lengths])[0][0].numpy())


def rounded(median: float, shares: np.ndarray | tuple[float, ...], digits: int) -> list[float]:
    """Multiply a median norm by each share, and round the products to some significant digits."""
    return [float(f"{median * share:.{digits}g}") for share in shares]


def readable_norm(config: ModelConfig, corpus: Run, addition: Addition) -> float:
    """Choose the longest norm at which adding a vector leaves the model's text readable.

    That is the longest of `_DOWNWARDS` that moves the predictions on some training text by at most
    `MOST_NATS`. The vector is added in the second half of each text, as it is while a prompt is
    continued.
    """
    texts = shuffled(corpus, "train", 0).head(_TRIAL_SEQUENCES).sort("sequence")
    rows = every_position(corpus, texts).filter(pl.col("position") < _TRIAL_TOKENS)
    rows = rows.filter(2 * pl.col("position") >= pl.len().over("sequence"))
    at = Positions(
        "the second half",
        None,
        rows.select("sequence", start="position", stop=pl.col("position") + 1),
    )
    tokens = Tokens.of(corpus, rows, 0)
    median = median_norm_at(config.load(), tokens.passages, addition.vectors[0][0])
    norms = rounded(median, _DOWNWARDS, 3)
    conditions = [Condition("add", (replace(addition, norm=norm, at=at),)) for norm in norms]
    nats = measured(config, tokens, conditions, [TOKEN_KL])[0].mean(1)
    best = next((n for n, value in enumerate(nats) if value <= MOST_NATS), len(nats) - 1)
    log.info(
        "The added vector has a norm of %.3g, which moves the predictions of training text by %.2f "
        "nats. The site's median norm is %.3g. --norm sets another.",
        *(norms[best], nats[best], median),
    )
    return norms[best]
