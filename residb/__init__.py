"""A feature store for language-model interpretability that answers to SQL.

import residb
residb.open("residb-store").sql("SELECT * FROM bigrams ORDER BY rank LIMIT 5")
"""

import os
from typing import TYPE_CHECKING

from residb.neighbours import import_packages

import_packages()

from analysis.interventions.requests import ablate, add, each, edit, erase, keep, knockout, noise
from store.errors import UserError

if TYPE_CHECKING:
    from residb.api import Store

__all__ = [
    "Store",
    "UserError",
    "ablate",
    "add",
    "each",
    "edit",
    "erase",
    "keep",
    "knockout",
    "noise",
    "open",
]


def open(path: str | os.PathLike[str] | None = None) -> "Store":
    """The store at `path`, $RESIDB_STORE or ./residb-store. The first job creates it."""
    return __getattr__("Store")(path)


def __getattr__(name: str) -> "type[Store]":
    """`Store` is imported on first use, so that `residb --help` need not import the databases."""
    if name != "Store":
        raise AttributeError(f"module 'residb' has no attribute {name!r}")
    from residb.api import Store

    return Store
