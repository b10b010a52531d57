"""The options of probing a label."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least, unknown
from store.flags import Commas, Query

CONTROLS = ("baseline", "shuffled", "tokens", "random-weights")


@dataclass(frozen=True)
class _Label:
    label: str
    """A column of the corpus's files, a label of its words, or a name for the values of --sql."""


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ModelOptions, _Label):
    sql: Query = None
    """A query that gives the label: `sequence, position, value`, or `document, value`."""
    depths: Annotated[tuple[int | str, ...], Commas] = ()
    """Depths such as 1,2, or all. By default all, unless --sites is given."""
    sites: Annotated[tuple[str, ...], Commas] = ()
    """TransformerLens hook names, or mlp for every block's neurons."""
    pool: Literal["last", "mean", "max"] = "last"
    """How a document's tokens become one vector."""
    task: Literal["classes", "number"] | None = None
    """By default classes for texts and for up to 20 whole numbers, and otherwise a number."""
    method: str = "linear"
    """linear, which is logistic or ridge regression with a tuned penalty; or mean-difference."""
    sparse: Annotated[tuple[int, ...], Commas] = ()
    """Use only so many units, such as 1,4,16, chosen on the training folds."""
    seeds: Annotated[tuple[int, ...], Commas] = (0,)
    """Seeds of the folds, such as 0,1,2, for a score each. By default, 0."""
    folds: int = 5
    """Folds of the cross-validation."""
    group_by: str | None = None
    """Keep the documents that share this column's value in one fold."""
    split_column: str | None = None
    """Instead of folds, use this column's train and test. `source` is the file's name."""
    test_on: str | None = None
    """Instead of folds, fit on this corpus and score that one, less the texts that they share."""
    controls: Annotated[tuple[str, ...], Commas] = ("baseline", "shuffled")
    """Any of baseline, shuffled, tokens and random-weights, or all, or none. By default, the first
    two."""
    drop_rare: bool = False
    """Leave out the classes that have fewer documents than there are folds."""
    merge_spellings: bool = False
    """Take values such as "1", "1.0" and " 1" for one class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, folds=self.folds)
        require_at_least(1, sparse=min(self.sparse, default=1))
        require_at_least(0, seeds=min(self.seeds, default=-1))
        for depth in self.depths:
            if not re.fullmatch(r"all|-?[0-9]{1,9}", str(depth)):
                raise UserError(f"--depths takes numbers such as 1,2, or all, not {depth!r}.")
        for control in set(self.controls) - {*CONTROLS, "all", "none"}:
            raise unknown("control", control, [*CONTROLS, "all", "none"])
        if self.split_column and self.test_on:
            raise UserError("Give --split-column or --test-on, not both.")
        if not self.label.strip():
            raise UserError("Name the label.")
