"""Which documents are not independent, and so share a fold, a side and a term of an interval."""

import polars as pl

from ingest.features.labels import document_column, document_columns
from store.folder import Folder
from store.progress import say_once
from store.run import Run

TEMPLATE, LEAST_TEMPLATES = "template", 10
EACH_ALONE = "document"
"""What --group-by takes in order to form no groups."""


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
