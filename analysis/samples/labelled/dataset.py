"""The labelled rows that take part, and how they are divided into training and test rows."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import xxhash

from analysis.samples.copies import Texts, copies_of
from analysis.samples.groups import EACH_ALONE, default_grouping, templates_of
from analysis.samples.holding_out import folds_of, sides_by_column, without_relatives
from analysis.samples.labelled.options import LabelOptions
from analysis.samples.labelled.targets import (
    FEW_VALUES,
    Target,
    class_target,
    rare_classes,
    read_target,
)
from ingest.activations.pooling import OUTLIER
from ingest.activations.positions import ALL, find_positions, last_turns, tokens_at, without_lacking
from ingest.features.labels import SOURCE, LabelValues, has_label, label_values
from ingest.text.documents import text_hash
from store.errors import UserError, unknown
from store.folder import Folder
from store.run import Run

if TYPE_CHECKING:
    import torch

    from analysis.methods.probes import TrainingSet

log = logging.getLogger("residb")

INNER_FOLDS, MANY_ROWS = 3, 8000
"""From so many training rows on, one inner fold is enough to choose a penalty on."""


@dataclass(frozen=True)
class Dataset:
    sources: list[LabelValues]
    """Of the corpus, and then of any that it is tested on."""
    rows: pl.DataFrame
    """As in `LabelValues`, with the index of its `source`, the hash of its `group`, and its `side`:
    train, test, or null under cross-validation."""
    target: Target
    folds: int
    calibration: LabelValues | None = None
    """Further documents, all negative, which only set a threshold. Wherever vectors or scores are
    listed, theirs follow those of `rows`."""
    _folds_by_seed: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def read(self) -> list[tuple[LabelValues, pl.DataFrame]]:
        """Each source with its rows, and then any documents of the calibration."""
        parts = [(source, self.rows.filter(source=n)) for n, source in enumerate(self.sources)]
        return [*parts, *([(self.calibration, self.calibration.rows)] if self.calibration else [])]

    @cached_property
    def groups(self) -> np.ndarray:
        """The hash of the group of each row, and of each document of the calibration."""
        return np.concatenate([rows["group"].to_numpy() for _, rows in self.read])

    @cached_property
    def y(self) -> np.ndarray:
        return self.target.encode(self.rows["value"])

    @cached_property
    def class_shares(self) -> np.ndarray | None:
        """[class], over all rows but separate test ones. None for a number.

        Every fold's probe expects these. A fold's own training rows have least of the class that
        its test rows have most of, which would put a probe with no signal below chance.
        """
        classes, y = len(self.target.classes), self.y[self.trainable]
        return np.bincount(y, minlength=classes) / len(y) if classes else None

    @cached_property
    def concept(self) -> np.ndarray:
        """[row, column]: the label as an eraser takes it. Classes are one-hot, less the first."""
        classes = len(self.target.classes)
        return np.eye(classes)[self.y][:, 1:] if classes else self.y[:, None]

    def usual(self, x: np.ndarray) -> np.ndarray:
        """Say for each row whether its vector in `x` is no outlier, and so may be fitted on."""
        norms = np.linalg.norm(x[: len(self.rows)], axis=1)
        usual = norms <= OUTLIER * (np.median(norms[self.trainable]) or np.inf)
        if self.target.classes:  # a class that is mostly outliers is told by being so
            usual |= (np.bincount(self.y, usual) < np.bincount(self.y) / 2)[self.y]
        return usual

    def hashes(self, seed: int, purpose: str) -> np.ndarray:
        """[row]. They follow from the seed and the group, so are alike under every tokenizer."""
        groups, index = np.unique(self.rows["group"].to_numpy(), return_inverse=True)
        hashes = [
            xxhash.xxh3_64_intdigest(f"{purpose} {seed} {group}".encode()) for group in groups
        ]
        return np.array(hashes, np.uint64)[index]

    def fold_of(self, seed: int) -> np.ndarray:
        """[row]. Each fold has about the same share of each class, or of each range of a number."""
        from analysis.methods.folds import quantile_bins

        if seed not in self._folds_by_seed:
            groups = self.hashes(seed, "fold")
            per_fold = len(np.unique(groups)) // self.folds
            strata = self.y if self.target.classes else quantile_bins(self.y, per_fold)
            self._folds_by_seed[seed] = folds_of(groups, self.folds, strata)
        return self._folds_by_seed[seed]

    @property
    def trainable(self) -> np.ndarray:
        return self.rows["side"].ne_missing("test").to_numpy()

    def splits(self, seed: int) -> Iterator[tuple[int | None, np.ndarray, np.ndarray]]:
        """Each fold's number, and its training and test rows. No text is among both."""
        if not self.trainable.all():
            yield None, np.flatnonzero(self.trainable), np.flatnonzero(~self.trainable)
            return
        fold, texts = self.fold_of(seed), self.rows["text_hash"].to_numpy()
        for number in np.unique(fold).tolist():
            train = np.flatnonzero(~np.isin(texts, texts[fold == number]))
            yield number, train, np.flatnonzero(fold == number)

    def held_out(self, seed: int, train: np.ndarray) -> np.ndarray:
        """[inner fold, training row]"""
        inner = self.hashes(seed, "inner")[train] % INNER_FOLDS
        present = np.unique(inner)
        if len(present) < 2:  # too few groups for the hash to spread, so they take turns
            inner = np.unique(self.rows["group"].to_numpy()[train], return_inverse=True)[1] % 2
            present = np.arange(2)
        return inner == present[: 1 if len(train) >= MANY_ROWS else None, None]

    def training_set(
        self, seed: int, x: Any, train: np.ndarray, device: "torch.device"
    ) -> "TrainingSet":
        """What a probe is fitted on. `train` are the numbers of its rows in `x`, in order."""
        from analysis.methods.probes import TrainingSet

        return TrainingSet(
            x if len(train) == x.shape[0] else x[train],
            self.y[train],
            None if device.type == "cpu" else device,
            classes=len(self.target.classes),
            held_out=self.held_out(seed, train),
            prior=self.class_shares,
        )


def with_default_groups(store: Folder, corpus: Run, options: LabelOptions) -> LabelOptions:
    """Group as the corpus's ingest said, or else by template, if the user names no column.

    Templates form no groups if the rows are divided otherwise, or if a class would lack a fold.
    """
    if corpus.spec.get("group_by") and not (options.group_by or options.test_on):
        return replace(options, group_by=corpus.spec["group_by"])
    is_divided = options.group_by or options.split_column or options.test_on
    if is_divided or (templates := templates_of(store, corpus)) is None:
        return options
    labels = label_values(store, corpus, options.label, options.sql, {}).rows.drop_nulls("value")
    pairs = labels.join(templates.rename({"value": "template"}), "document")
    spread = pairs.group_by("value").agg(pl.n_unique("template"))["template"]
    is_number = len(spread) > FEW_VALUES and labels["value"].cast(float, strict=False).count()
    if pairs["template"].has_nulls() or not (is_number or (spread >= options.folds).all()):
        return options
    return replace(options, group_by=default_grouping(templates))


def read_dataset(store: Folder, corpora: list[Run], options: LabelOptions) -> Dataset:
    """Says what it leaves out, and refuses a label that cannot be probed."""
    if options.group_by == EACH_ALONE:
        options = replace(options, group_by=None)
    beside = {"group": options.group_by, "side": options.split_column}
    named = {alias: name for alias, name in beside.items() if name}
    sources = [label_values(store, corpus, options.label, options.sql, named) for corpus in corpora]
    if len({source.of_documents for source in sources}) > 1:
        raise UserError(
            f"{options.label!r} labels documents in one corpus, and words in the other."
        )
    sources = [_at_positions(store, source, options.at) for source in sources]
    parts = [source.rows.with_columns(source=n) for n, source in enumerate(sources)]
    rows = pl.concat(parts, how="diagonal_relaxed")
    names = list(dict.fromkeys(name for source in sources for name in source.class_names))
    values, has_classes = read_target(rows["value"], options, named=bool(names))
    rows = _without(rows.with_columns(value=values), pl.col("value").is_null(), "have no label")
    if options.positive is not None:
        rows, names = _against_the_rest(rows, options, has_classes)
    texts = [Texts(s.corpus, rows.filter(source=n), s.documents) for n, s in enumerate(sources)]
    rows = rows.with_columns(text_hash=pl.concat(copies_of(texts)))
    rows = _with_sides(_with_groups(rows, options), options)

    trainable = pl.col("side").ne_missing("test")
    if has_classes and rows.filter(trainable)["value"].n_unique() > 1:
        rare = rare_classes(rows.filter(trainable), options)
        rows = _without(rows, pl.col("value").is_in(rare), "are of rare classes")
        rows = _without_unseen_classes(rows, options)
    train = rows.filter(trainable)
    if train["value"].n_unique() < 2:
        only = f"only the value {train['value'][0]!r}" if len(train) else "no value"
        raise UserError(f"The label {options.label!r} has {only} to train on. A probe needs two.")
    target = class_target(train["value"], names) if has_classes else Target(())
    if options.is_monitor and len(target.classes) != 2:
        advice = (
            "Name the one to flag with --positive." if target.classes else "Give it two classes."
        )
        raise UserError(
            f"A monitor flags one of two classes, and {options.label!r} is {target}. {advice}"
        )
    dataset = Dataset(sources, rows, target, options.folds)
    for seed in options.seeds:
        filled = len(np.unique(dataset.fold_of(seed)))
        if filled < options.folds and dataset.trainable.all():
            log.warning("With seed %d, the few groups fill only %d of the folds.", seed, filled)
        for _, fitted, _ in dataset.splits(seed):
            if min(rows[fitted][key].n_unique() for key in ("value", "group")) < 2:
                raise UserError(
                    f"With seed {seed}, a fold has too few documents or values to train on. "
                    "Add more documents."
                )
    log.info("%r is %s, on %s rows.", options.label, target, f"{len(rows):,}")
    if sources[0].of_documents and (cut := rows["cut"].sum()):
        log.warning(
            "%d documents are longer than a sequence, so only their start is read. "
            "Ingest them with a higher --length to read them whole.",
            cut,
        )
    return dataset


def with_calibration(
    store: Folder, dataset: Dataset, corpus: Run, options: LabelOptions
) -> Dataset:
    """Add a corpus's documents as negatives. One with a labelled text or a positive is refused."""
    if not dataset.sources[0].of_documents:
        raise UserError("--calibrate-on takes documents, and this label is of positions.")
    positive = dataset.target.classes[1]
    if not options.sql and has_label(store, corpus, options.label):
        given = label_values(store, corpus, options.label, None, {}).rows["value"].drop_nulls()
        known = read_target(pl.concat([dataset.sources[0].rows["value"], given]), options, False)[0]
        if count := (known.tail(len(given)) == positive).sum():
            raise UserError(
                f"{count} documents of {corpus.corpus!r} are of the class {positive!r}, and a "
                "threshold needs negatives alone. Ingest it without them."
            )
    source = _at_positions(store, label_values(store, corpus, SOURCE, None, {}), options.at)
    parts = [*dataset.read, (source, source.rows)]
    *labelled, copies = copies_of([Texts(s.corpus, rows, s.documents) for s, rows in parts])
    if count := copies.is_in(pl.concat(labelled).implode()).sum():
        raise UserError(
            f"{count} documents of {corpus.corpus!r} are also fitted on or scored. Calibrate on "
            "other texts."
        )
    return replace(
        dataset, calibration=replace(source, rows=source.rows.with_columns(group=copies))
    )


def _against_the_rest(
    rows: pl.DataFrame, options: LabelOptions, has_classes: bool
) -> tuple[pl.DataFrame, list[str]]:
    """Make the class of --positive the second of two, and name both."""
    positive, classes = str(options.positive), rows["value"].unique().sort().to_list()
    if not has_classes or positive not in classes:
        raise unknown("class", positive, classes if has_classes else ())
    others = [name for name in classes if name != positive]
    rest = others[0] if len(others) == 1 else f"not {positive}"
    value = pl.when(value=positive).then("value").otherwise(pl.lit(rest))
    return rows.with_columns(value=value), [rest, positive]


def _at_positions(store: Folder, source: LabelValues, typed: str | None) -> LabelValues:
    """A label of documents, whose rows then stand at the last of the positions to pool."""
    if not source.of_documents:
        if typed:
            raise UserError("The label is of positions, so there is nothing for --at to choose.")
        return source
    at = find_positions(store, source.corpus, typed) if typed else last_turns(source.corpus)
    if at is None or at == ALL:
        return source
    tokens = tokens_at(source.corpus, at).cast({"position": pl.Int32})
    last = tokens.group_by("sequence").agg(pl.max("position"))
    rows = without_lacking(source.rows, at).drop("position")
    rows = rows.join(last, "sequence", "left", maintain_order="left")
    rows = _without(
        rows, pl.col("position").is_null(), f"have no token of {at.words} in their first sequence"
    )
    return replace(source, rows=rows, pooled=tokens)


def _without(rows: pl.DataFrame, unwanted: pl.Expr, reason: str) -> pl.DataFrame:
    kept = rows.filter(~unwanted)
    if len(kept) < len(rows):
        log.warning("%d of %d rows %s, and are left out.", len(rows) - len(kept), len(rows), reason)
    return kept


def _without_unseen_classes(rows: pl.DataFrame, options: LabelOptions) -> pl.DataFrame:
    known = rows.filter(pl.col("side").ne_missing("test"))["value"].unique().sort()
    unseen = ~pl.col("value").is_in(known.implode())
    strangers = rows.filter(unseen)["value"]
    none_left = len(strangers) == len(rows.filter(side="test"))
    if len(strangers) and (none_left or not options.drop_rare):
        raise UserError(
            f"The test rows have the class {strangers[0]!r}, and the training rows only "
            f"{', '.join(map(repr, known.head(8)))}. Spell the classes alike"
            + (", or test on labelled rows." if none_left else ", or pass --drop-rare.")
        )
    return _without(rows, unseen, "are of classes that training lacks")


def _with_groups(rows: pl.DataFrame, options: LabelOptions) -> pl.DataFrame:
    if not options.group_by:
        return rows.with_columns(group="text_hash")
    rows = rows.with_columns(pl.col("group").str.strip_chars().replace("", None))
    rows = _without(rows, pl.col("group").is_null(), f"have no {options.group_by!r}")
    return rows.with_columns(group=pl.Series(map(text_hash, rows["group"]), dtype=pl.UInt64))


def _with_sides(rows: pl.DataFrame, options: LabelOptions) -> pl.DataFrame:
    if options.test_on:
        side = pl.when(source=0).then(pl.lit("train")).otherwise(pl.lit("test"))
    elif options.split_column:
        chosen = {"train": options.train_values, "test": options.test_values}
        side = pl.lit(sides_by_column(rows["side"], options.split_column, chosen))
    else:
        return rows.with_columns(side=pl.lit(None, pl.String))
    rows = _without(rows.with_columns(side=side), pl.col("side").is_null(), "are of another split")
    what = "text or group" if options.group_by else "text"
    rows = without_relatives(rows, ["text_hash", "group"], what)
    if rows.filter(side="test").is_empty():
        raise UserError(f"No test row with a label is left whose {what} is not trained on.")
    return rows
