"""Rows as a table for people: aligned for a terminal, or as LaTeX or Markdown for a paper."""

import re
from collections.abc import Callable
from typing import Any

import polars as pl
from rich.cells import cell_len

from store.escaping import for_people

LIST_ITEMS = 8
_TEX = {
    "\\": "backslash",
    "^": "asciicircum",
    "~": "asciitilde",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
_TEX = {sign: rf"\text{name}{{}}" for sign, name in _TEX.items()}


def table_text(frame: pl.DataFrame) -> str:
    """Aligned columns, with numbers on the right and tokens made visible."""
    columns = []
    for series in for_people(frame):
        cells = [cell_text(series.name), *map(cell_text, series.to_list())]
        width = max(map(cell_len, cells))
        padding = [" " * (width - cell_len(cell)) for cell in cells]
        pairs = zip(cells, padding, strict=True)
        columns.append([pad + c if series.dtype.is_numeric() else c + pad for c, pad in pairs])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def cell_text(value: Any) -> str:
    """Spell one value, with four digits of a fraction and the start of a long list."""
    if isinstance(value, float):
        return f"{value:z.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    if isinstance(value, list):
        more = f", ... {len(value)} in all" if len(value) > LIST_ITEMS else ""
        return f"[{', '.join(map(cell_text, value[:LIST_ITEMS]))}{more}]"
    text = "null" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


def _for_print(frame: pl.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    """Give each column's alignment, heading and cells, with the ends of each interval joined.

    Columns X_low and X_high join the column X, as in 0.5 [0.4, 0.6]. Any other pair of ends, such
    as low and high, stays a column of its own, since it does not say whose interval it is.
    """
    columns = {
        series.name: ["" if value is None else cell_text(value) for value in series.to_list()]
        for series in for_people(frame)
    }
    headings = {name: name for name in columns}
    for low in [name for name in columns if re.fullmatch("(?s)(.+_)?low", name)]:
        stem, high = low[:-4], low[:-3] + "high"
        if high not in columns or not all(frame.schema[end].is_numeric() for end in (low, high)):
            continue
        ends = zip(columns[low], columns.pop(high), strict=True)
        columns[low] = [f"[{a}, {b}]" if a and b else "" for a, b in ends]
        headings[low] = f"{stem} interval".strip()
        if stem in columns:
            pairs = zip(columns[stem], columns.pop(low), strict=True)
            columns[stem] = [f"{value} {interval}".strip() for value, interval in pairs]
    return [
        [
            "r" if frame.schema[name].is_numeric() else "l",
            *map(escape, [cell_text(headings[name]), *cells]),
        ]
        for name, cells in columns.items()
    ]


def latex_text(frame: pl.DataFrame) -> str:
    """A tabular with the rules of booktabs."""

    def escape(text: str) -> str:
        escaped = re.sub(r"[\\{}$&#%_^~<>|]", lambda sign: _TEX.get(sign[0], "\\" + sign[0]), text)
        escaped = re.sub(r"(?<![\w-])-(?=[0-9])", "$-$", escaped)
        return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped

    sides, *rows = zip(*_for_print(frame, escape), strict=True) if frame.width else [(), ()]
    heading, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{''.join(sides)}}}", r"\toprule", heading, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def markdown_text(frame: pl.DataFrame) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"[\\|*`]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", text)
        return re.sub("[<&~$]", lambda sign: f"&#{ord(sign[0])};", text)

    sides, heading, *body = (
        zip(*_for_print(frame, escape), strict=True) if frame.width else [(), ()]
    )
    rule = ["---:" if side == "r" else "---" for side in sides]
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, rule, *body))
