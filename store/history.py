"""What a store's runs imply about each other: which are outdated, reusable or comparable."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import Any

from store.files import json_digest
from store.kinds import KINDS, OF_EVERY_KIND, RESOLVED, Kind, Spec
from store.run import Run


def kind_of(run: Run) -> Kind:
    """A run of a plugin that is not installed gets a plain kind, which is not remembered."""
    return KINDS.get(run.kind, _UNDECLARED)


_UNDECLARED = Kind("")


def disagree(first: Run, second: Run) -> bool:
    """Whether two runs mean different things by some name."""
    ours, theirs = (kind_of(run).meanings(run.spec) for run in (first, second))
    return any(theirs.get(name, meaning) != meaning for name, meaning in ours.items())


class History:
    """What a store's runs say of each other. Each property has a value for every run's id."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.by_id = {run.id: run for run in runs}

    def _each(self, value: Callable[[Run, dict[str, Any]], Any]) -> dict[str, Any]:
        """Compute `value` from each run and the values of its inputs, which it gets by role."""
        found: dict[str, Any] = {}

        def visit(run: Run) -> Any:
            if run.id not in found:
                known = {r: self.by_id[i] for r, i in run.inputs.items() if i in self.by_id}
                found[run.id] = value(run, {role: visit(other) for role, other in known.items()})
            return found[run.id]

        return {run.id: visit(run) for run in self.by_id.values()}

    @cached_property
    def specs(self) -> dict[str, Spec]:
        """Its spec, with the keys that it lacks from the runs that it stands on."""

        def merged(run: Run, inputs: dict[str, Any]) -> Spec:
            modelled = sorted(inputs.values(), key=lambda spec: "dtype" not in spec)
            return reduce(or_, [*reversed(modelled), run.spec], {})

        return self._each(merged)

    @cached_property
    def outdated_reasons(self) -> dict[str, str | None]:
        """Why it is outdated: a correction since it was made, or an outdated input."""

        def fault(run: Run, inputs: dict[str, Any]) -> str | None:
            missed = (*kind_of(run).corrections[run.version - 1 :], *OF_EVERY_KIND)
            faults = [c.fault for c in missed if c.affects(self.specs[run.id])]
            inherited = [run.inputs[role] for role, why in inputs.items() if why]
            return "; ".join(faults or [f"it stands on {name}" for name in inherited[:1]]) or None

        return self._each(fault)

    @cached_property
    def replaced(self) -> set[str]:
        """The ids of the outdated runs that have been computed again."""

        def request(run: Run, inputs: dict[str, Any]) -> str:
            fixed = {r: value for r, value in inputs.items() if r not in kind_of(run).once_borrowed}
            return json_digest(
                [run.kind, {k: v for k, v in run.spec.items() if k != RESOLVED}, fixed]
            )

        if not any(self.outdated_reasons.values()):
            return set()
        asked = self._each(request)
        sound = {asked[name] for name, fault in self.outdated_reasons.items() if not fault}
        return {
            name for name, fault in self.outdated_reasons.items() if fault and asked[name] in sound
        }

    @cached_property
    def settings(self) -> dict[str, str]:
        """A hash that two runs share if their rows can be pooled."""

        def digest(run: Run, inputs: dict[str, Any]) -> str:
            kind = kind_of(run)
            spec = {key: value for key, value in run.spec.items() if key not in kind.row_keys}
            whole = [run.inputs[role] for role in kind.depends_on_all_rows(run.spec)]
            sources = sorted({*filter(None, inputs.values()), *whole})
            parts = [run.kind, spec, sources, bool(self.outdated_reasons[run.id])]
            return "" if kind.only_names_rows else json_digest(parts)

        return self._each(digest)

    def find_reusable_run(self, kind: Kind, spec: Spec, inputs: Mapping[str, str]) -> Run | None:
        """The oldest finished run whose result is the one asked for, though its id is another.

        That is a run of an older version which no correction affects, or one that `covers` it.
        """
        for run in sorted(self.by_id.values(), key=lambda run: run.created_at):
            alike = run.kind == kind.name and run.inputs == inputs and run.version <= kind.version
            if (
                alike
                and (run.spec == spec or kind.covers(run.spec, run.facts, spec))
                and not self.outdated_reasons[run.id]
            ):
                return run
        return None

    def find_including_run(
        self, kind: Kind, spec: Spec, inputs: Mapping[str, str], candidates: Sequence[Run]
    ) -> Run | None:
        """The first of the candidates that has the rows asked for, and others too."""
        sound = (run for run in candidates if not self.outdated_reasons[run.id])
        fitting = (run for run in sound if inputs.items() <= run.inputs.items())
        return next((run for run in fitting if kind.includes(run.spec, spec)), None)
