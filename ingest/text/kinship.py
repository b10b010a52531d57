"""Which documents of a corpus belong together, though their texts differ."""

import numpy as np
import polars as pl
import xxhash

from store.run import Run


def tokens_hash(tokens: np.ndarray | list[int]) -> int:
    return xxhash.xxh3_64_intdigest(np.asarray(tokens, np.int32).tobytes())


def kinship(corpus: Run, documents: pl.DataFrame) -> pl.DataFrame:
    """Rows of `document` and `link`. Those that share a link stay in one fold and one cluster.

    A prompt is linked to any other prompt that is its counterfactual, and so are the documents
    that one record gave. `documents` is the corpus's table of that name.
    """
    items = corpus.scan("task_items").select("document", "prompt", "counterfactual").collect()
    prompts = [(n, tokens_hash(ids)) for n, ids in items["document", "prompt"].rows() if ids]
    hashes = {link for _, link in prompts}
    others = [(n, tokens_hash(ids)) for n, ids in items["document", "counterfactual"].rows() if ids]
    links = prompts + [(number, link) for number, link in others if link in hashes]
    shared = documents.filter(pl.struct("source", "record").is_duplicated())
    links += [
        (number, xxhash.xxh3_64_intdigest(f"{corpus.id} {source} {record}".encode()))
        for number, source, record in shared["document", "source", "record"].rows()
    ]
    return pl.DataFrame(links, {"document": pl.Int64, "link": pl.UInt64}, orient="row")
