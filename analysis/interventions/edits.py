"""Edits as values: what is done to which names at which positions, and what its controls are.

These need no loaded model. `applying.py` turns several of them into the engine's edits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from analysis.interventions.controls import peers_of, random_units
from analysis.interventions.graph import Edge, Graph
from analysis.interventions.means import Mean
from analysis.signals.signal import Residual, Scalar, Signal, Units
from ingest.activations.positions import ALL, Positions
from ingest.model.config import ModelConfig
from ingest.model.engine.batches import last_onward
from ingest.model.sites import Site
from store.files import json_digest
from store.run import Run


@dataclass(frozen=True, eq=False, kw_only=True)
class Edit:
    at: Positions = ALL

    @property
    def action(self) -> str:
        """What it does, in words, without its positions."""
        raise NotImplementedError

    @property
    def meaning(self) -> Any:
        """What a run records of it, beside its words and its positions."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        """The names of the signals that it edits."""
        return [signal.name for signal in getattr(self, "signals", ())]

    @property
    def sources(self) -> list[Run]:
        """The runs that its vectors come from."""
        return [signal.source for signal in getattr(self, "signals", ()) if signal.source]

    @property
    def is_on_residual(self) -> bool:
        return any(signal.site.is_residual for signal in getattr(self, "signals", ()))

    @property
    def reads_counterfactual(self) -> bool:
        return False

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Up to so many random edits like it. They depend on what it means, not on its spelling."""
        raise NotImplementedError

    def engine_edits(self, model: Any, documents: Any) -> list:
        """Give the engine's edits for a kind of edit that `applying.py` does not know."""
        raise NotImplementedError

    @property
    def spec(self) -> list:
        return [self.action, self.meaning, self.at.spec]


def in_words(edits: Iterable[Edit]) -> str:
    """Describe edits for the column `condition`. Adjacent edits name shared positions once."""
    listed, parts = [*edits], []
    for edit, following in zip(listed, [*listed[1:], None], strict=False):
        is_said_later = following is not None and following.at == edit.at
        is_mixed = any(other.at != ALL for other in listed)
        place = f" at {edit.at.words}" if is_mixed and not is_said_later else ""
        parts.append(edit.action + place)
    return " and ".join(parts)


def _names(signals: Iterable[Signal]) -> str:
    return ", ".join(signal.name for signal in signals)


@dataclass(frozen=True, eq=False)
class Ablation(Edit):
    """Set signals, components, subspaces or edges to a value."""

    signals: tuple[Signal, ...]
    to: str
    """mean, zero, counterfactual or a number."""
    means: Mapping[Units, Mean] = field(default_factory=dict)
    """For `to` mean: those of `units`, once they have been measured."""
    turned: Mapping[Signal, np.ndarray] = field(default_factory=dict)
    """In a control, random unit vectors [rank, width] for the signals that have no peers. The
    activation moves as far as their ablation would move it, but along those."""
    edges: np.ndarray | None = None
    """[target, source]: edges that are too many to name."""

    @property
    def action(self) -> str:
        return f"ablate {_names(self.signals)} to {self.to}"

    @property
    def meaning(self) -> Any:
        return [signal.meaning for signal in self.signals]

    @property
    def reads_counterfactual(self) -> bool:
        return self.to == "counterfactual"

    @property
    def nodes(self) -> list[Signal]:
        """The signals that are no edges."""
        return [signal for signal in self.signals if not isinstance(signal, Edge)]

    def edge_mask(self, graph: Graph) -> np.ndarray:
        """[target, source]: the edges that it ablates."""
        if self.edges is not None:
            return self.edges
        return graph.mask_of(signal for signal in self.signals if isinstance(signal, Edge))

    @property
    def has_edges(self) -> bool:
        return self.edges is not None or len(self.nodes) < len(self.signals)

    def units(self, config: ModelConfig) -> list[Units]:
        """The sets of units whose means must be measured before it can run."""
        own = [Units(signal.site.all_heads, getattr(signal, "sae", None)) for signal in self.nodes]
        if self.has_edges:
            graph = Graph.of(config)
            is_sender = self.edge_mask(graph).sum(0) > 0
            own += [Units(s) for s in graph.writing_sites if is_sender[graph.writers_at(s)].any()]
        return own

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Heads, neurons, latents and edges give way to their peers. The rest is turned."""
        draws = peers_of(self.signals, count, seed, config)
        lone = [signal for signal in self.signals if not draws or signal not in draws[0]]
        if any(isinstance(signal, Edge) for signal in lone):  # too few others are left to draw
            return []
        return [
            replace(turned, signals=tuple(draw.get(signal, signal) for signal in self.signals))
            for draw, turned in zip(
                draws or [{}] * count, self.turns(count, seed, config, lone), strict=False
            )
        ]

    def turns(
        self, count: int, seed: int, config: ModelConfig, signals: Iterable[Signal]
    ) -> list[Self]:
        """Controls in which these signals move the activation as far, in random directions."""
        units = random_units(signals, count, seed, config)
        return [replace(self, turned={s: own[n] for s, own in units.items()}) for n in range(count)]


def swapping_prompts(config: ModelConfig, with_text: bool) -> Ablation:
    """The model then predicts what it does in the counterfactual's own pass.

    `with_text` says that predictions inside the prompt count too, and not only those after it.
    """
    final = config.checkpoint.site(config.checkpoint.n_layers)
    at = ALL if with_text else Positions("the last token and the answers", last_onward)
    return Ablation((Residual(f"residual:{final.depth}", final),), "counterfactual", at=at)


@dataclass(frozen=True, eq=False)
class Keeping(Ablation):
    """Keep some nodes or edges, and ablate all others. `signals` are the ablated nodes."""

    kept: tuple[Signal, ...] = ()

    @classmethod
    def of(cls, kept: Iterable[Signal], to: str, at: Positions, config: ModelConfig) -> Self:
        """A circuit of nodes always has the embedding, since it could do nothing without."""
        kept = tuple(kept)
        has_edges = any(isinstance(signal, Edge) for signal in kept)
        nodes = [] if has_edges else Graph.of(config, with_edges=False).nodes[1:]
        whole = {signal.site.depth for signal in kept if signal.kind == "attention"}
        nodes = [node for node in nodes if not (node.kind == "head" and node.site.depth in whole)]
        return cls(tuple(node for node in nodes if node not in kept), to, kept=kept, at=at)

    @property
    def action(self) -> str:
        return f"keep {_names(self.kept)} and set the rest to {self.to}"

    @property
    def meaning(self) -> Any:
        return [signal.meaning for signal in self.kept]

    @property
    def has_edges(self) -> bool:
        return any(isinstance(signal, Edge) for signal in self.kept)

    def edge_mask(self, graph: Graph) -> np.ndarray:
        return graph.exists & ~graph.mask_of(s for s in self.kept if isinstance(s, Edge))

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Random circuits of the same size."""
        rng, graph = np.random.default_rng(seed), Graph.of(config, self.has_edges)
        size = len(self.kept) if self.has_edges else len(graph.nodes) - 1 - len(self.signals)
        nodes, circuits = graph.nodes[1:], {}
        for _ in range(20 * count):
            if self.has_edges:
                chosen = np.sort(rng.choice(np.flatnonzero(graph.exists), size, replace=False))
                receivers, senders = np.unravel_index(chosen, graph.exists.shape)
                kept: list[Signal] = [*map(graph.edge, senders.tolist(), receivers.tolist())]
            else:
                kept = [nodes[n] for n in np.sort(rng.choice(len(nodes), size, replace=False))]
            circuits[tuple(kept)] = self.of(kept, self.to, self.at, config)
            if len(circuits) == count:
                break
        return [*circuits.values()]


@dataclass(frozen=True, eq=False)
class Addition(Edit):
    """Add vectors of one length."""

    vectors: tuple[tuple[Site, np.ndarray], ...]
    """Each site with its vector: [width], or [passage, width] if each passage gets its own."""
    norm: float | None = 1.0
    """What the vectors are multiplied by. None until a default has been chosen."""
    signals: tuple[Scalar, ...] = ()
    """Those whose directions the vectors are."""

    @classmethod
    def of(
        cls, signals: Iterable[Scalar], norm: float | None, at: Positions, config: ModelConfig
    ) -> Self:
        """Along each signal's direction."""
        signals = tuple(signals)
        widths = config.widths([signal.site.name for signal in signals])
        vectors = [(s.site, s.direction(widths[s.site.name])) for s in signals]
        return cls(tuple((s, v / np.linalg.norm(v)) for s, v in vectors), norm, signals, at=at)

    @property
    def action(self) -> str:
        length = "" if self.norm is None else f" with norm {self.norm:g}"
        return f"add {_names(self.signals)}{length}"

    @property
    def meaning(self) -> Any:
        return [signal.meaning for signal in self.signals]

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        units = random_units(self.signals, count, seed, config)
        return [
            replace(self, vectors=tuple((s.site, units[s][n, 0]) for s in self.signals))
            for n in range(count)
        ]


@dataclass(frozen=True, eq=False)
class Erasure(Edit):
    """Remove what a linear probe could read, with LEACE: x − (x − bias) rightᵀ leftᵀ."""

    name: str
    site: Site
    factors: tuple[np.ndarray, np.ndarray, np.ndarray]
    """left [eraser, width, rank], right [eraser, rank, width] and bias [eraser, width]."""
    digest: str = ""
    """Of what it was fitted on."""
    source: Run | None = None
    folds: Mapping[int, int] | None = None
    """By sequence, the eraser that was fitted without it. None if there is only one."""
    refits: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...] = ()
    """For each fold, the factors of erasers that were also fitted without that fold."""
    turned: np.ndarray | None = None
    """In a control, random vectors [rank, width]. The activation moves as far, in their span."""

    @classmethod
    def of(cls, name: str, site: Site, eraser: Any, **more: Any) -> Self:
        """Build it from a `LeaceEraser` of the library concept-erasure."""
        left, right, bias = (part.numpy()[None] for part in vars(eraser).values())
        return cls(name, site, (left, right, bias), **more)

    @property
    def action(self) -> str:
        return f"erase {self.name}"

    @property
    def meaning(self) -> Any:
        return self.digest

    @property
    def sources(self) -> list[Run]:
        return [self.source] if self.source else []

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        rng = np.random.default_rng([seed, *self.name.encode()])
        shape = self.factors[1].shape[1:]
        return [replace(self, turned=rng.standard_normal(shape)) for _ in range(count)]


@dataclass(frozen=True, eq=False)
class Knockout(Edit):
    """In some heads, bar the positions `at` from attending to the positions `keys`."""

    signals: tuple[Signal, ...]
    """Heads, or whole blocks' attention."""
    keys: Positions
    draw: tuple[int, int] | None = None
    """In a control, the seed and the number by which as many other positions are chosen."""

    @property
    def action(self) -> str:
        return f"knock out {_names(self.signals)} from {self.keys.words}"

    @property
    def meaning(self) -> Any:
        return self.keys.spec

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        return [replace(self, draw=(seed, number)) for number in range(count)]


@dataclass(frozen=True, eq=False)
class UserEdit(Edit):
    """A user's function of a component's activations."""

    signal: Signal
    function: Callable
    described: dict[str, str]
    """Its name and its source."""
    takes_other: bool
    is_whole: bool
    """Whether it gets one prompt's positions at a time, and may mix them."""
    turned: np.ndarray | None = None
    """In a control, a random unit vector. The activation moves as far, along that."""

    @property
    def action(self) -> str:
        return f"edit {self.signal.name} with {self.described['name']}"

    @property
    def meaning(self) -> Any:
        return [self.described, self.is_whole, json_digest(self.signal.meaning)]

    @property
    def reads_counterfactual(self) -> bool:
        return self.takes_other

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        units = random_units([self.signal], count, seed, config)[self.signal]
        return [replace(self, turned=unit) for (unit,) in units]
