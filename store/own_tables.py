"""A user's own tables, which `Store.put` keeps and any query can then name."""

import io
import re
from collections.abc import Iterable

import polars as pl
import xxhash

from store import catalog
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import OWN_TABLE, OWN_TABLE_FILE, Run
from store.work import Shard, ensure

KIND = Kind(OWN_TABLE)


def require_plain_name(name: str, taken: Iterable[str] = ()) -> None:
    """Refuse a name that SQL would need quotes for, or that means something else."""
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise UserError(
            f"A name takes letters, digits and _, and starts with a letter: not {name!r}."
        )
    if name.lower() in taken:
        raise UserError(f"{name} is a name of residb's or of SQL's own. Choose another.")


def put_table(store: Folder, name: str, rows: pl.DataFrame) -> Run:
    """Keep the rows, in place of any table of this name."""
    require_plain_name(name, {*catalog.views(), *catalog.macros(), *catalog.reserved_words()})
    if not rows.width or len({column.lower() for column in rows.columns}) < rows.width:
        raise UserError("A table needs columns, whose names differ in more than letter case.")
    rows.rechunk().write_parquet(content := io.BytesIO())
    digest = xxhash.xxh3_64_hexdigest(content.getbuffer())

    def write(shard: Shard) -> None:
        shard.file(OWN_TABLE_FILE, content.getvalue())

    spec, defines = {"name": name.lower(), "digest": digest}, {f"table:{name.lower()}": digest}
    return ensure(store, KIND, spec, {}, lambda work: work.once("rows", write), defines)
