"""The options of the usage experiments: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Annotated, Literal

from analysis.options import Commas, FeatureOptions, TokenText
from ingest.options import ModelOptions
from store.errors import UserError, require_at_least, unknown

VECTORS = ("logreg", "xmeanpos", "latvec", "latvec2", "other")


@dataclass(frozen=True, kw_only=True)
class UsageOptions(ModelOptions, FeatureOptions):
    depth: int = 2
    """Depth of the intervention. Depth s is the input of block s."""
    seed: int = 0
    """Seed of every random choice."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        FeatureOptions.__post_init__(self)
        require_at_least(0, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class TargetedOptions(UsageOptions):
    negatives: Literal["matched", "half-adversarial", "mined"] = "matched"
    """Which probes give the direction. Stored ones are used if they cover the features."""
    targets: Literal["consequent", "empirical"] = "consequent"
    """The token to watch: the likeliest consequent, or the commonest next token in the corpus."""
    target: Annotated[str | None, TokenText] = None
    """The text of one token to watch, instead."""
    windows: int = 200
    """Most 22-token test windows for each feature."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, windows=self.windows)


@dataclass(frozen=True, kw_only=True)
class AdditionOptions(TargetedOptions):
    norm: Annotated[tuple[float, ...], Commas] = ()
    """Length of the added vector, or several as 2,4,8. By default, the median residual norm."""
    sweep: bool = False
    """Try from a quarter to three times the median residual norm."""
    vectors: Annotated[tuple[str, ...], Commas] = VECTORS
    """Which vectors to add: logreg, xmeanpos, latvec, latvec2, other (another feature's probe)."""
    randoms: int = 3
    """Random vectors to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, randoms=self.randoms)
        for norm in self.norm:
            require_at_least(0, norm=norm)
        if self.norm and self.sweep:
            raise UserError("Give --norm or --sweep, not both.")
        for kind in set(self.vectors) - {*VECTORS, "random"}:
            raise unknown("vector", kind, VECTORS)
