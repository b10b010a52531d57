"""The vector index against an exact scan."""

import numpy as np
from common import captured, ingested, natural_rows, report, require, sized, timed

from ingest.activations.capture import stored_activations
from ingest.activations.vector_index import searchable
from residb.api import Store

SITE, QUERIES, K = "blocks.1.hook_resid_pre", sized(30, 3), 10


def compare_search(store: Store) -> None:
    run = captured(store, natural_rows(store, sized(350_000, 2000)), [1])
    table = stored_activations(run, SITE)
    indexed, building = timed(lambda: searchable(store.folder, run, SITE))
    size = table.dataset.count_rows()
    require(size > sized(950_000, 2000), f"the text gives only {size:,} activations.")
    queries = table.take(np.random.default_rng(0).choice(size, QUERIES))
    exact, baseline = timed(lambda: [table.nearest(q, K, ["row"]) for q in queries])
    found, ours = timed(lambda: [indexed.nearest(q, K, ["row"]) for q in queries])
    # Rows of the same text have the same vector, so a neighbour is right if it is near enough.
    pairs = zip(found, exact, strict=True)
    recall = np.mean([(f["cosine"] >= e["cosine"].min() - 1e-6).sum() / K for f, e in pairs])
    require(recall >= 0.95, f"recall@{K} is only {recall:.3f}.")
    note = f"{QUERIES} queries in {size:,} rows, recall@{K} {recall:.3f}, index in {building:.0f} s"
    report("nearest activations", ours, baseline, 10, note)


if __name__ == "__main__":
    with ingested() as store:
        compare_search(store)
