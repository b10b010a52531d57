"""The options of probing: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Annotated, Literal

from analysis.experiment.controls import chosen_controls
from analysis.samples.options import SampleOptions
from ingest.features.options import FeatureOptions
from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least
from store.flags import Commas

CONTROLS = ("depth-0", "shuffled", "random-weights", "additive")


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(SampleOptions, ModelOptions, FeatureOptions):
    depths: Annotated[tuple[int, ...], Commas] = ()
    """Depths to probe, such as 1,2,3. Depth s is the input of block s. By default, 1 and 2."""
    sites: Annotated[tuple[str, ...], Commas] = ()
    """TransformerLens hook names to probe, such as blocks.0.mlp.hook_post."""
    negatives: Literal["matched", "half-adversarial", "mined"] = "matched"
    """matched shares a token with the feature; half-adversarial swaps in similar tokens;
    mined refits the matched probe with the negatives that fool it most."""
    context: Literal["document", "window"] | None = None
    """What the model reads before a probing row: its whole sequence, or 22 tokens.
    By default document, but window for half-adversarial, whose rows need passes of their own."""
    controls: Annotated[tuple[str, ...], Commas] = ()
    """Controls for the shallowest site: depth-0, shuffled, random-weights, additive, or all."""
    neighbours: int = 20
    """Half-adversarial: how many nearest tokens a swap draws from (k)."""
    theta: float = 0.2
    """Half-adversarial: share of training negatives with a swapped token."""
    mine: int = 500
    """Mined: hardest negatives added to each probe."""
    storage: Literal["float16", "float32"] = "float16"
    """Precision of stored activations. float16 gives way to float32 if the values do not fit."""

    def __post_init__(self) -> None:
        for base in (SampleOptions, ModelOptions, FeatureOptions):
            base.__post_init__(self)
        require_at_least(1, neighbours=self.neighbours, mine=self.mine)
        if not 0 < self.theta <= 1:
            raise UserError(f"--theta is a share, above 0 and at most 1, not {self.theta}.")
        chosen_controls(self.controls, CONTROLS)

    @property
    def resolved_context(self) -> str:
        """The context, with its default filled in."""
        return self.context or ("window" if self.negatives == "half-adversarial" else "document")
