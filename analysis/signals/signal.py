"""The kinds of thing that a name can stand for in a model: a class for each.

A *signal* has a number at each position. Most also have a direction, along which they can be set or
added. A *component* is a whole vector that a part of the model computes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from analysis.dictionary.stored import StoredSae, on_device
from analysis.samples.holding_out import Training
from analysis.signals.units import Units
from ingest.model.config import ModelConfig
from ingest.model.sites import Part, Site
from store.errors import UserError
from store.files import json_digest
from store.run import Run

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.readouts import Reading
    from ingest.model.language_model import Model

ENCODED_ROWS = 1024

Folds = tuple[int, int]
"""The folds that a fit leaves out: that of the scored documents, and for a replicate of the
jackknife another. Otherwise the two are the same."""


@dataclass(frozen=True)
class Signal:
    kind: ClassVar[str]
    """The word before the colon in its name."""
    needs_next_token: ClassVar = False
    """If so, a sequence's last position has no value."""
    needs_logits: ClassVar = False
    has_direction: ClassVar = False
    reads_earlier_tokens: ClassVar = False
    """If so, it needs its site at every position, and not only where its value is wanted."""

    name: str
    site: Site
    """Where it is edited. All but a transcoder's latents are read there too."""
    source: Run | None = field(default=None, kw_only=True)
    """The run that its SAE or direction comes from."""
    trainings: tuple[Training, ...] = field(default=(), kw_only=True, compare=False)
    """The texts that it was fitted or chosen on, and that must not score it."""
    refits: Mapping[Folds, Self] | None = field(default=None, kw_only=True, compare=False)
    """If it is cross-fitted, the same signal as it was fitted without each pair of folds."""

    @property
    def units(self) -> Units:
        """The coordinates or the latents that it is among, or made of."""
        return Units(self.site.all_heads, getattr(self, "sae", None))

    @property
    def reads(self) -> Site:
        return self.units.reads if self.units.sae else self.site

    @property
    def is_cross_fitted(self) -> bool:
        return bool(self.refits)

    def without(self, folds: Folds) -> Self:
        """Return the signal as fitted without these folds, or itself if it is not cross-fitted."""
        return self.refits[folds] if self.refits else self

    @cached_property
    def meaning(self) -> str:
        """A digest that changes when the name comes to stand for something else."""
        index, sae = getattr(self, "index", self.site.head), getattr(self, "sae", None)
        owner, bias = sae and [sae.run.id, sae.name], getattr(self, "bias", 0)
        return json_digest([self.kind, self.site.name, index, owner, self.numbers, bias])

    @property
    def numbers(self) -> list | None:
        """Those of its vector or vectors, if it has any of its own."""
        return None

    def require_fit(self, width: int) -> None:
        """Refuse it if its site's vectors, which are so long, do not have it."""

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        """[row, signal], for signals of one class and site. `following` is each row's next
        token."""
        raise UserError(f"{signals[0].name} has no value at a position. Patch or ablate it.")


class Loss(Signal):
    kind, needs_next_token, needs_logits = "loss", True, True


class Entropy(Signal):
    kind, needs_logits = "entropy", True


@dataclass(frozen=True)
class Divergence(Signal):
    """KL(this model ‖ another) of the next token. The other must read the counterfactuals."""

    kind, needs_logits = "kl", True
    other: ModelConfig

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        import torch

        from ingest.model.engine.readouts import both_predictions, divergence

        pairs = both_predictions(reading, signals[0].other.load())
        return torch.cat([divergence(*pair) for pair in pairs])[:, None]


@dataclass(frozen=True)
class Scalar(Signal):
    """A signal that is one number read from its site, with a direction that changes it."""

    has_direction = True

    def direction(self, width: int) -> np.ndarray:
        """What adds 1 to its value, or for a latent what one unit of it stands for."""
        raise NotImplementedError


@dataclass(frozen=True)
class Unit(Scalar):
    """One coordinate of any site."""

    kind = "unit"
    index: int

    def require_fit(self, width: int) -> None:
        require_index(self.name, self.index, width, f"units of {self.site.name}")

    def direction(self, width: int) -> np.ndarray:
        return (np.arange(width) == self.index).astype(np.float32)

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        indices = reading.put(np.array([signal.index for signal in signals]))
        return reading.at(signals[0].site)[0][:, indices]


class Neuron(Unit):
    kind = "neuron"


@dataclass(frozen=True)
class Latent(Scalar):
    kind = "latent"
    index: int
    sae: StoredSae

    def direction(self, width: int) -> np.ndarray:
        import torch

        return on_device(self.sae, torch.device("cpu")).decoder_row(self.index).numpy()

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        import torch

        sae, x = on_device(signals[0].sae, model.device), reading.at(signals[0].reads)[0]
        indices = reading.put(np.array([signal.index for signal in signals]))
        return torch.cat([sae.encode_some(part, indices) for part in x.split(ENCODED_ROWS)])


@dataclass(frozen=True)
class Direction(Scalar):
    """The product of the activation with a vector, plus a bias."""

    vector: np.ndarray = field(compare=False)
    bias: float = 0

    @property
    def numbers(self) -> list:
        return self.vector.tolist()

    def require_fit(self, width: int) -> None:
        _require_width(self, len(self.vector), width)

    def with_weights(self, vector: np.ndarray, bias: float) -> Self:
        """Return the same direction as another fit found it."""
        return replace(self, vector=vector.astype(np.float32), bias=bias)

    def direction(self, width: int) -> np.ndarray:
        return (self.vector / np.square(self.vector, dtype=float).sum()).astype(np.float32)

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        weights = reading.put(np.array([signal.vector for signal in signals], np.float32))
        biases = reading.put(np.array([signal.bias for signal in signals], np.float32))
        return reading.at(signals[0].site)[0] @ weights.T + biases


class Probe(Direction):
    kind = "probe"


class PairCode(Direction):
    kind = "pair"


class Vector(Direction):
    kind = "vector"


class Component(Signal):
    """All the activations at a site. Its value is what it adds to the next token's logit,
    less what it adds to the mean logit."""

    needs_next_token, needs_logits = True, True

    def written(self, model: Model, reading: Reading) -> Tensor:
        """[row, d_model]: its share of the residual."""
        return reading.at(self.site)[0]

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        import torch

        toward = model.writing.toward_centred_logits(reading.at(model.final)[0], following)
        return torch.stack([(s.written(model, reading) * toward).sum(1) for s in signals], 1)


class Head(Component):
    """A head's output before the output projection."""

    kind = "head"

    @classmethod
    def at(cls, block: int, index: int) -> Self:
        return cls(f"head:{block}.{index}", Site(block, Part.HEADS, index))

    @property
    def pattern(self) -> Site:
        return replace(self.site, part=Part.PATTERN)

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        site, final = signals[0].site.all_heads, reading.at(model.final)[0]
        toward = model.writing.toward_centred_logits(final, following)
        by_unit = (z := reading.at(site)[0]) * model.writing.pulled_back(site, z, toward)
        heads = reading.put(np.array([signal.site.head for signal in signals]))
        return by_unit.unflatten(1, (model.heads, -1)).sum(2)[:, heads]


class Attention(Component):
    kind = "attention"


class Mlp(Component):
    kind = "mlp"


class Residual(Component):
    kind = "residual"


class Embedding(Component):
    """The residual at depth 0, as a node of a circuit."""

    kind = "embedding"


class Query(Signal):
    """One head's query, before any rotation."""

    kind = "query"


class Key(Signal):
    kind = "key"


class Value(Signal):
    kind = "value"


HEAD_VECTORS = {"q": (Query, Part.QUERIES), "k": (Key, Part.KEYS), "v": (Value, Part.VALUES)}


def head_vector(block: int, index: int, letter: str) -> Signal:
    """A head's query, key or value, by the letter that ends its name."""
    kind, part = HEAD_VECTORS[letter]
    return kind(f"head:{block}.{index}.{letter}", Site(block, part, index))


@dataclass(frozen=True)
class Subspace(Signal):
    """Several directions at once. Its value is the length of the activation's part in them."""

    kind = "subspace"
    basis: np.ndarray = field(compare=False)
    """[rank, width], with orthonormal rows."""

    @property
    def numbers(self) -> list:
        return self.basis.tolist()

    def require_fit(self, width: int) -> None:
        _require_width(self, self.basis.shape[1], width)

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        import torch

        x = reading.at(signals[0].site)[0]
        bases = [reading.cells.constant(s.basis) for s in signals]
        return torch.stack([(x @ basis.T).norm(dim=1) for basis in bases], 1)


@dataclass(frozen=True)
class SaeError(Signal):
    """What an SAE's reconstruction leaves out of its site."""

    kind = "error"
    sae: StoredSae


@dataclass(frozen=True)
class Logit(Signal):
    """A token's logit, less the vocabulary's mean."""

    kind, needs_logits = "logit", True
    index: int

    @classmethod
    def measure(
        cls, signals: Sequence[Self], model: Model, reading: Reading, following: Tensor
    ) -> Tensor:
        import torch

        tokens = reading.put(np.array([signal.index for signal in signals]))
        parts = reading.at(model.final)[0].split(ENCODED_ROWS // 8)
        return torch.cat([model.unembedding.centred(part, tokens) for part in parts])


@dataclass(frozen=True)
class UnitSet(Signal):
    """Many neurons of one block, or many of a dictionary's latents, which are edited as one."""

    kind = "units"
    mask: np.ndarray = field(compare=False)
    """[unit]. A dictionary's error comes after its latents."""
    sae: StoredSae | None = None

    @property
    def numbers(self) -> list:
        return [np.packbits(self.mask).tobytes().hex()]


def _require_width(signal: Signal, numbers: int, width: int) -> None:
    if numbers != width:
        raise UserError(
            f"{signal.name} has {numbers} numbers, and the model has {width} at "
            f"{signal.site.name}. Give a vector of that model and site."
        )


def direction_or_subspace(
    name: str, site: Site, rows: np.ndarray, source: Run | None = None
) -> Signal:
    """From a vector [width], or from a matrix [row, width] whose rows span a subspace."""
    if rows.ndim == 1:
        return Vector(name, site, rows, source=source)
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    if not lengths.any():
        raise UserError(f"{name} is all zeros, and so spans nothing.")
    _, sizes, basis = np.linalg.svd(rows / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return Subspace(name, site, basis[sizes > 1e-5 * sizes[0]].astype(np.float32), source=source)


def in_all_heads(site: Site, vectors: np.ndarray, heads: int) -> np.ndarray:
    """Pad one head's vectors [..., width] with zeros for the others. Any other site's stay."""
    if site.head is None:
        return vectors
    return np.kron(np.eye(heads, dtype=np.float32)[site.head], vectors)


def require_index(name: str, index: int, count: int, what: str) -> None:
    if index >= count:
        raise UserError(f"There is no {name}: the {what} run from 0 to {count - 1}.")


def unit_name(site: Site, dictionary: str | None, index: int) -> str:
    """The signal that is one coordinate of a site, or one latent of an SAE."""
    if dictionary:
        return f"latent:{dictionary}.{index}"
    if site.part == Part.NEURONS:
        return f"neuron:{site.depth}.{index}"
    return f"unit:{index}@{site.depth if site.is_residual else site.name}"
