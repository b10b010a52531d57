"""A checkpoint with its precision, device and BOS: all that is needed to load the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ingest.model.checkpoint import Checkpoint
from ingest.model.hub import no_longer_in_memory
from ingest.model.in_memory import was_in_memory
from ingest.model.options import ModelOptions
from ingest.model.sites import Site
from ingest.model.versions import Weights
from store.cost import Cost, Timing
from store.errors import UserError

if TYPE_CHECKING:
    from ingest.model.language_model import Model

WRITTEN_PER_SECOND = 5e8


@dataclass(frozen=True)
class ModelConfig:
    """A model, and how it is run."""

    checkpoint: Checkpoint
    options: ModelOptions
    random_seed: int | None = None
    changes: tuple[tuple[str, float], ...] | None = None
    """With these, the seed draws changes to the trained weights. See `Weights`."""
    beside: Weights | None = None
    """A second model, which stays loaded while this one is."""

    @property
    def weights(self) -> Weights:
        return Weights(self.checkpoint, self.random_seed, self.changes)

    @property
    def partner(self) -> "ModelConfig | None":
        """The model `beside` this one."""
        if (other := self.beside) is None:
            return None
        return ModelConfig(other.checkpoint, self.options, other.seed, other.changes, self.weights)

    def paired_with(self, other: "ModelConfig") -> tuple["ModelConfig", "ModelConfig"]:
        """Return this model and the other, each set to stay loaded beside its partner."""
        return replace(self, beside=other.weights), replace(other, beside=self.weights)

    @property
    def bos(self) -> bool:
        return bool(self.options.bos)

    @property
    def spec(self) -> dict[str, Any]:
        return {
            "model": self.checkpoint.spec,
            "dtype": self.options.dtype,
            "bos": self.bos,
            "random_seed": self.random_seed,
        }

    def untrained(self, seed: int = 0) -> "ModelConfig":
        """The same model freshly initialised, which is the control random-weights."""
        return replace(self, random_seed=seed, beside=None)

    def cost(
        self,
        tokens: float,
        blocks: float,
        unembedded: float = 0,
        size: float = 0,
        flops: float = 0,
        shared: bool = True,
    ) -> Cost:
        """Of running tokens through so many blocks, and unembedding so many positions.

        Args:
            size: The bytes that are written.
            flops: Further work in float32, such as an SAE's.
            shared: Whether its shards can go to several devices.
        """

        def timing() -> Timing:
            from ingest.model.placement import place
            from ingest.model.speed import timing_on

            checkpoint, names = self.checkpoint, self.options.device
            reduced = self.options.dtype == "bfloat16"
            beside = self.beside.checkpoint if self.beside else None
            copied = not place(checkpoint, names, reduced, beside).blocks and shared
            in_blocks = 2 * checkpoint.weight_counts.active * tokens * blocks
            after = flops + 2 * checkpoint.d_model * checkpoint.vocabulary * unembedded
            passes = timing_on(names, in_blocks, reduced, copied)
            return replace(
                passes, seconds=passes.seconds + timing_on(names, after, False, copied).seconds
            )

        return Cost(round(tokens), size, seconds=size / WRITTEN_PER_SECOND, timing=timing)

    def blocks_up_to(self, sites: Sequence[str]) -> int:
        """The blocks that a pass needs in order to read all these sites."""
        return max(self.checkpoint.site(site).blocks_needed for site in sites)

    def widths(self, sites: Sequence[str]) -> dict[str, int]:
        """The length of each site's vectors. One off the residual stream loads the model."""
        unusual = sorted({site for site in sites if not Site.of(site).is_residual})
        found = self.load().site_widths(unusual) if unusual else {}
        return {site: found.get(site, self.checkpoint.d_model) for site in sites}

    def check(self, sites: Sequence[Site] = ()) -> None:
        """Refuse a device, a BOS or a site that would fail, before any run is made for it."""
        if self.options.device:
            from ingest.model.device import find_device

            find_device(self.options.device)
        if self.options.bos and not self.checkpoint.has_bos:
            raise UserError(f"{self.checkpoint.name} names no BOS token. Leave out --bos.")
        self.widths([site.name for site in sites])

    def load(self) -> "Model":
        if was_in_memory(self.checkpoint.name):
            raise no_longer_in_memory(self.checkpoint.name)
        from ingest.model.language_model import (
            Model,  # torch takes seconds to import; a finished run needs none
        )

        return Model(self.checkpoint, self.options, self.random_seed, self.changes, self.beside)
