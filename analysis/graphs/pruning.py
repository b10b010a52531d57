"""An attribution graph on the host: each node's influence, and circuit-tracer's pruning."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

NODE_SHARE, EDGE_SHARE = 0.8, 0.98
"""The shares of all influence that the nodes of a pruned graph hold, and then its edges."""


@dataclass(frozen=True)
class Graph:
    """Nodes, and the edges into those that are units or outputs."""

    nodes: pl.DataFrame
    """A row for each, with at least component, position and kind. The outputs come last."""
    targets: np.ndarray
    """[target]: the numbers of the nodes that have edges into them."""
    weights: np.ndarray
    """[target, node]: the edges. A 0 is no edge."""
    output_weights: np.ndarray
    covered: float = 1
    """The share of all the model's units' attribution that these nodes hold."""
    whole: "Graph | None" = None
    """The graph that this one was pruned from, which has the same `nodes`."""

    @cached_property
    def shares(self) -> np.ndarray:
        """[target, node]: the sizes of the edges, scaled so that those into a target sum to 1."""
        sizes = np.abs(self.weights)
        return np.divide(sizes, sizes.sum(1, keepdims=True).clip(1e-30), out=sizes)

    @cached_property
    def influence(self) -> np.ndarray:
        """[node]: p(Â + Â² + …), where Â is `shares` and p has the outputs' weights."""
        total, flow = np.zeros(len(self.nodes)), self._of_outputs
        while (flow := flow[self.targets] @ self.shares).any():  # no path is endless
            total += flow
        return total

    @property
    def from_tokens(self) -> float | None:
        """The share of the influence that starts at tokens, and not at dictionaries' errors."""
        influence, kinds = (self.whole or self).influence, self.nodes["kind"].to_numpy()
        tokens, errors = (influence[kinds == kind].sum() for kind in ("embedding", "error"))
        return float(tokens / (tokens + errors)) if tokens + errors else None

    def pruned(self, node_share: float = NODE_SHARE, edge_share: float = EDGE_SHARE) -> "Graph":
        """Keep the strongest nodes, then the strongest edges among them, and then what is linked.

        Embeddings and outputs always stay. Any other node needs an edge out of it, and a unit also
        one into it.
        """
        is_fixed = self.nodes["kind"].is_in(["embedding", "output"]).to_numpy()
        is_kept = _holding(self.influence, node_share) | is_fixed
        among = replace(self, weights=self.weights * (is_kept[self.targets, None] & is_kept))
        strengths = (among.influence + self._of_outputs)[self.targets, None].astype(np.float32)
        edges = _holding(among.shares * strengths, edge_share)
        while True:
            is_linked = np.asarray(edges.any(0))
            is_linked[self.targets] &= edges.any(1)
            is_linked |= is_fixed
            linked = edges & is_linked[self.targets, None] & is_linked
            if (linked == edges).all():
                return replace(self, weights=self.weights * edges, whole=self)
            edges = linked

    def edge_rows(self) -> pl.DataFrame:
        """List the edges, the largest first: source, target, their positions, and weight."""
        rows, sources = np.nonzero(self.weights)
        weights = self.weights[rows, sources]
        order = np.argsort(-np.abs(weights), kind="stable")
        ends = {"source": sources[order], "target": self.targets[rows[order]]}
        columns = {
            end + suffix: self.nodes[column].gather(numbers)
            for end, numbers in ends.items()
            for suffix, column in (("", "component"), ("_position", "position"))
        }
        return pl.DataFrame(columns | {"weight": weights[order].astype(np.float64)})

    def node_rows(self) -> pl.DataFrame:
        """List the nodes that have an edge: the outputs, and then the others by their influence.

        `node` is a node's number. Its `influence` is that before any pruning, and `cumulative` is
        the share of all influence that it and the stronger nodes hold.
        """
        influence = (self.whole or self).influence
        order = np.argsort(-influence, kind="stable")
        cumulative = np.empty_like(influence)
        cumulative[order] = influence[order].cumsum() / max(influence.sum(), 1e-30)
        is_output = (self.nodes["kind"] == "output").to_numpy()
        has_edge = np.asarray(self.weights.any(0))
        has_edge[self.targets] |= self.weights.any(1)
        rows = self.nodes.with_row_index("node").with_columns(
            influence=influence + self._of_outputs, cumulative=cumulative * ~is_output
        )
        return rows.filter(has_edge | is_output).sort("cumulative", maintain_order=True)

    @property
    def _of_outputs(self) -> np.ndarray:
        weights = self.output_weights.astype(np.float32)
        return np.pad(weights, (len(self.nodes) - len(weights), 0))


def _holding(values: np.ndarray, share: float) -> np.ndarray:
    """Mark the fewest of the largest values that hold a share of their sum, and any equal ones."""
    ordered = np.sort(values[values > 0])[::-1]
    if not len(ordered):
        return values > 0
    sums = ordered.cumsum(dtype=np.float64)
    return values >= ordered[min(int(np.searchsorted(sums, share * sums[-1])), len(ordered) - 1)]
