"""Turn one of a user's requests into edits, by looking up its names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from analysis.directions.erasers import load_eraser
from analysis.directions.stored_probes import LABEL_PREFIX, find_for_model, label_of
from analysis.interventions.edits import (
    Ablation,
    Addition,
    Erasure,
    Knockout,
    NamedEdit,
    UserEdit,
)
from analysis.interventions.functions import describe_function, parameters_of
from analysis.interventions.keeping import Keeping, KeepingUnits
from analysis.interventions.label_eraser import cross_fitted_erasure, whole_erasure
from analysis.interventions.means import MeanSource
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
from analysis.tasks.task import Task
from ingest.activations.positions import ALL, Positions
from ingest.model.ranges import expanded
from store.errors import UserError
from store.folder import Folder


def edits_for(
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
    to, _, corpus = (request.to or "mean").partition(":")
    request = replace(request, to=to)
    edits = [_edit(task, request, tuple(together), at or ALL, keys) for together in edit_lists]
    if not corpus:
        return edits
    over: dict[str, Any] = {"over": MeanSource.of(store, task, corpus, at or ALL)}
    return [[replace(edit, **over) for edit in listed] for listed in edits]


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
        if kinds <= {"neuron", "latent", "error"}:
            return [KeepingUnits.of(signals, request.to or "mean", at, config)]
        if not (kinds == {"edge"} or kinds <= {"head", "attention", "mlp", "embedding"}):
            raise UserError(
                "--keep takes heads and MLPs, or edges, or neurons and latents, and not a mix."
            )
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
