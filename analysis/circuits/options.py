"""The options of `residb patch` and `residb circuit`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from analysis.tasks.options import TaskOptions
from store.errors import UserError, require_at_least, unknown
from store.flags import Commas

KINDS = ("heads", "attention", "mlps", "residual", "neurons", "latents")


@dataclass(frozen=True, kw_only=True)
class PatchOptions(TaskOptions):
    over: Annotated[tuple[str, ...], Commas] = ("heads", "mlps")
    """Any of heads, attention, mlps, residual, neurons and latents. By default, heads and mlps."""
    sae: Annotated[tuple[str, ...], Commas] = ()
    """The SAEs whose latents are patched, each with its error."""
    by: Literal["position"] | None = None
    """Patch one position at a time, instead of all at once."""
    method: Literal["exact", "attribution", "integrated", "direct"] | None = None
    """exact runs the model; attribution and integrated estimate that from gradients; direct is
    what a part adds to the margin itself. By default exact, but integrated for neurons and
    latents."""
    direction: Literal["corrupt", "restore"] = "corrupt"
    """corrupt runs the prompt with a part of the counterfactual, and restore the reverse."""
    steps: int = 5
    """Steps of the integrated method."""
    check: int = 20
    """Patch exactly so many of the strongest estimates, and as many random ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)
        require_at_least(0, check=self.check)
        for name in sorted(set(self.over) - set(KINDS)):
            raise unknown("kind of part", name, KINDS)
        if not self.over:
            raise UserError("Name what to patch with --over.")
        if ("latents" in self.over) != bool(self.sae):
            raise UserError("--over latents and --sae NAME go together. Give both.")
        if self.by and self.method == "direct":
            raise UserError("A direct effect is made where the answer is read. Leave out --by.")


@dataclass(frozen=True, kw_only=True)
class CircuitOptions(TaskOptions):
    level: Literal["nodes", "edges"] = "nodes"
    """nodes are heads and MLPs. An edge leads from one of them into a later one's input."""
    sizes: Annotated[tuple[int, ...], Commas] = ()
    """The circuits' numbers of parts. By default 0.1%, 0.2%, 0.5% and so on up to all."""
    method: Literal["integrated", "attribution"] = "integrated"
    """How the parts' effects are estimated, in order to rank them."""
    steps: int = 5
    """Steps of the integrated method."""
    randoms: int = 2
    """Random circuits of each size to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)
        require_at_least(0, randoms=self.randoms, sizes=min(self.sizes, default=0))
