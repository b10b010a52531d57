"""Scoring 1,024 probes at natural frequency, against the bare matrix product."""

import torch
from common import ingested, report, require, sized, timed

from analysis.directions.evaluate import PIECE, Block, score_natural
from analysis.directions.stored import read_directions
from analysis.methods.scoring import ScoreAccumulator
from analysis.samples.sets import probed_features
from analysis.samples.sources import Captured
from ingest.model.device import HOST
from ingest.model.products import linear
from store.run import Run


def compare_scoring(run: Run, sample: Run, source: Captured) -> None:
    features = probed_features(sample).head(1024)
    probes, w = read_directions(run, features["feature"].to_list())
    b, block = probes["bias"].to_numpy(), Block(sample, source, [*features["slot"]], HOST)
    known = zip(block.natural_positives()[0], w, b, strict=True)
    tally = ScoreAccumulator(
        [source.take(rows) @ v + c if len(rows) else rows for rows, v, c in known]
    )
    scores, ours = timed(lambda: score_natural(block, w, b, tally))
    weights, baseline, fired = torch.tensor(w), 0.0, 0
    for split in ("validation", "test"):
        for _, x in source.batches(*sample.facts["natural"][split], PIECE):
            logits, seconds = timed(lambda x=x: linear(weights, x))
            baseline += seconds
            fired += (logits.numpy() > -b[:, None]).sum() * (split == "test")
    counted = (scores["true_positives"] + scores["false_positives"]).sum()
    require(abs(counted - fired) < 1e-4 * fired, f"{counted} rows fire against {fired}.")
    report("scoring", ours, baseline, 0.6, f"{len(w):,} probes fire {counted:,} times on both")


if __name__ == "__main__":
    with ingested(max_documents=2000) as store:
        store.probe(top=sized(1024, 5), depths=1, positives=100, pool_tokens=0, device="cpu")
        run = store.folder.current("probe")[-1]
        sample, capture = (store.folder.get(run.inputs[role]) for role in ("sample", "capture"))
        compare_scoring(run, sample, Captured(capture, run.spec["site"]))
