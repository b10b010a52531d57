"""The options of probing: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ingest.features.options import FeatureOptions
from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least, unknown
from store.flags import Commas

CONTROLS = ("depth-0", "shuffled", "random-weights", "additive")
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
class ProbeOptions(SampleOptions, ModelOptions, FeatureOptions):
    depths: Annotated[tuple[int, ...], Commas] = ()
    """Depths to probe, such as 1,2,3. Depth s is the input of block s. By default, 1 and 2."""
    sites: Annotated[tuple[str, ...], Commas] = ()
    """TransformerLens hook names to probe, such as blocks.0.mlp.hook_post."""
    negatives: Literal["matched", "half-adversarial", "mined"] = "matched"
    """matched shares a token with the feature; half-adversarial swaps in similar tokens;
    mined refits the matched probe with the negatives that fool it most."""
    context: Literal["document", "window"] | None = None
    """What the model reads before a probing row: its whole sequence, or 22 tokens.
    By default document, but window for half-adversarial, whose rows need passes of their own."""
    controls: Annotated[tuple[str, ...], Commas] = ()
    """Controls for the shallowest site: depth-0, shuffled, random-weights, additive, or all."""
    neighbours: int = 20
    """Half-adversarial: how many nearest tokens a swap draws from (k)."""
    theta: float = 0.2
    """Half-adversarial: share of training negatives with a swapped token."""
    mine: int = 500
    """Mined: hardest negatives added to each probe."""
    storage: Literal["float16", "float32"] = "float16"
    """Precision of stored activations. float16 gives way to float32 if the values do not fit."""

    def __post_init__(self) -> None:
        for base in (SampleOptions, ModelOptions, FeatureOptions):
            base.__post_init__(self)
        require_at_least(1, neighbours=self.neighbours, mine=self.mine)
        if not 0 < self.theta <= 1:
            raise UserError(f"--theta is a share, above 0 and at most 1, not {self.theta}.")
        for control in set(self.controls) - {*CONTROLS, "all"}:
            raise unknown("control", control, [*CONTROLS, "all"])

    @property
    def resolved_context(self) -> str:
        """The context, with its default filled in."""
        return self.context or ("window" if self.negatives == "half-adversarial" else "document")
