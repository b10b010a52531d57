"""The options that choose features, and that define one."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from cyclopts import Parameter

from ingest.text.options import ReadingOptions
from store.errors import UserError, require_at_least, require_choices
from store.flags import Query, TokenText
from store.options import CorpusOptions


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    chooses_inputs: ClassVar = True

    top: int | None = None
    """Take this many of the most frequent bigrams."""
    spread: int | None = None
    """Keep only this many of the top bigrams, evenly spaced in rank."""
    bigram: Annotated[list[tuple[str, str]], TokenText] = field(default_factory=list)
    """A bigram, as the texts of its two tokens. May be repeated."""
    trigram: Annotated[list[tuple[str, str, str]], TokenText] = field(default_factory=list)
    """A trigram, as the texts of its three tokens. May be repeated."""
    feature: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    """A name given to `residb define`, or token ids as bigram:281,247. Addition, erasure and the
    lens also take a direction, such as label:LABEL. May be repeated."""
    supported: bool = False
    """Take every bigram with 10 test positives from 3 documents."""

    def __post_init__(self) -> None:
        require_at_least(1, top=self.top, spread=self.spread)


@dataclass(frozen=True)
class _Name:
    name: str
    """The feature's name, for --feature."""


@dataclass(frozen=True, kw_only=True)
class DefineOptions(ReadingOptions, CorpusOptions, _Name):
    sql: Query = None
    """A query that returns sequence and position, and feature if it defines several."""
    labels: str | None = None
    """A CSV, JSON Lines or Parquet file with those columns, and perhaps label."""

    def __post_init__(self) -> None:
        require_choices(self)
        if bool(self.sql) == bool(self.labels):
            raise UserError("Give either --sql or --labels.")
