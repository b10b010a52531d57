"""The views that read one pass over a prompt: next tokens, signals, the lens, attention, units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.dictionary.stored import find_sae_for
from analysis.look.edited_prompt import EditedPrompt
from analysis.signals.finding import check_widths, find_signals, listed_names
from analysis.signals.signal import Head, Signal, unit_name
from analysis.signals.units import Units
from ingest.model.ranges import expanded
from ingest.model.sites import Part, Site
from store.errors import UserError
from store.run import Run

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.readouts import Reading, Readout

MOST_WEIGHTS = 50_000_000
"""The most attention weights that one frame may have."""


def named_signals(prompt: EditedPrompt, names: Sequence[str]) -> list[Signal]:
    corpus, probes = prompt.task.stored_corpus, prompt.options.probes
    signals = find_signals(prompt.store, corpus, prompt.config, names, probes)
    check_widths(prompt.config, signals)
    return signals


def next_tokens(prompt: EditedPrompt, k: int, is_edited: bool = True) -> pl.DataFrame:
    """List the likeliest next tokens, with their probabilities under the edits and without."""
    import torch

    size, probs = prompt.vocabulary.size, _next_probabilities(prompt, is_edited)
    intact = _next_probabilities(prompt, False) if prompt.edits and is_edited else probs
    ids = torch.from_numpy(probs[:size]).topk(min(k, size, len(probs))).indices.numpy()
    columns = {"rank": np.arange(1, len(ids) + 1), **prompt.texts(ids)}
    rows = pl.DataFrame(columns | {"prob": probs[ids], "intact_prob": intact[ids]})
    if prompt.versus is None or not is_edited:
        return rows
    # The other model's likeliest tokens follow, since this one may not think of them at all.
    theirs = _next_probabilities(prompt.versus, False)
    theirs = np.pad(theirs, (0, max(0, size - len(theirs))))
    more = [n for n in np.argsort(-theirs[:size], kind="stable")[: len(ids)] if n not in ids]
    ids = np.array([*ids, *sorted(more, key=lambda token: -probs[token])])
    ranks = 1 + (probs[:size, None] > probs[ids]).sum(0)
    columns = {"rank": ranks, **prompt.texts(ids), "prob": probs[ids], "intact_prob": intact[ids]}
    return pl.DataFrame(columns | {"versus_prob": theirs[ids]})


def _next_probabilities(prompt: EditedPrompt, is_edited: bool) -> np.ndarray:
    from ingest.model.engine.readouts import Readout

    model = prompt.model
    last = Readout([model.final], lambda r: model.unembedding(r.at(model.final)[:, -1]).softmax(1))
    return prompt.results([last], is_edited)[0]


def token_values(prompt: EditedPrompt, names: Sequence[str]) -> pl.DataFrame:
    """Give each token a column for each signal."""
    from analysis.signals.values import signal_values

    signals, tokens = named_signals(prompt, names), prompt.tokens
    (values,) = prompt.results([signal_values(prompt.model, signals, np.roll(tokens, -1))])
    columns = [
        pl.Series(signal.name, column) for signal, column in zip(signals, values.T, strict=True)
    ]
    for signal, column in zip(signals, columns, strict=True):
        if signal.needs_next_token:
            column.scatter(len(tokens) - 1, None)
    return pl.DataFrame({"position": np.arange(len(tokens)), **prompt.texts(tokens)}).hstack(
        columns
    )


def lens(
    prompt: EditedPrompt, k: int, tuned: str | None, is_last_only: bool = False
) -> pl.DataFrame:
    """Read the likeliest next tokens from the residual at each depth and position."""
    import torch
    from safetensors.torch import load_file

    from ingest.model.engine.readouts import MOST_LOGITS, Readout

    model, checkpoint, size = prompt.model, prompt.config.checkpoint, prompt.vocabulary.size
    run = _tuned_lens(prompt, tuned) if tuned else None
    below = range(checkpoint.n_layers)
    depths = [*(run.spec.get("depths", below) if run else below), checkpoint.n_layers]
    sites, k = [*map(checkpoint.site, depths)], min(k, size, checkpoint.vocabulary)
    positions = np.arange(len(prompt.tokens))[-is_last_only:]

    def translated(site: Site, reading: Reading) -> Tensor:
        x = reading.at(site)[0, positions[0] :]
        if run is None or site == model.final:
            return x
        saved = load_file(run.folder / f"translator-{site.depth}.safetensors")
        return x + x @ model.put(saved["weight"]).T + model.put(saved["bias"])

    def reduce(reading: Reading) -> Tensor:
        rows, parts = torch.cat([translated(site, reading) for site in sites]), []
        for chunk in rows.split(max(1, MOST_LOGITS // checkpoint.vocabulary)):
            logits = model.unembedding(chunk)
            values, ids = logits[:, :size].topk(k)
            total = logits.sub_(values[:, :1]).exp_().sum(1, keepdim=True)
            parts.append(torch.stack([ids.float(), (values - values[:, :1]).exp() / total], -1))
        return torch.cat(parts).flatten(0, 1)[None]

    (found,) = prompt.results([Readout(sites, reduce)])
    keys = _grid(depth=depths, position=positions, rank=range(1, k + 1))
    return pl.DataFrame(keys | prompt.texts(found[:, 0].astype(int)) | {"prob": found[:, 1]})


def _tuned_lens(prompt: EditedPrompt, named: str) -> Run:
    store, checkpoint = prompt.store, prompt.config.checkpoint
    runs = store.current("tuned_lens") if named == "tuned" else [store.get(named)]
    for run in reversed(runs):
        if run.kind == "tuned_lens" and checkpoint.defines.items() <= run.pins.items():
            return run
    raise UserError(
        f"{'The store has' if named == 'tuned' else f'Run {named} is'} no tuned lens of "
        f"{checkpoint.name}. `residb usage lens` trains one."
    )


def named_heads(prompt: EditedPrompt, names: Sequence[str]) -> list[Head]:
    """Find the heads of some names, or all if there are none. A block's attention is its heads."""
    checkpoint, model = prompt.config.checkpoint, prompt.model
    every = range(checkpoint.require_heads())
    if not names:
        blocks = [b for b in range(checkpoint.n_layers) if model.has(Site(b, Part.PATTERN))]
        return [Head.at(block, index) for block in blocks for index in every]
    heads = []
    for signal in named_signals(prompt, names):
        if signal.kind not in ("head", "attention"):
            raise UserError(f"{signal.name} has no attention. Name heads, such as head:0.*.")
        asked = every if signal.site.head is None else [signal.site.head]
        heads += [Head.at(signal.site.depth, index) for index in asked]
    return [*dict.fromkeys(heads)]


def patterns(prompt: EditedPrompt, heads: Sequence[Head], side: int | None = None) -> np.ndarray:
    """Read the weights [head, position, column]. Any BOS token that was added is column 0.

    With `side`, each pattern is shrunk to so many rows and columns. A cell is then the weight that
    a stretch of positions gives, on average, to a stretch of columns.
    """
    if (count := len(heads) * (side or len(prompt.tokens)) ** 2 // 2) > MOST_WEIGHTS:
        raise UserError(
            f"These heads have {count:,} weights on this prompt, and {MOST_WEIGHTS:,} is the "
            "limit. Name fewer, as with --of head:0.0."
        )
    by_block: dict[Site, list[Head]] = {}
    for head in heads:
        by_block.setdefault(head.pattern.all_heads, []).append(head)

    def of_block(site: Site, reading: Reading) -> Tensor:
        indices = reading.put(np.array([head.site.head for head in by_block[site]]))
        weights = reading.at(site).unflatten(2, (reading.network.heads, -1))[:, :, indices]
        if side is None:
            return weights
        rows, columns = (reading.put(_stretches(weights.shape[axis], side)) for axis in (1, 3))
        return ((rows / rows.sum(0)).T @ (weights @ columns).flatten(2)).unflatten(2, (-1, side))

    found = prompt.results([_early(site, of_block) for site in by_block])
    listed = [head for in_block in by_block.values() for head in in_block]
    return np.concatenate(found, 1).swapaxes(0, 1)[[*map(listed.index, heads)]]


def _stretches(count: int, stretches: int) -> np.ndarray:
    """Mark in [item, stretch] which of some about equally long stretches each item lies in."""
    return np.eye(stretches, dtype=np.float32)[np.arange(count) * stretches // count]


def attention(prompt: EditedPrompt, names: Sequence[str]) -> pl.DataFrame:
    """List the weight that each head gives from each position to each key. A BOS token is at −1."""
    weights = patterns(prompt, heads := named_heads(prompt, names))
    offset = weights.shape[2] - len(prompt.tokens)
    positions, columns = np.tril_indices(weights.shape[1], offset, weights.shape[2])
    owners = np.arange(len(heads)).repeat(len(positions))
    return pl.DataFrame(
        {
            "component": pl.Series([head.name for head in heads]).gather(owners),
            "position": np.tile(positions, len(heads)),
            "key": np.tile(columns - offset, len(heads)),
            "weight": weights[:, positions, columns].ravel(),
        }
    )


def named_units(prompt: EditedPrompt, names: Sequence[str], saes: Sequence[str]) -> list[Units]:
    """Find the SAEs and the blocks that are named, or else the neurons of every block."""
    config, checkpoint = prompt.config, prompt.config.checkpoint
    stored = [find_sae_for(prompt.store, name, config) for name in saes]
    units = [*map(Units.latents, stored)]
    listed = listed_names(prompt.store, prompt.task.stored_corpus, names or ["mlp:*"] * (not saes))
    for name in (name for text in listed for name in expanded(text, checkpoint.n_layers, 0)):
        if (site := checkpoint.site(name)).part not in (Part.MLP, Part.NEURONS):
            raise UserError(f"{name} has no neurons. Name blocks, as in mlp:0-2, or an --sae.")
        units.append(Units(Site(site.block, Part.NEURONS)))
    return [*dict.fromkeys(units)]


def strongest_units(prompt: EditedPrompt, units: Sequence[Units], k: int) -> pl.DataFrame:
    """List the units with the highest values at each position. A latent that is off is left out."""
    import torch

    def strongest(unit_set: Units, _: Site, reading: Reading) -> Tensor:
        values = unit_set.of(reading.at(unit_set.reads)[0])
        values, indices = values.topk(min(k, values.shape[1]))
        return torch.stack([values, indices.float()], -1)[None]

    found = prompt.results(
        [_early(unit_set.reads, partial(strongest, unit_set)) for unit_set in units]
    )
    owners = np.arange(len(units)).repeat([part.shape[1] for part in found])
    values, indices = np.concatenate(found, 1).transpose(2, 0, 1)
    order = np.argsort(-values, axis=1, kind="stable")[:, :k]
    chosen = [units[owner] for owner in owners[order].ravel().tolist()]
    numbers = np.take_along_axis(indices, order, 1).astype(int).ravel().tolist()
    names = [
        unit_name(u.site, u.sae.name if u.sae else None, n)
        for u, n in zip(chosen, numbers, strict=True)
    ]
    keys = _grid(position=range(len(order)), rank=range(1, order.shape[1] + 1))
    values = np.take_along_axis(values, order, 1).ravel()
    rows = pl.DataFrame(keys | {"component": names, "value": values})
    return rows.filter((values != 0) | np.array([item.sae is None for item in chosen]))


def activations(prompt: EditedPrompt, name: int | str) -> Tensor:
    """Read [position, width] at a depth, a hook's name, or any name of a part or a signal."""
    import torch

    from ingest.model.engine.readouts import activation

    if not isinstance(name, str) or ":" not in name or name.endswith(".*"):
        site = prompt.config.checkpoint.site(name)
    elif (signal := named_signals(prompt, [name]))[1:]:
        raise UserError(f"{name} names {len(signal)} parts. Name one.")
    elif signal[0].has_direction or signal[0].kind in ("subspace", "monitor", "kl", "logit"):
        return token_values(prompt, [name])[:, -1].to_torch()[:, None].clone()
    else:
        site = signal[0].site
    return torch.tensor(prompt.results([activation(site)])[0])


def _early(site: Site, reduce: Callable[[Site, Reading], Tensor]) -> Readout:
    """Make a readout of one site, which a long prompt's pass need not hold until it ends."""
    from ingest.model.engine.readouts import Readout

    return Readout([site], partial(reduce, site), is_early=True)


def _grid(**axes: Sequence[int] | np.ndarray) -> dict[str, np.ndarray]:
    """Make columns with every combination of some numbers. The last one changes fastest."""
    columns = np.meshgrid(*axes.values(), indexing="ij")
    return {name: column.ravel() for name, column in zip(axes, columns, strict=True)}
