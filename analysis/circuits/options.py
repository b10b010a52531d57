"""The options of `residb patch` and `residb circuit`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from analysis.interventions.options import AblateOptions, MetricOptions, Names, require_randoms
from analysis.signals.names import split_names
from analysis.tasks.options import HeldOutOptions, TaskOptions
from ingest.activations.positions import is_query
from ingest.model.options import VersusOptions
from store.errors import UserError, require_at_least, require_at_most, unknown
from store.flags import Commas, Query

MOST_STEPS = 200
KINDS = (
    "heads",
    "queries",
    "keys",
    "values",
    "attention",
    "mlps",
    "residual",
    "neurons",
    "latents",
)


@dataclass(frozen=True, kw_only=True)
class PatchOptions(TaskOptions, VersusOptions, MetricOptions, AblateOptions):
    over: Names = field(default_factory=lambda: ["heads", "mlps"])
    """Any of heads, queries, keys, values, attention, mlps, residual, neurons and latents, or names
    such as head:9.* or das:last@5->head:*.*. By default, heads and mlps."""
    sae: Annotated[tuple[str, ...], Commas] = ()
    """The SAEs whose latents are patched, each with its error."""
    by: Literal["position", "span"] | None = None
    """Patch one position at a time, or one item of --at, instead of all at once."""
    at: Query = None
    """Where to patch: all, last, SPAN, SPAN.first or SPAN.last, several of these, or a query. By
    default all, or with --by span each span."""
    window: int = 1
    """Patch so many neighbouring blocks together."""
    into: Names = field(default_factory=list)
    """Let each patched output reach only these inputs, such as head:9.9.q, mlp:10 or logits, or
    only one direction or subspace, such as das:last@5."""
    through: Literal["mlps"] | None = None
    """With --into, also let it get there through the MLPs between."""
    method: Literal["exact", "attribution", "integrated", "relevance", "direct"] | None = None
    """exact runs the model; attribution, integrated and relevance estimate that from gradients;
    direct is what a part adds to the margin itself. By default exact, but integrated for neurons
    and latents."""
    direction: Literal["corrupt", "restore"] = "corrupt"
    """corrupt runs the prompt with a part of the counterfactual, and restore the reverse."""
    steps: int = 5
    """Steps of the integrated method, up to 200."""
    check: int = 20
    """Patch exactly so many of the strongest estimates, and as many random ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps, window=self.window)
        require_at_most(MOST_STEPS, steps=self.steps)
        require_at_least(0, check=self.check)
        if not (self.kinds or self.names):
            raise UserError("Name what to patch with --over.")
        for name in self.names:
            if name.isalpha() and name != "embedding":
                raise unknown("kind of part", name, KINDS)
        if ("latents" in self.kinds) != bool(self.sae):
            raise UserError("--over latents and --sae NAME go together. Give both.")
        if (self.by or self.at) and self.method == "direct":
            raise UserError(
                "A direct effect is made where the answer is read. Leave out --by and --at."
            )
        if self.versus_model and self.method == "direct":
            raise UserError("A direct effect is of one model. Leave out --versus-model.")
        if self.at and (self.by == "position" or (self.by and is_query(self.at))):
            raise UserError(
                "With --by, --at takes spans and last. Use --by span, or leave one out."
            )
        if self.through and not self.into:
            raise UserError("--through goes with --into.")
        if (self.into or self.window > 1) and self.method not in (None, "exact"):
            raise UserError("--into and --window patch exactly. Leave out --method.")
        if self.window > 1 and (
            self.into or self.names or set(self.kinds) - {"attention", "mlps", "residual"}
        ):
            raise UserError(
                "--window joins whole blocks. Patch --over attention, mlps or residual."
            )

    @property
    def kinds(self) -> list[str]:
        """The kinds of part that --over names, in their usual order."""
        return [kind for kind in KINDS if kind in self._listed]

    @property
    def names(self) -> list[str]:
        """The rest of --over."""
        return [name for name in self._listed if name not in KINDS]

    @property
    def _listed(self) -> list[str]:
        return [
            name for text in self.over for name in ([text] if is_query(text) else split_names(text))
        ]


@dataclass(frozen=True, kw_only=True)
class CircuitOptions(HeldOutOptions, VersusOptions, MetricOptions):
    level: Literal["nodes", "edges", "neurons", "latents"] = "nodes"
    """nodes are the embedding, heads and MLPs. An edge leads from one into a later one's input.
    With neurons or latents, the heads stay as they are."""
    sae: Annotated[tuple[str, ...], Commas] = ()
    """For --level latents, the SAEs or transcoders, each with its error."""
    sizes: Annotated[tuple[int, ...], Commas] = ()
    """The circuits' numbers of parts. By default 0.1%, 0.2%, 0.5% and so on up to all, or for
    neurons and latents 1, 2, 5 and so on up to 1,000."""
    method: Literal["integrated", "attribution", "relevance"] = "integrated"
    """How the parts' effects are estimated, in order to rank them."""
    ranking: Literal["absolute", "signed"] = "absolute"
    """absolute ranks by the size of the effect, and signed puts what works for the answer first."""
    steps: int = 5
    """Steps of the integrated method, up to 200."""
    check: int = 10
    """Patch exactly so many of the top parts, and as many random ones."""
    randoms: int = 5
    """Random circuits of each size to compare with."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)
        require_at_most(MOST_STEPS, steps=self.steps)
        require_at_least(0, check=self.check, sizes=min(self.sizes, default=0))
        require_randoms(self.randoms)
        if (self.level == "latents") != bool(self.sae):
            raise UserError("--level latents and --sae NAME go together. Give both.")
