"""The work of an erasure run, and the stored form of an eraser."""

import numpy as np
import polars as pl
import torch
from concept_erasure import LeaceEraser
from sklearn.metrics import f1_score

from analysis.accessibility.sets import probing_sets
from analysis.accessibility.sources import Captured
from analysis.methods.erasers import IncompleteErasureError, fit_eraser, in_float32
from analysis.methods.probes import fit_probe
from analysis.usage.erasure import divide
from analysis.usage.options import EraserOptions
from store.errors import UserError
from store.run import Run
from store.work import Shard

FACTORS = ("proj_left", "proj_right", "bias")


def erase_feature(
    sample: Run,
    capture: Run,
    site: str,
    options: EraserOptions,
    curve: bool,
    shard: Shard,
    feature: dict,
) -> None:
    sets = probing_sets(sample, [feature["slot"]])[0]
    fitting, retraining = divide(sets["train"], options)
    test, source = sets["test"], Captured(capture, site)
    x, x_retraining, x_test = (source.take(part.rows) for part in (fitting, retraining, test))

    def retrain(seen: np.ndarray, unseen: np.ndarray) -> dict[str, float]:
        probe = fit_probe(seen, retraining.labels)
        return {
            "training_f1": f1_score(retraining.labels, probe(seen) > 0),
            "validation_f1": f1_score(test.labels, probe(unseen) > 0),
        }

    sizes = [size for size in 125 * 2 ** np.arange(20) if curve and size < len(x)]
    results: list[dict] = [{"eraser_rows": 0} | retrain(x_retraining, x_test)]
    for size in [*sizes, len(x)]:
        if len(set(fitting.labels[:size])) < 2:
            continue
        try:
            eraser, gap = fit_eraser(x[:size], fitting.labels[:size])
        except IncompleteErasureError as error:
            raise UserError(
                f"The eraser of {feature['feature']} at {site} failed its check: {error}. "
                "Choose another depth, or leave the feature out."
            ) from error
        erased = (in_float32(eraser)(torch.tensor(rows)).numpy() for rows in (x_retraining, x_test))
        results.append({"eraser_rows": size} | retrain(*erased))

    name = pl.lit(feature["feature"])
    counts = {"retrain_rows": len(x_retraining), "validation_rows": len(x_test)}
    shard.table("erasure_scores", pl.DataFrame(results).with_columns(feature=name, **counts))
    stored = {key: [getattr(eraser, key).flatten().tolist()] for key in FACTORS}
    shard.table(
        "erasers", pl.DataFrame(stored).with_columns(feature=name, rows=len(x), mean_gap=gap)
    )


def load_eraser(run: Run, feature: str) -> LeaceEraser:
    row = run.scan("erasers").filter(feature=feature).select(FACTORS).collect().row(0)
    left, right, bias = (torch.tensor(values, dtype=torch.float64) for values in row)
    return LeaceEraser(left[:, None], right[None], bias)
