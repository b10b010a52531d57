"""A prompt with its answers and foils as one passage for the engine.

The prompt is the trunk of a tree. Its answers and foils branch from it, and share the tokens that
they start with. So the model reads each prompt once, however many answers there are.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tree:
    """The answers and foils that branch from one prompt.

    Node 0 is the prompt's last token, and node n is `tokens[n - 1]`.
    """

    tokens: list[int]
    """The tokens that the model reads after the prompt, in depth-first order. An answer's last
    token is only predicted, and so is not among them."""
    ends: list[int]
    """[node]: the number of the last node below it, or its own number if it is a leaf."""
    steps: np.ndarray
    """[step, 4]: a row for each token of each answer and foil, sorted by node. It holds the node
    that predicts the token, the token's id, its side (0 for an answer and 1 for a foil), and that
    answer's or foil's number in its list."""


def tree_of(answers: list[list[int]], foils: list[list[int]]) -> Tree:
    """Merge the token lists of a prompt's answers and foils into a tree.

    >>> tree = tree_of([[7, 8, 9]], [[7, 5, 5], [3]])
    >>> tree.tokens, tree.ends
    ([7, 5, 8], [3, 3, 2, 3])
    """
    sides = enumerate((answers, foils))
    members = [(ids[:-1], ids, side, n) for side, listed in sides for n, ids in enumerate(listed)]
    tokens: list[int] = []
    ends, path, steps = [0], [0], []
    for stem, ids, side, member in sorted(members):
        # `path` has the nodes of the member before. Sorting puts the one that shares most there.
        shared, most_shared = 0, min(len(stem), len(path) - 1)
        while shared < most_shared and tokens[path[shared + 1] - 1] == stem[shared]:
            shared += 1
        path = [*path[: shared + 1], *range(len(ends), len(ends) + len(stem) - shared)]
        tokens += stem[shared:]
        ends += path[shared + 1 :]
        for node, token in zip(path, ids, strict=True):
            ends[node] = len(tokens)
            steps.append((node, token, side, member))
    return Tree(tokens, ends, np.array(sorted(steps), np.int64).reshape(-1, 4))
