"""The options of `residb generate` and `residb steering`."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import Annotated

from cyclopts import Parameter

from analysis.interventions.options import EditOptions, MetricOptions, require_randoms
from analysis.tasks.options import HeldOutOptions, TaskOptions
from store.errors import UserError, require_at_least
from store.flags import Query, Signed, TokenText

MOST_SAMPLES = 1000


@dataclass(frozen=True, kw_only=True)
class _Asking:
    versus_prompt: Annotated[str | None, TokenText] = None
    """Compare with simply asking: this instruction goes before each prompt, or before the words of
    a conversation's last user turn."""

    def require_words(self) -> None:
        if self.versus_prompt is not None and not self.versus_prompt.strip():
            raise UserError("--versus-prompt is empty. Give an instruction, or leave it out.")


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(TaskOptions, _Asking, EditOptions):
    at: Query = None
    """Where to edit. all, the default, includes the new tokens, and reply is the prompt's last
    token with the new ones. last, spans and queries name positions of the prompt alone."""
    new_tokens: int = 40
    """The most tokens to write. A text also ends with the model's own end token."""
    samples: int = 1
    """Texts for each prompt and condition."""
    temperature: float = 0.0
    """0 takes the likeliest token."""
    top_p: float = 1.0
    """Sample only among the likeliest tokens that together have this much probability."""
    judge: Annotated[str | Callable | None, Parameter(converter=lambda _, t: t[0].value)] = None
    """A Hugging Face text classifier and one of its classes, as MODEL:CLASS, a reward model, or
    a label's probe such as label:mood@3. In Python, also a function from texts to their scores."""
    randoms: int = 5
    """Random edits to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_words()
        require_at_least(1, new_tokens=self.new_tokens, samples=self.samples)
        require_at_least(0, temperature=self.temperature)
        require_randoms(self.randoms)
        if self.samples > MOST_SAMPLES:
            raise UserError(f"--samples must be {MOST_SAMPLES:,} at most.")
        if not 0 < self.top_p <= 1:
            raise UserError("--top-p must be above 0, and at most 1.")
        if self.top_p < 1 and not self.temperature:
            raise UserError("--top-p narrows sampling. Give it with a --temperature.")
        if self.samples > 1 and not self.temperature:
            raise UserError("Greedy samples are all alike. With --samples, give a --temperature.")


@dataclass(frozen=True)
class _Direction:
    direction: Annotated[str, TokenText]
    """A direction, such as label:mood or vector:mine.npy. Without a depth, as in @3-8, every depth
    that has it is tried."""


@dataclass(frozen=True, kw_only=True)
class SteeringOptions(HeldOutOptions, MetricOptions, _Asking, _Direction):
    neutral: str
    """A corpus of ordinary text, whose predictions the steering should leave as they are."""
    max_kl: float = 0.1
    """The budget: the most nats by which those predictions may move, as a mean KL divergence."""
    norms: Annotated[tuple[float, ...], Signed] = ()
    """The lengths to try. By default, 1/16, 1/8, 1/4 and 1/2 of each depth's median norm, each
    way."""
    at: Query = None
    """Where to add it in the prompts, by default everywhere. On the neutral text it is always added
    everywhere."""
    neutral_tokens: int = 512
    """Tokens of the neutral text to choose on. As many others are kept to report on."""
    randoms: int = 20
    """Random directions to compare the choice with."""
    probes: str | None = None
    """The id of the run to take the direction from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_words()
        require_at_least(0, max_kl=self.max_kl)
        require_at_least(1, neutral_tokens=self.neutral_tokens)
        require_randoms(self.randoms)
        if not all(isfinite(norm) and norm for norm in self.norms):
            raise UserError("--norms takes finite numbers other than 0.")
        if len(self.metric) > 1:
            raise UserError("Steering is chosen by one metric. Name one.")
