"""What bfloat16 does to F1. A CPU without it gives the same arithmetic, only slowly."""

import polars as pl
from common import ingested, sized

from residb.api import Store

DOCUMENTS, TOP, DEPTHS = 1500, sized(200, 3), sized((1, 2, 3), (1,))


def scores(store: Store, dtype: str) -> pl.DataFrame:
    store.probe(top=TOP, depths=DEPTHS, dtype=dtype)
    return store.sql("FROM probe_scores WHERE eval_set = 'natural' AND positives >= 10")


def main(store: Store) -> None:
    full, reduced = (scores(store, dtype) for dtype in ("float32", "bfloat16"))
    pairs = full.join(reduced, on=["feature", "depth"], suffix="_reduced")
    change = pl.col("f1_reduced") - pl.col("f1")
    effects = pairs.group_by("depth").agg(
        pl.len(),
        mean_f1=pl.mean("f1"),
        mean_change=change.mean(),
        mean_size=change.abs().mean(),
        largest=change.abs().max(),
        reach_float32=(pl.col("f1") >= 0.9).sum(),
        reach_bfloat16=(pl.col("f1_reduced") >= 0.9).sum(),
    )
    print(effects.sort("depth").write_csv(float_precision=4))


if __name__ == "__main__":
    with ingested(max_documents=DOCUMENTS) as store:
        main(store)
