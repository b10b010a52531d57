"""Find texts that are the same but for small changes, such as a capital letter or one word."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, triu
from sklearn.feature_extraction.text import CountVectorizer

from analysis.methods.components import least_linked
from ingest.text.spans import WORD

LEAST_OVERLAP = 0.7
"""The share of their word pairs that two near copies have in common (Jaccard's index)."""
FEWEST_SHARING, MOST_SHARING = 5, 20
"""Wording is a template's if more texts have it than a hundredth of all, within these bounds."""
_TEXTS_AT_A_TIME = 2000


def near_copies(texts: Sequence[str]) -> np.ndarray:
    """For each text, a number that it shares with its near copies, and with theirs.

    Two texts must overlap both in all of their wording and in the part that few other texts have.
    So prompts do not become copies by sharing a long template.

    >>> near_copies(["It was a fine film.", "We left early.", "it was a fine film"]).tolist()
    [0, 1, 0]
    """
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    plain = [" ".join(WORD.findall(text.casefold().rstrip(" \n.!"))) or text for text in texts]
    distinct, first, index = np.unique(np.array(plain, object), True, True)
    vectorizer = CountVectorizer(analyzer=_word_pairs, binary=True, dtype=np.int32)
    wording = csr_array(vectorizer.fit_transform(distinct))
    sharing = np.clip(len(distinct) / 100, FEWEST_SHARING, MOST_SHARING)
    rare = wording[:, np.flatnonzero(wording.sum(0) <= min(sharing, max(2, len(distinct) / 2)))]
    rare_sizes, sizes, pairs = rare.sum(1), wording.sum(1), [np.tile(np.arange(len(first)), (2, 1))]
    for start in range(0, len(distinct), _TEXTS_AT_A_TIME):
        shared = triu(rare[start : start + _TEXTS_AT_A_TIME] @ rare.T, start + 1)
        a, b = shared.row + start, shared.col
        close = shared.data >= LEAST_OVERLAP * (rare_sizes[a] + rare_sizes[b] - shared.data)
        a, b = a[close], b[close]
        common = (wording[a] * wording[b]).sum(1)
        pairs.append(np.stack([a, b])[:, common >= LEAST_OVERLAP * (sizes[a] + sizes[b] - common)])
    members, links = np.concatenate(pairs, axis=1)
    return least_linked(first[members], links)[: len(first)][index]


def _word_pairs(text: str) -> list[tuple[str, str]]:
    return [*pairwise(["", *text.split(" "), ""])]
