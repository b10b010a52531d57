"""Each unit's strongest positions and moments over a shard, kept on the device until its end."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from analysis.signals.units import Units
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Reading, Readout
from ingest.model.language_model import UNEDITED, Model

WAITING = 2**22
"""Candidates that are gathered before all but the strongest are dropped."""


def _by_passage(units: Units) -> Readout:
    """[passage, 6, unit]: the highest value, its position, and the rows' four moments."""

    def reduce(reading: Reading) -> Tensor:
        batch, f = reading.batch, units.of(reading.at(units.reads)[0])
        counts = np.bincount(batch.row_lines)
        # Each line's rows as a matrix, in which its first row stands in for any that it lacks.
        within = np.arange(counts.max())
        index = (counts.cumsum() - counts)[:, None] + within * (real := within < counts[:, None])
        if not real.all():
            f = f[reading.put(index.ravel())]
        f, weights = f.unflatten(0, index.shape), reading.put(real[:, None].astype(np.float32))
        (peak, at), rows = f.max(1), weights.sum(2)
        mean = (weights @ f)[:, 0] / rows
        squares = (weights @ (f - mean[:, None]).square_())[:, 0]
        active = (weights @ f.sign().relu_())[:, 0]
        positions = reading.put(batch.passages.row_positions[batch.rows][index]).gather(1, at)
        return torch.stack([peak, positions, rows.expand_as(mean), mean, squares, active], 1)[None]

    return Readout([units.reads], reduce, per="passage")


class _Tally:
    def __init__(self, documents: Tensor, k: int, precise: torch.dtype) -> None:
        self.documents, self.k, self.precise = documents, k, precise
        self.waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self.sums: Tensor | float = 0
        self.centre: Tensor | None = None

    def add(self, passages: Tensor, result: Tensor) -> None:
        peak, position, *moments = result.unbind(1)
        rows, mean, squares, active = (moment.to(self.precise) for moment in moments)
        # Sums around an early mean lose no digits to a large one.
        self.centre = mean[0] if self.centre is None else self.centre
        gap = mean - self.centre
        self.sums = self.sums + torch.stack(
            [rows, rows * gap, squares + rows * gap**2, active]
        ).sum(1)
        self.waiting.append((peak, passages[:, None].expand_as(peak), position))
        if sum(part[0].numel() for part in self.waiting[1:]) >= max(
            WAITING, self.k * peak.shape[1]
        ):
            self.waiting = [self.strongest()]

    def strongest(self) -> tuple[Tensor, Tensor, Tensor]:
        """Values, passages and positions [k, unit], one to a document. Ties go to the earlier."""
        columns = [torch.cat(parts) for parts in zip(*self.waiting, strict=True)]

        def sort_by(keys: Tensor) -> None:
            order = keys.argsort(dim=0, stable=True)
            columns[:] = [column.gather(0, order) for column in columns]

        sort_by(columns[1])
        sort_by(-columns[0])
        sort_by(self.documents[columns[1]])
        repeated = self.documents[columns[1]].diff(dim=0) == 0
        columns[0][1:].masked_fill_(repeated, -torch.inf)
        sort_by(-columns[0])
        values, passages, positions = (column[: self.k] for column in columns)
        return values, passages, positions

    def moments(self) -> Tensor:
        """[4, unit]: rows, mean, squared deviations and the count above 0."""
        assert isinstance(self.sums, Tensor)
        rows, gaps, squares, active = self.sums
        deviations = (squares - gaps**2 / rows).clamp(min=0)
        return torch.stack([rows, self.centre + gaps / rows, deviations, active])


def strongest_and_moments(
    model: Model, passages: Passages, documents: np.ndarray, groups: Sequence[Units], k: int
) -> list[list[np.ndarray]]:
    """For each group: values, passages and positions [unit, k], and moments [4, unit].

    `documents` [passage] must not fall as the passages' numbers rise.
    """
    tallies = [_Tally(model.put(documents), k, model.precise) for _ in groups]
    for batch, results in model.run(passages, UNEDITED, [*map(_by_passage, groups)]):
        members = model.put(batch.members)
        for tally, (result,) in zip(tallies, results, strict=True):
            tally.add(members, result)
    return [
        [*(column.T.cpu().numpy() for column in tally.strongest()), tally.moments().cpu().numpy()]
        for tally in tallies
    ]
