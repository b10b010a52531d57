"""Escape control characters for display, and show a token's spaces as dots."""

import polars as pl

_NAMED = {"\n": "\\n", "\t": "\\t", "\r": "\\r"}


def printable(text: str) -> str:
    r"""Spell out each character that a terminal or a renderer would act on or hide.

    >>> printable("a\x1b[0m\n")
    'a\\x1b[0m\\n'
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _NAMED.get(c) or ascii(c)[1:-1] for c in text)


def visible(token: str) -> str:
    """A token's text with its spaces as middle dots.

    >>> visible(" to")
    '·to'
    """
    return printable(token).replace("·", "\\u00b7").replace(" ", "·")


def for_people(frame: pl.DataFrame) -> pl.DataFrame:
    """Make every text column printable, and show the spaces of `text` and `*_text` columns."""

    def shown(series: pl.Series) -> pl.Series:
        if series.dtype != pl.String:
            return series
        spell = visible if series.name == "text" or series.name.endswith("_text") else printable
        return pl.Series(series.name, [text and spell(text) for text in series], pl.String)

    return pl.DataFrame([shown(series) for series in frame])
