"""The options of `residb behaviour`."""

from dataclasses import dataclass
from typing import Annotated

from analysis.experiment.controls import chosen_controls
from analysis.interventions.options import EditOptions, MetricOptions, require_randoms
from analysis.tasks.options import TaskOptions
from ingest.model.options import VersusOptions
from store.flags import Commas

CONTROLS = ("random-weights",)


@dataclass(frozen=True, kw_only=True)
class BehaviourOptions(TaskOptions, VersusOptions, MetricOptions, EditOptions):
    randoms: int = 11
    """Random edits to compare with."""
    controls: Annotated[tuple[str, ...], Commas] = ()
    """random-weights also scores the task on a freshly initialised model."""
    counts: str | None = None
    """Also score the task by this corpus's smoothed trigram counts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_randoms(self.randoms)
        chosen_controls(self.controls, CONTROLS)
