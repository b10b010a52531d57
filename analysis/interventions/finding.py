"""Look up the names and positions in a user's requests, and turn those into interventions."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any, cast

import numpy as np

from analysis.interventions.edits import (
    Ablation,
    Addition,
    Knockout,
    NamedEdit,
    UserEdit,
    in_words,
)
from analysis.interventions.lengths import BOTH_WAYS, median_norm_on, rounded
from analysis.interventions.means import require_several_prompts
from analysis.interventions.metrics import Metric
from analysis.interventions.requests import OWN, Request
from analysis.interventions.resolving import edits_for
from analysis.signals.signal import Vector
from analysis.tasks.noise import Noise
from analysis.tasks.task import Task
from ingest.activations.positions import ALL, Positions, find_positions, of_items
from ingest.activations.sequences import digest_of
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.run import Run
from store.work import NONCE, Work

_ORDER = ("ablate", "keep", "erase", "add", "knockout", "edit")


@dataclass(frozen=True)
class Intervention:
    """Edits that are made together, at one or more lengths of what they add."""

    edits: tuple[NamedEdit, ...]
    norms: tuple[float, ...] = ()
    """The norms to try for the additions that have none of their own. If it is empty, defaults are
    chosen from the site's median norm."""
    label: str | None = None
    """The name that the user gave it with --name."""

    @property
    def words(self) -> str:
        """What the views call it: the user's name for it, or else its edits in words."""
        return self.label or in_words(self.edits)

    @property
    def spec(self) -> list:
        """The intervention's part of a run's id."""
        return [self.words, [edit.spec for edit in self.edits]]

    @property
    def reads_counterfactual(self) -> bool:
        return any(edit.reads_counterfactual for edit in self.edits)

    @property
    def swept(self) -> list[Addition]:
        """The additions that have no norm of their own, and so are tried at each of `norms`."""
        return [edit for edit in self.edits if isinstance(edit, Addition) and edit.norm is None]

    def at_norm(self, norm: float | None = None) -> tuple[NamedEdit, ...]:
        """Return its edits, giving this norm to the additions that have none of their own."""
        lengths = {edit: replace(edit, norm=norm) for edit in self.swept}
        return tuple(lengths.get(edit, edit) for edit in self.edits)  # type: ignore[call-overload]

    def at_each_norm(
        self, task: Task, work: Work, stage: str
    ) -> Iterator[tuple[str, float | None, tuple[NamedEdit, ...]]]:
        """Yield the name, the norm and the edits of each condition that this intervention gives.

        With no swept addition there is one condition, whose norm is None. If default norms are
        needed, the site's median norm is measured on `task`, and saved as the step `stage` of
        `work`.
        """
        if not (swept := self.swept):
            yield self.words, None, self.edits
            return

        def median(_: object) -> float:
            return median_norm_on(task, swept[0].vectors[0][0])

        norms = self.norms or rounded(work.once(stage, median), BOTH_WAYS)
        for norm in norms:
            edits = self.at_norm(norm)
            name = f"{self.label} with norm {norm:g}" if len(norms) > 1 else self.label
            yield name if self.label and name else in_words(edits), norm, edits


def with_noise(store: Folder, task: Task, requests: Sequence[Request], seed: int) -> Task:
    """Give the task noisy counterfactuals if a request asks for noise, or else return it as it is.

    The noise has no scale yet. `with_noise_scale` measures that, since it needs the model.
    """
    if not (
        spans := [name for request in requests if request.kind == "noise" for name in request.names]
    ):
        return task
    if task.versus:
        raise UserError("--noise and --versus-model both make the counterfactual. Give one.")
    at = find_positions(store, task.corpus, ",".join(spans))
    at = of_items(task.corpus, ["last"]) if at.words == "last" else at
    noisy = task.with_noise(Noise(at, seed))
    return replace(noisy, spec=task.spec | {"noise": [at.spec, seed]})


def with_noise_scale(task: Task, work: Work) -> Task:
    """Measure the scale of a task's noise, if it has any, and record it in the run's facts."""
    if (noise := task.noise) is None:
        return task
    scale = work.once("noise", lambda _: noise.scale_on(task.model_config.load(), task.rows))
    work.facts["noise"] = scale
    return replace(task, noise=replace(noise, scale=scale))


def find_interventions(
    store: Folder,
    task: Task,
    requests: Sequence[Request],
    probes: str | None,
    name: str | None = None,
    own_positions: Sequence[Positions] = (),
) -> list[Intervention]:
    """Resolve a command's requests into the interventions that it will measure.

    Args:
        store: The store, in which names are looked up.
        task: The documents that will be edited.
        requests: The edits as the user asked for them. Requests for noise are passed over.
        probes: The id of the run from which to take probes, if the user named one.
        name: The user's name for the condition.
        own_positions: Positions that only this command has a name for, such as `reply`.

    Returns:
        One intervention that has all the edits. If some requests are marked `each`, there is
        instead one for each of their names, together with all the unmarked edits.
    """
    known = {at.words: at for at in own_positions}
    positions = cache(lambda typed: known.get(typed) or find_positions(store, task.corpus, typed))
    ordered = sorted((r for r in requests if r.kind != "noise"), key=lambda r: _ORDER.index(r.kind))
    if not ordered:
        return []
    norms = _swept_norms(ordered)
    common, alternatives = [], []
    for place, request in enumerate(ordered):
        at = None if request.at is None else positions(request.at)
        keys = positions(request.keys) if request.kind == "knockout" else ALL
        edit_lists = edits_for(store, task, request, at, keys, probes)
        if request.norms == (OWN,):
            edit_lists = [[*chain(*map(_at_own_lengths, listed))] for listed in edit_lists]
        elif request.kind == "add" and request.norms != norms:
            fixed: dict[str, Any] = {"norm": request.norms[0]}
            edit_lists = [[replace(edit, **fixed) for edit in listed] for listed in edit_lists]
        if request.is_each:
            alternatives += [[(place, edit) for edit in listed] for listed in edit_lists]
        else:
            common += [(place, edit) for edit in edit_lists[0]]
    interventions = []
    for alternative in alternatives or [[]]:
        placed = sorted([*alternative, *common], key=lambda pair: _rank(pair[0], pair[1], ordered))
        label = (
            f"{name}: {in_words(edit for _, edit in alternative)}" if name and alternative else name
        )
        interventions.append(Intervention(tuple(edit for _, edit in placed), norms, label))
    if any(
        isinstance(e, Ablation) and e.to == "mean" and not e.over for e in edits_of(interventions)
    ):
        require_several_prompts(task)
    return interventions


def _at_own_lengths(addition: Any) -> Iterator[Addition]:
    """Split an addition into one for each of its vectors, at the length that it was given with."""
    for signal, placed in zip(addition.signals, addition.vectors, strict=True):
        if not isinstance(signal, Vector):
            raise UserError(f"{signal.name} has no length of its own. Give --norms a number.")
        length = float(np.linalg.norm(signal.vector))
        yield replace(addition, vectors=(placed,), signals=(signal,), norm=length)


def _swept_norms(requests: Sequence[Request]) -> tuple[float, ...]:
    """Find the one list of norms to go through. Every other addition must have a single norm."""
    lists = {request.norms for request in requests if request.kind == "add"} - {(OWN,)}
    if len(lists) > 1:
        lists = {norms for norms in lists if len(norms) != 1}
    if len(lists) > 1:
        raise UserError(
            "Several additions have different lists of norms. Give all but one a single norm."
        )
    return cast(tuple[float, ...], lists.pop() if lists else ())


def _rank(place: int, edit: NamedEdit, requests: Sequence[Request]) -> tuple:
    """Give the key by which edits are sorted. Only a user's functions keep their given order."""
    kind = requests[place].kind
    return _ORDER.index(kind), place if kind == "edit" else 0, edit.action, edit.at.words


def edits_of(interventions: Sequence[Intervention]) -> list[NamedEdit]:
    """List the edits of all these interventions."""
    return [edit for intervention in interventions for edit in intervention.edits]


def editable(task: Task, edits: Sequence[NamedEdit]) -> Task:
    """Narrow a task to the documents in which these edits can be made and fairly scored.

    A document must have all the positions that the edits need, and nothing in them may have been
    trained or chosen on it.
    """
    task = task.unseen_by([training for edit in edits for training in edit.trainings])
    keys = [edit.keys for edit in edits if isinstance(edit, Knockout)]
    if paired := [edit.at for edit in edits if edit.reads_counterfactual]:
        task.require_patchable()
        task = task.having(paired, is_paired=True)
    return task.having([*(edit.at for edit in edits), *keys])


def by_documents(
    task: Task, interventions: Sequence[Intervention]
) -> list[tuple[Task, list[Intervention]]]:
    """Give each intervention the documents that it would have alone, and join those that agree."""
    by_need: dict[tuple, Task] = {}
    by_rows: dict[tuple, tuple[Task, list[Intervention]]] = {}
    for intervention in interventions:
        need = tuple(
            (
                frozenset(edit.trainings),
                edit.at,
                edit.at.needs_equal_lengths,
                edit.reads_counterfactual,
                getattr(edit, "keys", None),
            )
            for edit in intervention.edits
        )
        if need not in by_need:
            by_need[need] = editable(task, intervention.edits)
        narrowed = by_need[need]
        key = digest_of(narrowed.rows), narrowed.is_in_sample
        by_rows.setdefault(key, (narrowed, []))[1].append(intervention)
    return [*by_rows.values()]


def resolved(whole: Task, scored: Sequence[Task], edits: Sequence[Any]) -> dict[str, Any]:
    """Say what the rules against leaks made of a request, for the key `RESOLVED` of its spec.

    `scored` has the parts of the `whole` task that are measured. The result is empty if none of
    the edits, signals or sweeps in `edits` was fitted or chosen on any text.
    """
    if not any(edit.trainings or edit.is_cross_fitted for edit in edits):
        return {}
    folds = json_digest(whole.rows["fold"].to_list())
    return {
        "folds": folds,
        "scored": [[digest_of(task.rows), task.is_in_sample] for task in scored],
    }


def inputs_of(task: Task, edits: Sequence[NamedEdit]) -> dict[str, Run]:
    """Name the runs that an experiment with these edits stands on.

    The corpus comes first, because a run belongs to the corpus of its first input.
    """
    sources = [run for edit in edits for run in edit.sources]
    return {"corpus": task.corpus} | {f"source {run.id}": run for run in sources}


def defines_of(task: Task, metrics: Sequence[Metric]) -> dict[str, str]:
    """List the names that a run gives a meaning: its models', and those of a user's metrics."""
    functions = {f"metric:{m.name}": m.function["digest"] for m in metrics if m.function}
    versus = task.versus.checkpoint.defines if task.versus else {}
    return task.model_config.checkpoint.defines | versus | functions


def nonce_for(edits: Sequence[NamedEdit], metrics: Sequence[Metric]) -> dict[str, Any]:
    """Return a random entry for a run's spec if an edit or a metric is a user's function.

    A function may depend on anything, so such a run must never be reused.
    """
    has_function = any(isinstance(e, UserEdit) for e in edits) or any(m.function for m in metrics)
    return {NONCE: uuid.uuid4().hex} if has_function else {}
