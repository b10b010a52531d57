"""The residuals of many two-token continuations of a context: a tree for each first token."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ingest.model.engine.passages import Passages

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.language_model import Model

BRANCHES = 64
"""Second tokens to a tree. Its attention grows with their square."""


def grid_residuals(
    model: "Model",
    contexts: np.ndarray,
    firsts: np.ndarray,
    seconds: np.ndarray,
    depths: Sequence[int],
) -> Iterator[tuple[np.ndarray, np.ndarray, slice, "Tensor"]]:
    """The residuals at b in [context, a, b], for each a = firsts[i] and b = seconds[i, j].

    Yields, for some trees in order, each one's context and i; a range of j; and [depth, tree, j,
    d_model].
    """
    import torch

    from ingest.model.engine.readouts import activation
    from ingest.model.language_model import UNEDITED

    readouts = [activation(model.checkpoint.site(depth)) for depth in depths]
    for part in (slice(j, j + BRANCHES) for j in range(0, seconds.shape[1], BRANCHES)):
        passages = trees(contexts, firsts, seconds[:, part])
        for batch, results in model.run(passages, UNEDITED, readouts):
            residuals = torch.cat(results).unflatten(1, (len(batch), -1))
            order = np.argsort(batch.members)
            yield (
                *np.divmod(batch.members[order], len(firsts)),
                part,
                residuals[:, model.put(order)],
            )


def trees(contexts: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> Passages:
    """A passage for each context and first token, with a row for each of its second tokens."""
    ends = np.tile(np.column_stack([firsts, seconds]), (len(contexts), 1))
    tokens = np.column_stack([contexts.repeat(len(firsts), axis=0), ends])
    (count, length), trunk = tokens.shape, contexts.shape[1] + 1
    leaves = np.arange(trunk, length)
    return Passages(
        tokens.ravel().astype(np.int64),
        np.full(count, length),
        np.arange(count).repeat(len(leaves)),
        np.tile(leaves, count),
        reach=np.tile(np.concatenate([np.full(trunk, length), leaves + 1]), count),
        prompt_lengths=np.full(count, trunk),
    )
