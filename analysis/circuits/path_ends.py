"""Look up the ends of a sweep's paths: the names in --into, and the edges in --over."""

import re
from collections.abc import Iterator, Sequence

from analysis.interventions.graph import Graph
from analysis.interventions.names import find_names, find_receivers
from analysis.interventions.paths import Receiver, SubspaceEdge, is_in_residual, receivers_after
from analysis.signals.finding import listed_names, with_choices
from analysis.signals.signal import Signal
from analysis.tasks.task import Task
from store.errors import UserError
from store.folder import Folder

_FROM_SUBSPACE = re.compile(r"(.+@[^@]+?) *-> *((?:head:|mlp:|attention:|logits)[^@]*)")


def find_into(
    store: Folder, task: Task, typed: Sequence[str], probes: str | None
) -> tuple[Receiver, ...]:
    """Resolve --into to inputs of the model, or to one direction or subspace of the residual."""
    if not typed:
        return ()
    graph = Graph.of(task.model_config)
    names = listed_names(store, task.stored_corpus, typed)
    if not any("@" in name for name in names):
        return tuple(sorted({target for name in names for target in find_receivers(graph, name)}))
    if len(names) > 1 or len(signals := find_names(store, task, names, probes)) > 1:
        raise UserError("--into takes one direction or subspace at one depth. Give it alone.")
    return (_in_residual(signals[0]),)


def into_in_words(task: Task, receivers: Sequence[Receiver]) -> str:
    """Name the receivers for the column `receivers`."""
    targets = Graph.of(task.model_config).targets
    return ", ".join(
        receiver.name if isinstance(receiver, Signal) else targets[receiver]
        for receiver in receivers
    )


def find_over(store: Folder, task: Task, typed: Sequence[str], probes: str | None) -> list[Signal]:
    """Resolve the names in --over, which may include edges such as das:last@3->head:*.*.

    Such a name stands for the edges from a direction or subspace to each of the later inputs.
    """

    def resolve(names: list[str]) -> list[Signal]:
        plain = [name for name in names if not _FROM_SUBSPACE.fullmatch(name)]
        signals = find_names(store, task, plain, probes)
        receivers_by_source: dict[str, list[str]] = {}
        for matched in filter(None, map(_FROM_SUBSPACE.fullmatch, names)):
            receivers_by_source.setdefault(matched[1], []).append(matched[2])
        for source, receivers in receivers_by_source.items():
            for sender in map(_in_residual, find_names(store, task, [source], probes)):
                for name in receivers:
                    signals += _edges(Graph.of(task.model_config), sender, name)
        return signals

    return with_choices(store, task.stored_corpus, typed, resolve)


def _edges(graph: Graph, sender: Signal, receivers: str) -> Iterator[SubspaceEdge]:
    """Yield an edge to each input that a name stands for, if it comes after the subspace."""
    targets = find_receivers(graph, receivers)
    later = receivers_after(graph, sender.site, targets)
    if not later:
        raise UserError(f"Nothing in {receivers} comes after {sender.name}. Name later parts.")
    for target in targets:
        if target in later:
            name, site = f"{sender.name}->{graph.targets[target]}", graph.reader_of(target).site
            yield SubspaceEdge(
                name, site, sender, target, source=sender.source, trainings=sender.trainings
            )


def _in_residual(signal: Signal) -> Signal:
    if not is_in_residual(signal):
        raise UserError(
            f"{signal.name} is no direction or subspace of the residual stream, so it cannot be "
            "the end of a path. Name one such as label:LABEL@3 or das:last@3."
        )
    return signal
