"""Choose the units of a graph or a circuit: every block's neurons, or dictionaries' latents."""

from collections.abc import Sequence

import polars as pl

from analysis.dictionary.stored import find_sae_for
from analysis.signals.signal import unit_name
from analysis.signals.units import Units
from ingest.model.config import ModelConfig
from ingest.model.sites import Part, Site
from store.errors import UserError
from store.folder import Folder

WRITTEN = (Part.INPUT, Part.HEADS, Part.ATTENTION, Part.NEURONS, Part.MLP, Part.OUTPUT)
"""The parts of a block at which a graph can have nodes, in the order of the pass."""


def find_unit_sets(store: Folder, config: ModelConfig, saes: Sequence[str]) -> list[Units]:
    """List the latents of these dictionaries, or else all neurons, in the order of the pass."""
    if not saes:
        return [Units(Site(block, Part.NEURONS)) for block in range(config.checkpoint.n_layers)]
    by_site: dict[Site, Units] = {}
    for name in dict.fromkeys(saes):
        units = Units.latents(find_sae_for(store, name, config))
        if units.site.block is None or units.site.part not in WRITTEN:
            raise UserError(
                f"{name} stands for {units.site.name}, which is not written to the residual. Name "
                "dictionaries of a residual, of attention, or of an MLP's neurons or output."
            )
        if (other := by_site.setdefault(units.site, units).sae) and other.name != name:
            raise UserError(
                f"{other.name} and {name} both stand for {units.site.name}. Name one of them."
            )
    order = sorted(by_site, key=lambda site: (site.block, WRITTEN.index(Part(site.part))))
    return [by_site[site] for site in order]


def why_no_edges(config: ModelConfig, unit_sets: Sequence[Units]) -> str | None:
    """Say why residb cannot find the edges between these units, if it cannot."""
    if config.load().stepper.knows([site for units in unit_sets for site in units.sites]):
        return None
    return (
        f"{config.checkpoint.name} is off the fast path, so residb cannot hold its attention "
        "fixed, which the edges between units need."
    )


def names_of(units: Units, indices: Sequence[int]) -> pl.Series:
    """Name some of the units. The index after a dictionary's latents stands for its error."""
    name = units.sae.name if units.sae else None
    numbers = pl.Series(indices, dtype=pl.Int64)
    names = unit_name(units.site, name, 0).removesuffix("0") + numbers.cast(pl.String)
    return names.set(numbers == units.sae.latents, f"error:{name}") if units.sae else names
