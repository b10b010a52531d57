"""Run two models on the same texts, and sum how their predictions and residuals differ."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.interventions.measuring import write_effects
from analysis.samples.holding_out import FOLDS
from ingest.model.config import ModelConfig
from ingest.model.engine.batches import bos_offsets
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import (
    Reading,
    Readout,
    both_predictions,
    divergence,
    predictions_of,
)
from ingest.model.language_model import UNEDITED, Model
from store.files import write_arrays
from store.work import SCRATCH, Shard

BUCKETS = 20
"""A token's shift is summed in so many sets of whole clusters, which give its interval."""
MOST_RISEN = 100


@dataclass(frozen=True)
class Comparison:
    """This model against another, which is a fine-tune or one of its controls."""

    config: ModelConfig
    """This model, with the other `beside` it."""
    tokens: int
    """The number of ids that have a text in both."""
    depths: list[int]
    """Those at which residuals are compared. Models of different shapes have none."""
    lensed_share: float
    """The share of the positions at which each depth is also read through the unembedding."""
    seed: int
    draw: int | None = None
    """The number of the control, or None for the other model itself."""

    def __call__(self, shard: Shard, rows: pl.DataFrame) -> str:
        """Compare the two on some rows of a task. It returns the name of a scratch file of sums."""
        partner = self.config.partner
        assert partner is not None
        model, other = self.config.load(), partner.load()
        passages = Passages.at_every_position(rows["prompt"].to_list())
        lines, positions = passages.row_passages, passages.row_positions
        in_bucket = np.eye(BUCKETS, dtype=np.float32)[rows["bucket"].to_numpy()[lines]]
        readouts = self._of_predictions(model, other, in_bucket)
        sums = {"in_buckets": in_bucket.sum(0, dtype=float)}
        if self.depths:
            is_later = positions + bos_offsets(passages, model.bos)[lines] > 0
            in_fold = np.eye(FOLDS, dtype=np.float32)[rows["fold"].to_numpy()[lines]]
            in_fold *= is_later[:, None]
            draws = [
                np.random.default_rng([self.seed, sequence]).random(length)
                for sequence, length in zip(rows["sequence"], passages.lengths, strict=True)
            ]
            is_lensed = is_later & (np.concatenate(draws) < self.lensed_share)
            readouts |= self._of_residuals(model, other, in_fold, is_lensed)
            sums |= {"in_folds": in_fold.sum(0, dtype=float), "lensed": is_lensed.sum()}
        both = passages.read_by_both(self.config, partner)
        results = model.collect(both, UNEDITED, [*readouts.values()])
        sums |= {name: result[0].numpy() for name, result in zip(readouts, results, strict=True)}
        listed = rows["sequence", "document"][lines].with_columns(
            position=positions, value=sums.pop("kl")
        )
        self._write(shard, listed)
        write_arrays(shard.folder / SCRATCH / (name := f"{shard.name}.npz"), **sums)
        return name

    def _write(self, shard: Shard, listed: pl.DataFrame) -> None:
        means = listed.group_by("document", maintain_order=True).agg(
            pl.col("value").cast(pl.Float64).mean(), size=pl.len()
        )
        labels = {"condition": "diff", "metric": "kl", "draw": self.draw or 0}
        labels["control"] = "none" if self.draw is None else "random"
        write_effects(
            shard, means.with_columns(change="value", **{k: pl.lit(v) for k, v in labels.items()})
        )
        if self.draw is None:
            shard.table("signal_values", listed.with_columns(signal=pl.lit("kl")))

    def _of_predictions(self, model: Model, other: Model, in_bucket: np.ndarray) -> dict:
        """Build the readouts of the KL at each row, and of the sums of each token's shift."""

        def measured(reading: Reading) -> dict[str, Tensor]:
            if "measured" not in reading.notes:
                reading.notes["measured"] = measure(reading)
            return reading.notes["measured"]

        def measure(reading: Reading) -> dict[str, Tensor]:
            weights, divergences, done = reading.for_each_row(in_bucket), [], 0
            shifts = weights.new_zeros(BUCKETS, self.tokens)
            risen = weights.new_zeros(self.tokens, dtype=torch.int64)
            for ours, theirs in both_predictions(reading, other):
                divergences.append(divergence(ours, theirs))
                shift = theirs[:, : self.tokens].sub_(ours[:, : self.tokens])
                shifts.addmm_(weights[done : (done := done + len(shift))].T, shift)
                sizes, ids = shift.topk(min(MOST_RISEN, self.tokens), sorted=False)
                risen.scatter_add_(0, ids.flatten(), (sizes > 0).flatten().long())
            return {"kl": torch.cat(divergences), "shifts": shifts, "risen": risen}

        def readout(name: str) -> Readout:
            return Readout(
                [model.final],
                lambda reading: measured(reading)[name][None],
                "row" if name == "kl" else "batch",
                counterfactual_sites=[other.final],
            )

        return {name: readout(name) for name in ("kl", "shifts", "risen")}

    def _of_residuals(
        self, model: Model, other: Model, in_fold: np.ndarray, is_lensed: np.ndarray
    ) -> dict:
        """Build the readouts of the residuals' differences by fold, their sizes, and the lens."""
        sites = [*map(model.checkpoint.site, self.depths)]

        def differences(reading: Reading) -> Tensor:
            weights = reading.for_each_row(in_fold).T
            moved = (reading.counterfactual_at(site) - reading.at(site)[0] for site in sites)
            return torch.stack([weights @ difference for difference in moved], 1)[None]

        def distances(reading: Reading) -> Tensor:
            counts = reading.for_each_row(in_fold).sum(1)
            pairs = ((reading.at(site)[0], reading.counterfactual_at(site)) for site in sites)
            shares = [(y - x).norm(dim=1) / x.norm(dim=1).clamp(min=1e-30) for x, y in pairs]
            return (torch.stack(shares) @ counts)[None]

        def lens(reading: Reading) -> Tensor:
            chosen = reading.put(np.flatnonzero(is_lensed[reading.batch.rows]))
            x = torch.cat([reading.at(site)[0, chosen] for site in sites])
            y = torch.cat([reading.counterfactual_at(site)[chosen] for site in sites])
            by_row = torch.cat([divergence(*pair) for pair in predictions_of(model, x, other, y)])
            return by_row.view(len(sites), len(chosen)).sum(1)[None]

        first = Readout(sites, differences, "batch", counterfactual_sites=sites)
        return {
            "differences": first,
            "distances": replace(first, reduce=distances),
            "lens": replace(first, reduce=lens),
        }
