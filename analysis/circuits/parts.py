"""The parts of a model that patching goes over, in families that share a site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from analysis.dictionary.stored import StoredSae, on_device
from analysis.signals import signal as kinds
from analysis.signals.signal import Signal, unit_name
from analysis.signals.units import Units
from ingest.model.config import ModelConfig
from ingest.model.sites import Part, Site
from store.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from analysis.interventions.setting import Goal
    from ingest.model.engine.windows import Cells

MANY = ("neurons", "latents")
"""The kinds that have too many parts to patch each exactly, or to keep each prompt's effect."""
_LETTERS = {"queries": "q", "keys": "k", "values": "v"}
_INSIDE = {
    "heads": Part.HEADS,
    "attention": Part.ATTENTION,
    "mlps": Part.MLP,
    "neurons": Part.NEURONS,
}


@dataclass(frozen=True)
class Parts:
    """The parts of one kind at one site, such as a block's heads, or an SAE's latents and error."""

    kind: str
    site: Site
    count: int
    """The number of parts. An SAE's error counts as one more after its latents."""
    sae: StoredSae | None = None
    named: Signal | None = None
    """For a family of one part that the user named."""

    @classmethod
    def of(cls, signal: Signal) -> Parts:
        """Make a family of the one part that the user named."""
        return cls("named", signal.site.all_heads, 1, named=signal)

    @property
    def units(self) -> Units:
        return self.named.units if self.named else Units(self.site, self.sae)

    def signal(self, index: int) -> Signal:
        """Return the family's part with this index, as a signal that can be edited."""
        site, depth = self.site, self.site.depth
        if self.named:
            return self.named
        if self.sae and index == self.sae.latents:
            return kinds.SaeError(f"error:{self.sae.name}", site, self.sae)
        if self.sae:
            return kinds.Latent(unit_name(site, self.sae.name, index), site, index, self.sae)
        if self.kind == "heads":
            return kinds.Head.at(depth, index)
        if self.kind in _LETTERS:
            return kinds.head_vector(depth, index, _LETTERS[self.kind])
        if self.kind == "neurons":
            return kinds.Neuron(unit_name(site, None, index), site, index)
        whole = {"attention": kinds.Attention, "mlps": kinds.Mlp}.get(self.kind, kinds.Residual)
        return whole(f"{whole.kind}:{depth}", site)

    def effects(self, x: Tensor, gradient: Tensor, goal: Goal, cells: Cells, heads: int) -> Tensor:
        """Estimate each part's effect, as its change times the gradient. The result is [..., part].

        Args:
            x: The site's activations [..., width].
            gradient: The metric's gradient at those activations.
            goal: Gives the values that the parts would be set to.
            cells: Says which cells of the batch the activations belong to. For a transcoder, they
                present its input.
            heads: The model's number of heads in a block.
        """
        import torch

        from analysis.interventions.setting import setting

        if self.named:
            moved = setting([(self.named, goal)], x.shape[-1], heads)(x, cells) - x
            return (moved * gradient).sum(-1, keepdim=True)
        values = self.units.in_edit(x, cells)
        moved = goal.of(self.units, values, cells) - values
        if self.sae is None:
            return (moved * gradient).unflatten(-1, (self.count, -1)).sum(-1)
        sae = on_device(self.sae, x.device)
        latents, error = moved.tensor_split([self.count - 1], -1)
        along = gradient @ sae.decoder_rows().T * sae.normaliser(x)[1]
        return torch.cat([latents * along, (error * gradient).sum(-1, keepdim=True)], dim=-1)


def find_parts(
    config: ModelConfig, over: Sequence[str], saes: Sequence[StoredSae] = ()
) -> list[Parts]:
    """List the families of parts for each kind in `over`, in every block that has that kind.

    `saes` are the SAEs whose latents the kind latents stands for.
    """
    checkpoint = config.checkpoint
    model = config.load()
    listed = []
    for kind in over:
        if kind == "residual":
            listed += [Parts(kind, checkpoint.site(d), 1) for d in range(checkpoint.n_layers + 1)]
        elif kind == "latents":
            listed += [Parts(kind, s.sites.writes, s.latents + 1, s) for s in saes]
        else:
            part = _INSIDE.get(kind, Part.HEADS)
            sites = [Site(block, part) for block in range(checkpoint.n_layers)]
            sites = [site for site in sites if model.has(site)]
            if not sites:
                raise UserError(f"{checkpoint.name} has no {kind}. Patch --over residual.")
            count = checkpoint.require_heads() if part == Part.HEADS else 1
            if kind in _LETTERS:
                sites = [Site(site.block, kinds.HEAD_VECTORS[_LETTERS[kind]][1]) for site in sites]
            widths = config.widths([site.name for site in sites])
            listed += [
                Parts(kind, s, widths[s.name] if kind == "neurons" else count) for s in sites
            ]
            if kind == "heads" and "attention" not in over:  # a hybrid's other mixers have no heads
                others = {*range(checkpoint.n_layers)} - {site.depth for site in sites}
                mixers = [Site(block, Part.ATTENTION) for block in sorted(others)]
                listed += [Parts("attention", site, 1) for site in mixers if model.has(site)]
    return listed
