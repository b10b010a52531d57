"""A model as a graph of the parts that write to the residual, and the inputs that read it.

A *writer*, node or source is the embedding, a head or an MLP. A *target* is a head's query, key or
value, an MLP's input, or the logits. An edge leads from each writer to each later target.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl

from analysis.signals.signal import Attention, Embedding, Head, Mlp, Signal
from ingest.model.config import ModelConfig
from ingest.model.sites import HEAD_INPUTS, Part, Site
from store.errors import UserError
from store.files import json_digest

INPUTS = ("query", "key", "value")


@dataclass(frozen=True)
class Edge(Signal):
    """One node's output as one later input reads it. The edge's site is that input."""

    kind = "edge"
    sender: int
    """The node's index in `Graph.writers`."""
    receiver: int
    """The input's index in `Graph.targets`."""

    @cached_property
    def meaning(self) -> str:
        return json_digest(self.name)


@dataclass(frozen=True)
class Reader:
    """The targets that lie at one site, such as the queries of all of a block's heads."""

    site: Site
    targets: slice
    """Their indices in `Graph.targets`."""
    sources: int
    """The number of writers that come before them. Each target reads all of those."""


@dataclass(frozen=True)
class Graph:
    """The writers and targets of a model of a given shape, and the edges between them."""

    blocks: int
    heads: int
    parallel_mlp: bool
    """Whether a block's MLP runs beside its heads, and so does not read them."""
    mixers: tuple[int, ...] = ()
    """The blocks of a hybrid model that have one mixer in place of heads. They have no edges."""

    @classmethod
    def of(cls, config: ModelConfig, with_edges: bool = True) -> "Graph":
        """Load a model and build its graph. Edges need a model that is on the fast path."""
        checkpoint = config.checkpoint
        model = config.load()
        if not with_edges:
            heads = checkpoint.require_heads()
            blocks = range(checkpoint.n_layers)
            mixers = tuple(block for block in blocks if not model.has(Site(block, Part.HEADS)))
            return _graph(checkpoint.n_layers, heads, False, mixers)
        _ = model.writing  # refuses a residual that is no sum
        if not model.stepper.usable:
            raise UserError(
                f"{checkpoint.name} is off the fast path, so residb cannot give each of its heads "
                "its own inputs, which edges need. Use whole heads and MLPs, as with --level nodes."
            )
        return _graph(checkpoint.n_layers, checkpoint.heads, model.stepper.wiring.parallel_mlp)

    @cached_property
    def targets(self) -> list[str]:
        """The names of the inputs that edges lead into, in the order of `readers`."""
        names = []
        for block in range(self.blocks):
            names += [f"head:{block}.{head}.{end}" for end in "qkv" for head in range(self.heads)]
            names.append(f"mlp:{block}")
        return [*names, "logits"]

    def reader_of(self, target: int) -> Reader:
        """Find the reader that holds a target, given that target's index."""
        return next(reader for reader in self.readers if target < reader.targets.stop)

    def edge(self, sender: int, receiver: int) -> Edge:
        """Build the edge from a writer to a target, given their indices."""
        name = f"{self.writers[sender]}->{self.targets[receiver]}"
        return Edge(name, self.reader_of(receiver).site, sender, receiver)

    def mask_of(self, edges: Iterable[Edge]) -> np.ndarray:
        """Return a mask [target, source] that is true at these edges."""
        mask = np.zeros_like(self.exists)
        for edge in edges:
            mask[edge.receiver, edge.sender] = True
        return mask

    @cached_property
    def nodes(self) -> list[Signal]:
        """The writers in the order of the pass: the embedding, then each block's heads and MLP."""
        nodes: list[Signal] = [Embedding("embedding", Site(0, Part.INPUT))]
        for block in range(self.blocks):
            if block in self.mixers:
                nodes.append(Attention(f"attention:{block}", Site(block, Part.ATTENTION)))
            else:
                nodes += [Head.at(block, head) for head in range(self.heads)]
            nodes.append(Mlp(f"mlp:{block}", Site(block, Part.MLP)))
        return nodes

    @cached_property
    def writers(self) -> list[str]:
        """The names of the nodes."""
        return [node.name for node in self.nodes]

    def writers_at(self, site: Site) -> slice:
        """Find the indices of the nodes at a site: a block's heads, its MLP, or the embedding."""
        return self._writers_by_site.get(site, slice(0, 1))

    def writers_before(self, depth: int) -> int:
        """Count the nodes whose outputs make up the residual at a depth."""
        return 1 + depth * (self.heads + 1)

    @property
    def writing_sites(self) -> list[Site]:
        """The sites of the nodes, each once. The heads of a block share one."""
        return [*self._writers_by_site]

    @cached_property
    def _writers_by_site(self) -> dict[Site, slice]:
        sites = [node.site.all_heads for node in self.nodes]
        firsts = {site: sites.index(site) for site in dict.fromkeys(sites)}
        return {site: slice(first, first + sites.count(site)) for site, first in firsts.items()}

    @cached_property
    def readers(self) -> list[Reader]:
        """The readers in the order of the pass. The last holds the logits."""
        readers: list[Reader] = []

        def add(site: Site, targets: int, sources: int) -> None:
            first = readers[-1].targets.stop if readers else 0
            readers.append(Reader(site, slice(first, first + targets), sources))

        for block in range(self.blocks):
            earlier_writers = self.writers_before(block)
            for part in HEAD_INPUTS:
                add(Site(block, part), self.heads, earlier_writers)
            own_heads = 0 if self.parallel_mlp else self.heads
            add(Site(block, Part.MLP_INPUT), 1, earlier_writers + own_heads)
        add(Site(self.blocks - 1, Part.OUTPUT), 1, len(self.writers))
        return readers

    @cached_property
    def exists(self) -> np.ndarray:
        """[target, source]: whether there is such an edge. Edges are numbered in this order."""
        counts = [r.sources for r in self.readers for _ in range(r.targets.start, r.targets.stop)]
        return np.arange(len(self.writers)) < np.array(counts)[:, None]

    def parts(self, level: str) -> pl.DataFrame:
        """List all nodes or all edges, with the columns source, target and input."""
        if level == "nodes":
            nothing = pl.lit(None, pl.String)
            return pl.DataFrame({"source": self.writers}).with_columns(
                target=nothing, input=nothing
            )
        targets = []
        for block in range(self.blocks):
            targets += [
                (f"head:{block}.{head}", name) for name in INPUTS for head in range(self.heads)
            ]
            targets.append((f"mlp:{block}", "residual"))
        named = pl.DataFrame([*targets, ("logits", "residual")], ["target", "input"], orient="row")
        target, source = np.nonzero(self.exists)
        return named[target].select(
            pl.Series("source", self.writers).gather(source), "target", "input"
        )


_graph = cache(Graph)
"""Builds each graph once, so that its names and edges are not worked out for every condition."""
