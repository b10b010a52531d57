"""A prompt with its answers and foils as one passage for the engine.

The prompt is the trunk of a tree. Its answers and foils branch from it, and share the tokens that
they start with. So the model reads each prompt once, however many answers there are.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tree:
    """The branches. Node 0 is the prompt's last token, and each later node is one of `tokens`."""

    tokens: list[int]
    """Every token of an answer but its last, each before those that continue it."""
    ends: list[int]
    """[node]: the last node that continues it, or else its own number."""
    steps: np.ndarray
    """[step, 4]: for each token of each answer, the node that predicts it, the token, its side (0
    for answers and 1 for foils) and its member's number. The steps follow the nodes' order."""


def tree_of(answers: list[list[int]], foils: list[list[int]]) -> Tree:
    """
    >>> tree = tree_of([[7, 8, 9]], [[7, 5, 5], [3]])
    >>> tree.tokens, tree.ends
    ([7, 5, 8], [3, 3, 2, 3])
    """
    sides = enumerate((answers, foils))
    members = [(ids[:-1], ids, side, n) for side, listed in sides for n, ids in enumerate(listed)]
    tokens: list[int] = []
    ends, path, steps = [0], [0], []
    for stem, ids, side, member in sorted(members):
        shared = 0
        while (
            shared < min(len(stem), len(path) - 1) and tokens[path[shared + 1] - 1] == stem[shared]
        ):
            shared += 1
        path = [*path[: shared + 1], *range(len(ends), len(ends) + len(stem) - shared)]
        tokens += stem[shared:]
        ends += path[shared + 1 :]
        for node, token in zip(path, ids, strict=True):
            ends[node] = len(tokens)
            steps.append((node, token, side, member))
    return Tree(tokens, ends, np.array(sorted(steps), np.int64).reshape(-1, 4))
