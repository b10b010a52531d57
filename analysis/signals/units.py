"""All the units at one place in a model: a site's coordinates, or a dictionary's latents."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from analysis.dictionary.stored import StoredSae, on_device
from ingest.model.config import ModelConfig
from ingest.model.sites import Site

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.windows import Cells


@dataclass(frozen=True)
class Units:
    """The coordinates of a site, or the latents of a dictionary that writes it."""

    site: Site
    sae: StoredSae | None = None

    @classmethod
    def latents(cls, sae: StoredSae) -> Units:
        return cls(sae.sites.writes, sae)

    @property
    def reads(self) -> Site:
        return self.sae.sites.reads if self.sae else self.site

    @property
    def earlier_sites(self) -> tuple[Site, ...]:
        """A transcoder's input, or else nothing."""
        return () if self.reads == self.site else (self.reads,)

    @property
    def sites(self) -> tuple[Site, ...]:
        return (*self.earlier_sites, self.site)

    @property
    def label(self) -> str:
        return self.sae.name if self.sae else self.site.name

    def count(self, config: ModelConfig) -> int:
        """Count the coordinates, or a dictionary's latents and its error."""
        return self.sae.latents + 1 if self.sae else config.widths([self.site.name])[self.site.name]

    def of(self, x: Tensor) -> Tensor:
        """Compute the units [..., unit] from the activations [..., width] that they read."""
        return on_device(self.sae, x.device).encode(x) if self.sae else x

    def input_of(self, x: Tensor, cells: Cells) -> Tensor:
        """Inside an edit of `site`, whose activations are `x`, give those that the units read."""
        return cells.present(self.reads) if self.earlier_sites else x

    def with_error(self, at: Callable[[Site], Tensor]) -> Tensor:
        """As `of`, but a dictionary's latents are followed by what its output leaves out.

        `at` gives the activations at any of `sites`.
        """
        import torch

        if self.sae is None:
            return at(self.site)
        x = at(self.reads)
        with torch.autocast(x.device.type, enabled=False):
            sae = on_device(self.sae, x.device)
            latents = sae.encode(x)
            return torch.cat([latents, at(self.site) - sae.output(x, latents)], dim=-1)

    def in_edit(self, x: Tensor, cells: Cells) -> Tensor:
        """As `with_error`, inside an edit of `site`, whose activations are `x`."""
        return self.with_error(lambda site: x if site == self.site else cells.present(site))
