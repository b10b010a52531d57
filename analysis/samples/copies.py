"""Find the labelled documents that the model cannot tell apart, so that they stay on one side."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from analysis.samples.groups import near_copy_links
from ingest.features.labels import LabelValues
from ingest.text.corpus import read_sequences
from ingest.text.kinship import kinship, tokens_hash


def with_copies_joined(rows: pl.DataFrame, sources: Sequence[LabelValues]) -> pl.DataFrame:
    """The rows, with one `text_hash` for each set of copies: the least of their own.

    Documents are copies if their texts are equal, if they start with the same sequence, or if
    they share a later one of full length. Sequences are compared as far as every corpus reads.
    Near copies count too, and so do those that `kinship` links.
    """
    from analysis.methods.components import least_linked

    length = min(source.corpus.spec["length"] for source in sources)
    links = []
    for number, source in enumerate(sources):
        starts = source.corpus.scan("sequences").select("sequence", "start").collect()
        read = rows.filter(source=number).select("sequence", "text_hash").unique()
        tokens = read_sequences(source.corpus, read["sequence"]) if len(read) else {}
        links += [
            (text, tokens_hash(tokens[sequence][:length]))
            for sequence, text, start in read.join(starts, "sequence").rows()
            if start == 0 or len(tokens[sequence]) >= length
        ]
        kin = kinship(source.corpus, source.documents.read("documents"))
        labelled = rows.filter(source=number).select("document", "text_hash").unique()
        links += labelled.join(kin, "document").select("text_hash", "link").rows()
    labelled = rows.select("source", "document", "text_hash").unique()
    documents = [labelled.filter(source=number)["document"] for number in range(len(sources))]
    near = near_copy_links([source.corpus for source in sources], documents)
    links += labelled.join(near, ["source", "document"]).select("text_hash", "link").rows()
    if not links:
        return rows
    texts, shared = np.array(links, np.uint64).T
    least = pl.DataFrame({"old": texts, "new": least_linked(texts, shared)}).unique()
    return rows.with_columns(pl.col("text_hash").replace(least["old"], least["new"]))
