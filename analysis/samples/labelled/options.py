"""The options of probing a label."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

from analysis.experiment.controls import chosen_controls
from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least
from store.flags import Commas, Query, in_range

CONTROLS = ("baseline", "shuffled", "length", "tokens", "random-weights")
USUAL_RATE = 0.01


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
    """Names such as head:7.11 or mlp:3, hook names, or mlp for every block's neurons."""
    pool: Literal["last", "mean", "max", "attention"] = "last"
    """How a document's tokens become one vector. attention learns which ten tokens to read, and so
    can find a short passage in a long text."""
    at: Query = None
    """Which of its tokens are pooled: all, last, SPAN, SPAN.first or SPAN.last, several of these,
    or a query. By default all, but of a conversation only its last turn's own words."""
    drop_outliers: Annotated[bool | None, Parameter(negative="--keep-outliers")] = None
    """Leave the positions with huge activations, such as a text's first, out of a mean or a
    maximum, and fit on no row that is one. This is the default, except for a linear probe of single
    positions, which they do not disturb."""
    task: Literal["classes", "number"] | None = None
    """By default classes for texts and for up to 20 whole numbers, and otherwise a number."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of a label whose numbers hold commas. The other mark groups thousands."""
    method: str = "linear"
    """linear, which is logistic or ridge regression with a tuned penalty; or mean-difference."""
    sparse: Annotated[tuple[int, ...], Commas] = ()
    """Use only so many units, such as 1,4,16, chosen on the training folds."""
    sae: str | None = None
    """Probe this SAE's latents, beside the site that it reads. --sparse is then 1,16 by default."""
    seeds: Annotated[tuple[int, ...], Commas] = (0,)
    """Seeds of the folds, such as 0,1,2, for a score each. By default, 0."""
    folds: int = 5
    """Folds of the cross-validation."""
    group_by: str | None = None
    """Keep the documents that share this column's value in one fold. By default that is a column
    named template, if it has ten values or more."""
    split_column: str | None = None
    """Instead of folds, use this column's train and test. `source` is the file's name."""
    train_values: Annotated[tuple[str, ...], Commas] = ()
    """The values of --split-column to train on, if they are not named like train."""
    test_values: Annotated[tuple[str, ...], Commas] = ()
    """The values of --split-column to score, if they are not named like test or validation."""
    test_on: str | None = None
    """Instead of folds, fit on this corpus and score that one, less the texts that they share.
    Several, as a,b,c, are scored in turn. If they are all the store has, each is fitted on too."""
    controls: Annotated[tuple[str, ...], Commas] = ("usual",)
    """Any of baseline, shuffled, length, tokens and random-weights, or all, or none. By default the
    first two, and for a monitor the first three."""
    positive: str | None = None
    """Flag this class, and take all others as negatives."""
    fpr: float | None = None
    """The rate of false alarms at which two classes get `recall_at_fpr`. By default 0.01."""
    calibrate_on: str | None = None
    """Set the threshold on this corpus's documents, which must all be negatives."""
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
            if not (re.fullmatch(r"all|-?[0-9]{1,9}", str(depth)) or in_range(str(depth))):
                raise UserError(
                    f"--depths takes numbers such as 1,2 or 1-4, or all, not {depth!r}."
                )
        self.chosen_controls()
        if self.fpr is not None and not 0 < self.fpr < 1:
            raise UserError(f"--fpr must be a rate between 0 and 1, such as 0.01, not {self.fpr}.")
        if self.pool == "attention" and (self.sparse or self.sae or self.method != "linear"):
            raise UserError(
                "--pool attention is its own probe. Leave out --sparse, --sae and --method."
            )
        if self.split_column and self.test_on:
            raise UserError("Give --split-column or --test-on, not both.")
        if (self.train_values or self.test_values) and not self.split_column:
            raise UserError("--train-values and --test-values go with --split-column.")
        if in_both := set(self.train_values) & set(self.test_values):
            value = min(in_both)
            raise UserError(f"{value!r} is in both --train-values and --test-values. Keep one.")
        if self.sae and (self.depths or self.sites):
            raise UserError("An SAE has its own site. Leave out --depths and --sites.")
        if not self.label.strip():
            raise UserError("Name the label.")

    @property
    def is_monitor(self) -> bool:
        """Whether the user has asked for alarms, and not only got them along with two classes."""
        return self.pool == "attention" or self.fpr is not None or self.calibrate_on is not None

    @property
    def rate(self) -> float:
        return self.fpr or USUAL_RATE

    def chosen_controls(self) -> tuple[str, ...]:
        if self.controls == ("usual",):
            return CONTROLS[: 3 if self.is_monitor else 2]
        return chosen_controls(self.controls, CONTROLS)
