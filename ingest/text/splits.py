"""Which split a document falls in, and a split's sequences in a seeded order."""

from hashlib import blake2b

import numpy as np
import polars as pl

from store.errors import UserError
from store.run import Run

SPLITS = ("train", "validation", "test")
_SPLIT_OF_BUCKET = ("train",) * 8 + ("validation", "test")


def split_of(tokens: np.ndarray) -> str:
    """A document's split. It follows from the whole content, so copies fall on one side."""
    digest = blake2b(tokens.astype("<i4").tobytes(), digest_size=8).digest()
    return _SPLIT_OF_BUCKET[int.from_bytes(digest, "little") % len(_SPLIT_OF_BUCKET)]


def require_splits(corpus: Run, *splits: str) -> None:
    """Refuse, before any work, a corpus that leaves one of these splits empty."""
    for split in splits:
        first = corpus.scan("sequences").filter(split=split).select("sequence").head(1).collect()
        if first.is_empty():
            raise _too_small(corpus, split)


def _too_small(corpus: Run, split: str) -> UserError:
    return UserError(
        f"Corpus {corpus.corpus!r} is too small: none of its documents falls in the {split} "
        "split. Ingest more of them."
    )


def shuffled(corpus: Run, split: str, seed: int | list[int]) -> pl.DataFrame:
    """`sequence` and `length` of those that have a position past the first."""
    listed = corpus.scan("sequences").filter(split=split)
    listed = listed.select("sequence", length=pl.col("tokens").list.len().cast(pl.Int64))
    found = listed.filter(pl.col("length") > 1).collect(engine="streaming").sort("sequence")
    if found.is_empty():
        raise _too_small(corpus, split)
    return found[np.random.default_rng(seed).permutation(len(found))]
