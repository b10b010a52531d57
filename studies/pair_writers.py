"""Which heads and MLPs write a bigram's pair code, and does it need the previous-token heads?

A code is linear in the residual, so it is the sum of the same contrast of every part's output.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import torch
from page import SMALL, heads, latest, table

from residb.engine import Edit, Part, Passages, Site, activation, set_to
from residb.plugins import ModelOptions, find_corpus_and_model

BIGRAMS, DEPTHS, RANDOMS = 200, (1, 2, 3, 4), 3
PREVIOUS = 0.25
"""A previous-token head gives that token at least this share of its attention."""

store = heads(SMALL, "writers")
store.heads(tokens=20_000)
store.pairs(top=BIGRAMS, depths=DEPTHS, contexts=4, references=24, controls="none")
stored = store.folder.get(latest(store, "pair_pass"))
design, model = (
    store.folder.get(stored.inputs["design"]),
    find_corpus_and_model(store.folder, ModelOptions())[1].load(),
)
references = design.read("pair_references").sort("item")
contexts, firsts, seconds = (
    np.array(references.filter(role=role)["tokens"].to_list())
    for role in ("context", "first", "second")
)
firsts, seconds = firsts[:, 0], seconds[:, 0]
a, b = design.read("chosen_pairs")["a", "b"][:BIGRAMS].to_numpy().T


def trees(context: np.ndarray, one: np.ndarray, two: np.ndarray) -> Passages:
    """For each first token a passage, in which none of its second tokens sees another."""
    texts = np.column_stack([np.tile(context, (len(one), 1)), one, two])
    leaves = np.arange(len(context) + 1, texts.shape[1])
    rows = np.arange(len(one)).repeat(len(leaves)), np.tile(leaves, len(one))
    reach = np.append(np.full(leaves[0], texts.shape[1]), leaves + 1)
    trunks = np.full(len(one), leaves[0])
    return replace(Passages.of(texts, rows), reach=np.tile(reach, len(one)), prompt_lengths=trunks)


def grid(
    sites: Sequence[Site], edits: Sequence[Edit], one: np.ndarray, two: np.ndarray
) -> torch.Tensor:
    """[site, first, second, width], averaged over the contexts."""
    two, readouts = np.broadcast_to(two, (len(one), two.shape[-1])), [*map(activation, sites)]
    summed = sum(
        torch.cat(model.collect(trees(context, one, two), [edits], readouts))
        for context in contexts
    )
    return summed.unflatten(1, two.shape) / len(contexts)


def codes(sites: Sequence[Site], edits: Sequence[Edit] = ()) -> torch.Tensor:
    """[site, bigram, width]"""
    (own_a, of_a), (own_b, of_b) = (np.unique(own, return_inverse=True) for own in (a, b))
    return (
        grid(sites, edits, a, b[:, None])[:, :, 0]
        - grid(sites, edits, own_a, seconds).mean(2)[:, of_a]
        - grid(sites, edits, firsts, own_b).mean(1)[:, of_b]
        + grid(sites, edits, firsts, seconds).mean((1, 2))[:, None]
    )


def along(part: torch.Tensor, code: torch.Tensor) -> torch.Tensor:
    """[bigram]: how much of each code a vector holds."""
    return (part * code).sum(-1) / code.square().sum(-1)


residuals = [Site.of(model.checkpoint.site(depth)) for depth in DEPTHS]
outputs = [Site(block, part) for block in range(max(DEPTHS)) for part in (Part.HEADS, Part.MLP)]
found = dict(zip(residuals + outputs, codes(residuals + outputs), strict=True))
written: dict[tuple[int, str], torch.Tensor] = {}
for site in outputs:
    if site.part == Part.MLP:
        written[site.depth, f"mlp:{site.depth}"] = found[site]
    else:
        for head, own in enumerate(model.writing.of_heads(site, found[site]).unbind(1)):
            written[site.depth, f"head:{site.depth}.{head}"] = own

rows = []
for depth, site in zip(DEPTHS, residuals, strict=True):
    code = found[site]
    earlier = {name: own for (block, name), own in written.items() if block < depth}
    named = pl.DataFrame({"a": a, "b": b}).with_columns(depth=depth)
    listed = named.join(store.sql("FROM directions"), named.columns, maintain_order="left")
    for same in (sum(earlier.values()), torch.tensor(store.vectors(listed))):
        torch.testing.assert_close(same, code, atol=0.01, rtol=0)
    shares = {name: along(own, code).mean().item() for name, own in earlier.items()}
    of_heads = sorted((name for name in shares if "head" in name), key=lambda name: -shares[name])
    rows.append(
        {
            "Depth": depth,
            "All heads": sum(shares[name] for name in of_heads),
            "Strongest heads": ", ".join(
                f"{name[5:]}: {shares[name]:.2f}" for name in of_heads[:3]
            ),
            **{f"MLP {block}": shares.get(f"mlp:{block}") for block in range(max(DEPTHS))},
        }
    )
table("pair-writers", pl.DataFrame(rows))

habits = store.sql("FROM head_statistics WHERE depth < ? ORDER BY depth, head", [max(DEPTHS)])
previous, others = (
    habits.filter(side)["depth", "head"].rows()
    for side in (pl.col("previous") >= PREVIOUS, pl.col("previous") < PREVIOUS)
)
means = grid([Site(block, Part.HEADS) for block in range(max(DEPTHS))], (), firsts, seconds)
means = means.mean((1, 2)).unflatten(1, (model.heads, -1))


def without(chosen: list[tuple[int, int]]) -> torch.Tensor:
    """[depth, bigram, width]: the codes with these heads at their means."""
    return codes(
        residuals,
        [set_to(Site(block, Part.HEADS, head), means[block, head]) for block, head in chosen],
    )


def random_heads(rng: np.random.Generator) -> list[tuple[int, int]]:
    """As many other heads in each block."""
    chosen = []
    for block in range(max(DEPTHS)):
        count = sum(own == block for own, _ in previous)
        pool = [head for own, head in others if own == block]
        chosen += [(block, int(head)) for head in rng.choice(pool, count, replace=False)]
    return chosen


intact, ablated = torch.stack([found[site] for site in residuals]), without(previous)
randoms = torch.stack([without(random_heads(np.random.default_rng(n))) for n in range(RANDOMS)])
kept, kept_at_random = along(ablated, intact), along(randoms, intact).mean(-1)
table(
    "pair-survival",
    pl.DataFrame(
        {
            "Depth": DEPTHS,
            "Previous-token heads before it": [
                ", ".join(f"{block}.{head}" for block, head in previous if block < depth) or "none"
                for depth in DEPTHS
            ],
            "Code kept": kept.mean(1).double().numpy(),
            "Middle 80% of bigrams": [
                "{:.2f} to {:.2f}".format(*np.quantile(own, [0.1, 0.9])) for own in kept.numpy()
            ],
            "Cosine": torch.cosine_similarity(ablated, intact, -1).mean(1).double().numpy(),
            "Kept without other heads": [
                f"{own.min():.2f} to {own.max():.2f}" for own in kept_at_random.T
            ],
        }
    ),
)
