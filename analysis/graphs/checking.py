"""Check a graph against the model: ablate some of its units, each alone and at its own position."""

from functools import partial

import numpy as np
import polars as pl

from analysis.graphs.attribution import Outputs
from analysis.graphs.cuts import Linearised
from analysis.graphs.pruning import Graph
from analysis.interventions.applying import engine_edits
from analysis.interventions.edits import Ablation
from analysis.methods.checks import to_check
from analysis.signals.signal import Latent, Neuron
from ingest.activations.positions import Positions
from ingest.model.engine.batches import Batch

CHECKED = 20
"""So many of the strongest units are ablated, and as many random ones."""


def checked_units(
    graph: Graph, linearised: Linearised, outputs: Outputs, seed: int
) -> pl.DataFrame:
    """Set some of a graph's units to zero in turn, and measure the outputs' weighted change.

    Returns:
        A row for each, with component, position, checked (strongest or random), the `estimate`
        that its attribution gives, and the `exact` change.
    """
    prompts, given = linearised.prompts, linearised.edits
    edited = [name for edit in given for name in edit.names]
    units = graph.node_rows().filter(
        pl.col("kind").is_in(["neuron", "latent"]),
        pl.col("position") >= 0,
        ~pl.col("component").is_in(edited),
    )
    chosen, reasons = to_check(units["influence"].to_numpy(), np.arange(len(units)), CHECKED, seed)
    units = units[chosen]
    usual = engine_edits(prompts.config, prompts, given)
    conditions = [usual]
    for name, position, level, index in units["component", "position", "level", "unit"].rows():
        site, sae = (among := linearised.unit_sets[level - 1]).site, among.sae
        signal = Latent(name, site, index, sae) if sae else Neuron(name, site, index)
        at = Positions(str(position), partial(_at_position, position))
        ablation = engine_edits(prompts.config, prompts, [Ablation((signal,), "zero", at=at)])
        conditions.append([*usual, *ablation])
    (values,) = linearised.model.collect(prompts.passages, conditions, [outputs.readout])
    weighted = values.double().flatten(1).numpy() @ outputs.weights
    return units.select(
        "component",
        "position",
        checked=pl.Series(reasons, dtype=pl.String),
        estimate=-pl.col("attribution"),
        exact=pl.Series(weighted[1:] - weighted[0]),
    )


def _at_position(position: int, batch: Batch) -> np.ndarray:
    return batch.positions == position
