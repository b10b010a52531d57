"""Read which of a column's values mean training rows, and which mean test rows."""

import logging
import re
from collections.abc import Mapping, Sequence

from store.errors import UserError, unknown
from store.escaping import printable

log = logging.getLogger("residb")

WORDS = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "valid", "val", "dev", "devel", "development"),
    "test": ("test", "testing", "tst", "testa", "testb"),
}
"""What names a split anywhere in a value, as in data/train-00001.parquet."""
ABBREVIATIONS = {"tr": "train", "va": "validation", "eval": "validation", "te": "test"}
"""What names a split only as the whole value."""
_FLAGS = "Name them with --train-values and --test-values."


def sides_of(
    values: Sequence[str], column: str, chosen: Mapping[str, Sequence[str]] | None = None
) -> dict[str, str]:
    """train or test, for each of the column's values that takes part. Says what it chose.

    `chosen` has the values that the user named for each side, if the command has flags for that.
    """
    named = {side: tuple((chosen or {}).get(side, ())) for side in ("train", "test")}
    advice = _FLAGS if chosen else "Name them train and test in the file."
    if absent := {*named["train"], *named["test"]} - set(values):
        value = min(absent)
        raise unknown(f"value of {column!r}", value, values)
    is_explicit = all(named.values())
    if not is_explicit:
        rest = [value for value in values if value not in (*named["train"], *named["test"])]
        splits = {value: _split_named_in(value, column, advice) for value in rest}
        scored = "test" if "test" in splits.values() else "validation"
        for side, split in (("train", "train"), ("test", scored)):
            named[side] = named[side] or tuple(value for value in rest if splits[value] == split)
    if not all(named.values()):
        raise UserError(
            f"--split-column needs the values train and test, and the labelled rows of "
            f"{column!r} have {_listed(values)}. {advice}"
        )
    is_plain = (named["train"], named["test"]) == (("train",), ("test",))
    log.log(
        logging.INFO if is_plain or is_explicit else logging.WARNING,
        "Training on %s, and testing on %s.",
        *(printable(_listed(named[side])) for side in ("train", "test")),
    )
    return {value: side for side, listed in named.items() for value in listed}


def _split_named_in(value: str, column: str, advice: str) -> str | None:
    words = set(re.findall("[a-z]+", value.lower()))
    splits = [split for split, spellings in WORDS.items() if words.intersection(spellings)]
    if len(splits) > 1:
        raise UserError(
            f"The value {value!r} of {column!r} could mean {' or '.join(splits)}, "
            f"so the splits are ambiguous. {advice}"
        )
    return splits[0] if splits else ABBREVIATIONS.get(value.lower())


def _listed(values: Sequence[str]) -> str:
    more = f" and {len(values) - 8} more" if len(values) > 8 else ""
    return ", ".join(map(repr, values[:8])) + more
