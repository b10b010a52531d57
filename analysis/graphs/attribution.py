"""One prompt's attribution graph (Ameisen et al., 2025): its nodes, and the edges between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.graphs.cuts import Cut, Linearised, leaves_of, total_gradients
from analysis.graphs.pruning import Graph
from analysis.graphs.unit_sets import names_of
from ingest.model.engine.gradients import gradients_of, targets_at_a_time
from ingest.model.engine.readouts import Readout
from ingest.model.engine.windows import Cells
from store.errors import UserError
from store.progress import Progress

MOST_UNITS = 6000
"""The most neurons or latents in one graph. So many may have 18 million edges."""
_NODES = {
    "component": pl.String,
    "position": pl.Int64,
    "kind": pl.String,
    "depth": pl.Int64,
    "level": pl.Int64,
    "unit": pl.Int64,
    "activation": pl.Float64,
    "attribution": pl.Float64,
}
"""`level` is the number of a node's cut, and `unit` a unit's index there or a token's id."""


@dataclass(frozen=True)
class Outputs:
    """What a graph explains."""

    readout: Readout
    """It gives one prompt's outputs, as [copy, 1, output] or [copy, 1]."""
    names: Sequence[str]
    weights: np.ndarray
    """[output]: each one's share of the influence, which for a logit is its probability."""
    tokens: Sequence[int | None]


def attribution_graph(linearised: Linearised, outputs: Outputs, most: int | None) -> Graph:
    """Find the edges among the `most` units with the largest attributions, or among all that fire.

    A unit's attribution is its activation times the gradient of an output over all paths. Units are
    ranked by the weighted sum of its size over the outputs.
    """
    config, passages = linearised.prompts.config, linearised.prompts.passages
    tokens = int(passages.lengths[0])
    if most is None and linearised.unit_sets[0].sae is None:
        _require_few(tokens * sum(units.count(config) for units in linearised.unit_sets))
    ranking = partial(_ranked, outputs.weights.astype(np.float32), (most or MOST_UNITS) + 1)
    table = linearised.run(outputs.readout, ranking).numpy()
    units = pl.DataFrame(
        table, ["level", "column", "unit", "activation", "attribution", "strength"]
    )
    units = units.cast({"level": pl.Int64, "column": pl.Int64, "unit": pl.Int64})
    units = units.filter(pl.col("activation") != 0).sort(
        "strength", descending=True, maintain_order=True
    )
    if most is None:
        _require_few(len(units))
    else:
        units = units.filter(pl.col("strength") > 0).head(most)
    units = units.sort("level", "column", "unit")
    levels = [units.filter(level=level) for level in range(1 + len(linearised.unit_sets))]
    edges = linearised.run(outputs.readout, partial(_edges, levels)).float().numpy()
    columns = (edges.shape[1] - len(units) - 2) // (
        1 + sum(bool(u.sae) for u in linearised.unit_sets)
    )
    nodes = _nodes(
        linearised, outputs, levels, np.arange(columns) - (columns - tokens), edges[:, -1]
    )
    targets = np.flatnonzero(nodes["kind"].is_in(["neuron", "latent", "output"]))
    weights = np.zeros((len(targets), len(nodes)), np.float32)
    weights[:, : edges.shape[1] - 2] = edges[:, :-2]
    biases = edges.shape[1] - 2 + nodes["position"].to_numpy()[targets] + columns - tokens
    weights[np.arange(len(targets)), biases] = edges[:, -2]
    return Graph(nodes, targets, weights, outputs.weights, float(units["strength"].sum()))


def _require_few(units: int) -> None:
    if units > MOST_UNITS:
        raise UserError(
            f"More than {MOST_UNITS:,} units fire on this prompt, and the edges of so many are the "
            f"most that a graph may have. Let it be pruned, and take up to --k {MOST_UNITS}."
        )


def _ranked(
    weights: np.ndarray, most: int, cuts: list[Cut], outputs: Tensor, cells: Cells
) -> Tensor:
    """List the strongest units of each cut.

    A row has a unit's level, column and index, its activation, its attribution, and its share of
    all units' strength.
    """
    shares, rows, total = cells.constant(weights), [], outputs.new_zeros(())
    for level, gradient in total_gradients(cuts, outputs):
        values = cuts[level].values.flatten()
        effects = gradient.flatten(1) * values
        strengths = shares @ effects.abs()
        chosen = strengths.where(values != 0, -1).topk(min(most, len(values))).indices
        count, total = len(cuts[level].rows), total + strengths.sum()
        columns = torch.full_like(chosen, level), chosen // count, chosen % count
        figures = values[chosen], shares @ effects[:, chosen], strengths[chosen]
        rows.append(torch.stack([*columns, *figures], 1))
    table = torch.cat(rows)
    return torch.cat([table[:, :-1], table[:, -1:] / total.clamp(min=1e-30)], 1)


class _Sources:
    """The chosen nodes of one cut, as the vectors that they add to its site."""

    def __init__(self, cut: Cut, chosen: pl.DataFrame, cells: Cells) -> None:
        columns, units = (cells.window.put(chosen[key].to_numpy()) for key in ("column", "unit"))
        self.cut, self.columns, self.units = cut, columns, units
        self.vectors = cut.values[0, columns, units, None] * cut.rows[units] * cut.scale[0, columns]
        self.total = (cut.values @ cut.rows * cut.scale + (0 if cut.whole is None else cut.whole))[
            0
        ]
        distinct, starts = np.unique(chosen["column"], return_index=True)
        self.stretches = [*zip(distinct.tolist(), pairwise([*starts, len(chosen)]), strict=True)]
        self.count = len(chosen) + (0 if cut.whole is None else cut.whole.shape[1])

    def edges(self, gradient: Tensor) -> Tensor:
        """Turn gradients [target, column, width] into edges [target, node]. Wholes come first."""
        parts = [gradient[:, n] @ self.vectors[start:stop].T for n, (start, stop) in self.stretches]
        if self.cut.whole is not None:
            parts.insert(0, (gradient * self.cut.whole).sum(-1))
        return torch.cat(parts, 1) if parts else gradient[:, 0, :0]


def _edges(
    levels: Sequence[pl.DataFrame], cuts: list[Cut], outputs: Tensor, cells: Cells
) -> Tensor:
    """Compute a row for each chosen unit, and then for each output.

    A row has the edges from the nodes of each cut, then the edge from the biases, and then the
    target's activation. The biases give what no node does, chosen or not.
    """
    sources = [_Sources(cut, chosen, cells) for cut, chosen in zip(cuts, levels, strict=True)]
    width, size = sum(source.count for source in sources), targets_at_a_time(leaves_of(cuts))

    def into(targets: Tensor, level: int) -> Tensor:
        gradients = [x[:, 0] for x in gradients_of(targets, leaves_of(cuts[:level]))]
        pairs, activations = [*zip(sources, gradients, strict=False)], targets.detach()[:, None]
        edges = torch.cat([source.edges(gradient) for source, gradient in pairs], 1)
        explained = sum(x.flatten(1) @ source.total.reshape(-1, 1) for source, x in pairs)
        later = edges.new_zeros(len(edges), width - edges.shape[1])
        return torch.cat([edges, later, activations - explained, activations], 1)

    rows, every_column = [], torch.arange(cuts[0].leaf.shape[1], device=outputs.device)
    chunks = [(n, start) for n, level in enumerate(levels) for start in range(0, len(level), size)]
    for level, start in Progress(chunks, "edges", unit="pass"):
        source, chunk = sources[level], slice(start, start + size)
        at_its_column = every_column[None, :, None] == source.columns[chunk]
        rows.append(into(source.cut.weighted(source.units[chunk], at_its_column), level))
    return torch.cat([*rows, into(outputs, len(cuts))])


def _nodes(
    linearised: Linearised,
    outputs: Outputs,
    levels: Sequence[pl.DataFrame],
    positions: np.ndarray,
    activations: np.ndarray,
) -> pl.DataFrame:
    """List the nodes of each cut as `_edges` orders them, then the biases, and then the outputs."""

    def at_each_position(component: str, kind: str, **more: object) -> pl.DataFrame:
        return pl.DataFrame({"position": positions, "component": component, "kind": kind} | more)

    frames = [at_each_position("embedding", "embedding", depth=0, level=0)]
    for level, units in enumerate(linearised.unit_sets, 1):
        place, chosen = {"depth": units.site.depth, "level": level}, levels[level]
        if units.sae:
            frames.append(at_each_position(f"error:{units.sae.name}", "error", **place))
        frames.append(
            chosen.with_columns(
                component=names_of(units, chosen["unit"].to_list()),
                position=pl.col("column") + positions[0],
                kind=pl.lit("latent" if units.sae else "neuron"),
                **place,
            )
        )
    frames.append(at_each_position("bias", "bias"))
    named = {"component": outputs.names, "unit": pl.Series(outputs.tokens, dtype=pl.Int64)}
    frames.append(
        pl.DataFrame(named | {"activation": activations[-len(outputs.names) :]}).with_columns(
            position=positions[-1],
            kind=pl.lit("output"),
            depth=linearised.model.checkpoint.n_layers,
            level=len(levels),
        )
    )
    return pl.concat([pl.DataFrame(schema=_NODES), *frames], how="diagonal_relaxed").select(*_NODES)
