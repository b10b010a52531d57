"""The options of `residb interchange`."""

from dataclasses import dataclass, field
from typing import Annotated

from analysis.experiment.controls import chosen_controls
from analysis.interventions.options import MetricOptions, Names, require_randoms
from analysis.tasks.options import HeldOutOptions
from ingest.activations.positions import is_query
from store.errors import UserError, require_at_least, require_at_most, unknown
from store.flags import Commas

METHODS = ("whole", "das", "probe", "mean", "random")
OF_A_LABEL = ("probe", "mean")
MOST_STEPS = 100_000
CONTROLS = ("random-weights",)


@dataclass(frozen=True)
class _Label:
    label: str | None = None
    """A column with the variable's class in each prompt, or a label that `probe-labels --sql`
    defined. The methods probe and mean need it."""


@dataclass(frozen=True, kw_only=True)
class InterchangeOptions(HeldOutOptions, MetricOptions, _Label):
    at: str | None = None
    """Where to swap, one item at a time: last, SPAN, SPAN.first or SPAN.last. By default, each
    span's last token."""
    depths: Annotated[tuple[int, ...], Commas] = ()
    """The depths of the residual to swap at, such as 1-6. By default, all from 1 on."""
    over: Names = field(default_factory=list)
    """Heads, MLPs or attention layers to swap in instead, such as head:9.9."""
    methods: Annotated[tuple[str, ...], Commas] = ()
    """Any of whole, das, probe, mean and random. By default, all that are possible. das always
    brings whole with it."""
    rank: int = 1
    """The number of directions. A label of k classes gives probe and mean at most k − 1."""
    randoms: int = 4
    """The control arbitrary is trained so many times, each with other unrelated answers."""
    controls: Annotated[tuple[str, ...], Commas] = ()
    """random-weights repeats the experiment in a freshly initialised model."""
    steps: int = 100
    """Training steps of das, up to 100,000."""
    batch: int = 4
    """Prompts in each of those."""
    rate: float = 5e-3
    """Adam's highest learning rate."""
    probes: str | None = None
    """The id of the run to take the label's definition from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, rank=self.rank, steps=self.steps, batch=self.batch)
        require_at_most(MOST_STEPS, steps=self.steps)
        require_randoms(self.randoms, 1)
        chosen_controls(self.controls, CONTROLS)
        if not 0 < self.rate < float("inf"):
            raise UserError(f"--rate must be a number above 0, not {self.rate}.")
        for method in self.methods:
            if method not in METHODS:
                raise unknown("method", method, METHODS)
            if method in OF_A_LABEL and not self.label:
                raise UserError(f"The method {method} needs a label: `residb interchange LABEL`.")
        if self.at and (is_query(self.at) or "all" in self.at.split(",")):
            raise UserError("A subspace belongs to one place. Give --at spans, or last.")

    @property
    def chosen_methods(self) -> list[str]:
        """The methods to run, in their usual order."""
        possible = [method for method in METHODS if self.label or method not in OF_A_LABEL]
        asked = set(self.methods or possible)
        if "das" in asked:
            asked.add("whole")
        return [method for method in METHODS if method in asked]
