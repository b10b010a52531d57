"""Which documents of a corpus belong together, though their texts differ."""

import numpy as np
import polars as pl
import xxhash

from store.run import Run


def tokens_hash(tokens: np.ndarray | list[int]) -> int:
    return xxhash.xxh3_64_intdigest(np.asarray(tokens, np.int32).tobytes())


def kinship(corpus: Run, documents: pl.DataFrame) -> pl.DataFrame:
    """Rows of `document` and `link`. Those that share a link stay in one fold and one cluster.

    Two prompts are linked if each is the other's counterfactual, and so are the documents that one
    record gave. `documents` is the corpus's table of that name.
    """
    items = corpus.scan("task_items").select("document", "prompt", "counterfactual").collect()
    # A counterfactual that is only some other prompt makes no link, or all could end in one chain.
    links = [
        (number, tokens_hash([token for ids in sorted([prompt, other]) for token in (*ids, -1)]))
        for number, prompt, other in items.rows()
        if prompt and other
    ]
    shared = documents.filter(pl.struct("source", "record").is_duplicated())
    links += [
        (number, xxhash.xxh3_64_intdigest(f"{corpus.id} {source} {record}".encode()))
        for number, source, record in shared["document", "source", "record"].rows()
    ]
    return pl.DataFrame(links, {"document": pl.Int64, "link": pl.UInt64}, orient="row")
