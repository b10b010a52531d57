"""Look up the names and positions in a user's requests, and turn those into interventions."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from analysis.directions.erasers import load_eraser
from analysis.directions.stored_probes import LABEL_PREFIX, find_for_model, label_of
from analysis.interventions.edits import (
    Ablation,
    Addition,
    Erasure,
    Keeping,
    Knockout,
    NamedEdit,
    UserEdit,
    in_words,
)
from analysis.interventions.functions import describe_function, parameters_of
from analysis.interventions.label_eraser import cross_fitted_erasure, whole_erasure
from analysis.interventions.lengths import BOTH_WAYS, median_norm_on, rounded
from analysis.interventions.means import require_several_prompts
from analysis.interventions.metrics import Metric
from analysis.interventions.names import find_names
from analysis.interventions.requests import Request
from analysis.samples.holding_out import training_of
from analysis.signals import own_vectors
from analysis.signals.finding import (
    check_widths,
    require_editable,
    site_of,
    with_choices,
    with_directions,
)
from analysis.signals.names import parse
from analysis.signals.signal import (
    Component,
    Key,
    Query,
    Signal,
    Value,
    direction_or_subspace,
    in_all_heads,
)
from analysis.tasks.noise import Noise
from analysis.tasks.task import Task
from ingest.activations.positions import ALL, Positions, find_positions, of_items
from ingest.activations.sequences import digest_of
from ingest.model.ranges import expanded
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
        edit_lists = _edits_of(store, task, request, at, keys, probes)
        if request.kind == "add" and request.norms != norms:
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
    if any(isinstance(e, Ablation) and e.to == "mean" for e in edits_of(interventions)):
        require_several_prompts(task)
    return interventions


def _swept_norms(requests: Sequence[Request]) -> tuple[float, ...]:
    """Find the one list of norms to go through. Every other addition must have a single norm."""
    lists = {request.norms for request in requests if request.kind == "add"}
    if len(lists) > 1:
        lists = {norms for norms in lists if len(norms) != 1}
    if len(lists) > 1:
        raise UserError(
            "Several additions have different lists of norms. Give all but one a single norm."
        )
    return lists.pop() if lists else ()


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
    """List the names that a run gives a meaning: its model's, and those of a user's metrics."""
    functions = {f"metric:{m.name}": m.function["digest"] for m in metrics if m.function}
    return task.model_config.checkpoint.defines | functions


def nonce_for(edits: Sequence[NamedEdit], metrics: Sequence[Metric]) -> dict[str, Any]:
    """Return a random entry for a run's spec if an edit or a metric is a user's function.

    A function may depend on anything, so such a run must never be reused.
    """
    has_function = any(isinstance(e, UserEdit) for e in edits) or any(m.function for m in metrics)
    return {NONCE: uuid.uuid4().hex} if has_function else {}


def _edits_of(
    store: Folder,
    task: Task,
    request: Request,
    at: Positions | None,
    keys: Positions,
    probes: str | None,
) -> list[list[NamedEdit]]:
    """Resolve one request into lists of edits.

    A request that is marked `each` gives a list for each of its names, and any other gives one
    list.
    """
    config = task.model_config
    if request.kind == "erase":

        def resolve(listed: list[str]) -> list[NamedEdit]:
            names = {
                name for text in listed for name in expanded(text, config.checkpoint.n_layers, 0)
            }
            return [_erasure(store, task, name, at, probes) for name in sorted(names)]

        erasures = with_choices(store, task.stored_corpus, request.names, resolve)
        return [[erasure] for erasure in erasures] if request.is_each else [erasures]
    signals = find_names(store, task, request.names, probes)
    if request.vectors is not None:
        signals = _own_vectors(request, _whole_vectors(signals, "An array"), task)
    edit_lists = [[signal] for signal in signals] if request.is_each else [signals]
    return [_edit(task, request, tuple(together), at or ALL, keys) for together in edit_lists]


def _edit(
    task: Task, request: Request, signals: tuple[Signal, ...], at: Positions, keys: Positions
) -> list[NamedEdit]:
    """Build the edits that a request makes of these signals, and refuse signals of a wrong kind."""
    config = task.model_config
    kinds = {signal.kind for signal in signals}
    if request.kind == "ablate":
        return [Ablation(signals, request.to or "mean", at=at)]
    if request.kind == "add":
        return [Addition.of(with_directions(signals), None, at, config)]
    if request.kind == "keep":
        if not (kinds == {"edge"} or kinds <= {"head", "attention", "mlp", "embedding"}):
            raise UserError("--keep takes heads and MLPs, or else edges, and does not mix the two.")
        config.checkpoint.require_heads()
        return [Keeping.of(signals, request.to or "mean", at, config)]
    if request.kind == "knockout":
        if not kinds <= {"head", "attention"}:
            raise UserError("--knockout takes heads, or a whole block's as in attention:9.")
        return [Knockout(signals, keys, at=at)]
    assert request.function is not None
    described = describe_function(request.function)
    taken = parameters_of(request.function, "An edit's function", ["other", "rows"], 1)
    takes_other = "other" in taken
    if takes_other and request.is_whole:
        at = replace(at, needs_equal_lengths=True)
    return [
        UserEdit(
            signal,
            request.function,
            described,
            takes_other,
            "rows" in taken,
            request.is_whole,
            at=at,
        )
        for signal in _whole_vectors(signals, "An edit's function")
    ]


def _whole_vectors(signals: Sequence[Signal], who: str) -> Sequence[Signal]:
    """Return the signals, after checking that each is a whole vector and not a part of one."""
    for signal in signals:
        if not isinstance(signal, Component | Query | Key | Value):
            raise UserError(f"{who} needs a site such as residual:5 or mlp:3, not {signal.name}.")
    return signals


def _own_vectors(request: Request, components: Sequence[Signal], task: Task) -> list[Signal]:
    """Make a direction or a subspace of the user's array, at each of the components.

    An array for a head has that head's width, and is padded with zeros for the other heads.
    """

    config, signals = task.model_config, []
    digest = own_vectors.digest_of(request.vectors)[:6]
    for component in components:
        site = component.site
        vectors = in_all_heads(site, request.vectors, config.checkpoint.heads)
        name = f"array:{digest}@{component.name.removeprefix('residual:')}"
        signal = direction_or_subspace(name, site.all_heads, vectors)
        signals.append(replace(signal, trainings=component.trainings))
    require_editable(signals)
    check_widths(config, signals)
    return signals


def _erasure(
    store: Folder, task: Task, typed: str, at: Positions | None, probes: str | None
) -> Erasure:
    """Build the erasure of a name. A label's erasers are fitted, and a feature's is looked up."""
    name = parse(typed)
    config = task.model_config
    if name.kind != "probe":
        raise UserError(f"--erase takes a label, as label:NAME@DEPTH. For {typed}, use --ablate.")
    site = site_of(name, config.checkpoint)
    short = name.text.removeprefix("probe:")
    if name.what.startswith(LABEL_PREFIX) and task.is_typed:
        return whole_erasure(store, task, short, name.what, site, at, probes)
    if name.what.startswith(LABEL_PREFIX):
        return cross_fitted_erasure(
            store.for_support(), task, short, label_of(name.what), site, at, probes
        )
    named = probes if probes and store.get(probes).kind == "erasure" else None
    run = find_for_model(store, config, task.stored_corpus, name.what, site, named, eraser=True)
    return Erasure.of(
        short,
        site,
        load_eraser(run, name.what),
        digest=run.id,
        source=run,
        trainings=training_of(store, run),
        at=at or ALL,
    )
