"""Find the labelled documents that the model cannot tell apart, so that they stay on one side."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import xxhash

from ingest.features.labels import LabelValues
from ingest.text.corpus import read_sequences


def with_copies_joined(rows: pl.DataFrame, sources: Sequence[LabelValues]) -> pl.DataFrame:
    """The rows, with one `text_hash` for each set of copies: the least of their own.

    Documents are copies if their texts are equal, if they start with the same sequence, or if
    they share a later one of full length. Sequences are compared as far as every corpus reads.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    length = min(source.corpus.spec["length"] for source in sources)
    links = []
    for number, source in enumerate(sources):
        starts = source.corpus.scan("sequences").select("sequence", "start").collect()
        read = rows.filter(source=number).select("sequence", "text_hash").unique()
        tokens = read_sequences(source.corpus, read["sequence"]) if len(read) else {}
        links += [
            (text, xxhash.xxh3_64_intdigest(tokens[sequence][:length].tobytes()))
            for sequence, text, start in read.join(starts, "sequence").rows()
            if start == 0 or len(tokens[sequence]) >= length
        ]
    if not links:
        return rows
    (texts, text_of), (_, sequence_of) = (
        np.unique(column, return_inverse=True) for column in np.array(links, np.uint64).T
    )
    size = len(texts) + sequence_of.max() + 1
    graph = coo_array((np.ones(len(links)), (text_of, len(texts) + sequence_of)), (size, size))
    components = connected_components(graph, directed=False)[1][: len(texts)]
    least = texts[np.unique(components, return_index=True)[1]][components]
    return rows.with_columns(pl.col("text_hash").replace(pl.Series(texts), pl.Series(least)))
