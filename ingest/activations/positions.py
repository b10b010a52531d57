"""What --at names: all positions, the last, numbers, spans and their ends, or a query."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from ingest.activations.sequences import require_inside, whole_numbers
from ingest.model.engine import batches
from ingest.text.spans import TURNS
from store.errors import UserError, unknown
from store.files import json_digest
from store.folder import Folder
from store.progress import say_once
from store.run import Run

_QUERY = re.compile(r"(?is)\s*(\(|--|/\*|(select|from|with|values)\b.*\s)")
_NUMBERS = re.compile(r"(-|[0-9]{1,9}-)?[0-9]{1,9}")
_COLUMNS = ("sequence", "document", "start", "stop", "other_start", "other_stop")


@dataclass(frozen=True, eq=False)
class Positions:
    """Some positions of each document, and their partners in its counterfactual."""

    words: str
    """As the user would type them."""
    rule: batches.Mask | None = None
    """The mask, for positions that need no table."""
    stretches: pl.DataFrame | None = None
    """Otherwise a row for each stretch of a sequence: `sequence`, `document`, `start` and `stop`,
    the `item` of --at that names it, and the counterfactual's `other_start` and `other_stop`."""
    items: tuple[str, ...] = ()
    """Those that a document must all have."""
    needs_equal_lengths: bool = False
    """Whether a position has a partner only in a counterfactual that is as long."""

    @cached_property
    def spec(self) -> list[str | None]:
        """What a run records of them, since a query may come to name other positions."""
        table = self.stretches
        return [self.words, None if table is None else json_digest(table.write_csv())]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Positions) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(tuple(self.spec))

    def each(self) -> list["Positions"]:
        """One for each of its items."""
        if self.stretches is None or not self.items:
            return [self]
        return [
            replace(self, words=item, stretches=self.stretches.filter(item=item), items=(item,))
            for item in self.items
        ]

    def lacking(self, documents: pl.Series, is_paired: bool = False) -> pl.Series:
        """For each document, whether it lacks an item, or with `is_paired` its partner does."""
        if self.stretches is None or not self.items:
            return documents.is_null()
        present = self.stretches.drop_nulls("other_start") if is_paired else self.stretches
        counts = present.group_by("document").agg(pl.n_unique("item"))
        return ~documents.is_in(counts.filter(item=len(self.items))["document"].implode())

    def tokens(self) -> pl.DataFrame:
        """`sequence` and `position` of each, for positions that have a table."""
        assert self.stretches is not None
        listed = self.stretches.select("sequence", position=pl.int_ranges("start", "stop"))
        return listed.explode("position").unique().sort("sequence", "position")


ALL = Positions("all", batches.everywhere, needs_equal_lengths=True)
LAST = Positions("last", batches.last)
REPLY = Positions("reply", batches.last_onward)
"""In a generation: the prompt's last token, and the new ones."""
PAST_FIRST = Positions("all but the first", batches.past_first)


def is_query(typed: str) -> bool:
    return bool(_QUERY.match(typed))


def find_positions(store: Folder, corpus: Run, typed: str) -> Positions:
    """The positions of a list such as `subject.last,last`, or of a query."""
    if is_query(typed):
        if not corpus.corpus:
            raise UserError("A query names positions of a corpus. Give the prompt's by number.")
        return _queried(store, corpus, typed)
    items = [*dict.fromkeys(filter(None, map(str.strip, typed.split(","))))]
    if not items:
        raise UserError("The list of positions is empty. Give all, last, a span or a query.")
    if items == ["all"]:
        return ALL
    if "all" in items:
        raise UserError("`all` holds every other position. Give it alone, or leave it out.")
    if corpus.spec.get("no_prompt"):
        raise UserError("Whole sentences have no prompt for --at to choose from. Leave it out.")
    return LAST if items == ["last"] else of_items(corpus, items)


def of_items(corpus: Run, items: Sequence[str]) -> Positions:
    """With a table, even if the only item is `last`."""
    sequences, spans = _sequences(corpus), corpus.read("spans")

    def stretches(item: str) -> pl.DataFrame:
        if item == "last" or (_NUMBERS.fullmatch(item) and item not in spans["span"]):
            return _numbered(corpus, sequences, "-1" if item == "last" else item)
        return _of_span(spans, sequences, item, corpus)

    parts = [
        stretches(item).select(pl.col(_COLUMNS).cast(pl.Int64), item=pl.lit(item)).sort("sequence")
        for item in items
    ]
    return Positions(",".join(items), None, pl.concat(parts), tuple(items))


def tokens_at(corpus: Run, at: Positions) -> pl.DataFrame:
    """`sequence` and `position` of each, for any positions of `find_positions`."""
    if at == ALL:
        return (
            _sequences(corpus)
            .select("sequence", position=pl.int_ranges("length"))
            .explode("position")
        )
    return (of_items(corpus, ["last"]) if at == LAST else at).tokens()


def last_turns(corpus: Run) -> Positions | None:
    """The own words of each conversation's last turn, if the corpus is one of conversations."""
    spans = corpus.scan("spans").filter(pl.col("span").is_in(TURNS), side="prompt").collect()
    are_turns = corpus.spec.get("chat_template") or not (
        corpus.spec.get("text_template") or corpus.spec.get("spans")
    )
    if spans.is_empty() or corpus.spec.get("answer") or not are_turns:
        return None
    last = spans.filter(pl.col("start") == pl.col("start").max().over("document"))
    stretches = _of_span(last.with_columns(span=pl.lit("turn")), _sequences(corpus), "turn", corpus)
    return Positions(
        "the last turn",
        None,
        stretches.select(_COLUMNS).with_columns(item=pl.lit("turn")),
        ("turn",),
    )


def span_names(corpus: Run, kinds: Sequence[str] = ("named", "between")) -> list[str]:
    """The corpus's spans of these kinds, in their usual order in a text."""
    spans = corpus.scan("spans").filter(pl.col("kind").is_in(kinds), side="prompt")
    place = pl.col("start").rank("ordinal").over("document") / pl.len().over("document")
    order = spans.with_columns(place=place).group_by("span").agg(pl.mean("place"))
    return order.sort("place", "span").collect()["span"].to_list()


def without_lacking(rows: pl.DataFrame, at: Positions, is_paired: bool = False) -> pl.DataFrame:
    """The rows whose `document` has these positions. Counts the others."""
    kept = rows.filter(~at.lacking(rows["document"], is_paired))
    where = " in both of their texts" if is_paired else ""
    if kept.is_empty():
        raise UserError(f"No document has {at.words}{where}. The view spans shows what they have.")
    if len(kept) < len(rows):
        lost = len(rows) - len(kept)
        say_once(f"{lost} of {len(rows)} rows lack {at.words}{where}, and are left out.")
    return kept


def _sequences(corpus: Run) -> pl.DataFrame:
    length = pl.col("tokens").list.len().cast(pl.Int64)
    listed = corpus.scan("sequences").select("sequence", "document", offset="start", length=length)
    return listed.collect()


def _numbered(corpus: Run, sequences: pl.DataFrame, item: str) -> pl.DataFrame:
    """Find a position from 0, a range of them, or a negative one that counts from the end.

    The same numbers give the counterfactual's positions. A text that is too short has none.
    """
    numbers = [*map(int, [item] if item.startswith("-") else item.split("-"))]
    others = corpus.scan("task_items").select(
        "document", other_length=pl.col("counterfactual").list.len().cast(pl.Int64)
    )
    found = sequences.join(others.collect(), "document", "left")
    for side in ("", "other_"):
        length = pl.col(f"{side}length")
        start, last = (length * (number < 0) + number for number in (numbers[0], numbers[-1]))
        fits = pl.when(start >= 0, start <= last, last < length)
        ends = {f"{side}start": fits.then(start), f"{side}stop": fits.then(last + 1)}
        found = found.with_columns(**ends)
    if not found["start"].count():
        raise UserError(
            f"There is no position {item}: the longest text has {found['length'].max()!s} tokens, "
            "which count from 0, or back from -1."
        )
    return found.drop_nulls("start")


def _of_span(spans: pl.DataFrame, sequences: pl.DataFrame, item: str, corpus: Run) -> pl.DataFrame:
    name, _, end = item.rpartition(".") if item.endswith((".first", ".last")) else (item, "", "")
    if (chosen := spans.filter(span=name)).is_empty():
        if spans.is_empty():
            named = f"corpus {corpus.corpus!r}" if corpus.corpus else "the prompt"
            advice = " Ingest it with --spans or --template to give it some." * bool(corpus.corpus)
            raise UserError(
                f"Positions are all, last, numbers, spans or a query, and {named} has no "
                f"span {name!r}.{advice}"
            )
        raise unknown("span", name, {*spans["span"], "all", "last"})
    if end == "first":
        chosen = chosen.with_columns(stop=pl.col("start") + 1)
    elif end == "last":
        chosen = chosen.with_columns(start=pl.col("stop") - 1)
    others = chosen.filter(side="counterfactual")
    others = others.select("document", other_start="start", other_stop="stop")
    paired = (
        chosen.filter(side="prompt").join(others, "document", "left").join(sequences, "document")
    )
    inside = (pl.col("start", "stop") - pl.col("offset")).clip(0, pl.col("length"))
    return paired.with_columns(inside).filter(pl.col("start") < pl.col("stop"))


def _queried(store: Folder, corpus: Run, query: str) -> Positions:
    asked = whole_numbers(store, corpus, query, ["sequence", "position"])
    require_inside(corpus, asked)
    if asked.is_empty():
        raise UserError("The query names no position. Loosen it.")
    stretches = asked.select("sequence", start="position", stop=pl.col("position") + 1)
    return Positions(f"({' '.join(query.split())})", None, stretches, needs_equal_lengths=True)
