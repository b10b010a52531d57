"""The options of the commands on signals: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from cyclopts import Parameter

from analysis.directions.search_options import TargetOptions
from ingest.activations.options import SequenceOptions
from ingest.model.options import ModelOptions, VersusOptions
from ingest.text.options import PromptOptions
from store.errors import UserError, require_at_least
from store.flags import Commas, Query, TokenText


@dataclass(frozen=True)
class _Signals:
    signals: tuple[str, ...]
    """Each is loss, entropy, kl, neuron:BLOCK.INDEX, latent:SAE.INDEX, probe:FEATURE@DEPTH,
    vector:FILE@DEPTH, unit:INDEX@DEPTH, pair:A,B@DEPTH, head:BLOCK.INDEX, attention:BLOCK,
    mlp:BLOCK or residual:DEPTH. A hook name may stand for a depth after @."""


@dataclass(frozen=True, kw_only=True)
class _Probes:
    chooses_inputs: ClassVar = True

    probes: str | None = None
    """The id of the run to take probes from. By default, the latest that has each."""


@dataclass(frozen=True, kw_only=True)
class SignalOptions(_Probes, SequenceOptions, _Signals):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.signals:
            raise UserError("Name a signal, such as loss or neuron:2.100.")


@dataclass(frozen=True, kw_only=True)
class TraceOptions(PromptOptions, VersusOptions, SignalOptions):
    text: Annotated[str | None, TokenText] = None
    """Read this text instead of the corpus, give a row for each token, and store nothing."""
    out: Annotated[str | None, Parameter(parse=False)] = None
    """With text, an .html file for a page of shaded tokens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text is not None and (self.split != "all" or self.tokens or self.sql):
            raise UserError("--split, --tokens and --sql choose from the corpus. Leave out --text.")
        if self.text is None and (self.chat_template or self.special_tokens):
            raise UserError("--chat-template and --special-tokens go with --text.")
        if self.versus_model and "kl" not in ",".join(self.signals).replace(" ", "").split(","):
            raise UserError("--versus-model goes with the signal kl. Add it.")
        if self.out and (self.text is None or not self.out.lower().endswith(".html")):
            raise UserError("A page needs --text, and a name that ends in .html.")


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(SignalOptions):
    tokens: int | None = 2_000_000
    """Read a random choice of whole sequences with about so many tokens, of all three splits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split != "all":
            raise UserError("explain needs all three splits. Leave out --split.")


@dataclass(frozen=True, kw_only=True)
class TopOptions(SequenceOptions):
    sites: Annotated[tuple[str, ...], Commas] = ()
    """Hook names such as blocks.2.mlp.hook_post, or mlp for every block's neurons."""
    depths: Annotated[tuple[int, ...], Commas] = ()
    """Depths of the residual stream, such as 1,2."""
    sae: Annotated[tuple[str, ...], Commas] = ()
    """Names from the view `dictionaries`."""
    k: int = 20
    """Positions to keep for each unit, each from another document. At most 1,000."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.k <= 1000:
            raise UserError(f"--k must be from 1 to 1,000, not {self.k}. For more, use `trace`.")
        if not (self.sites or self.depths or self.sae):
            raise UserError("Name the units with --sites, --depths or --sae.")


@dataclass(frozen=True, kw_only=True)
class CaptureOptions(SequenceOptions):
    depths: Annotated[tuple[int, ...], Commas] = ()
    """Depths such as 2,3. Depth s is the input of block s."""
    sites: Annotated[tuple[str, ...], Commas] = ()
    """Names such as head:7.11 or mlp:3, hook names, or mlp for every block's neurons."""
    sql: Query = None
    """A query that returns sequence and position. By default, every position."""
    at: Query = None
    """Instead, any of last, SPAN, SPAN.first and SPAN.last."""
    storage: Literal["float16", "float32"] = "float16"
    """Precision of stored activations. float16 gives way to float32 if the values do not fit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.depths or self.sites):
            raise UserError("Name what to capture with --depths or --sites.")
        if self.at and self.sql:
            raise UserError("--at and --sql both choose positions. Give one.")


@dataclass(frozen=True, kw_only=True)
class ExamplesOptions(TargetOptions):
    k: int = 5
    """How many rows of each kind to give."""
    nearest: bool = False
    """Give the stored activations nearest to the probe's direction, not its hits and errors."""
    at: tuple[int, int] | None = None
    """A sequence and a position: give the stored activations nearest to the one there."""
    exact: bool = False
    """Scan all activations. Otherwise 200,000 or more get an index, which may miss a few."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at and (self.texts or self.ids or self.feature):
            raise UserError("Give a feature or --at, not both.")


@dataclass(frozen=True, kw_only=True)
class HeadsOptions(SequenceOptions):
    tokens: int | None = 50_000
    """Read a random choice of whole sequences with about so many tokens."""


@dataclass(frozen=True)
class _Signal:
    signal: str | None = None
    """A neuron, latent, probe or any other direction."""


@dataclass(frozen=True, kw_only=True)
class PromotesOptions(_Probes, PromptOptions, ModelOptions, _Signal):
    text: Annotated[str | None, TokenText] = None
    """Instead, give the likeliest tokens after this text, as read from each depth."""
    k: int = 10
    """How many tokens to give."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, k=self.k)
        if (self.signal is None) == (self.text is None):
            raise UserError("Name a signal or give --text, one of the two.")
        if self.text is None and (self.chat_template or self.special_tokens):
            raise UserError("--chat-template and --special-tokens go with --text.")
