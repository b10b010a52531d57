"""The options of `residb mean` and `residb diff`."""

from dataclasses import dataclass, field
from typing import ClassVar

from analysis.interventions.options import Names, require_randoms
from analysis.tasks.options import TaskOptions
from ingest.model.options import VersusOptions
from store.errors import UserError
from store.flags import Query
from store.own_tables import require_plain_name


@dataclass(frozen=True)
class _Name:
    name: str
    """The mean is then the direction vector:NAME@DEPTH."""


@dataclass(frozen=True, kw_only=True)
class MeanOptions(TaskOptions, VersusOptions, _Name):
    of: Names = field(default_factory=list)
    """Depths such as residual:0-12, which each get a vector. Or heads and MLPs, or a query that
    returns them, whose outputs are summed into one vector for any depth."""
    at: Query = None
    """Where to read: last, SPAN, SPAN.first, SPAN.last, a number or a query. By default at every
    token but the first that the model reads, whose activations are huge."""
    less: str | None = None
    """Subtract the same mean of the counterfactuals, with `counterfactual`, or of this corpus."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_plain_name(self.name)
        if not self.of:
            raise UserError("Name what to average with --of, as in --of residual:0-6.")
        if self.versus_model and self.less != "counterfactual":
            raise UserError("--versus-model goes with --less counterfactual.")


@dataclass(frozen=True)
class _Other:
    versus_model: str
    """The model to compare with, such as a fine-tune of --model."""


@dataclass(frozen=True, kw_only=True)
class DiffOptions(TaskOptions, _Other):
    needs_task: ClassVar = False

    tokens: int | None = 50_000
    """Read a random choice of whole sequences with about so many tokens."""
    randoms: int = 5
    """Models with random changes as large to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_randoms(self.randoms)
