"""Pair codes, against running each [context, a, b] whole through plain Hugging Face."""

import numpy as np
import torch
from common import ingested, plain_model, report, require, sized, timed

from ingest.model.hub import DEFAULT_MODEL

TOP, DEPTH, CHECKED, BATCH = sized(100, 4), 3, sized(8, 2), 96

with ingested(max_documents=1000) as store, torch.no_grad():
    store.count()
    store.trace("unit:0@1", text="A text that loads the model.")
    _, ours = timed(
        lambda: store.pairs(
            top=TOP,
            depths=range(1, DEPTH + 1),
            controls="none",
            **sized({}, {"references": 4, "contexts": 2}),
        )
    )
    listed, pairs = (
        store.sql("FROM pair_references ORDER BY item"),
        store.sql("FROM pair_codes WHERE depth = 1"),
    )
    contexts, firsts, seconds = (
        listed.filter(role=role)["tokens"] for role in ("context", "first", "second")
    )
    firsts, seconds = firsts.explode().to_list(), seconds.explode().to_list()
    needed = {(a, b) for a in {*pairs["a"], *firsts} for b in seconds} | {*pairs["a", "b"].rows()}
    needed |= {(a, b) for a in firsts for b in pairs["b"]}

    plain, seen = plain_model(DEFAULT_MODEL, DEPTH), []
    plain.layers[-1].register_forward_hook(lambda *own: seen.append(own[2][:, -1].clone()))

    def mean(some: list[int], others: list[int]) -> torch.Tensor:
        seen.clear()
        for batch in torch.tensor(
            [[*c, a, b] for c in contexts for a in some for b in others]
        ).split(BATCH):
            plain(batch, use_cache=False)
        return torch.cat(seen).mean(0)

    def partial_code(a: int, b: int) -> torch.Tensor:
        """The code less the mean of the grid, which is the same for every pair."""
        return mean([a], [b]) - mean(firsts, [b]) - mean([a], seconds)

    stored = store.sql(f"FROM directions WHERE depth = {DEPTH} ORDER BY a, b").gather_every(
        TOP // CHECKED
    )[:CHECKED]
    expected, seconds_spent = timed(
        lambda: np.array([partial_code(*pair) for pair in stored["a", "b"].rows()])
    )
    gap = np.ptp(store.vectors(stored) - expected, axis=0).max()
    require(gap < 0.01, f"the codes differ by {gap:.1g}.")
    share = CHECKED * (1 + len(firsts) + len(seconds)) / len(needed)
    note = f"timed on {share:.1%} of {len(needed):,} distinct pairs; the codes differ by {gap:.1g}"
    report("pair codes", ours, seconds_spent / share, 8, note)
