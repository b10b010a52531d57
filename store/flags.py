"""Annotations that tell the command line how to parse an option."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, get_args

from cyclopts import Parameter, Token


def _split_at_commas(kind: Any, tokens: Sequence[Token]) -> tuple:
    return split_at_commas(kind, [token.value for token in tokens])


def split_at_commas(kind: Any, texts: Sequence[str]) -> tuple:
    """Read lists with commas as a tuple of the type `kind`."""
    item = get_args(kind)[0]
    pieces = [piece.strip() for text in texts for piece in text.split(",")]
    if float in get_args(item):  # numbers, or else a word
        return tuple(
            piece if piece in get_args(get_args(item)[1]) else float(piece) for piece in pieces
        )
    item = str if get_args(item) else item  # of a union, the options read the text themselves
    if item is int:
        return tuple(number for piece in pieces for number in in_range(piece) or [int(piece)])
    return tuple(map(item, pieces))


def in_range(text: str) -> range:
    """The whole numbers of a range with both ends, or none if the text is no range.

    >>> [*in_range("1-3")], [*in_range("-3")]
    ([1, 2, 3], [])
    """
    ends = re.fullmatch(r"([0-9]{1,4})-([0-9]{1,4})", text)
    return range(int(ends[1]), int(ends[2]) + 1) if ends else range(0)


Commas = Parameter(converter=_split_at_commas, show_default=False)
"""A flag that takes a list as 1,2,3, or whole numbers also as 1-3."""
Signed = Parameter(converter=_split_at_commas, show_default=False, allow_leading_hyphen=True)
"""The same, for numbers that may be negative."""
TokenText = Parameter(allow_leading_hyphen=True, show_default=False)
"""A flag or argument that takes tokens, which may look like flags."""
Query = Annotated[str | None, TokenText]
"""A flag that takes SQL, which may begin with a comment."""
