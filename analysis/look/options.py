"""The options of `residb look`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from cyclopts import Parameter

from analysis.interventions.options import EditOptions, MetricOptions, Names
from ingest.model.options import ModelOptions, VersusOptions
from ingest.text.options import PromptOptions
from store.errors import UserError, require_at_least
from store.flags import Commas, TokenText

View = Literal["next", "tokens", "lens", "attention", "units", "parts", "graph", "text"]
Method = Literal["exact", "attribution", "integrated", "relevance", "direct"]


@dataclass(frozen=True)
class _Prompt:
    prompt: Annotated[str, TokenText]
    """The text that the model reads. With --chat-template it may also be a conversation in JSON."""


@dataclass(frozen=True, kw_only=True)
class _Views:
    show: View = "next"
    """The view to print. A page has them all."""
    of: Names = field(default_factory=list)
    """What the view is of: signals for tokens, heads for attention, blocks such as mlp:3-5 for
    units, and for parts whatever `patch --over` takes."""
    k: int | None = None
    """How many tokens or units to list. By default 10 for next, and 5 for lens and units. For
    graph it is how many units get their edges before pruning, by default 2,000."""
    answer: Names = field(default_factory=list)
    """The continuation whose parts are wanted. By default, the intact model's likeliest token."""
    foil: Names = field(default_factory=list)
    """A wrong continuation to compare the answer with."""
    counterfactual: Annotated[str | None, TokenText] = None
    """Another prompt, from which ablations and parts take their activations."""
    sae: Annotated[tuple[str, ...], Commas] = ()
    """Stored SAEs or transcoders, whose latents take the place of neurons in units and graph."""
    prune: Annotated[bool, Parameter(negative="--no-prune")] = True
    """Keep only the graph's nodes and edges that hold most influence. --no-prune keeps all."""
    lens: str | None = None
    """A stored tuned lens for the view lens: the id of its run, or `tuned` for the latest."""
    method: Method = "exact"
    """How the effects of parts are found, as in `patch`."""
    new_tokens: int = 40
    """The most tokens that the view text writes."""
    temperature: float = 0.0
    """That of the view text. 0 takes the likeliest token."""
    seed: int = 0
    """The seed of sampling, of --noise, and of the graph's check."""
    out: Annotated[str | None, Parameter(parse=False)] = None
    """An .html file for a page with all the views, or for graph a .json file for Neuronpedia."""


@dataclass(frozen=True, kw_only=True)
class LookOptions(
    ModelOptions, VersusOptions, PromptOptions, MetricOptions, EditOptions, _Views, _Prompt
):
    to: Annotated[str | float | int | None, TokenText] = None
    """What ablated parts are set to: zero, counterfactual, mean:CORPUS or a number. By default
    it is the counterfactual if there is one, and otherwise zero."""
    each: Annotated[bool, Parameter(parse=False)] = False
    """One prompt is seen under one condition. The view parts tries each part in turn."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, k=self.k, new_tokens=self.new_tokens)
        require_at_least(0, temperature=self.temperature, seed=self.seed)
        if self.foil and not self.answer:
            raise UserError("--foil goes with --answer.")
        if (self.noise or self.versus_model) and self.counterfactual is not None:
            flag = "--noise" if self.noise else "--versus-model"
            raise UserError(f"{flag} makes the counterfactual. Leave out --counterfactual.")
        if self.out and not self.out.lower().endswith(self.file_endings):
            raise UserError("A page needs a name that ends in .html.")
        if not self.prune and self.show != "graph":
            raise UserError("--no-prune goes with --show graph.")
        if self.of and self.show in ("next", "lens", "graph", "text") and not self.out:
            raise UserError("--of goes with --show tokens, attention, units or parts.")

    @property
    def file_endings(self) -> tuple[str, ...]:
        """The endings of --out that ask for a file of `look`'s own, and not for the view's rows."""
        return (".html", ".json") if self.show == "graph" else (".html",)

    @property
    def has_edit_flags(self) -> bool:
        return bool(self.ablate or self.keep or self.add or self.erase or self.knockout)
