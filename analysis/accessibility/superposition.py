"""Count the features that probes read out, against the dimension (thesis 3.1)."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from analysis.experiment.declaration import Command
from store import catalog
from store.errors import UserError, require_choices
from store.folder import Folder
from store.options import ScoreThresholds
from store.queries import select


@dataclass(frozen=True, kw_only=True)
class SuperpositionOptions(ScoreThresholds):
    metric: Literal["f1", "auc_pr"] = "f1"
    """The natural-frequency score."""
    threshold: float = 0.9
    """The score to reach: 0.5, 0.8, 0.9, 0.95 or 0.99."""

    def __post_init__(self) -> None:
        require_choices(self)


def superposition(store: Folder, options: SuperpositionOptions) -> pl.DataFrame:
    thresholds = select(store, "SELECT DISTINCT threshold FROM superposition ORDER BY ALL")
    if thresholds.is_empty():
        raise UserError("The store has no probes. Run `residb probe`.")
    if options.threshold not in (known := thresholds["threshold"].to_list()):
        raise UserError(f"Choose --threshold from {', '.join(map(str, known))}.")
    params = [options.metric, options.threshold]
    return select(store, catalog.text("summaries/superposition"), params, settings=options.settings)


SUPERPOSITION_COMMAND = Command(
    "superposition",
    """Show how many features are read out, against the dimension d and the controls.

    Example: `residb superposition --threshold 0.95 --min-positives 20`""",
    SuperpositionOptions,
    superposition,
)
