"""The options of ingest and of the model pass: Python arguments, flags and saved spec in one."""

from dataclasses import dataclass
from typing import Literal

from store.errors import UserError, require_at_least, require_choices


@dataclass(frozen=True, kw_only=True)
class IngestOptions:
    corpus: str | None = None
    """Name of the corpus. By default, that of the source's file or folder."""
    model: str | None = None
    """Hub name or folder of the model whose tokenizer is used."""
    length: int = 600
    """Most tokens in a sequence."""
    cut: Literal["chunks", "head"] = "chunks"
    """chunks splits a document into sequences and drops nothing; head keeps the first."""
    min_length: int = 1
    """Leave out sequences with fewer tokens."""
    max_documents: int | None = None
    """Stop after this many documents."""
    text_column: str | None = None
    """Column that holds the text. By default `text`, or the only column of text."""
    tokens_column: str | None = None
    """Column that holds lists of ready-made token ids."""
    encoding: str = "utf-8"
    """Encoding of text, JSON and CSV files."""
    skip_bad: bool = False
    """Count malformed records and go on, instead of stopping at the first."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_at_least(2, length=self.length)
        require_at_least(1, min_length=self.min_length, max_documents=self.max_documents)
        if self.min_length > self.length:
            raise UserError("--min-length is above --length, so nothing would be kept. Lower it.")
        if self.text_column and self.tokens_column:
            raise UserError("Give --text-column or --tokens-column, not both.")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    corpus: str | None = None
    """Name of the corpus. It may be left out when the store has one."""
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
