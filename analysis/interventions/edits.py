"""Edits as plain values, which say what is done to which parts at which positions.

Each kind of edit also knows how to draw its random controls. `applying.py` turns several of them
into the engine's edits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from analysis.interventions.controls import peers_of, random_units
from analysis.interventions.graph import Edge, Graph
from analysis.interventions.means import Mean, MeanSource
from analysis.samples.holding_out import Training
from analysis.signals.signal import Folds, Residual, Scalar, Signal
from analysis.signals.units import Units
from ingest.activations.positions import ALL, Positions
from ingest.model.config import ModelConfig
from ingest.model.engine.batches import last_onward
from ingest.model.sites import Site
from store.errors import UserError
from store.files import json_digest
from store.run import Run


@dataclass(frozen=True, eq=False, kw_only=True)
class NamedEdit:
    """The base of all edits in a user's names. `at` has the positions at which one is made."""

    at: Positions = ALL

    @property
    def action(self) -> str:
        """What the edit does, in words and without its positions, as in "ablate mlp:3 to mean"."""
        raise NotImplementedError

    @property
    def meaning(self) -> Any:
        """What a run records in order to tell this edit from another with the same words."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        """The names of the signals that it edits."""
        return [signal.name for signal in getattr(self, "signals", ())]

    @property
    def sources(self) -> list[Run]:
        """The stored runs that the edit's vectors come from, such as runs of probes."""
        return [signal.source for signal in getattr(self, "signals", ()) if signal.source]

    @property
    def trainings(self) -> tuple[Training, ...]:
        """The texts that its parts were fitted or chosen on, and that must not score it."""
        return tuple(
            training for signal in getattr(self, "signals", ()) for training in signal.trainings
        )

    @property
    def is_cross_fitted(self) -> bool:
        """Whether it has a version for each fold of the documents, which `without` gives."""
        return any(signal.is_cross_fitted for signal in getattr(self, "signals", ()))

    def without(self, folds: Folds) -> Self:
        """Return the edit with the directions or erasers that were fitted without these folds."""
        return self

    @property
    def is_on_residual(self) -> bool:
        return any(signal.site.is_residual for signal in getattr(self, "signals", ()))

    @property
    def reads_counterfactual(self) -> bool:
        """Whether the edit needs the activations of the counterfactual."""
        return False

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw up to `count` random edits of the same kind and size.

        They depend on the seed and on what the edit does, and not on how its names were spelled.
        """
        raise NotImplementedError

    def engine_edits(self, model: Any, documents: Any) -> list:
        """Give the engine's edits for a kind of edit that `applying.py` does not know."""
        raise NotImplementedError

    @property
    def spec(self) -> list:
        """The edit's part of a run's id."""
        return [self.action, self.meaning, self.at.spec]


def in_words(edits: Iterable[NamedEdit]) -> str:
    """Describe edits for the column `condition`. Adjacent edits name shared positions once."""
    listed = [*edits]
    parts = []
    for edit, following in zip(listed, [*listed[1:], None], strict=False):
        is_said_later = following is not None and following.at == edit.at
        is_mixed = any(other.at != ALL for other in listed)
        place = f" at {edit.at.words}" if is_mixed and not is_said_later else ""
        parts.append(edit.action + place)
    return " and ".join(parts)


def names_of(signals: Iterable[Signal]) -> str:
    return ", ".join(signal.name for signal in signals)


@dataclass(frozen=True, eq=False)
class Ablation(NamedEdit):
    """Set signals, components, subspaces or edges to a value."""

    signals: tuple[Signal, ...]
    to: str
    """What they are set to: mean, zero, counterfactual or a number."""
    means: Mapping[Units, Mean] = field(default_factory=dict)
    """If `to` is mean, the means of `units`. It is empty until `with_means` has measured them."""
    turned: Mapping[Signal, np.ndarray] = field(default_factory=dict)
    """In a control, random unit vectors [rank, width] for each signal that has no peers. Such a
    signal is *turned*: the activation moves as far as ablating it would, but along these
    vectors."""
    edges: np.ndarray | None = None
    """A mask [target, source] of the edges to ablate, for when they are too many to name."""
    has_peers: bool = True
    """If it is false, every signal is turned in the controls, even a head or a neuron."""
    over: MeanSource | None = None
    """If `to` is mean, the other corpus that it is taken over, if there is one."""

    @property
    def action(self) -> str:
        return f"ablate {names_of(self.signals)} to {self.setting}"

    @property
    def setting(self) -> str:
        """What its signals are set to, as --to spells it."""
        return f"mean:{self.over.task.corpus.corpus}" if self.over else self.to

    @property
    def meaning(self) -> Any:
        return [signal.meaning for signal in self.signals]

    @property
    def spec(self) -> list:
        return [*super().spec, *([self.over.task.corpus.id] if self.over else [])]

    @property
    def sources(self) -> list[Run]:
        return [*super().sources, *([self.over.task.corpus] if self.over else [])]

    @property
    def reads_counterfactual(self) -> bool:
        return self.to == "counterfactual"

    def without(self, folds: Folds) -> Self:
        signals = tuple(signal.without(folds) for signal in self.signals)
        turned = {signal.without(folds): units for signal, units in self.turned.items()}
        return replace(self, signals=signals, turned=turned)

    @property
    def nodes(self) -> list[Signal]:
        """The signals other than edges."""
        return [signal for signal in self.signals if not isinstance(signal, Edge)]

    def edge_mask(self, graph: Graph) -> np.ndarray:
        """Return the mask [target, source] of the edges that are ablated."""
        if self.edges is not None:
            return self.edges
        return graph.mask_of(signal for signal in self.signals if isinstance(signal, Edge))

    @property
    def has_edges(self) -> bool:
        return self.edges is not None or len(self.nodes) < len(self.signals)

    def units(self, config: ModelConfig) -> list[Units]:
        """List the sets of units whose means must be measured before this ablation can run."""
        needed = [signal.units for signal in self.nodes]
        if self.has_edges:
            graph = Graph.of(config)
            is_sender = self.edge_mask(graph).sum(0) > 0
            needed += [
                Units(s) for s in graph.writing_sites if is_sender[graph.writers_at(s)].any()
            ]
        return needed

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Replace heads, neurons, latents and edges by random peers, and turn all other signals."""
        draws = peers_of(self.signals, count, seed, config) if self.has_peers else []
        lone = [signal for signal in self.signals if not draws or signal not in draws[0]]
        if any(isinstance(signal, Edge) for signal in lone):  # too few others are left to draw
            return []
        units = random_units(lone, count, seed, config)
        return [
            replace(
                self,
                signals=tuple(peers.get(signal, signal) for signal in self.signals),
                turned={signal: vectors[draw] for signal, vectors in units.items()},
            )
            for draw, peers in enumerate(draws or [{}] * count)
        ]


class Swap(Ablation):
    """The edit of `swapping_prompts`. Between two models, `measured` reads the other's own metric
    in its place, since their final norms and unembeddings may differ."""


def swapping_prompts(config: ModelConfig, with_text: bool) -> Swap:
    """Make the edit after which the model predicts what it would on the counterfactual.

    It takes the final residual from the counterfactual. If `with_text` is true it does so at every
    position, and otherwise only from the prompt's last token on.
    """
    final = config.checkpoint.site(config.checkpoint.n_layers)
    at = ALL if with_text else Positions("the last token and the answers", last_onward)
    return Swap((Residual(f"residual:{final.depth}", final),), "counterfactual", at=at)


@dataclass(frozen=True, eq=False)
class Addition(NamedEdit):
    """Add a vector at each of some sites. All are multiplied by the same norm."""

    vectors: tuple[tuple[Site, np.ndarray], ...]
    """Each site with its vector: [width], or [passage, width] if each passage gets its own."""
    norm: float | None = 1.0
    """What the vectors are multiplied by. None until a default has been chosen."""
    signals: tuple[Scalar, ...] = ()
    """The signals whose directions the vectors are, if they have names."""
    is_random: bool = False
    """Whether it is a control, whose vectors are random ones in place of those."""

    @classmethod
    def of(
        cls, signals: Iterable[Scalar], norm: float | None, at: Positions, config: ModelConfig
    ) -> Self:
        """Build the edit that adds each signal's direction, scaled to the length `norm`."""
        signals = tuple(signals)
        widths = config.widths([signal.site.name for signal in signals])
        vectors = [(s.site, s.direction(widths[s.site.name])) for s in signals]
        if empty := [s.name for s, (_, v) in zip(signals, vectors, strict=True) if not v.any()]:
            raise UserError(f"{empty[0]} is all zeros, and so has no direction to add.")
        return cls(_of_unit_length(vectors), norm, signals, at=at)

    @property
    def action(self) -> str:
        length = "" if self.norm is None else f" with norm {self.norm:g}"
        return f"add {names_of(self.signals)}{length}"

    @property
    def meaning(self) -> Any:
        return [signal.meaning for signal in self.signals]

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw additions of random directions, at the same sites and with the same norm."""
        units = random_units(self.signals, count, seed, config)
        return [
            replace(
                self, vectors=tuple((s.site, units[s][n, 0]) for s in self.signals), is_random=True
            )
            for n in range(count)
        ]

    def without(self, folds: Folds) -> Self:
        signals = tuple(signal.without(folds) for signal in self.signals)
        if self.is_random or not self.is_cross_fitted:
            return replace(self, signals=signals)
        directions = [
            (s.site, s.direction(len(v))) for s, (_, v) in zip(signals, self.vectors, strict=True)
        ]
        return replace(self, vectors=_of_unit_length(directions), signals=signals)


def _of_unit_length(
    vectors: Iterable[tuple[Site, np.ndarray]],
) -> tuple[tuple[Site, np.ndarray], ...]:
    return tuple((site, vector / np.linalg.norm(vector)) for site, vector in vectors)


def factors_of(eraser: Any) -> dict[str, np.ndarray]:
    """Turn a `LeaceEraser` of the library concept-erasure into the `factors` of an `Erasure`."""
    arrays = (part.numpy() for part in vars(eraser).values())
    return dict(zip(("left", "right", "bias"), arrays, strict=True))


@dataclass(frozen=True, eq=False)
class Erasure(NamedEdit):
    """Remove what a linear probe could read, with LEACE: x − (x − bias) rightᵀ leftᵀ."""

    name: str
    site: Site
    factors: Mapping[str, np.ndarray]
    """The arrays left [width, rank], right [rank, width] and bias [width]."""
    digest: str = ""
    """Identifies the rows that the eraser was fitted on."""
    source: Run | None = None
    refits: Mapping[Folds, Mapping[str, np.ndarray]] | None = None
    """If it is cross-fitted, the factors as they were fitted without each pair of folds."""
    trainings: tuple[Training, ...] = ()
    turned: np.ndarray | None = None
    """In a control, random vectors [rank, width]. The activation then moves as far as the eraser
    would move it, but within their span."""

    @classmethod
    def of(cls, name: str, site: Site, eraser: Any, **more: Any) -> Self:
        """Build the edit from a `LeaceEraser` of the library concept-erasure."""
        return cls(name, site, factors_of(eraser), **more)

    @property
    def action(self) -> str:
        return f"erase {self.name}"

    @property
    def meaning(self) -> Any:
        return self.digest

    @property
    def sources(self) -> list[Run]:
        return [self.source] if self.source else []

    @property
    def is_cross_fitted(self) -> bool:
        return bool(self.refits)

    def without(self, folds: Folds) -> Self:
        return replace(self, factors=self.refits[folds], refits=None) if self.refits else self

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw edits that move each activation as far as the eraser does, in a random subspace."""
        rng = np.random.default_rng([seed, *self.name.encode()])
        shape = self.factors["right"].shape
        return [replace(self, turned=rng.standard_normal(shape)) for _ in range(count)]


@dataclass(frozen=True, eq=False)
class Knockout(NamedEdit):
    """In some heads, bar the positions `at` from attending to the positions `keys`."""

    signals: tuple[Signal, ...]
    """The heads. A block's attention stands for all of its heads."""
    keys: Positions
    draw: tuple[int, int] | None = None
    """In a control, the seed and the draw's number. They choose equally many other positions, which
    are barred in place of `keys`."""

    @property
    def action(self) -> str:
        return f"knock out {names_of(self.signals)} from {self.keys.words}"

    @property
    def meaning(self) -> Any:
        return self.keys.spec

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw knockouts that bar equally many other positions in the same heads."""
        return [replace(self, draw=(seed, number)) for number in range(count)]


@dataclass(frozen=True, eq=False)
class UserEdit(NamedEdit):
    """Replace a component's activations by what a user's function makes of them."""

    signal: Signal
    function: Callable
    described: dict[str, str]
    """The function's name and source code, which the run records."""
    takes_other: bool
    """Whether the function has a parameter `other` for the counterfactual's activations."""
    takes_rows: bool
    """Whether it has a parameter `rows` for the document and position of each activation."""
    is_whole: bool
    """Whether the function gets all of one prompt's positions at a time, and so may mix them."""
    turned: np.ndarray | None = None
    """In a control, a random unit vector. The activation then moves as far as the function would
    move it, but along this vector."""

    @property
    def action(self) -> str:
        return f"edit {self.signal.name} with {self.described['name']}"

    @property
    def meaning(self) -> Any:
        return [self.described, self.is_whole, json_digest(self.signal.meaning)]

    @property
    def trainings(self) -> tuple[Training, ...]:
        return self.signal.trainings

    @property
    def reads_counterfactual(self) -> bool:
        return self.takes_other

    def controls(self, count: int, seed: int, config: ModelConfig) -> list[Self]:
        """Draw edits that move each activation as far as the function, in a random direction."""
        units = random_units([self.signal], count, seed, config)[self.signal]
        return [replace(self, turned=unit) for (unit,) in units]
