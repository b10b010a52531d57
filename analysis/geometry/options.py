"""The options of geometry and vector search."""

from dataclasses import dataclass
from typing import Literal

from analysis.directions.search_options import ProbeChoice, TargetOptions
from store.errors import require_at_least
from store.options import JobOptions


@dataclass(frozen=True, kw_only=True)
class GeometryOptions(JobOptions, ProbeChoice):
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


@dataclass(frozen=True, kw_only=True)
class SimilarOptions(TargetOptions):
    by: Literal["embedding", "direction", "latent", "pair"] = "embedding"
    """embedding swaps one token for its neighbours; direction finds the probes nearest to the
    feature's own; latent finds the SAE decoder rows nearest to that probe; pair finds the
    pair codes nearest to the bigram's own."""
    sae: str | None = None
    """With --by latent, search only this SAE."""
    at: tuple[int, int] | None = None
    """A sequence and a position: find the stored activations nearest to the one there."""


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(JobOptions):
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
