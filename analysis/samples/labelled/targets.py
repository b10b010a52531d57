"""Turn a label's values into classes or numbers, and refuse those that cannot be probed."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.samples.labelled.options import LabelOptions
from store.errors import UserError

log = logging.getLogger("residb")

FEW_VALUES, MOST_CLASSES = 20, 1000
_NO_NUMBER = ["na", "n/a", "nan", "null", "none", "-", "?", "#n/a", "<na>"]
"""What stands for a missing value in a column of numbers. Among texts, these are classes."""
_DIGITS_AND_MARKS = "^[-−+]?[0-9][0-9.,'\u00a0\u202f ]*([eE][-+]?[0-9]+)?$"
_LEDGER_NEGATIVE = r"^(\([0-9.,]+\)|[0-9.,]+-)$"
IGNORED = -100
"""What Hugging Face's token classifiers put in place of a class that is not to be scored."""
_TRUE = ("1", "true", "yes", "pos", "positive")
_NO = re.compile(r"(?i)(no[nt]?|neg(ative)?)(?![a-z])")
"""Of two equally common classes, one that starts like this is not the positive."""


@dataclass(frozen=True)
class Target:
    """What is predicted."""

    classes: tuple[str, ...]
    """Empty for a number. Of two, the second is the positive."""

    def encode(self, values: pl.Series) -> np.ndarray:
        if not self.classes:
            return values.cast(pl.Float64).to_numpy()
        return values.cast(pl.Enum(self.classes)).to_physical().to_numpy().astype(np.int64)

    def decode(self, y: np.ndarray) -> pl.Series:
        return pl.Series(self.classes).gather(y) if self.classes else pl.Series(y).cast(pl.String)

    def __str__(self) -> str:
        if len(self.classes) == 2:
            return f"two classes, of which {self.classes[1]!r} is the positive"
        return f"{len(self.classes)} classes" if self.classes else "a number"


def read_target(values: pl.Series, options: LabelOptions, named: bool) -> tuple[pl.Series, bool]:
    """Each value in one spelling, or null if it is missing; and whether they are classes.

    `named` says that the values are the names of a Hugging Face `ClassLabel`.
    """
    if named and options.task != "number":
        return values, True
    values = _with_decimal_points(values, options)
    label, texts = options.label, values.str.strip_chars().replace("", None)
    numbers = _as_numbers(texts)
    if options.task != "number" and _numbers_classes_but_for_ignored(numbers):
        hidden = (numbers == IGNORED).fill_null(False)
        values, texts, numbers = (column.set(hidden, None) for column in (values, texts, numbers))  # type: ignore[arg-type]
    words = texts.filter(
        numbers.is_null() & ~texts.str.to_lowercase().is_in(_NO_NUMBER)
    ).drop_nulls()
    if texts.null_count() == len(texts):
        raise UserError(f"The label {label!r} has no values.")
    if (
        lists := texts.filter(texts.str.contains(r"(?s)^\[(.*,.*|['\d].*\s.*)\]$"))
    ).len() and not options.task:
        raise UserError(
            f"The label {label!r} holds lists, such as {lists[0][:40]}. "
            "To label words, each must be as long as its words. Otherwise pick a value with --sql."
        )
    mostly_numbers = numbers.n_unique() > FEW_VALUES and len(words) < numbers.count()
    mostly_numbers |= numbers.count() > 0 and words.str.contains(_LEDGER_NEGATIVE).all()
    if len(words) and (options.task == "number" or (mostly_numbers and not options.task)):
        raise UserError(
            f"The label {label!r} holds {words[0][:40]!r}, which is no number. "
            "Mend it, or pass --task classes."
        )
    numeric = words.is_empty() and numbers.count() > 0
    if numeric and numbers.is_infinite().any():
        raise UserError(
            f"The label {label!r} holds an infinite number. Mend it, or leave it empty."
        )
    whole = (numbers % 1 == 0).all() and numbers.drop_nulls().n_unique() <= FEW_VALUES
    if numeric and (options.task == "number" or not (options.task or whole)):
        return numbers.cast(pl.String), False

    spelled = (
        texts.str.replace(r"^\+?(-?[0-9]+)\.0*$", "$1")
        .str.replace(r"(?i)^true$", "true")
        .str.replace(r"(?i)^false$", "false")
    )
    spelled = spelled.set(numbers.is_null(), None) if numeric else spelled  # type: ignore[arg-type]
    if numeric:  # equal numbers are one class, under its shortest spelling
        shortest = pl.col("spelled").sort_by(pl.col("spelled").str.len_chars(), "spelled").first()
        both = pl.DataFrame({"spelled": spelled, "number": numbers + 0.0})
        spelled = both.select(shortest.over("number")).to_series()
        if numbers.min() == -1 and numbers.drop_nulls().n_unique() > 2:
            log.warning("−1 is taken for a class of %r. If it hides a label, empty it.", label)
    pairs = pl.DataFrame({"raw": values, "class": spelled}).drop_nulls().unique(maintain_order=True)
    clashes = pairs.filter(pl.col("class").is_duplicated())
    if len(clashes) and not options.merge_spellings:
        same = clashes.filter(pl.col("class") == clashes["class"][0])["raw"]
        raise UserError(
            f"The label {label!r} holds {', '.join(map(repr, same))}, which may be one class. "
            "Spell them alike, or pass --merge-spellings."
        )
    distinct = pairs["class"].unique().sort()
    if len(cased := distinct.filter(distinct.str.to_lowercase().is_duplicated())):
        log.warning(
            "These classes differ only in letter case: %s.", ", ".join(map(repr, cased[:6]))
        )
    return spelled, True


def _with_decimal_points(values: pl.Series, options: LabelOptions) -> pl.Series:
    """`1,500` may be 1.5, 1500 or the classes 1 and 500, so only the user can say."""
    texts = values.str.strip_chars()
    if options.decimal:
        mark, grouping = (",", ".") if options.decimal == "comma" else (".", ",")
        between = f"[{grouping} '\u00a0\u202f]"
        fits = texts.str.contains(
            rf"^[-−+]?(\d{{1,3}}({between}\d{{3}})+|\d*)([{mark}]\d+)?([eE][-+]?\d+)?$"
        )
        if stray := texts.filter(~fits & texts.str.contains(_DIGITS_AND_MARKS)).first():
            raise UserError(
                f"The label {options.label!r} holds {stray!r}, which has no decimal "
                f"{options.decimal}. Mend it."
            )
        return (
            texts.str.replace_all(between, "")
            .str.replace(mark, ".", literal=True)
            .zip_with(fits, values)
        )
    given = texts.filter((texts != "") & ~texts.str.to_lowercase().is_in(_NO_NUMBER))
    commas = given.filter(given.str.contains(",", literal=True))
    if len(commas) and options.task != "classes" and given.str.contains(_DIGITS_AND_MARKS).all():
        raise UserError(
            f"The label {options.label!r} holds {commas[0][:40]!r}. Pass --decimal comma if that "
            "is a decimal mark, --decimal point if it groups thousands, or else --task classes."
        )
    return values


def _as_numbers(texts: pl.Series) -> pl.Series:
    return texts.str.replace("^−", "-").cast(pl.Float64, strict=False).fill_nan(None)


def _numbers_classes_but_for_ignored(numbers: pl.Series) -> bool:
    """Whether they count classes from 0 or 1, with `IGNORED` as the only one below."""
    others = numbers.filter(numbers != IGNORED)
    whole = (others % 1 == 0).all() and others.min() in (0, 1)
    return whole and len(others) < numbers.count()


def rare_classes(train: pl.DataFrame, options: LabelOptions) -> list[str]:
    """The classes with fewer groups of documents than folds. Only --drop-rare allows any."""
    sizes = train.group_by("value").agg(size=pl.col("group").n_unique()).sort("size", "value")
    label, unit = options.label, "groups" if options.group_by else "documents"
    if len(sizes) > MOST_CLASSES or (len(sizes) > 2 and len(sizes) > 0.9 * len(train)):
        raise UserError(
            f"The label {label!r} has {len(sizes):,} values in {len(train):,} rows, "
            f"as an id would. A probe takes up to {MOST_CLASSES:,} classes that recur."
        )
    rare = sizes.filter(pl.col("size") < options.folds)
    if len(rare) and not options.drop_rare:
        value, size = rare.row(0)
        raise UserError(
            f"The class {value!r} of {label!r} has {size} {unit} to train on, "
            f"fewer than the {options.folds} folds. Lower --folds, or leave out "
            f"the {len(rare)} such classes with --drop-rare."
        )
    return rare["value"].to_list()


def class_target(train: pl.Series, given_order: Sequence[str] = ()) -> Target:
    """The training rows' classes, in the order that their data set gives, if it does.

    Otherwise the positive of two is 1, true or yes, or the only one above 0, or else the rarer.
    """
    names = train.unique().sort()
    if given_order and set(names) <= set(given_order):
        return Target(tuple(name for name in given_order if name in names))
    numbers = _as_numbers(names)
    classes = (names if numbers.has_nulls() else names[numbers.arg_sort()]).to_list()
    if len(classes) == 2:
        number = dict(zip(names, numbers.fill_null(0), strict=True))
        classes.sort(
            key=lambda name: (
                name.lower() in _TRUE or number[name] == 1,
                number[name] > 0,
                -(train == name).sum(),
                not _NO.match(name),
            )
        )
    return Target(tuple(classes))
