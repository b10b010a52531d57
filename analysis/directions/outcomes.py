"""The surest hits and errors of many probes, from one pass over their test rows."""

import numpy as np
import polars as pl
import torch
from scipy.special import expit

from analysis.directions.evaluate import Block
from analysis.directions.stored import read_directions
from analysis.methods.mining import HardestNegatives
from analysis.samples.sources import Captured
from store.folder import Folder
from store.run import Run

BLOCK = 1024
OUTCOMES = pl.Enum(["true positive", "false positive", "miss"])


def surest_outcomes(
    store: Folder, run: Run, features: list[str], k: int, before: int = 0
) -> pl.DataFrame:
    """Up to k of each outcome for each feature, with their row, sequence, position and logit.

    `probabilities` are the probe's, for so many positions `before` the row and then its own.
    """
    sample, capture = (store.get(run.inputs[role]) for role in ("sample", "capture"))
    source = Captured(capture, run.spec["site"])
    slots = dict(sample.read("features")["feature", "slot"].rows())
    parts = []
    for some in (features[start : start + BLOCK] for start in range(0, len(features), BLOCK)):
        listed, w = read_directions(run, some)
        block = Block(sample, source, [slots[f] for f in some], torch.device("cpu"))
        b = listed["bias"].to_numpy()
        places = sample.scan("rows").select("row", "sequence", "position")
        found = _surest(block, w, b, k).lazy().join(places, "row", maintain_order="left").collect()
        probe, back = found["probe"].to_numpy(), np.arange(before, -1, -1)
        inside = found["position"].to_numpy()[:, None] > back  # the sample lacks position 0
        rows = found["row"].to_numpy()[:, None] - back * inside
        logits = [
            np.einsum("rw,rw->r", source.take(column), w[probe]) + b[probe]
            for column in rows.T
            if len(column)
        ]
        chances = expit(np.reshape(logits, rows.T.shape).T) * inside
        parts.append(
            found.with_columns(
                feature=listed["feature"][probe],
                probabilities=pl.Series(chances.tolist(), dtype=pl.List(pl.Float64)),
            )
        )
    return pl.concat(parts)


def _surest(block: Block, w: np.ndarray, b: np.ndarray, k: int) -> pl.DataFrame:
    hardest, parts = HardestNegatives(len(w), k, block.device), []

    def frame(
        probe: np.ndarray, row: np.ndarray, logit: torch.Tensor, present: bool
    ) -> pl.DataFrame:
        columns = {
            "probe": probe.astype(np.int64),
            "row": row.astype(np.int64),
            "logit": logit.numpy(),
        }
        return pl.DataFrame(columns).with_columns(present=present)

    for first, logits, (probe, row) in block.logits(w, b, *block.sample.facts["natural"]["test"]):
        positive = torch.tensor(probe).long(), torch.tensor(row).long()
        parts.append(frame(probe, first + row, logits[positive], True))
        hardest.update(logits, first, positive)
    probe = np.arange(len(w)).repeat(hardest.rows.shape[1])
    negatives = frame(probe, hardest.rows.flatten().numpy(), hardest.logits.flatten(), False)
    fired, (hit, false_alarm, miss) = pl.col("logit") > 0, map(pl.lit, OUTCOMES.categories)
    outcome = (
        pl.when(fired & pl.col("present"))
        .then(hit)
        .when(fired)
        .then(false_alarm)
        .when("present")
        .then(miss)
    )
    rows = pl.concat([*parts, negatives]).with_columns(outcome=outcome.cast(OUTCOMES)).drop_nulls()
    ordered = rows.sort("probe", "outcome", -pl.col("logit").abs(), "row")
    return ordered.group_by("probe", "outcome", maintain_order=True).head(k)
