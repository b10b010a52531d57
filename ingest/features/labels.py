"""Find a label's values: in the documents' fields, on their words, or in the answer to a query."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from ingest.features.position_files import in_lower_case
from ingest.text.document_tables import documents_of
from ingest.text.nesting import column
from store.errors import UserError
from store.export import to_jsonable
from store.folder import Folder
from store.queries import select
from store.run import Run

log = logging.getLogger("residb")

SOURCE = "source"
"""A document's file serves as a column too, unless it has a field of this name."""


@dataclass(frozen=True)
class LabelValues:
    corpus: Run
    documents: Run
    rows: pl.DataFrame
    """In the corpus's order: document, sequence, position, text_hash, cut, `value` as text or
    null, the `word` if it labels one, and each column that was asked for beside it."""
    of_documents: bool
    """Whether it labels whole documents. A row is then at the end of the first sequence."""
    class_names: tuple[str, ...] = ()
    """In their data set's order, if it names the label's classes. The values are then these."""
    pooled: pl.DataFrame | None = None
    """`sequence` and `position` of the tokens that a document's vector is made of, if not all.
    A row is then at the last of them."""

    def pooled_tokens(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A row for each token that is pooled for these rows, in their order."""
        every = rows.with_columns(position=pl.int_ranges(pl.col("position") + 1)).explode(
            "position"
        )
        if self.pooled is None:
            return every
        return every.join(
            self.pooled.cast(pl.Int64), self.pooled.columns, "semi", maintain_order="left"
        )


def label_values(
    store: Folder, corpus: Run, label: str, query: str | None, beside: dict[str, str]
) -> LabelValues:
    """`beside` names other fields to fetch, each by the column that it is to have."""
    run = documents_of(store, corpus)
    documents = run.read("documents").sort("document")
    fields, names = _fields(documents)

    def field(name: str) -> pl.Series:
        return pl.Series([_text(record.get(name)) for record in fields], dtype=pl.String)

    for alias, asked in beside.items():
        if (name := _resolved(asked, names)) is None:
            raise _unknown("column", asked, names, corpus)
        documents = documents.with_columns(field(name).alias(alias))
    sequences = (
        corpus.scan("sequences")
        .select("document", "sequence", "start", size=pl.col("tokens").list.len())
        .collect()
    )
    words = select(store, "FROM words", runs=[run])
    tags = [json.loads(labelled) for labelled in words["labels"]]
    word_labels = list(dict.fromkeys(name for tag in tags for name in tag))

    name = None
    if query:
        rows = _queried(store, corpus, query, sequences)
    elif name := _resolved(label, word_labels):
        values = pl.Series([_text(tag.get(name)) for tag in tags], dtype=pl.String)
        rows = words.select("document", "sequence", "position", word="text", value=values)
        if lost := rows.filter(pl.col("position").is_null())["value"].count():
            log.warning(
                "%d labelled words were cut off or end in no token of their own, and are left out.",
                lost,
            )
        rows = rows.drop_nulls("position")
    elif name := _resolved(label, names):
        rows = documents.select("document", value=field(name))
    else:
        raise _unknown("label", label, word_labels + names, corpus)
    if of_documents := "position" not in rows:
        heads = sequences.filter(start=0).select(
            "document", "sequence", position=pl.col("size") - 1
        )
        rows = rows.join(heads, on="document")
    about = documents.select("document", "text_hash", "cut", *beside, file="source")
    rows, class_names = _with_class_names(rows.join(about, on="document"), corpus, name)
    rows = rows.drop("file").cast({"position": pl.Int32}).sort("sequence", "position")
    return LabelValues(corpus, run, rows, of_documents, class_names)


def _with_class_names(
    rows: pl.DataFrame, corpus: Run, label: str | None
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Name the numbered classes. A number with no name, such as −1, hides the label.

    So does −1 in a file that has no other label, as a benchmark's test file does.
    """
    value, listed = pl.col("value"), []
    for entry in corpus.spec.get("class_names", ()):
        if names := entry["columns"].get(label):
            by_number = {str(number): name for number, name in enumerate(names)}
            named = pl.col("value").replace_strict(by_number, default=None, return_dtype=pl.String)
            value = pl.when(pl.col("file").is_in(entry["sources"])).then(named).otherwise(value)
            listed += names
    rows = rows.with_columns(value=value)
    hidden = (pl.col("value") == "-1").all().over("file")
    shown = rows.filter(~hidden).drop_nulls("value")
    if shown["file", "value"].n_unique() > shown["file"].n_unique() and "-1" not in shown["value"]:
        rows = rows.with_columns(value=pl.when(~hidden).then("value"))
    return rows, tuple(dict.fromkeys(listed))


def _fields(documents: pl.DataFrame) -> tuple[list[dict[str, Any]], list[str]]:
    """Each document's columns by their dotted names, and all those names."""
    fields = [
        {SOURCE: s} | dict(_flat(json.loads(f))) for s, f in documents["source", "fields"].rows()
    ]
    return fields, list(dict.fromkeys(name for record in fields for name in record))


def document_columns(store: Folder, corpus: Run) -> list[str]:
    """The names of the columns that the corpus's files had beside the text."""
    return _fields(documents_of(store, corpus).read("documents"))[1]


def document_column(store: Folder, corpus: Run, asked: str) -> pl.DataFrame:
    """`document`, and its `value` in one of the files' columns, as text."""
    documents = documents_of(store, corpus).read("documents")
    fields, names = _fields(documents)
    if (name := _resolved(asked, names)) is None:
        raise _unknown("column", asked, names, corpus)
    values = pl.Series([_text(record.get(name)) for record in fields], dtype=pl.String)
    return documents.select("document", value=values)


def has_label(store: Folder, corpus: Run, label: str) -> bool:
    """Whether the corpus's files give this label, to its documents or to its words."""
    words = documents_of(store, corpus).scan("words").select("labels").unique().collect()
    of_words = list(
        dict.fromkeys(name for labelled in words["labels"] for name in json.loads(labelled))
    )
    return any(_resolved(label, names) for names in (of_words, document_columns(store, corpus)))


def _flat(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif name.strip():
            yield prefix + name, value


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _resolved(asked: str, names: list[str]) -> str | None:
    """The column that a name means, in any letter case, and perhaps without `meta.` in front."""
    inner = [name for name in names if name.endswith(f".{asked}")]
    return column(dict.fromkeys(names), asked) or (inner[0] if len(inner) == 1 else None)


def _unknown(what: str, name: str, names: list[str], corpus: Run) -> UserError:
    listed = ", ".join(map(repr, names[:40]))
    advice = ""
    if "upos" in names and "lemma" not in names:
        advice = " Repeat its `residb ingest` to add a treebank's features, lemmas and heads."
    return UserError(f"Corpus {corpus.corpus!r} has no {what} {name!r}. It has {listed}.{advice}")


def _queried(store: Folder, corpus: Run, query: str, sequences: pl.DataFrame) -> pl.DataFrame:
    found = in_lower_case(select(store, query, corpus=corpus.corpus))
    keys = ["sequence", "position"] if "position" in found else ["document"]
    if not {*keys, "value"} <= set(found.columns):
        raise UserError(
            f"The query returns {', '.join(found.columns) or 'nothing'}. It must return value, "
            "with sequence and position, or with document."
        )
    if not all(found[key].dtype.is_integer() for key in keys) or found["value"].dtype.is_nested():
        raise UserError(
            f"The query's {' and '.join(keys)} must be integers, and its value no list."
        )
    values = pl.Series([_text(to_jsonable(value)) for value in found["value"]], dtype=pl.String)
    rows = found.select(pl.col(keys).cast(pl.Int64), value=values).unique()
    if len(clashes := rows.filter(rows.select(keys).is_duplicated())):
        clash = clashes.row(0, named=True)
        place = ", ".join(f"{key} {clash[key]}" for key in keys)
        raise UserError(f"The query gives {place} several values. Give each at most one.")
    known = sequences.filter(start=0) if keys == ["document"] else sequences
    rows = rows.join(known, on=keys[0], how="left")
    inside = (
        pl.col("position").is_between(0, pl.col("size") - 1)
        if len(keys) > 1
        else pl.col("size") > 0
    )
    if len(strays := rows.filter(~inside.fill_null(False))):
        stray = strays.row(0, named=True)
        place = ", ".join(f"{key} {stray[key]}" for key in keys)
        raise UserError(f"The query names {place}, which the corpus does not have.")
    return rows.select(*dict.fromkeys(["document", *keys]), "value")
