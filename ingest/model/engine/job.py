"""What one call of the engine asks for, and the sites and edits that follow from that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ingest.model.engine.edits import Edit, EditList
from ingest.model.engine.passages import Passages
from ingest.model.engine.passes import row_sites
from ingest.model.engine.readouts import Readout
from ingest.model.network import Network
from ingest.model.sites import Site
from ingest.model.stepper import TokenTable


@dataclass
class Job:
    """The parts of one call of the engine that stay the same from batch to batch."""

    network: Network
    passages: Passages
    conditions: Sequence[EditList]
    readouts: Sequence[Readout]
    side_by_side: int = 0
    """The most cells of several conditions that go through the model together."""
    table: TokenTable | None = None
    """The first block's results for each distinct token, if they can be shared."""
    constants: dict = field(default_factory=dict)
    """The arrays that have been sent to the device. It becomes `Cells.constants`."""
    too_many_cells: float = math.inf
    """A batch of this size is halved at once, since one near it has run out of memory."""
    is_trained: bool = False
    """Whether gradients must reach the parameters of the edits."""

    @cached_property
    def other_network(self) -> Network:
        """The model that reads the counterfactuals."""
        other = self.passages.counterfactuals
        return other.reader.load() if other and other.reader else self.network

    @cached_property
    def given_edits(self) -> list[Edit]:
        """The edits that every run of the passages or their counterfactuals has, such as noise."""
        other = self.passages.counterfactuals
        return [*self.passages.edits, *(other.edits if other else ())]

    @cached_property
    def edits(self) -> list[Edit]:
        """The edits of all conditions, after the given ones."""
        return [*self.given_edits, *(edit for edits in self.conditions for edit in edits)]

    @cached_property
    def counterfactual_sites(self) -> list[Site]:
        """The sites at which some edit or readout needs the counterfactual's activations."""
        users: list[Edit | Readout] = [*self.edits, *self.readouts]
        return _distinct([site for user in users for site in user.counterfactual_sites])

    @cached_property
    def intact_sites(self) -> list[Site]:
        """The sites at which some edit or readout needs the activations of the unedited run."""
        users: list[Edit | Readout] = [*self.edits, *self.readouts]
        return _distinct([site for user in users for site in user.intact_sites])

    @cached_property
    def read_sites(self) -> list[Site]:
        """The sites that the readouts read, at the rows or in every cell."""
        in_cells = [site for readout in self.readouts for site in readout.cell_sites]
        return _distinct([*row_sites(self.readouts), *in_cells])

    @property
    def deepest_read(self) -> Site:
        """The residual after the last block that must run for the readouts."""
        return self.network.checkpoint.site(max(site.blocks_needed for site in self.read_sites))

    @cached_property
    def sites(self) -> list[Site]:
        """Every site that is read, edited or stored."""
        edited = [site for edit in self.edits for site in (edit.site, *edit.read_sites)]
        stored = [*self.counterfactual_sites, *self.intact_sites]
        return _distinct([*self.read_sites, *edited, *stored])

    @cached_property
    def is_fast(self) -> bool:
        """Whether the stepper can run the job. Otherwise TransformerLens's own pass does."""
        return all(one.stepper.knows(self.sites) for one in (self.network, self.other_network))

    @cached_property
    def shares_work(self) -> bool:
        """Whether conditions can share the work on the tokens and blocks before their edits.

        They cannot if an edit may mix positions, since such an edit needs whole texts.
        """
        return self.is_fast and all(edit.is_pointwise for edit in self.edits)

    @cached_property
    def held(self) -> int:
        """The values for each token that the readouts hold, and the edits of any one condition."""
        of_edits = max((sum(edit.held for edit in edits) for edits in self.conditions), default=0)
        given = sum(edit.held for edit in self.passages.edits)
        return of_edits + given + sum(readout.held for readout in self.readouts)

    @cached_property
    def has_gradients(self) -> bool:
        return any(readout.needs_gradients for readout in self.readouts)


def _distinct(sites: Sequence[Site]) -> list[Site]:
    """List each site once. A site that names a head stands for the site of all heads."""
    return list(dict.fromkeys(site.all_heads for site in sites))
