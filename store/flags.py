"""Annotations that tell the command line how to parse an option."""

from collections.abc import Sequence
from typing import Annotated, Any, get_args

from cyclopts import Parameter, Token


def _split_at_commas(kind: Any, tokens: Sequence[Token]) -> tuple:
    item = get_args(kind)[0]
    item = str if get_args(item) else item  # of a union, the options read the text themselves
    return tuple(item(piece.strip()) for token in tokens for piece in token.value.split(","))


Commas = Parameter(converter=_split_at_commas, show_default=False)
"""A flag that takes a list as 1,2,3."""
Signed = Parameter(converter=_split_at_commas, show_default=False, allow_leading_hyphen=True)
"""The same, for numbers that may be negative."""
TokenText = Parameter(allow_leading_hyphen=True, show_default=False)
"""A flag or argument that takes tokens, which may look like flags."""
Query = Annotated[str | None, TokenText]
"""A flag that takes SQL, which may begin with a comment."""
