"""A model as a graph: who writes to the residual, and who reads each of those writes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ingest.model.sites import HEAD_INPUTS, Part, Site

INPUTS = ("query", "key", "value")


@dataclass(frozen=True)
class Reader:
    """A site whose `targets` each read the first `sources` of the graph's writers."""

    site: Site
    targets: slice
    sources: int


@dataclass(frozen=True)
class Graph:
    """The writers are the embedding, and then each block's heads and its MLP."""

    blocks: int
    heads: int
    parallel_mlp: bool

    @property
    def writers(self) -> list[str]:
        names = [
            name
            for block in range(self.blocks)
            for name in (*(f"head:{block}.{head}" for head in range(self.heads)), f"mlp:{block}")
        ]
        return ["embedding", *names]

    def writers_at(self, site: Site) -> slice:
        """Those whose output is this site: the first residual, or a block's heads or MLP."""
        first = 1 + site.depth * (self.heads + 1)
        spans = {
            Part.HEADS: (first, first + self.heads),
            Part.MLP: (first + self.heads, first + self.heads + 1),
        }
        return slice(*spans.get(site.part, (0, 1)))  # type: ignore[call-overload]

    @property
    def writing_sites(self) -> list[Site]:
        inside = [
            Site(block, part) for block in range(self.blocks) for part in (Part.HEADS, Part.MLP)
        ]
        return [Site(0, Part.INPUT), *inside]

    @cached_property
    def readers(self) -> list[Reader]:
        listed = []
        for block in range(self.blocks):
            before = 1 + block * (self.heads + 1)
            listed += [(Site(block, part), self.heads, before) for part in HEAD_INPUTS]
            listed.append(
                (Site(block, Part.MLP_INPUT), 1, before + self.heads * (not self.parallel_mlp))
            )
        listed.append((Site(self.blocks - 1, Part.OUTPUT), 1, len(self.writers)))
        ends = np.cumsum([count for _, count, _ in listed]).tolist()
        return [
            Reader(site, slice(end - count, end), sources)
            for (site, count, sources), end in zip(listed, ends, strict=True)
        ]

    @cached_property
    def exists(self) -> np.ndarray:
        """[target, source]: whether there is such an edge. Edges are numbered in this order."""
        counts = [r.sources for r in self.readers for _ in range(r.targets.start, r.targets.stop)]
        return np.arange(len(self.writers)) < np.array(counts)[:, None]

    def parts(self, level: str) -> pl.DataFrame:
        """source, target and input of each node or edge."""
        if level == "nodes":
            nothing = pl.lit(None, pl.String)
            return pl.DataFrame({"source": self.writers[1:]}).with_columns(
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
