"""The options that size a sample, and those of the bigrams' advantage."""

from dataclasses import dataclass

from ingest.features.options import FeatureOptions
from ingest.model.options import ModelOptions
from store.errors import require_at_least

WINDOW = 22
"""Tokens in the thesis's probing sequences."""


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    positives: int = 800
    """Most training positives of a feature. Each kind of negative gets twice as many rows."""
    heldout: int = 100
    """Most positives in the validation set and in the test set, with negatives likewise."""
    min_train: int = 10
    """Fewest training positives, and negatives, with which a feature is probed."""
    test_tokens: int = 1_000_000
    """Most test positions for natural-frequency scores."""
    validation_tokens: int = 200_000
    """Most validation positions for calibrating V-information."""
    pool_tokens: int = 500_000
    """Tokens of ordinary training text to capture for mining, beside all the probing rows."""
    seed: int = 0
    """Seed of every random choice."""

    def __post_init__(self) -> None:
        require_at_least(2, min_train=self.min_train)
        require_at_least(self.min_train, positives=self.positives)
        require_at_least(1, heldout=self.heldout, test_tokens=self.test_tokens)
        require_at_least(0, validation_tokens=self.validation_tokens)
        require_at_least(0, pool_tokens=self.pool_tokens, seed=self.seed)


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
