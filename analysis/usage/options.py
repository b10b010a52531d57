"""The options of the usage experiments: Python arguments, flags and saved spec in one."""

import logging
import re
from dataclasses import dataclass
from typing import Annotated, Literal

from analysis.directions.pair_codes.options import CodeOptions
from analysis.interventions.options import require_randoms
from analysis.interventions.requests import NUMBER
from analysis.signals.options import SignalOptions
from ingest.features.options import FeatureOptions
from ingest.model.options import ModelOptions
from ingest.text.options import PromptOptions
from store.errors import UserError, require_at_least, unknown
from store.flags import Commas, TokenText

log = logging.getLogger("residb")

VECTORS = ("logreg", "xmeanpos", "latvec", "latvec2", "other")


@dataclass(frozen=True, kw_only=True)
class OneDepth:
    depth: int = 2
    """Depth of the intervention. Depth s is the input of block s."""


@dataclass(frozen=True, kw_only=True)
class _FeaturesInModel(ModelOptions, FeatureOptions):
    seed: int = 0
    """Seed of every random choice."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        FeatureOptions.__post_init__(self)
        require_at_least(0, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class UsageOptions(OneDepth, _FeaturesInModel):
    pass


@dataclass(frozen=True, kw_only=True)
class TargetedOptions(UsageOptions):
    negatives: Literal["matched", "half-adversarial", "mined"] = "matched"
    """The negatives of the probes that give the direction."""
    probes: str | None = None
    """The id of a run of probes to take the directions from, instead of fitting default ones."""
    advantage: str | None = None
    """The id of a run of `residb advantage` to take the consequents from, instead of the default
    gamma and k."""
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
    norms: Annotated[tuple[float, ...], Commas] = ()
    """Length of the added vector, or several as 2,4,8. By default, the median residual norm."""
    sweep: bool = False
    """Try from a quarter to three times the median residual norm."""
    vectors: Annotated[tuple[str, ...], Commas] = VECTORS
    """Which vectors to add: logreg, xmeanpos, latvec, latvec2, other (another feature's probe),
    and only if it is named, pair (the bigram's own code)."""
    pairs: str | None = None
    """The id of a run of `residb pairs` to take the codes from, instead of default ones."""
    randoms: int = 3
    """Random vectors to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_randoms(self.randoms, 2)
        for norm in self.norms:
            require_at_least(0, norms=norm)
        if self.norms and self.sweep:
            raise UserError("Give --norms or --sweep, not both.")
        if unoffered := set(self.vectors) - {*VECTORS, "pair", "random"}:
            kind = min(unoffered)
            raise unknown("vector", kind, [*VECTORS, "pair"])


@dataclass(frozen=True, kw_only=True)
class EraserOptions(_FeaturesInModel):
    positives: int = 800
    """Most training positives of a feature. Each kind of negative gets twice as many rows."""
    retrain_rows: int = 2000
    """Training rows, half at most, that the eraser never sees and a probe is retrained on."""
    context: Literal["document", "window"] = "window"
    """What the model reads before a probing row: its whole sequence, or 22 tokens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(20, positives=self.positives, retrain_rows=self.retrain_rows)


@dataclass(frozen=True, kw_only=True)
class ErasureOptions(EraserOptions, UsageOptions):
    curve: bool = False
    """Also fit erasers on 125, 250, 500, ... rows. Raise --positives for a longer curve."""


@dataclass(frozen=True, kw_only=True)
class RecoveryOptions(EraserOptions, UsageOptions):
    tokens: int = 120_000
    """Test positions for the scores at natural frequency."""
    later: int | None = None
    """How many depths after the erasure to probe. By default, all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, tokens=self.tokens, later=self.later)


@dataclass(frozen=True, kw_only=True)
class LossOptions(EraserOptions):
    depths: Annotated[tuple[int, ...], Commas] = ()
    """The depths at which to erase, such as 1,2,3. By default, 2."""
    tokens: int = 20_000
    """Test positions on which the loss is measured."""
    randoms: int = 5
    """Random edits to compare each erasure with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_randoms(self.randoms, 1)
        require_at_least(1, tokens=self.tokens)


@dataclass(frozen=True, kw_only=True)
class LensOptions(TargetedOptions):
    level: Literal["max", "mean"] = "max"
    """Set the component to the largest or to the mean of the training positives'."""
    lens: str | None = None
    """Folder or hub name of a tuned lens. By default, one is trained on the corpus."""
    lens_tokens: int = 60_000
    """Training positions for the lens."""
    lens_steps: int = 400
    """Most steps for each depth. Training stops earlier once validation KL levels off."""
    later: int | None = None
    """Read only --depth, this many depths after it, and the real output. By default, all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, later=self.later)
        require_at_least(1, lens_tokens=self.lens_tokens)
        require_at_least(0, lens_steps=self.lens_steps)


@dataclass(frozen=True, kw_only=True)
class HookOptions(ModelOptions):
    bigram: Annotated[tuple[str, str] | None, TokenText] = None
    """The feature, as the texts of a bigram's two tokens."""
    feature: str | None = None
    """A feature or any direction by name, instead, such as label:LABEL or neuron:2.100."""
    depth: int = 2
    """Depth of the intervention. Depth s is the input of block s. A signal has its own."""
    erase: bool = False
    """Apply its stored eraser at every position, instead of adding its direction at the last."""
    norm: float | None = None
    """Length of the added vector; negative subtracts. By default, `steer` takes half of the
    prompt's median norm at the site, and `hook` the median norm of training text."""
    to: float | None = None
    """Set the signal, or the probe's logit, to this value, instead of adding a vector."""
    everywhere: bool = False
    """Edit every position."""
    run: str | None = None
    """The id of the run of probes or erasers. By default, the latest with the same --bos."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.bigram) == bool(self.feature):
            raise UserError("Name the feature with either --bigram or --feature.")
        if self.erase and self.norm is not None:
            raise UserError("--norm is for adding a direction. Leave it out with --erase.")
        if self.erase and self.to is not None:
            raise UserError("Give --erase or --to, not both.")
        if self.to is not None and self.norm is not None:
            raise UserError("Give --to or --norm, not both.")


@dataclass(frozen=True)
class _Prompt:
    prompt: Annotated[str, TokenText]
    """The text that the model reads."""


@dataclass(frozen=True, kw_only=True)
class SteerOptions(PromptOptions, HookOptions, _Prompt):
    k: int = 10
    """How many next tokens to give."""
    generate: int | None = None
    """Continue the prompt by so many tokens, with and without the edit, instead. The edit is made
    at each new token too, and the text ends with the model's own end token."""
    temperature: float = 0.0
    """Of the generation. 0 takes the likeliest token."""
    seed: int = 0
    """Seed of the sampling. Both continuations draw the same random numbers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, k=self.k, generate=self.generate)
        require_at_least(0, temperature=self.temperature, seed=self.seed)
        if self.temperature and not self.generate:
            log.warning("--temperature is for --generate, and changes nothing without it.")
        if self.generate and self.k != SteerOptions.k:
            log.warning("--k is for the next tokens, and changes nothing with --generate.")


@dataclass(frozen=True, kw_only=True)
class AblationOptions(SignalOptions):
    to: Annotated[str | float | int, TokenText] = "mean"
    """mean, that of training text; zero, which removes the component; or a value of the signal."""
    together: bool = False
    """Edit all the signals at once, instead of one at a time."""
    split: Literal["train", "validation", "test", "all"] = "test"
    """Read only the documents of this split."""
    randoms: int = 5
    """Random edits to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_randoms(self.randoms, 1)
        if self.to not in ("mean", "zero") and not re.fullmatch(NUMBER, str(self.to)):
            raise UserError(f"--to takes mean, zero or a number here, not {self.to!r}.")


@dataclass(frozen=True, kw_only=True)
class PairRemovalOptions(CodeOptions):
    depth: int = 2
    """Depth of the intervention. Depth s is the input of block s."""
    windows: int = 20
    """Most test occurrences of each bigram, each at the end of a window of up to 22 tokens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, windows=self.windows)
