"""The options of pair codes: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Annotated

from analysis.experiment.controls import chosen_controls
from ingest.features.options import FeatureOptions
from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least
from store.flags import Commas

MOST_REFERENCES = 256


@dataclass(frozen=True, kw_only=True)
class CodeOptions(ModelOptions, FeatureOptions):
    contexts: int = 8
    """Stretches of training text that come before each pair. Its residuals are averaged."""
    context_tokens: int = 12
    """The length of each."""
    references: int = 64
    """First tokens, and second tokens, against which a pair is measured. At most 256."""
    seed: int = 0
    """Seed of every random choice."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        FeatureOptions.__post_init__(self)
        require_at_least(2, contexts=self.contexts, references=self.references)
        require_at_least(1, context_tokens=self.context_tokens)
        require_at_least(0, seed=self.seed)
        if self.references > MOST_REFERENCES:
            raise UserError(f"--references can be at most {MOST_REFERENCES}. Lower it.")


@dataclass(frozen=True, kw_only=True)
class PairOptions(CodeOptions):
    depths: Annotated[tuple[int, ...], Commas] = (1, 2)
    """Depths such as 1,2,3, all from one pass. By default, 1 and 2."""
    controls: Annotated[tuple[str, ...], Commas] = ("random-weights",)
    """random-weights, which is the default, or none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.depths:
            raise UserError("Name a depth with --depths.")
        chosen_controls(self.controls, ["random-weights"])
