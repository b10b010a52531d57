"""Options that several experiments share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, get_args

from cyclopts import Parameter, Token

from store.errors import require_at_least


def _split_at_commas(kind: Any, tokens: Sequence[Token]) -> tuple:
    item = get_args(kind)[0]
    return tuple(item(piece.strip()) for token in tokens for piece in token.value.split(","))


Commas = Parameter(converter=_split_at_commas, show_default=False)
"""A flag that takes a list as 1,2,3."""
TokenText = Parameter(allow_leading_hyphen=True, show_default=False)
"""A flag or argument that takes tokens, which may look like flags."""


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    top: int | None = None
    """Take this many of the most frequent bigrams."""
    spread: int | None = None
    """Keep only this many of the top bigrams, evenly spaced in rank."""
    bigram: Annotated[list[tuple[str, str]], TokenText] = field(default_factory=list)
    """A bigram, as the texts of its two tokens. May be repeated."""
    trigram: Annotated[list[tuple[str, str, str]], TokenText] = field(default_factory=list)
    """A trigram, as the texts of its three tokens. May be repeated."""
    feature: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    """A name given to `residb define`, or token ids as bigram:281,247. May be repeated."""
    supported: bool = False
    """Take every bigram with 10 test positives from 3 documents."""

    def __post_init__(self) -> None:
        require_at_least(1, top=self.top, spread=self.spread)
