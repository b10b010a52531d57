"""Bar attention: some positions' scores for others become −∞ before the softmax."""

import numpy as np
import torch
from torch import Tensor

from analysis.interventions.edits import Knockout
from analysis.tasks.documents import Documents
from ingest.model.engine import batches
from ingest.model.engine.edits import Edit
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Readout, activation
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from ingest.model.sites import Part, Site
from store.errors import UserError

MASKED = -1e30
"""A score below this is one that the model itself masks."""


def knockout_edits(model: Model, documents: Documents, knockout: Knockout) -> list[Edit]:
    """Return the engine's edits for a knockout, one for each block that it touches."""
    heads: dict[int, np.ndarray] = {}
    for site in (signal.site for signal in knockout.signals):
        heads.setdefault(site.depth, np.zeros((model.heads, 1), bool))[site.head] = True
    queries = documents.where(knockout.at)
    keys = documents.where(knockout.keys) if knockout.draw is None else _others(documents, knockout)
    batch = batches.Batch(documents.passages, np.arange(len(documents.passages)), model.bos)
    for block in heads:
        _require_scores(model, block)
    for firsts in {
        _first_keys(model, block, int(batch.steps[batch.real].max()) + 1) for block in heads
    }:
        _require_a_key(batch, queries, keys, firsts, documents)

    def barring(block: int) -> Edit:
        """Make the edit that sets the barred scores of one block's heads to −∞."""

        def change(scores: Tensor, cells: Cells) -> Tensor:
            barred = cells.window.put(cells.window.at_keys(cells.window.batch.mask(keys)))
            mask = cells.constant(heads[block]) & barred[:, None]
            return scores.masked_fill(mask.flatten(1)[:, None], -torch.inf)

        return Edit(Site(block, Part.SCORES), change, queries, is_pointwise=True)

    return [*map(barring, heads)]


def _others(documents: Documents, knockout: Knockout) -> batches.Mask:
    """Draw the positions that a control bars in place of the knockout's keys.

    Each passage gets as many as it has keys, from among those that the edited positions can see.
    The first token is never drawn, since heads rest their attention on it, and since every query
    needs at least one key.
    """
    assert knockout.draw
    passages = documents.passages
    keys = documents.token_mask(knockout.keys)
    queries = documents.token_mask(knockout.at)
    lengths = passages.lengths if passages.prompt_lengths is None else passages.prompt_lengths
    chosen = np.zeros(len(keys), bool)
    for start, length in zip(passages.starts, lengths, strict=True):
        in_passage = slice(start, start + length)
        seen = np.flatnonzero(queries[in_passage]).max(initial=-1) + 1
        free = 1 + np.flatnonzero(~keys[in_passage][1:seen])
        rng = np.random.default_rng([*knockout.draw, *passages.tokens[in_passage]])
        chosen[start + rng.permutation(free)[: keys[in_passage][:seen].sum()]] = True
    return batches.chosen(chosen)


def _require_a_key(
    batch: batches.Batch,
    queries: batches.Mask,
    keys: batches.Mask,
    firsts: tuple[int, ...],
    documents: Documents,
) -> None:
    """Refuse a knockout that would leave some position with nothing to attend to.

    `firsts` has the first key that each position can see.
    """
    open_before = np.pad((~batch.mask(keys)).cumsum(1), ((0, 0), (1, 0)))
    first_keys = np.take(firsts, batch.steps, mode="clip")
    open_keys = open_before[:, 1:] - np.take_along_axis(open_before, first_keys, axis=1)
    if len(lines := np.nonzero(batch.mask(queries) & (open_keys == 0))[0]):
        raise UserError(
            f"In sequence {documents.sequences[lines[0]]}, a position of --at would have nothing "
            "left to attend to. Narrow --keys or --at."
        )


def _first_keys(model: Model, block: int, length: int) -> tuple[int, ...]:
    """Find the first key that each of so many positions can see, which a sliding window moves.

    Off the fast path this is read from the mask in the block's own scores.
    """
    positions = np.arange(length)
    if model.stepper.usable:
        window = model.stepper.wiring.attention(block).window or length
        return tuple((positions - window + 1).clip(0))
    known = model.bridge.__dict__.setdefault("_first_keys", {})
    if len(known.get(block, ())) < length:
        site, rows = Site(block, Part.SCORES, 0), positions[: length - (model.bos is not None)]
        first_seen = Readout([site], lambda reading: (reading.at(site) > MASKED).int().argmax(-1))
        text = Passages.of([[int(model.bos == 0)] * len(rows)], (0 * rows, rows))
        ((firsts,),) = model.collect(text, [[]], [first_seen])
        known[block] = (0,) * (length - len(rows)) + tuple(firsts.tolist())
    return known[block][:length]


def _require_scores(model: Model, block: int) -> None:
    if not (model.stepper.usable or _heeds_scores(model, block)):
        raise UserError(f"residb cannot reach the attention scores of {model.checkpoint.name}.")


def _heeds_scores(model: Model, block: int) -> bool:
    """Test whether changing a block's attention scores changes the model's output.

    TransformerLens does not promise that for every model that has the hook.
    """
    site = Site(block, Part.SCORES)
    if not model.has(site):
        return False
    flattening = Edit(site, lambda scores, _: torch.zeros_like(scores))
    (finals,) = model.collect(
        Passages.of([[1, 5, 2]], ([0], [0])), [[], [flattening]], [activation(model.final)]
    )
    return not torch.equal(*finals)
