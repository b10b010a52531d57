"""`trace`, `top` and ablation, against TransformerLens's own ways and the bare pass."""

import numpy as np
import torch
from common import ingested, padded, plain_model, report, require, sized, timed
from torch.nn.functional import cross_entropy

from ingest.model.checkpoint import locate
from ingest.model.hub import DEFAULT_MODEL
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions
from residb.api import Store

NEURONS = [(block, 100 * unit) for block in range(1, 5) for unit in range(5)]
SITE = "blocks.2.mlp.hook_post"
LENGTH, TOP_TOKENS = sized((600, 40_000), (30, 600))


def batches_of(store: Store, kind: str) -> list[torch.Tensor]:
    """The sequences of the latest run of a kind, which all have one length."""
    run = store.folder.current(kind)[-1].id
    read = store.sql(
        "SELECT tokens FROM stored.read_sequences JOIN sequences USING (sequence)", run=run
    )
    return padded([own.to_numpy() for own in read["tokens"]])


def losses(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return cross_entropy(
        logits.flatten(0, 1), tokens.roll(-1, 1).flatten(), reduction="none"
    ).view_as(tokens)[:, :-1]


def compare_trace(store: Store, model: Model) -> None:
    names = ["loss", *(f"neuron:{block}.{unit}" for block, unit in NEURONS)]
    printed, ours = timed(lambda: store.trace(*names, tokens=20 * LENGTH))

    def means(tokens: torch.Tensor) -> list[float]:
        sites = [f"blocks.{block}.mlp.hook_post" for block, _ in NEURONS]
        logits, cache = model.bridge.run_with_cache(tokens, names_filter=sites)
        found = [cache[site][..., unit] for site, (_, unit) in zip(sites, NEURONS, strict=True)]
        return [len(tokens) * own.mean().item() for own in (losses(logits, tokens), *found)]

    batches = batches_of(store, "trace")
    sums, baseline = timed(lambda: np.sum([means(batch) for batch in batches], axis=0))
    gap = np.abs(sums / sum(map(len, batches)) - printed["mean"].to_numpy()).max()
    require(gap < 2e-3, note := f"the means differ by {gap:.1g}")
    report("trace", ours, baseline, 1.5, note)


def compare_top(store: Store) -> None:
    """The bare pass is plain Hugging Face, stopped at the same neurons."""
    store.trace("unit:0@0", tokens=TOP_TOKENS)
    batches, plain, peaks = batches_of(store, "trace"), plain_model(DEFAULT_MODEL, 3), []
    for name in ("attention", "mlp.dense_4h_to_h"):  # which the neurons of block 2 do not need
        plain.layers[2].set_submodule(name, Nothing(pair=name == "attention"))
    _, ours = timed(lambda: store.top(site=SITE, tokens=TOP_TOKENS))
    _, baseline = timed(lambda: [plain(batch, use_cache=False) and None for batch in batches])
    plain.layers[2].mlp.act.register_forward_hook(
        lambda *own: peaks.append(own[2][:, 1:].amax((0, 1)))
    )
    for batch in batches:
        plain(batch, use_cache=False)
    found = store.sql("SELECT value FROM top_activations WHERE rank = 1 ORDER BY unit")["value"]
    gap = (torch.stack(peaks).amax(0) - found.to_torch()).abs().max().item()
    require(gap < 0.01, note := f"the maxima differ by {gap:.1g}")
    report("top", ours, baseline, round(1 / 1.3, 2), note)


class Nothing(torch.nn.Module):
    def __init__(self, pair: bool) -> None:
        super().__init__()
        self.pair = pair

    def forward(self, *_: object, **__: object) -> object:
        return (torch.zeros(1), None) if self.pair else torch.zeros(1)


def compare_ablation(store: Store, model: Model) -> None:
    printed, ours = timed(
        lambda: store.usage.ablation("neuron:2.100", to=1, tokens=sized(5000, 200))
    )
    # The store keeps the first random direction, and rolling it gives the baseline as many.
    first = store.sql("FROM stored.ablated_signals")["random_direction"][0].to_torch()
    draws, of_first = store.sql("""SELECT max(draw) + 1, avg(random_change) FILTER (draw = 0)
        FROM ablation_draws WHERE edited""").row(0)

    def loss(tokens: torch.Tensor, along: torch.Tensor | None) -> float:
        def edit(x: torch.Tensor, hook: object) -> torch.Tensor:
            x[:, 1:] += (1 - x[:, 1:, 100, None]) * along
            return x

        logits = model.bridge.run_with_hooks(
            tokens, fwd_hooks=[] if along is None else [(SITE, edit)]
        )
        return losses(logits, tokens)[:, 1:].sum().item()

    batches = batches_of(store, "ablation")
    edits = [None, torch.eye(len(first))[100], *(first.roll(n) for n in range(draws))]
    sums, baseline = timed(
        lambda: np.array([sum(loss(b, edit) for b in batches) for edit in edits])
    )
    expected = (sums[1:3] - sums[0]) / printed["positions"][0]
    gap = np.abs(expected - [printed["change"][0], of_first]).max()
    require(gap < 5e-4, note := f"the mean changes differ by {gap:.1g}")
    report("ablation", ours, baseline, 1.3, note)


if __name__ == "__main__":
    with ingested(length=LENGTH, min_length=LENGTH, max_documents=2000) as store, torch.no_grad():
        store.trace("loss", tokens=1)  # loads the model
        model = Model(locate(DEFAULT_MODEL), ModelOptions())
        compare_trace(store, model)
        compare_top(store)
        compare_ablation(store, model)
