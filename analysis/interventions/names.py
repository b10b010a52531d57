"""Find what the names of an edit stand for: signals, components, subspaces and edges."""

import re
from collections.abc import Sequence

from analysis.interventions.cross_fitting import kept_apart
from analysis.interventions.graph import Edge, Graph
from analysis.signals.finding import (
    check_widths,
    find_signals,
    require_editable,
    with_choices,
)
from analysis.signals.names import is_edge
from analysis.signals.signal import Signal
from analysis.tasks.task import Task
from ingest.model.ranges import expanded
from store.errors import UserError
from store.folder import Folder


def find_names(
    store: Folder, task: Task, typed: Sequence[str], probes: str | None = None
) -> list[Signal]:
    """Resolve names to signals, each once, in an order that is the same however they are typed.

    Each signal is ready to be scored on the task. A label's probe is cross-fitted, and anything
    else knows the texts that it was fitted or chosen on.
    """
    config = task.model_config

    def resolve(names: list[str]) -> list[Signal]:
        nodes = [name for name in names if not is_edge(name)]
        signals = find_signals(store, task.stored_corpus, config, nodes, probes)
        require_editable(signals)
        check_widths(config, signals)
        if edges := [name for name in names if is_edge(name)]:
            graph = Graph.of(config)
            signals += [edge for name in edges for edge in _edges(graph, name)]
        return signals if task.is_typed else kept_apart(store, task, signals)

    return with_choices(store, task.stored_corpus, typed, resolve)


def find_receivers(graph: Graph, typed: str) -> list[int]:
    """Find the indices in `graph.targets` of the inputs that a name stands for.

    A head's name stands for its query, its key and its value.
    """
    names = _with_heads_for_attention(graph, typed)
    names = [f"{name}.{end}" for name in names if _is_head(name) for end in "qkv"] or names
    for name in names:
        if name not in graph.targets:
            raise UserError(
                f"{name} is no input of this model. Name a head's .q, .k or .v, an MLP, or logits. "
                "A direction or subspace can stand alone after `patch --into`."
            )
    return [graph.targets.index(name) for name in names]


def _edges(graph: Graph, typed: str) -> list[Edge]:
    """List the edges that a name stands for. A range leaves out those that the model lacks."""
    source, _, target = (part.strip() for part in typed.partition("->"))
    senders = _with_heads_for_attention(graph, source)
    for name in senders:
        if name not in graph.writers:
            raise UserError(
                f"{name} starts no edge of this model. Name a head, an MLP or embedding."
            )
    pairs = [(graph.writers.index(s), r) for s in senders for r in find_receivers(graph, target)]
    if edges := [graph.edge(s, r) for s, r in pairs if graph.exists[r, s]]:
        return edges
    if Graph(graph.blocks, graph.heads, False).exists[pairs[0][::-1]]:
        raise UserError(f"This model has no edge {typed}: its MLPs run beside their blocks' heads.")
    raise UserError(f"The edge {typed} does not run forwards. Put the earlier part first.")


def _with_heads_for_attention(graph: Graph, typed: str) -> list[str]:
    """Expand a name's stars and ranges. A block's attention stands for all of its heads."""
    as_heads = re.sub(r"^attention:(.*)", r"head:\1.*", typed)
    return expanded(as_heads, graph.blocks, graph.heads)


def _is_head(name: str) -> bool:
    return bool(re.fullmatch(r"head:[0-9]+\.[0-9]+", name))
