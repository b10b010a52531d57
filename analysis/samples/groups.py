"""Which documents are not independent, and so share a fold, a side and a term of an interval."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ingest.features.labels import document_column, document_columns
from ingest.text.vocabulary import Vocabulary
from store.folder import Folder
from store.progress import say_once
from store.run import Run

TEMPLATE, LEAST_TEMPLATES = "template", 10
EACH_ALONE = "document"
"""What --group-by takes in order to form no groups."""


def near_copy_links(corpora: Sequence[Run], documents: Sequence[pl.Series]) -> pl.DataFrame:
    """Rows of `source`, `document` and `link`. Near copies share a link, also across the corpora.

    `source` is the index of the corpus. Documents are compared by their first sequences.
    """
    from analysis.methods.near_copies import near_copies

    parts, texts = [], []
    for source, (corpus, own) in enumerate(zip(corpora, documents, strict=True)):
        chosen = corpus.scan("sequences").filter(pl.col("document").is_in(own.implode()), start=0)
        heads = chosen.select("document", "tokens").collect()
        tokenizer = Vocabulary(corpus.spec["model"]).tokenizer
        texts += tokenizer.decode_batch(heads["tokens"].to_list(), skip_special_tokens=False)
        parts.append(heads.select("document", source=source))
    links = near_copies(texts) if texts else np.zeros(0)
    return pl.concat(parts).with_columns(link=links.astype(np.uint64))


def templates_of(store: Folder, corpus: Run) -> pl.DataFrame | None:
    """`document` and its `value` in the column named template, if there is one."""
    if corpus.spec.get("game") or TEMPLATE not in map(str.lower, document_columns(store, corpus)):
        return None
    return document_column(store, corpus, TEMPLATE)


def default_grouping(templates: pl.DataFrame | None) -> str | None:
    """The column to group by if the user names none. Says so, if there is one."""
    if templates is None or templates["value"].drop_nulls().n_unique() < LEAST_TEMPLATES:
        return None
    say_once(f"Documents are grouped by their {TEMPLATE}. --group-by {EACH_ALONE} forms no groups.")
    return TEMPLATE
