"""Draw what takes the place of a named part in a random control.

A head, neuron, latent or edge is replaced by a *peer*, which is another part of its kind. Anything
else is replaced by a random direction.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from math import comb

import numpy as np

from analysis.interventions.graph import Edge, Graph
from analysis.methods.geometry import random_directions
from analysis.signals import signal as kinds
from analysis.signals.signal import Head, Latent, Signal, Subspace, Unit, unit_name
from ingest.model.config import ModelConfig
from store.files import json_digest

_OF_HEADS = (Head, kinds.Query, kinds.Key, kinds.Value)


def random_units(
    signals: Iterable[Signal], count: int, seed: int, config: ModelConfig
) -> dict[Signal, np.ndarray]:
    """Draw `count` sets of random unit vectors [draw, rank, width] for each signal.

    The vectors depend on the seed and on what the signal is, and not on how its name was spelled. A
    vector that is named at several depths gets the same random vectors at all of them.
    """
    ordered = sorted(signals, key=lambda signal: signal.meaning)
    widths = config.widths([signal.site.name for signal in ordered])
    units = {}
    first_with: dict[str, Signal] = {}
    for signal in ordered:
        width = widths[signal.site.name]
        if signal.site.head is not None:
            width //= config.checkpoint.heads
        rank = len(signal.basis) if isinstance(signal, Subspace) else 1
        twin = signal
        if signal.numbers:
            twin = first_with.setdefault(json_digest(signal.numbers), signal)
        rng = np.random.default_rng([seed, int(twin.meaning, 16)])
        units[signal] = random_directions(rng, count * rank, width).reshape(count, rank, width)
    return units


def peers_of(
    signals: Sequence[Signal], count: int, seed: int, config: ModelConfig
) -> list[dict[Signal, Signal]]:
    """Draw up to `count` different ways of replacing the signals by their peers.

    No peer is one of the named signals, and none is drawn twice until all have had their turn.

    Returns:
        For each draw, a dictionary from signal to peer. It leaves out the signals that have too few
        peers or none. If that is all of them, the list is empty.
    """
    families: dict[tuple, list[Signal]] = {}
    for signal in sorted(signals, key=lambda signal: signal.meaning):
        if isinstance(signal, (*_OF_HEADS, Unit, Latent, Edge)):
            key = type(signal), signal.site.all_heads, getattr(signal, "sae", None)
            families.setdefault(key, []).append(signal)
    named = set(signals)
    rng = np.random.default_rng(
        [seed, *(int(family[0].meaning, 16) for family in families.values())]
    )
    pools = [(family, _pool(family, named, count, rng, config)) for family in families.values()]
    pools = [(members, pool) for members, pool in pools if len(pool) >= len(members)]
    turns = [_in_turn(pool, rng) for _, pool in pools]
    draws: dict[frozenset, dict[Signal, Signal]] = {}
    for _ in range(20 * count if pools else 0):
        draw: dict[Signal, Signal] = {}
        taken: set[Signal] = set()
        for (members, pool), turn in zip(pools, turns, strict=True):
            for member in members:
                if peer := next((p for p in islice(turn, 2 * len(pool)) if p not in taken), None):
                    draw[member] = peer
                    taken.add(peer)
        if len(draw) == sum(len(members) for members, _ in pools):
            draws.setdefault(frozenset(taken), draw)
        if len(draws) == count:
            break
    return [*draws.values()]


def _in_turn(pool: list[Signal], rng: np.random.Generator) -> Iterator[Signal]:
    """Go through a pool again and again, each time in a new random order."""
    while True:
        yield from (pool[index] for index in rng.permutation(len(pool)))


def _pool(
    members: list[Signal],
    named: set[Signal],
    count: int,
    rng: np.random.Generator,
    config: ModelConfig,
) -> list[Signal]:
    """Collect the nearest peers of some signals, until they allow `count` different draws."""
    pool: list[Signal] = []
    for ring in _rings(members, count * len(members) + len(named), rng, config):
        pool += [signal for signal in ring if signal not in named]
        if comb(len(pool), len(members)) >= count:
            break
    return pool


def _rings(
    members: list[Signal], enough: int, rng: np.random.Generator, config: ModelConfig
) -> Iterator[list[Signal]]:
    """Yield lists of peers: first those of the same block or SAE, then those ever further away.

    Of neurons, latents and edges, which are many, a list has only a random choice of `enough`.
    """
    first = members[0]
    checkpoint = config.checkpoint
    if isinstance(first, Unit | Latent):
        sae = getattr(first, "sae", None)
        size = sae.latents if sae else config.widths([first.site.name])[first.site.name]
        yield [
            replace(first, name=unit_name(first.site, sae and sae.name, index), index=index)
            for index in rng.permutation(size)[:enough].tolist()
        ]
    elif isinstance(first, Edge):
        graph = Graph.of(config)
        into_same_site = np.zeros_like(graph.exists)
        into_same_site[graph.reader_of(first.receiver).targets] = True
        for mask in (into_same_site, ~into_same_site):
            chosen = rng.permutation(np.argwhere(graph.exists & mask))[:enough].tolist()
            yield [graph.edge(sender, receiver) for receiver, sender in chosen]
    else:
        model = config.load()
        depth = first.site.depth
        for distance in range(checkpoint.n_layers):
            near = {depth - distance, depth + distance} & {*range(checkpoint.n_layers)}
            blocks = [block for block in sorted(near) if model.has(Head.at(block, 0).site)]
            heads = (
                [_like(first, block, head) for head in range(checkpoint.heads)] for block in blocks
            )
            yield [*chain(*heads)]


def _like(signal: Signal, block: int, head: int) -> Signal:
    """Name the same part of another head: its output, query, key or value."""
    if isinstance(signal, Head):
        return Head.at(block, head)
    return kinds.head_vector(block, head, signal.name[-1])
