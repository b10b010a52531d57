"""Declare a kind of run: its version, its saved spec, and when one run may stand in for another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from store.files import json_digest
from store.options import JobOptions

Spec = Mapping[str, Any]

KINDS: dict[str, "Kind"] = {}
"""Every kind that has been declared, by name."""
RESOLVED = "resolved"
"""A key of the spec, for what follows from the rest of it by rules that a correction may change. A
run replaces an outdated one whatever they have there."""
PLUGIN_CODE: dict[str, str] = {}
"""The digest of each plugin's source, by its top-level module or package."""


@dataclass(frozen=True)
class Correction:
    """A change to what a kind of run computes. Each one raises the kind's version by 1."""

    fault: str
    """What was wrong before it, in a few words for users."""
    affects: Callable[[Spec], bool] = lambda _: True
    """Whether an older run may be wrong, from its spec and those of the runs that it stands on."""


OF_EVERY_KIND: list[Correction] = []
"""Corrections that raise no version, since a run's spec shows whether it came before them."""


@dataclass(frozen=True)
class Kind:
    """A kind of run. Declaring one makes it known to every store."""

    name: str
    corrections: tuple[Correction, ...] = ()
    """Oldest first. Only ever append to them."""
    options: type = JobOptions
    """The dataclass of options whose fields make its spec."""
    unsaved: tuple[str | type, ...] = ()
    """Fields, or base classes, that only choose its inputs or are resolved into other keys."""
    saved_if_set: tuple[str, ...] = ()
    """Fields that came later. They are left out at their default, so older runs keep their ids."""
    latest_by: tuple[str, ...] | None = None
    """The spec keys that its views tell runs apart by. Of the runs that agree in them, the views
    prefer the one that was asked for last. None if the views show all its runs."""
    meanings: Callable[[Spec], Mapping[str, str]] = lambda _: {}
    """The names that a run uses, each with a digest. A later run of any kind that means something
    else by one of them pushes its rows out of the views."""
    overlapping: bool = True
    """Whether a view may show some rows from one of those runs and some from another."""
    subjects: Callable[[Spec], Mapping[Any, Any]] = lambda _: {None: None}
    """The names by which views tell apart the rows within a run, each with what it stands for. A
    run replaces an earlier one's rows only if they share a name."""
    shown_if_alike_in: tuple[str, ...] = ()
    """The spec keys in which a run must agree with the latest, for its views to show it."""
    row_keys: tuple[str, ...] = ()
    """The spec keys that only choose which rows it has, and change no row's numbers."""
    once_borrowed: tuple[str, ...] = ()
    """The roles of the inputs that store format 1 began by taking from any stored run. A repeated
    command may fill them otherwise, and still replaces its outdated run."""
    only_names_rows: bool = False
    """Whether the whole run only chooses rows for others, as a feature's definition does."""
    depends_on_all_rows: Callable[[Spec], Sequence[str]] = lambda _: ()
    """The roles of the inputs whose choice of rows does change this run's numbers."""
    covers: Callable[[Spec, Spec, Spec], bool] = lambda _stored, _facts, _wanted: False
    """Whether a finished run of the same inputs, with this spec and these facts, holds all that
    the wanted spec would compute."""
    includes: Callable[[Spec, Spec], bool] = lambda _stored, _wanted: False
    """Whether a finished run with the first spec has the wanted rows among others. Reusing it would
    bring those others ahead in the views, so it serves only where it need not move."""

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    @property
    def version(self) -> int:
        return 1 + len(self.corrections)

    def spec(self, options: Any, **resolved: Any) -> dict[str, Any]:
        """What a run saves of its options. `resolved` adds keys, or gives them a canonical value.

        A new field is saved unless the kind says otherwise, so it cannot be forgotten. Those of a
        base class with `chooses_inputs` never are: the ids of the inputs stand for them.
        """
        bases = [base for base in self.options.__mro__ if vars(base).get("chooses_inputs")]
        bases += [item for item in self.unsaved if isinstance(item, type)]
        left_out = {field.name for base in bases for field in fields(base)} | set(self.unsaved)
        saved = {
            field.name: value
            for field in fields(self.options)
            if field.name not in left_out
            and (
                (value := getattr(options, field.name)) != field.default
                or field.name not in self.saved_if_set
            )
        }
        return saved | resolved

    def definition_digest(self, spec: Spec) -> str:
        """The digest of what a run with this spec defines, such as a corpus.

        A correction gives the name a new meaning, so that results on the old one leave the views.
        """
        faults = [c.fault for c in self.corrections if c.affects(spec)]
        return json_digest([spec, len(faults)] if faults else spec)
