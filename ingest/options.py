"""The options of corpora and of the model pass: Python arguments, flags and saved spec in one."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from store.errors import UserError, require_at_least, require_choices


@dataclass(frozen=True)
class IngestOptions:
    sources: tuple[str, ...] = ()
    """Files, folders or globs: JSON Lines, JSON, CSV, TSV, Parquet, Arrow or text."""
    _: KW_ONLY
    corpus: str | None = None
    """Name of the corpus. By default, that of the source's file or folder."""
    model: str | None = None
    """Hub name or folder of the model whose tokenizer is used."""
    length: int | None = None
    """Most tokens in a sequence. By default 600, or 256 for chess."""
    cut: Literal["chunks", "head"] = "chunks"
    """chunks splits a document into sequences and drops nothing; head keeps the first.
    A game always keeps its head."""
    min_length: int = 1
    """Leave out sequences with fewer tokens."""
    max_documents: int | None = None
    """Stop after this many documents."""
    text_column: str | None = None
    """Column that holds the text. By default `text`, or the only column of text."""
    tokens_column: str | None = None
    """Column that holds lists of ready-made token ids."""
    game: Literal["othello", "chess"] | None = None
    """Read games: Othello as one a line (f5d6c3...), chess as PGN. Each gives one sequence."""
    reference_labels: bool = False
    """Label boards as the paper's code does: in Othello, mine goes by the parity of the move; in
    chess, a piece on a starting square of its kind counts as absent."""
    encoding: str = "utf-8"
    """Encoding of text, JSON and CSV files."""
    skip_bad: bool = False
    """Count malformed records and go on, instead of stopping at the first."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_at_least(2, length=self.length)
        require_at_least(1, min_length=self.min_length, max_documents=self.max_documents)
        if self.min_length > self.longest:
            raise UserError("--min-length is above --length, so nothing would be kept. Lower it.")
        if sum(map(bool, (self.text_column, self.tokens_column, self.game))) > 1:
            raise UserError("Give only one of --text-column, --tokens-column and --game.")
        if self.reference_labels and not self.game:
            raise UserError("--reference-labels is for boards. Add --game, or leave it out.")
        if self.game and self.model:
            raise UserError("A game has its own tokens. Name the --model in later commands.")

    @property
    def longest(self) -> int:
        return self.length or (256 if self.game == "chess" else 600)


@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    corpus: str | None = None
    """Name of the corpus. It may be left out when the store has one."""


@dataclass(frozen=True)
class _Name:
    name: str
    """The feature's name, for --feature."""


@dataclass(frozen=True, kw_only=True)
class DefineOptions(CorpusOptions, _Name):
    sql: str | None = None
    """A query that returns sequence and position, and feature if it defines several."""
    labels: str | None = None
    """A CSV, JSON Lines or Parquet file with those columns, and perhaps label."""
    encoding: str = "utf-8"
    """Encoding of the label file."""

    def __post_init__(self) -> None:
        if bool(self.sql) == bool(self.labels):
            raise UserError("Give either --sql or --labels.")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(CorpusOptions):
    model: str | None = None
    """Hub name (`repo` or `repo@revision`) or folder. It may be left out when the store has one."""
    device: str | None = None
    """Torch device. By default, the best one present."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Precision of the model's matrix products."""
    bos: bool = False
    """Put the beginning-of-sequence token before whatever the model reads."""

    def __post_init__(self) -> None:
        require_choices(self)
