"""The options of advantage, geometry and vector search."""

from dataclasses import dataclass
from typing import Annotated, Literal

from analysis.options import FeatureOptions, TokenText
from ingest.options import ModelOptions
from store.errors import UserError, require_at_least, require_choices


@dataclass(frozen=True, kw_only=True)
class AdvantageOptions(ModelOptions, FeatureOptions):
    gamma: float = 2.0
    """A consequent's log-probability after (a, b) exceeds that after (b) by more than this."""
    k: int = 30
    """A consequent is among this many likeliest tokens after (a, b)."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        FeatureOptions.__post_init__(self)
        require_at_least(1, k=self.k)


@dataclass(frozen=True, kw_only=True)
class ProbeChoice:
    """Which stored probes are meant. Whatever is left out may be anything."""

    corpus: str | None = None
    """Name of the corpus. It may be left out when the store has one."""
    model: str | None = None
    """Hub name or folder. It may be left out when the store has one."""
    depth: int | None = None
    """Depth of the probes."""
    site: str | None = None
    """TransformerLens hook name of the probes, instead of a depth."""
    negatives: Literal["matched", "half-adversarial", "mined"] | None = None
    """The probes' kind of negatives."""
    context: Literal["document", "window"] | None = None
    """The probes' context."""
    run: str | None = None
    """The id of one run of probes."""

    def __post_init__(self) -> None:
        require_choices(self)
        if self.depth is not None and self.site:
            raise UserError("Give --depth or --site, not both.")


@dataclass(frozen=True, kw_only=True)
class GeometryOptions(ProbeChoice):
    neighbours: int = 20
    """Tokens are embedding-similar if one is among this many nearest of the other."""
    equal_positives: int = 40
    """Positives in each half of the equal-size refits, with twice as many of each negative."""
    seed: int = 0
    """Seed of the subsamples and the random baseline."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, neighbours=self.neighbours, equal_positives=self.equal_positives)
        require_at_least(0, seed=self.seed)


@dataclass(frozen=True)
class _Texts:
    texts: Annotated[tuple[str, ...], TokenText] = ()
    """The bigram's two tokens."""


@dataclass(frozen=True, kw_only=True)
class TargetOptions(ProbeChoice, _Texts):
    ids: tuple[int, int] | None = None
    """The bigram as two token ids, instead of two texts."""
    feature: str | None = None
    """Any probed feature by name, instead of a bigram."""
    k: int = 20
    """How many rows of each type to give."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, k=self.k)


@dataclass(frozen=True, kw_only=True)
class SimilarOptions(TargetOptions):
    by: Literal["embedding", "direction", "latent"] = "embedding"
    """embedding swaps one token for its neighbours; direction finds the probes nearest to the
    feature's own; latent finds the SAE decoder rows nearest to that probe."""
    sae: str | None = None
    """With --by latent, search only this SAE."""


@dataclass(frozen=True, kw_only=True)
class ExamplesOptions(TargetOptions):
    k: int = 5
    """How many rows of each kind to give."""
    nearest: bool = False
    """Give the stored activations nearest to the probe's direction, not its hits and errors."""
    at: tuple[int, int] | None = None
    """A sequence and a position: give the stored activations nearest to the one there."""
    exact: bool = False
    """Scan all activations. Otherwise 200,000 or more get an index, which may miss a few."""


@dataclass(frozen=True, kw_only=True)
class SimulateOptions:
    vectors: int = 10_000
    """Random vectors in each simulation."""
    repeats: int = 3
    """How often each simulation is repeated."""
    seed: int = 0
    """Seed of the vectors."""

    def __post_init__(self) -> None:
        require_at_least(10, vectors=self.vectors)
        require_at_least(1, repeats=self.repeats)
        require_at_least(0, seed=self.seed)
