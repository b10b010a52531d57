"""The flags that name edits and metrics. Every command that has them spells them alike."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from cyclopts import Parameter

from analysis.interventions import requests
from analysis.interventions.requests import Request
from store.errors import UserError
from store.flags import Commas, Query, Signed, TokenText

log = logging.getLogger("residb")

MOST_RANDOMS = 1000
Names = Annotated[list[str], TokenText]


def require_randoms(count: int, least: int = 0) -> None:
    """Refuse a value of --randoms that is below `least`, or above the limit."""
    if not least <= count <= MOST_RANDOMS:
        raise UserError(f"--randoms must be from {least} to {MOST_RANDOMS:,}, not {count}.")


def warn_of_few_randoms(count: int) -> None:
    """Student's t for the spread between two controls is 12.7, which swamps any effect."""
    if count == 2:
        log.warning("With --randoms 2, any interval against the controls is very wide. Give more.")


@dataclass(frozen=True, kw_only=True)
class MetricOptions:
    chooses_inputs: ClassVar = True

    metric: Annotated[tuple[str | Callable, ...], Commas] = ()
    """Any of margin, logprob, prob, prob-diff, accuracy, flipped, kl and loss, and in Python a
    function. By default the margin, or the loss for a corpus without answers."""


@dataclass(frozen=True, kw_only=True)
class AblateOptions:
    chooses_inputs: ClassVar = True

    ablate: Names = field(default_factory=list)
    """Components, signals, subspaces or edges to set, such as head:9.9,head:9.6."""
    to: Annotated[str | float | int | None, TokenText] = None
    """What they are set to: mean, that of the task, which is the default; mean:CORPUS, that of
    another corpus; zero; counterfactual; or a number."""
    noise: str | None = None
    """Make each counterfactual the prompt itself, with noise on this span's embeddings."""
    edits: Annotated[tuple[Request, ...], Parameter(parse=False)] = ()
    """Edits from `residb.ablate`, `residb.add`, `residb.edit` and their like."""
    probes: str | None = None
    """The id of the run to take probes, or a label's definition, from."""

    @property
    def requests(self) -> list[Request]:
        """The edits that the flags and `edits` ask for."""
        if self.to not in (None, "mean") and not self.ablate:
            raise UserError("--to goes with --ablate.")
        listed = [requests.ablate(self.ablate, to=self.to)] if self.ablate else []
        return [*listed, *self._noise, *self.edits]

    def with_edits_as_flags(self) -> Self:
        """Return options that ask for the same with no `edits`, or these if no flags can."""
        flags: dict[str, Any] = {"edits": ()}
        for edit in self.edits:
            flags[edit.kind] = ",".join(edit.names) if edit.kind == "noise" else [*edit.names]
            given = {key: getattr(edit, key) for key in ("to", "at", "norms", "keys")}
            flags |= {key: value for key, value in given.items() if value}
            flags |= {"each": True} if edit.is_each else {}
        try:
            spelled = replace(self, **flags)
            ours, theirs = (sorted(map(repr, options.requests)) for options in (self, spelled))
        except (TypeError, UserError):
            return self
        return spelled if ours == theirs else self

    @property
    def _noise(self) -> list[Request]:
        return [] if self.noise is None else [requests.noise(self.noise)]


@dataclass(frozen=True, kw_only=True)
class EditOptions(AblateOptions):
    chooses_inputs: ClassVar = True

    keep: Names = field(default_factory=list)
    """Heads and MLPs, or edges, to keep while all the others are set to --to."""
    add: Names = field(default_factory=list)
    """Directions to add, such as probe:label:number@3."""
    norms: Annotated[tuple[float | Literal["own"], ...], Signed] = ()
    """The lengths to add them at, such as -8,-4,4,8. By default, a quarter and a half of the
    site's median norm, each way. own adds a vector at its own length."""
    erase: Names = field(default_factory=list)
    """Labels to erase with LEACE, such as label:number@3, or features that have an eraser."""
    knockout: Names = field(default_factory=list)
    """Heads in which the positions of --at may not attend to those of --keys."""
    keys: Query = None
    """The positions that --knockout bars."""
    at: Query = None
    """Where to edit: all, last, SPAN, SPAN.first, SPAN.last or a number such as 3 or -2, several
    of these, or a query that returns sequence and position. By default all, but a label is erased
    where it sits."""
    each: bool = False
    """Make one condition for each name, in place of editing all together."""
    name: str | None = None
    """The condition's name in the views. By default, the edit in words."""

    @property
    def requests(self) -> list[Request]:
        listed = []
        if self.ablate:
            listed.append(requests.ablate(self.ablate, to=self.to, at=self.at))
        if self.keep:
            listed.append(requests.keep(self.keep, to=self.to, at=self.at))
        if self.to not in (None, "mean") and not listed:
            raise UserError("--to goes with --ablate or --keep.")
        if self.erase:
            listed.append(requests.erase(self.erase, at=self.at))
        if self.add:
            listed.append(requests.add(self.add, norm=self.norms, at=self.at))
        elif self.norms:
            raise UserError("--norms goes with --add.")
        if bool(self.knockout) != bool(self.keys):
            raise UserError("--knockout and --keys go together. Give both.")
        if self.knockout:
            listed.append(requests.knockout(self.knockout, str(self.keys), at=self.at))
        if self.at not in (None, "all") and not listed:
            raise UserError("--at goes with a flag that edits. Each item of `edits` has its own.")
        if (self.each or self.name is not None) and not (listed or self.edits):
            raise UserError("--each and --name go with an edit.")
        if self.name is not None and self.name.strip() in ("", "intact", "counterfactual"):
            raise UserError(f"A condition cannot be named {self.name!r}. Choose another --name.")
        listed += self.edits
        return [*(map(requests.each, listed) if self.each else listed), *self._noise]
