"""Residuals of many two-token continuations of a context, which share its keys and values."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ingest.model.language_model import Model, last_positions
from ingest.model.stepper import TokenTable
from store.errors import UserError

ROWS = 1024
"""Tokens that go through a block together."""


def continuations(
    model: Model, contexts: Tensor, firsts: Tensor, seconds: Tensor, depths: Sequence[int]
) -> Iterator[tuple[int, slice, Tensor]]:
    """The residuals at b in [context, a, b], for each a = firsts[i] and b = seconds[i, j].

    Yields a context's number, a range of i, and the residuals [depth, i, j, d_model].
    """
    sites = [model.checkpoint.site(depth).name for depth in depths]
    firsts, seconds = firsts.to(model.device), seconds.to(model.device)
    with model.hooked([]):
        table = model.stepper.token_table(seconds.flatten(), sites)
    size = max(1, ROWS // seconds.shape[1])
    for number, context in enumerate(contexts.to(model.device)):
        for part in (slice(start, start + size) for start in range(0, len(firsts), size)):
            if model.stepper.knows(sites):
                x = _sharing(model, context[None], firsts[part], seconds[part], depths, table)
            else:
                x = _each_whole(model, context, firsts[part], seconds[part], sites)
            if not x.sum().isfinite():
                raise UserError("The activations overflow or are NaN. Check the model's weights.")
            yield number, part, x.cpu()


def _sharing(
    model: Model,
    context: Tensor,
    firsts: Tensor,
    seconds: Tensor,
    depths: Sequence[int],
    table: TokenTable | None,
) -> Tensor:
    stepper, (context, _) = model.stepper, model.prepend_bos(context, last_positions(context))
    with model.hooked([]):
        x, length = stepper.embed(context), context.shape[1]
        a, found = stepper.embed(firsts[None], length), [stepper.embed(seconds, length + 1)]
        for index in range(max(depths)):
            if index + 1 < max(depths):
                x, shared = stepper.block(index, x)
                a, own = stepper.block(index, a, shared)
            else:
                own = stepper.keys_values(index, a, shared := stepper.keys_values(index, x))
            keys, values = (
                torch.cat([early.expand(len(firsts), -1, -1, -1), late.transpose(0, 2)], dim=2)
                for early, late in zip(shared, own, strict=True)
            )
            known = table[seconds] if table and not index else ()
            found.append(stepper.block(index, found[-1], (keys, values), known=known)[0])
    return torch.stack([found[depth].float() for depth in depths])


def _each_whole(
    model: Model, context: Tensor, firsts: Tensor, seconds: Tensor, sites: list[str]
) -> Tensor:
    ends = torch.stack([firsts[:, None].expand_as(seconds), seconds], dim=2).flatten(0, 1)
    tokens = torch.cat([context.expand(len(ends), -1), ends], dim=1)
    batches = tokens.split(max(1, ROWS // tokens.shape[1]))
    found = [model.read(batch, sites, last_positions(batch)) for batch in batches]
    x = torch.stack([torch.cat([own[site] for own in found]) for site in sites])
    return x.unflatten(1, seconds.shape)
