"""The language model as experiments use it: a network, with the engine's ways of running it."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ingest.model.engine import running
from ingest.model.engine.batches import Batch
from ingest.model.engine.buffers import Buffers
from ingest.model.engine.edits import EditList
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Readout, activation
from ingest.model.network import Network
from ingest.model.sites import Part, Site
from ingest.model.writing import Writing
from store.errors import UserError

UNEDITED: Sequence[EditList] = ((),)
"""The conditions of a pass with no edit."""


class Model(Network):
    """A loaded language model, with the methods by which experiments run it."""

    def run(
        self, passages: Passages, conditions: Sequence[EditList], readouts: Sequence[Readout]
    ) -> Iterator[tuple[Batch, list[Tensor]]]:
        """Yield each batch with its results, which stay on the device. See `running.run`."""
        return running.run(self, passages, conditions, readouts)

    def collect(
        self,
        passages: Passages,
        conditions: Sequence[EditList],
        readouts: Sequence[Readout],
        buffers: Buffers | None = None,
    ) -> list[Tensor]:
        """Return each readout's results for all batches, on the host. See `running.collect`."""
        return running.collect(self, passages, conditions, readouts, buffers)

    def read(
        self, tokens: Tensor, sites: Sequence[str], positions: tuple[Tensor, Tensor]
    ) -> dict[str, Tensor]:
        """Return the activations [row, width] of the intact model at each site, on the device.

        Args:
            tokens: The ids [line, position]. Lines may be padded on the right.
            sites: The names of the hooks to read.
            positions: The line and the position of each row.
        """
        lines, columns = (index.cpu().numpy() for index in positions)
        passages = Passages.of(tokens.cpu().numpy(), (lines, columns))
        results = self.collect(passages, UNEDITED, [*map(activation, sites)])
        return {site: x[0].to(self.device) for site, x in zip(sites, results, strict=True)}

    def site_widths(self, sites: Sequence[str]) -> dict[str, int]:
        """Measure the length of each site's vectors. A site that has no vectors is refused."""
        known = self.bridge.__dict__.setdefault("_site_widths", {})
        if new := [site for site in sites if site not in known]:
            for site in new:
                self.require_vectors(Site.of(site))
            results = self.collect(Passages.of([[0, 0]]), UNEDITED, [*map(activation, new)])
            known |= {site: x.shape[-1] for site, x in zip(new, results, strict=True)}
        return {site: known[site] for site in sites}

    def first_residuals(self, positions: int) -> tuple[Tensor, Tensor | None]:
        """Split the residual at depth 0 into a table for the tokens and one for the positions.

        Both include whatever scale, norm or projection the model applies to its embeddings. The
        second has `positions` rows, and is None if the model learns no embeddings of positions.
        """
        readouts = [activation(self.checkpoint.site(0))]
        size = self.checkpoint.vocabulary
        ids = np.arange(size)
        alone = Passages(ids, np.ones(size, np.int64), ids, np.zeros(size, np.int64))
        ((by_token,),) = self.collect(alone, UNEDITED, readouts)
        if not hasattr(self.bridge, "pos_embed"):
            return by_token, None
        # Any token will do, but for the BOS token, before which no other is put.
        filler = int(self.bos == 0)
        columns = np.arange(positions)
        repeated = Passages.of([[filler] * positions], (0 * columns, columns))
        ((along,),) = self.collect(repeated, UNEDITED, readouts)
        return by_token, along - along[0]

    def parts_of(self, block: int) -> list[Site]:
        """List the sites of what a block adds to the residual: its attention and any MLP."""
        return [site for part in (Part.ATTENTION, Part.MLP) if self.has(site := Site(block, part))]

    @property
    def writing(self) -> Writing:
        """How the heads and MLPs write to the residual.

        A model is refused if its residual is not the sum of what they write.
        """
        if "_writing" not in self.bridge.__dict__:  # it is checked once for as long as it is loaded
            self.bridge.__dict__["_writing"] = self._checked_writing()
        return self.bridge.__dict__["_writing"]

    def _checked_writing(self) -> Writing:
        """Check on two short texts that the parts' outputs add up to the final residual."""
        writing = Writing(self)
        blocks = range(self.checkpoint.n_layers)
        added = [site for block in blocks for site in self.parts_of(block)]
        heads = [site for block in blocks if self.has(site := Site(block, Part.HEADS))]
        sites = [self.checkpoint.site(0), self.final, *added, *heads]
        results = self.collect(
            Passages.of([[1, 5, 2], [7, 3, 4]]), UNEDITED, [*map(activation, sites)]
        )
        at = {site: x[0].to(self.device) for site, x in zip(sites, results, strict=True)}
        pairs = [(sum((at[site] for site in added), at[sites[0]]), at[self.final])]
        # The difference of two texts leaves out the projection's bias.
        pairs += [
            (
                writing.of_heads(site, at[site]).sum(1).diff(dim=0),
                at[Site(site.block, Part.ATTENTION)].diff(dim=0),
            )
            for site in heads
        ]
        tolerance = 0.1 if self.reduced else 0.01
        if any((summed - whole).norm() > tolerance * whole.norm() for summed, whole in pairs):
            raise UserError(
                f"The residual of {self.checkpoint.name} is not a sum of what its heads and MLPs "
                "write, so they have no direct effects and no edges. Patch or ablate them instead."
            )
        return writing
