"""The parts of a model that patching goes over, in families that share a site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from analysis.dictionary.stored import StoredSae, on_device
from analysis.signals import signal as kinds
from analysis.signals.signal import Signal, unit_name
from ingest.model.config import ModelConfig
from ingest.model.sites import Part, Site
from store.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

MANY = ("neurons", "latents")
"""The kinds that have too many parts to patch each exactly, or to keep each prompt's effect."""


@dataclass(frozen=True)
class Parts:
    """The parts of one kind at one site: a block's heads, say, or an SAE's latents and its
    error."""

    kind: str
    site: Site
    count: int
    sae: StoredSae | None = None

    def signal(self, index: int) -> Signal:
        site, depth = self.site, self.site.depth
        if self.sae and index == self.sae.latents:
            return kinds.SaeError(f"error:{self.sae.name}", site, self.sae)
        if self.sae:
            return kinds.Latent(unit_name(site, self.sae.name, index), site, index, self.sae)
        if self.kind == "heads":
            return kinds.Head.at(depth, index)
        if self.kind == "neurons":
            return kinds.Neuron(unit_name(site, None, index), site, index)
        whole = {"attention": kinds.Attention, "mlps": kinds.Mlp}.get(self.kind, kinds.Residual)
        return whole(f"{whole.kind}:{depth}", site)

    def coordinates(self, x: Tensor) -> Tensor:
        """What its parts consist of: the site's own coordinates, or an SAE's latents and error."""
        import torch

        if self.sae is None:
            return x
        sae = on_device(self.sae, x.device)
        shift, scale = sae.normaliser(x)
        latents = sae.encode(x)
        return torch.cat([latents, x - sae.decode(latents) * scale - shift], dim=-1)

    def effects(self, moved: Tensor, gradient: Tensor, x: Tensor) -> Tensor:
        """[..., part]: the product of a change of `coordinates` with a gradient at the site, at
        x."""
        import torch

        if self.sae is None:
            return (moved * gradient).unflatten(-1, (self.count, -1)).sum(-1)
        sae, (latents, error) = (
            on_device(self.sae, x.device),
            moved.tensor_split([self.count - 1], -1),
        )
        along = gradient @ sae.decoder_rows().T * sae.normaliser(x)[1]
        return torch.cat([latents * along, (error * gradient).sum(-1, keepdim=True)], dim=-1)


def find_parts(
    config: ModelConfig, over: Sequence[str], saes: Sequence[StoredSae] = ()
) -> list[Parts]:
    """This loads the model."""
    checkpoint, model, listed = config.checkpoint, config.load(), []
    inside = {
        "heads": Part.HEADS,
        "attention": Part.ATTENTION,
        "mlps": Part.MLP,
        "neurons": Part.NEURONS,
    }
    for kind in over:
        if kind == "residual":
            listed += [Parts(kind, checkpoint.site(d), 1) for d in range(checkpoint.n_layers + 1)]
        elif kind == "latents":
            listed += [
                Parts(kind, checkpoint.site(s.run.spec["site"]), s.latents + 1, s) for s in saes
            ]
        else:
            count = checkpoint.require_heads() if kind == "heads" else 1
            sites = [
                s
                for block in range(checkpoint.n_layers)
                if model.has(s := Site(block, inside[kind]))
            ]
            if not sites:
                raise UserError(f"{checkpoint.name} has no {kind}. Patch --over residual.")
            widths = config.widths([site.name for site in sites]) if kind == "neurons" else {}
            listed += [Parts(kind, site, widths.get(site.name, count)) for site in sites]
    return listed
