"""Run the model on rows of a sample, under several conditions."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from torch import Tensor

from analysis.accessibility.sets import positives_in
from ingest.activations.passages import in_batches
from ingest.model.interventions import Edit, sweep
from ingest.model.language_model import Model, PositionIndex
from store.run import Run


def sweep_batches(
    model: Model,
    corpus: Run,
    rows: pl.DataFrame,
    conditions: Sequence[Sequence[Edit]],
    sites: Sequence[str],
) -> Iterator[tuple[Tensor, int, dict[str, Tensor]]]:
    """A batch at a time: its indices in `rows`, a condition's number, and the activations."""
    # Edits of the last position leave a single token per window, so batches can be larger.
    few = all(edit.last_only for condition in conditions for edit in condition)

    def compute(tokens: Tensor, places: PositionIndex) -> list[dict[str, Tensor]]:
        return list(sweep(model, tokens, conditions, sites, places))

    for index, swept in in_batches(corpus, rows, model, compute, 4 if few else 1):
        for number, found in enumerate(swept):
            yield index, number, found


def sweep_rows(
    model: Model,
    corpus: Run,
    rows: pl.DataFrame,
    conditions: Sequence[Sequence[Edit]],
    sites: Sequence[str],
) -> list[dict[str, Tensor]]:
    """For each condition, the activations [row, width] at each site, in the order of `rows`."""
    results: list[dict[str, Tensor]] = [{} for _ in conditions]
    for index, number, found in sweep_batches(model, corpus, rows, conditions, sites):
        for site, values in found.items():
            if site not in results[number]:
                results[number][site] = values.new_empty(len(rows), values.shape[1])
            results[number][site][index] = values
    return results


def natural_rows(sample: Run, split: str) -> pl.DataFrame:
    start, stop = sample.facts["natural"][split]
    return (
        sample.scan("rows").filter(pl.col("row").is_between(start, stop, closed="left")).collect()
    )


def presence(sample: Run, features: list[dict], rows: pl.DataFrame) -> np.ndarray:
    """[feature, row]: whether each feature is present at each of these consecutive rows."""
    present = np.zeros((len(features), len(rows)), dtype=bool)
    present[positives_in(sample, [f["slot"] for f in features], rows["row"][0], len(rows))] = True
    return present


def numbered_rows(sample: Run, numbers: np.ndarray) -> pl.DataFrame:
    """These rows of a sample, in this order."""
    wanted = pl.LazyFrame({"row": numbers})
    return wanted.join(sample.scan("rows"), on="row", maintain_order="left").collect()
