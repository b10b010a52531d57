"""The views and their columns, described from the comments of their SQL files."""

import polars as pl

from store import catalog
from store.database import connect
from store.errors import unknown
from store.folder import Folder
from store.options import DescribeOptions


def list_views(_store: Folder, _: object) -> pl.DataFrame:
    rows = [(v.name, ", ".join(v.key), v.summary) for v in catalog.views().values()]
    return pl.DataFrame(rows, ["view", "key", "row"], orient="row")


def describe_view(store: Folder, options: DescribeOptions) -> pl.DataFrame:
    if (name := options.view) not in catalog.views():
        raise unknown("view", name, catalog.views())
    view, meanings = catalog.views()[name], catalog.meanings(name)
    with connect(store) as database:
        database.is_lazy = True
        relation = database.sql(f"FROM {name}")
        pairs = zip(relation.columns, relation.types, strict=True)
    rows = [(column, str(kind), column in view.key, meanings.get(column)) for column, kind in pairs]
    return pl.DataFrame(rows, ["column", "type", "key", "meaning"], orient="row")
