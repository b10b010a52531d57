"""The options of `residb behaviour`."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from cyclopts import Parameter

from analysis.experiment.controls import chosen_controls
from analysis.signals.options import NUMBER
from analysis.tasks.options import TaskOptions
from store.errors import UserError, require_at_least
from store.flags import Commas, Signed, TokenText

Names = Annotated[list[str], Parameter(show_default=False)]
CONTROLS = ("random-weights",)


@dataclass(frozen=True, kw_only=True)
class BehaviourOptions(TaskOptions):
    ablate: Names = field(default_factory=list)
    """Components or signals to set, such as head:9.9,head:9.6."""
    to: Annotated[str | float | int, TokenText] = "mean"
    """What they are set to: mean, that of the task; zero; counterfactual; or a number."""
    add: Names = field(default_factory=list)
    """Directions to add, such as probe:label:number@3."""
    norms: Annotated[tuple[float, ...], Signed] = ()
    """The lengths to add them at, such as -8,-4,4,8. By default, a quarter and a half of the
    site's median norm, each way."""
    erase: Names = field(default_factory=list)
    """Labels to erase with LEACE, such as label:number@3, or features that have an eraser."""
    at: Annotated[str, TokenText] = "all"
    """Where to edit: all; last, the prompt's last token; or a query that returns sequence and
    position."""
    randoms: int = 5
    """Random edits to compare with."""
    controls: Annotated[tuple[str, ...], Commas] = ()
    """random-weights also scores the task on a freshly initialised model."""
    counts: str | None = None
    """Also score the task by this corpus's smoothed trigram counts."""
    probes: str | None = None
    """The id of the run to take probes from. By default, the latest that has each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, randoms=self.randoms)
        chosen_controls(self.controls, CONTROLS)
        if self.to not in ("mean", "zero", "counterfactual") and not re.fullmatch(
            NUMBER, str(self.to)
        ):
            raise UserError(f"--to takes mean, zero, counterfactual or a number, not {self.to!r}.")
        if self.to != "mean" and not self.ablate:
            raise UserError("--to goes with --ablate.")
        if self.norms and not self.add:
            raise UserError("--norms goes with --add.")
        if self.at != "all" and not (self.ablate or self.add or self.erase):
            raise UserError("--at goes with --ablate, --add or --erase.")
