"""The parts of a circuit at each level, and the edits that patch a mask [part] of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl

from analysis.circuits.parts import Parts
from analysis.circuits.places import changeable
from analysis.graphs.unit_sets import find_unit_sets, names_of
from analysis.interventions.edits import Ablation, swapping_prompts
from analysis.interventions.graph import Graph
from analysis.interventions.keeping import Keeping, KeepingUnits
from analysis.signals.units import Units
from analysis.tasks.documents import Prompts
from ingest.model.config import ModelConfig
from store.folder import Folder
from store.run import Run

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
"""The default sizes of circuits of nodes or edges, as shares of all parts. They are those of the
MIB benchmark."""
UNITS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
"""The default sizes of circuits of neurons or latents."""
_AT = changeable(None, True)


@dataclass(frozen=True)
class Components:
    """The embedding, the heads and the MLPs, or else the edges between those."""

    config: ModelConfig
    name: str
    """It is nodes or edges."""
    sources: tuple[Run, ...] = ()

    @property
    def graph(self) -> Graph:
        return Graph.of(self.config, self.name == "edges")

    @property
    def count(self) -> int:
        return int(self.graph.exists.sum()) if self.name == "edges" else len(self.graph.writers)

    @property
    def usual_sizes(self) -> list[int]:
        return sorted({max(1, round(share * self.count)) for share in SHARES})

    def parts(self) -> pl.DataFrame:
        return self.graph.parts(self.name).with_columns(depth=None)

    def families(self) -> list[Parts]:
        spans = {site: self.graph.writers_at(site) for site in self.graph.writing_sites}
        return [Parts("nodes", site, span.stop - span.start) for site, span in spans.items()]

    def keeping(self, inside: np.ndarray) -> Keeping:
        return Keeping.of_mask(inside, self.graph, self.name == "edges", "counterfactual", _AT)

    def random_circuits(self, inside: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
        controls = self.keeping(inside).controls(count, seed, self.config)
        return [control.inside(self.graph) & inside.any() for control in controls]

    def patching(self, mask: np.ndarray, prompts: Prompts) -> Ablation:
        has_embedding = mask[0] and self.name == "nodes"
        if mask.all() or (has_embedding and not prompts.task.versus):
            return swapping_prompts(self.config, prompts.with_text)
        if has_embedding:
            return Ablation(tuple(compress(self.graph.nodes, mask)), "counterfactual", at=_AT)
        return self.keeping(~mask)


@dataclass(frozen=True)
class UnitLevel:
    """The neurons of all blocks, or the latents and errors of some dictionaries."""

    config: ModelConfig
    name: str
    """It is neurons or latents."""
    unit_sets: Sequence[Units]

    @property
    def sources(self) -> tuple[Run, ...]:
        return tuple(units.sae.run for units in self.unit_sets if units.sae)

    @cached_property
    def counts(self) -> list[int]:
        return [units.count(self.config) for units in self.unit_sets]

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def usual_sizes(self) -> list[int]:
        return [size for size in UNITS if size < self.count]

    def parts(self) -> pl.DataFrame:
        return pl.concat(
            pl.DataFrame({"source": names_of(units, range(count))}).with_columns(
                target=None, input=None, depth=units.site.depth
            )
            for units, count in zip(self.unit_sets, self.counts, strict=True)
        )

    def families(self) -> list[Parts]:
        return [
            Parts(self.name, units.site, count, units.sae)
            for units, count in zip(self.unit_sets, self.counts, strict=True)
        ]

    def by_set(self, mask: np.ndarray) -> dict[Units, np.ndarray]:
        return dict(zip(self.unit_sets, np.split(mask, np.cumsum(self.counts)[:-1]), strict=True))

    def random_circuits(self, inside: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
        keeping = KeepingUnits.among(self.by_set(inside), "counterfactual", _AT)
        return [control.inside() for control in keeping.controls(count, seed, self.config)]

    def patching(self, mask: np.ndarray, prompts: Prompts) -> Ablation:
        return KeepingUnits.among(self.by_set(~mask), "counterfactual", _AT)


Level = Components | UnitLevel


def find_level(store: Folder, config: ModelConfig, name: str, saes: Sequence[str]) -> Level:
    if name in ("neurons", "latents"):
        return UnitLevel(config, name, find_unit_sets(store, config, saes))
    config.checkpoint.require_heads()
    return Components(config, name)
