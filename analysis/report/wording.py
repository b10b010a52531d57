"""Turn a row of numbers into a sentence that follows them."""

import re
from string import Formatter
from typing import Any

SIGNIFICANCE, WEAK = 0.05, 0.3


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
        return {"follows": None, "evidence": None}
    follows = "does not clearly follow"
    if row["p_value"] < SIGNIFICANCE:
        verb = "rises" if row["spearman"] > 0 else "falls"
        follows = f"{verb} weakly with" if abs(row["spearman"]) < WEAK else f"{verb} with"
    p = "p < 0.001" if row["p_value"] < 0.001 else "p = {p_value:.2g}"
    evidence = f"Spearman's correlation {{spearman:.2f}}, {p}, n = {{n}}"
    return {"follows": follows, "evidence": _Numbers().format(evidence, **row)}
