"""The edit that keeps a circuit and ablates all the rest, with random circuits as controls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from analysis.interventions.edits import Ablation, names_of
from analysis.interventions.graph import Edge, Graph
from analysis.samples.holding_out import Training
from analysis.signals.signal import Signal, UnitSet
from analysis.signals.units import Units
from ingest.activations.positions import Positions
from ingest.model.config import ModelConfig


@dataclass(frozen=True, eq=False)
class Keeping(Ablation):
    """Keep some nodes or edges, and ablate all others.

    The inherited `signals` and `edges` have the parts outside the circuit, which are ablated.
    """

    kept: tuple[Signal, ...] = ()
    """The circuit's parts, if they were named."""

    @classmethod
    def of(cls, kept: Iterable[Signal], to: str, at: Positions, config: ModelConfig) -> Self:
        """Build the edit that keeps these nodes or edges, and sets all others to `to`."""
        kept = tuple(kept)
        edges = [signal for signal in kept if isinstance(signal, Edge)]
        graph = Graph.of(config, bool(edges))
        if edges:
            inside = graph.mask_of(edges)[graph.exists]
        else:
            whole = {signal.site.depth for signal in kept if signal.kind == "attention"}
            inside = np.array(
                [n in kept or (n.kind == "head" and n.site.depth in whole) for n in graph.nodes]
            )
        return replace(cls.of_mask(inside, graph, bool(edges), to, at), kept=kept)

    @classmethod
    def of_mask(
        cls, inside: np.ndarray, graph: Graph, has_edges: bool, to: str, at: Positions
    ) -> Self:
        """Build the edit that keeps the nodes or edges of a mask [part].

        A circuit of nodes always includes the embedding, since it could do nothing without it.
        """
        if not has_edges:
            return cls(tuple(compress(graph.nodes[1:], ~inside[1:])), to, at=at)
        outside = graph.exists.copy()
        outside[graph.exists] = ~inside
        return cls((), to, edges=outside, at=at)

    def inside(self, graph: Graph) -> np.ndarray:
        """Return the mask [part] of the nodes or edges that are kept."""
        if self.edges is not None:
            return ~self.edges[graph.exists]
        ablated = set(self.signals)
        return np.array([node not in ablated for node in graph.nodes])

    @property
    def action(self) -> str:
        return f"keep {names_of(self.kept)} and set the rest to {self.setting}"

    @property
    def meaning(self) -> Any:
        return [signal.meaning for signal in self.kept]

    @property
    def trainings(self) -> tuple[Training, ...]:
        return tuple(training for signal in self.kept for training in signal.trainings)

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw up to `count` different random circuits of the same size."""
        rng, graph = np.random.default_rng(seed), Graph.of(config, self.has_edges)
        kept, fixed = self.inside(graph), 0 if self.has_edges else 1
        size, parts = int(kept[fixed:].sum()), len(kept) - fixed
        circuits: dict[bytes, Self] = {}
        for _ in range(20 * count if 0 < size < parts else min(count, 1)):
            inside = np.zeros_like(kept)
            inside[fixed + rng.choice(parts, size, replace=False)] = True
            circuit = self.of_mask(inside, graph, self.has_edges, self.to, self.at)
            circuits[inside.tobytes()] = replace(circuit, over=self.over)
            if len(circuits) == count:
                break
        return [*circuits.values()]


@dataclass(frozen=True, eq=False)
class KeepingUnits(Keeping):
    """Keep some neurons, or some latents and errors, and ablate the others at their sites.

    The inherited `signals` has a set of the ablated units for each site.
    """

    signals: tuple[UnitSet, ...]

    @classmethod
    def of(cls, kept: Iterable[Signal], to: str, at: Positions, config: ModelConfig) -> Self:
        kept, insides = tuple(kept), dict[Units, np.ndarray]()
        for signal in sorted(kept, key=lambda signal: (signal.site.depth, signal.site.name)):
            inside = insides.setdefault(signal.units, np.zeros(signal.units.count(config), bool))
            inside[getattr(signal, "index", -1)] = True
        return replace(cls.among(insides, to, at), kept=kept)

    @classmethod
    def among(cls, insides: Mapping[Units, np.ndarray], to: str, at: Positions) -> Self:
        """Build the edit that keeps, of each set of units, those of its mask."""
        sets = [
            UnitSet(
                f"the rest of {units.label}",
                units.site,
                ~inside,
                units.sae,
                source=units.sae.run if units.sae else None,
            )
            for units, inside in insides.items()
        ]
        return cls(tuple(sets), to, at=at)

    @property
    def nodes(self) -> list[Signal]:
        return [signal for signal in self.signals if signal.mask.any()]

    @property
    def has_edges(self) -> bool:
        return False

    def inside(self, graph: Graph | None = None) -> np.ndarray:
        return ~np.concatenate([signal.mask for signal in self.signals])

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw up to `count` different circuits with as many units at each site.

        They keep the same errors, since a dictionary's error has no peer.
        """
        rng, circuits = np.random.default_rng(seed), dict[bytes, Self]()

        def shuffled(signal: UnitSet) -> UnitSet:
            mask = signal.mask.copy()
            units = mask[: signal.sae.latents if signal.sae else None]
            size = int((~units).sum())
            if size:
                units[:] = True
                units[rng.choice(len(units), size, replace=False)] = False
            return replace(signal, mask=mask)

        for _ in range(count):
            circuit = replace(self, signals=tuple(map(shuffled, self.signals)))
            circuits[circuit.inside().tobytes()] = circuit
        return [*circuits.values()]
