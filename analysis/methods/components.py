"""Join things that are linked, directly or through others, into groups."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def least_linked(keys: np.ndarray, links: np.ndarray) -> np.ndarray:
    """For each pair of a key and a link [pair], the least key that shared links lead to.

    >>> least_linked(np.array([7, 5, 5, 3, 9]), np.array([1, 1, 2, 2, 4])).tolist()
    [3, 3, 3, 3, 9]
    """
    (distinct, key_of), (_, link_of) = (np.unique(x, return_inverse=True) for x in (keys, links))
    size = len(distinct) + link_of.max() + 1
    graph = coo_array((np.ones(len(keys)), (key_of, len(distinct) + link_of)), (size, size))
    groups = connected_components(graph, directed=False)[1][: len(distinct)]
    return distinct[np.unique(groups, return_index=True)[1]][groups][key_of]
