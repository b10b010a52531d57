"""Bar attention: some positions' scores for others become −∞ before the softmax."""

import numpy as np
import torch
from torch import Tensor

from analysis.interventions.edits import Knockout
from analysis.tasks.documents import Documents
from ingest.model.engine import batches
from ingest.model.engine.edits import Edit
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import activation
from ingest.model.engine.windows import Cells
from ingest.model.language_model import Model
from ingest.model.sites import Part, Site
from store.errors import UserError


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
    for window in {model.stepper.wiring.attention(block).window for block in heads}:
        _require_a_key(batch, queries, keys, window, documents)

    def barring(block: int) -> Edit:
        """Make the edit that sets the barred scores of one block's heads to −∞."""

        def change(scores: Tensor, cells: Cells) -> Tensor:
            barred = cells.window.put(cells.window.at_keys(cells.window.batch.mask(keys)))
            mask = cells.constant(heads[block]) & barred[:, None]
            return scores.masked_fill(mask.flatten(1)[:, None], -torch.inf)

        return Edit(Site(block, Part.SCORES), change, queries, is_pointwise=True)

    return [*map(barring, heads)]


def _others(documents: Documents, knockout: Knockout) -> batches.Positions:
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
        own = slice(start, start + length)
        seen = np.flatnonzero(queries[own]).max(initial=-1) + 1
        free = 1 + np.flatnonzero(~keys[own][1:seen])
        rng = np.random.default_rng([*knockout.draw, *passages.tokens[own]])
        chosen[start + rng.permutation(free)[: keys[own][:seen].sum()]] = True
    return batches.chosen(chosen)


def _require_a_key(
    batch: batches.Batch,
    queries: batches.Positions,
    keys: batches.Positions,
    window: int | None,
    documents: Documents,
) -> None:
    """Refuse a knockout that would leave some position with nothing to attend to.

    `window` is the size of the model's sliding attention window, if it has one.
    """
    open_keys = (~batch.mask(keys)).cumsum(1)
    if window and window < open_keys.shape[1]:
        open_keys[:, window:] -= open_keys[:, :-window].copy()
    if len(lines := np.nonzero(batch.mask(queries) & (open_keys == 0))[0]):
        raise UserError(
            f"In sequence {documents.sequences[lines[0]]}, a position of --at would have nothing "
            "left to attend to. Narrow --keys or --at."
        )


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
