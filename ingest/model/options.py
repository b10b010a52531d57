"""The options that choose a model, and how it is run."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from cyclopts import Parameter

from store.errors import require_choices
from store.options import CorpusOptions


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    chooses_inputs: ClassVar = True

    model: str | None = None
    """Hub name (`repo` or `repo@revision`) or folder. It may be left out when the store has one."""
    device: str | None = None
    """Torch device, or several as in cuda:0,cuda:1. By default, the best one present."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Precision of the model's matrix products."""
    bos: Annotated[bool | None, Parameter(negative="--no-bos")] = None
    """Put the beginning-of-sequence token before whatever the model reads, or do not. By default,
    as the model's own tokenizer does."""

    def __post_init__(self) -> None:
        require_choices(self)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ModelChoice, CorpusOptions):
    """What every command takes that runs a model on a corpus."""

    chooses_inputs: ClassVar = True


@dataclass(frozen=True, kw_only=True)
class VersusOptions:
    chooses_inputs: ClassVar = True

    versus_model: str | None = None
    """Another model, such as a fine-tune. Each counterfactual is then the same text in that one."""
