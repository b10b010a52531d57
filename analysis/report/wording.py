"""Fill a chart's caption with a row of numbers."""

import re
from string import Formatter
from typing import Any


class _MissingValueError(Exception):
    pass


class _Numbers(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if value is None:
            raise _MissingValueError
        if isinstance(value, float):
            return format(value, f"z{format_spec or '.3g'}").replace("-", "−")
        return format(value, format_spec or ("," if type(value) is int else ""))


def sentence(says: str, row: dict[str, Any]) -> str | None:
    """None if a value outside [[double brackets]] is null.

    >>> sentence("It is {x:.2f}[[ or {y}]].", {"x": -0.001, "y": None})
    'It is 0.00.'
    """
    values, parts = (_correlation(row) if "spearman" in row else {}) | row, []
    for number, part in enumerate(re.split(r"\[\[|\]\]", says)):
        try:
            parts.append(_Numbers().format(part, **values))
        except _MissingValueError:
            if number % 2 == 0:
                return None
    return "".join(parts)


def _correlation(row: dict[str, Any]) -> dict[str, str | None]:
    if row["spearman"] is None or row.get("p_value") is None:
        return {"correlation": None}
    p = "p < 0.001" if row["p_value"] < 0.001 else "p = {p_value:.2g}"
    words = f"a Spearman's correlation of {{spearman:.2f}} ({p}, n = {{n}})"
    return {"correlation": _Numbers().format(words, **row)}
