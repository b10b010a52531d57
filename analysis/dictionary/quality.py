"""How well dictionaries predict their site on test text, and what that does to the loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
import torch
from torch import Tensor

from analysis.dictionary.stored import Sites
from analysis.dictionary.stream import activations, first_sequences, outlier_norms
from analysis.methods.sae import Sae
from ingest.activations.passages import passages_of
from ingest.activations.sequences import every_position
from ingest.model.config import ModelConfig
from ingest.model.device import room_for
from ingest.model.engine.batches import past_first
from ingest.model.engine.edits import Edit
from ingest.model.engine.readouts import loss
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from store.run import Run

TEST_POSITIONS, LOSS_POSITIONS = 50_000, 8_000
LATENT_VALUES = 2**24


@dataclass(frozen=True)
class _Placed:
    sae: Sae
    sites: Sites
    most_norm: float
    """A position is an outlier if the site that the dictionary writes is longer than this."""

    def is_usual(self, written: Tensor) -> Tensor:
        return written.norm(dim=-1, keepdim=True) <= self.most_norm

    def rows_at_a_time(self, device: torch.device) -> int:
        """The latents of a whole batch may take far more memory than the model's pass does."""
        return max(1, room_for(device, LATENT_VALUES) // self.sae.shape.d_sae)

    def edit(self, is_zeroed: bool) -> Edit:
        """Make the edit that puts its output, or zeros, in place of all but the outliers."""
        reads, writes = self.sites
        earlier = () if reads == writes or is_zeroed else (reads,)

        def change(y: Tensor, cells: Cells) -> Tensor:
            if is_zeroed:
                return y * ~self.is_usual(y)
            x = cells.present(reads) if earlier else y
            rows = x.flatten(0, 1).split(self.rows_at_a_time(x.device))
            return torch.cat([*map(self.sae, rows)]).view_as(y).where(self.is_usual(y), y)

        return Edit(writes, change, past_first, is_pointwise=True, read_sites=earlier)


def measure(
    corpus: Run, model_config: ModelConfig, saes: list[Sae], places: list[Sites]
) -> pl.DataFrame:
    """Columns of the table `dictionaries`, with a row for each dictionary and its place."""
    model, norms = model_config.load(), [sae.shape.most_norm or 0 for sae in saes]
    if not all(norms):
        norms = outlier_norms(model, corpus, [sites.writes for sites in places], "test")
    placed = [*map(_Placed, [sae.to(model.device) for sae in saes], places, norms)]
    tallies = [_Tally(one, model) for one in placed]
    sequences = first_sequences(corpus, "test", TEST_POSITIONS, 0)
    for batch in activations(model, corpus, sequences, (s for sites in places for s in sites)):
        for tally, (reads, writes) in zip(tallies, places, strict=True):
            tally.add(batch[reads], batch[writes])
    return pl.DataFrame([tally.row() for tally in tallies]).with_columns(
        **_losses(corpus, model, placed)
    )


class _Tally:
    """Sums, on the device, what one dictionary's figures are made of."""

    def __init__(self, placed: _Placed, model: Model) -> None:
        zeros = partial(torch.zeros, dtype=model.precise, device=model.device)
        self.placed, self.read = placed, 0
        self.total, self.fired = zeros(placed.sae.shape.d_in), zeros(placed.sae.shape.d_sae)
        self.counted, self.squares, self.errors = zeros(3)

    def add(self, inputs: Tensor, outputs: Tensor) -> None:
        sae, size = self.placed.sae, self.placed.rows_at_a_time(inputs.device)
        self.read += len(inputs)
        for x, y in zip(inputs.split(size), outputs.split(size), strict=True):
            is_usual, latents = self.placed.is_usual(y), sae.encode(x)
            wide = y.to(self.total.dtype) * is_usual
            self.counted += is_usual.sum()
            self.total += wide.sum(0)
            self.squares += wide.square().sum()
            self.errors += ((y - sae.output(x, latents)) * is_usual).square().sum()
            self.fired += ((latents > 0) & is_usual).sum(0)

    def row(self) -> dict[str, Any]:
        rows = int(self.counted)
        variance = self.squares - self.total.square().sum() / rows
        return {
            "positions": rows,
            "outliers": 1 - rows / self.read,
            "l0": self.fired.sum().item() / rows,
            "dead": int((self.fired == 0).sum()),
            "variance_explained": (1 - self.errors / variance).item(),
        }


def _losses(corpus: Run, model: Model, placed: list[_Placed]) -> dict[str, Any]:
    """Next-token loss as it is, with each one's site zeroed, and with its output there."""
    if not model.has_probabilities:
        return dict.fromkeys(("loss", "intact_loss", "zero_loss"))
    sequences = first_sequences(corpus, "test", LOSS_POSITIONS, 0)
    rows = every_position(corpus, sequences).filter(pl.col("next").is_not_null())
    zeroings = {one.sites: one.edit(is_zeroed=True) for one in placed}
    edits = [*zeroings.values(), *(one.edit(is_zeroed=False) for one in placed)]
    conditions = [[], *([edit] for edit in edits)]
    readout = loss(model, rows["next"].to_numpy())
    (losses,) = model.collect(passages_of(corpus, rows), conditions, [readout])
    intact, *edited = losses.double().mean(1).tolist()
    zeroed = dict(zip(zeroings, edited, strict=False))
    return {
        "loss": pl.Series(edited[len(zeroed) :]),
        "intact_loss": intact,
        "zero_loss": pl.Series([zeroed[one.sites] for one in placed]),
    }
