"""A feature store for language-model interpretability that answers to SQL.

import residb
residb.open("residb-store").sql("SELECT * FROM bigrams ORDER BY rank LIMIT 5")
"""

import os
from typing import TYPE_CHECKING

from residb.neighbours import import_packages

import_packages()

from store.errors import UserError  # noqa: E402

if TYPE_CHECKING:
    from residb.api import Store

__all__ = ["UserError", "open"]


def open(path: str | os.PathLike[str] | None = None) -> "Store":
    """The store at `path`, $RESIDB_STORE or ./residb-store. The first job creates it."""
    from residb.api import Store  # so that `residb --help` need not import the databases

    return Store(path)
