"""Store a LEACE eraser, and load it again."""

from typing import Any

import polars as pl

from store.run import Run

FACTORS = ("proj_left", "proj_right", "bias")


def eraser_row(eraser: Any, feature: str, rows: int, gap: float) -> pl.DataFrame:
    """Its row of the table `erasers`."""
    stored = {key: [getattr(eraser, key).flatten().tolist()] for key in FACTORS}
    return pl.DataFrame(stored).with_columns(feature=pl.lit(feature), rows=rows, mean_gap=gap)


def load_eraser(run: Run, feature: str) -> Any:
    """A feature's or label's stored eraser, as concept-erasure's `LeaceEraser`."""
    import torch
    from concept_erasure import LeaceEraser

    row = run.scan("erasers").filter(feature=feature).select(FACTORS).collect().row(0)
    left, right, bias = (torch.tensor(values, dtype=torch.float64) for values in row)
    return LeaceEraser(left.view(len(bias), -1), right.view(-1, len(bias)), bias)
