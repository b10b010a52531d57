"""The options of the SAE commands: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Annotated, Literal

from analysis.experiment.controls import chosen_controls
from ingest.features.options import FeatureOptions
from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least
from store.flags import Commas

SPARSITY = {"standard": 0.1, "gated": 0.1, "topk": 32}
BASELINES = ("probes", "neurons", "token", "random-weights")


@dataclass(frozen=True, kw_only=True)
class SiteOptions(ModelOptions):
    depth: int | None = None
    """Depth of the SAE. Depth s is the input of block s."""
    site: str | None = None
    """TransformerLens hook name, instead of a depth."""

    def __post_init__(self) -> None:
        ModelOptions.__post_init__(self)
        if self.depth is not None and self.site:
            raise UserError("Give --depth or --site, not both.")

    @property
    def where(self) -> int | str | None:
        return self.site or self.depth


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ModelOptions):
    depths: Annotated[tuple[int, ...], Commas] = ()
    """Depths of the SAEs, by default 2. Depth s is the input of block s. With --transcode they are
    the blocks, by default all."""
    site: str | None = None
    """TransformerLens hook name, instead of a depth."""
    transcode: bool = False
    """Train top-k transcoders with a skip, which predict an MLP's output from its input."""
    architecture: Literal["standard", "gated", "topk"] = "topk"
    """The kind of SAE."""
    latents: int | None = None
    """Size of the dictionary. By default, 8 times the site's width."""
    sparsity: Annotated[tuple[float, ...], Commas] = ()
    """λ (by default 0.1), or k for top-k (32). Several, as 0.05,0.1, give an SAE each."""
    anneal: Literal["no", "yes", "both"] = "no"
    """p-annealing, for standard and gated SAEs. both trains each with and without it."""
    seeds: Annotated[tuple[int, ...], Commas] = (0,)
    """Seeds of the first weights, such as 0,1, for an SAE each. By default, 0."""
    tokens: int = 2_000_000
    """Training positions. A smaller corpus is read several times."""
    batch: int = 1024
    """Positions in a step."""
    rate: float = 2e-3
    """Adam's learning rate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depths and self.site:
            raise UserError("Give --depths or --site, not both.")
        if self.transcode and self.site:
            raise UserError("A transcoder stands for a block's MLP. Name the block with --depths.")
        if self.transcode and self.architecture != "topk":
            raise UserError("residb trains only top-k transcoders. Leave out --architecture.")
        require_at_least(2, batch=self.batch)
        require_at_least(20 * self.batch, tokens=self.tokens)
        require_at_least(1, latents=self.latents)
        require_at_least(0, seeds=min(self.seeds, default=-1))
        if not self.rate > 0:
            raise UserError(f"--rate must be above 0, not {self.rate}.")
        for value in self.sparsity:
            require_at_least(0, sparsity=value)
            if self.architecture == "topk" and (value < 1 or value % 1):
                raise UserError(f"For top-k, --sparsity is k, a whole number from 1, not {value}.")
        if self.architecture == "topk" and self.anneal != "no":
            raise UserError("Top-k has no penalty to anneal. Choose --architecture standard.")


@dataclass(frozen=True)
class _Source:
    source: str
    """A folder or file, `owner/repo/folder` on the hub, or RELEASE:ID from SAELens's registry."""


@dataclass(frozen=True, kw_only=True)
class ImportOptions(SiteOptions, _Source):
    centre: bool = False
    """It was trained on activations less their own mean, as TransformerLens's processing gives."""
    scale: float | None = None
    """It was trained on activations times this number."""
    normalize: Literal["constant_norm_rescale", "layer_norm"] | None = None
    """It was trained on activations that were each normalised so."""
    k: int | None = None
    """The active latents of a Qwen Scope SAE, if its path does not say."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1e-12, scale=self.scale)
        require_at_least(1, k=self.k)


@dataclass(frozen=True)
class ExportOptions:
    dictionary: str
    """The SAE's name in the view `dictionaries`."""
    folder: str
    """A new folder to write."""


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(SiteOptions, FeatureOptions):
    sae: Annotated[tuple[str, ...], Commas] = ()
    """Names from the view `dictionaries`. By default, all of the model's at the site.
    The random-weights baseline is sized like the named ones, or else like the default SAE."""
    probes: str | None = None
    """The id of a run of probes to score as the baseline, instead of fitting default ones."""
    controls: Annotated[tuple[str, ...], Commas] = BASELINES
    """Which of probes, neurons, token and random-weights to score too, or none. By default, all."""
    tokens: int | None = None
    """Most positions from each split. By default 400,000, or those of 1,000 games."""
    variant: Literal["held-out", "paper", "reference"] = "held-out"
    """The definition to print; the views have all three. paper and reference choose in-sample."""
    seed: int = 0
    """Seed of the sample."""

    def __post_init__(self) -> None:
        SiteOptions.__post_init__(self)
        FeatureOptions.__post_init__(self)
        require_at_least(1, tokens=self.tokens)
        require_at_least(0, seed=self.seed)
        if chosen_controls(self.controls, BASELINES) and "none" in self.controls:
            raise UserError("--controls takes none or some names, not both.")
