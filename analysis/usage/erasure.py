"""Fit LEACE erasers, and see how much a retrained probe still finds (thesis 4.6)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from analysis.accessibility.options import SampleOptions
from analysis.accessibility.sample import sample
from analysis.accessibility.sets import ProbingSet, probed_features, probing_sets
from analysis.selection import Selection, find_subject, select_features
from analysis.usage.groundwork import list_features
from analysis.usage.options import EraserOptions, ErasureOptions
from ingest.capture import Subject, capture
from ingest.checkpoint import Site
from ingest.splits import require_splits
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

DEFAULT_TOP = 10
MIN_ROWS = 5
"""Of each class, for the eraser and for retraining."""

ERASURE = Kind(
    "erasure",
    latest_by=("site",),
    row_keys=("curve",),
    covers=lambda run, spec: run.spec == {**spec, "curve": True},  # it has the same erasers
)


@dataclass(frozen=True)
class Erasures:
    """Features with erasers at some sites, and what those were fitted on."""

    corpus: Run
    subject: Subject
    selection: Selection
    sample: Run
    features: pl.DataFrame
    """With each one's `slot` in the sample, and any `reason` why it has no eraser."""
    runs: dict[Site, Run]

    @property
    def usable(self) -> list[dict]:
        return self.features.filter(pl.col("reason").is_null()).to_dicts()

    def natural_sample(self, store: Folder, tokens: int, seed: int) -> Run:
        """Whole test sequences with the features' labels, and ordinary training text."""
        sizes = SampleOptions(
            positives=800 if self.selection.boards else 10,  # a board's pool grows with them
            heldout=1,
            test_tokens=tokens,
            validation_tokens=0,
            pool_tokens=4000,
            seed=seed,
        )
        return sample(store, self.selection, sizes, "document")


def erasure(store: Folder, options: ErasureOptions) -> Run:
    (run,) = fit_erasers(store, options, [options.depth], options.curve).runs.values()
    return run


def fit_erasers(
    store: Folder, options: EraserOptions, depths: Sequence[int], curve: bool = False
) -> Erasures:
    corpus, subject = find_subject(store, options)
    sites = [subject.checkpoint.site(depth) for depth in sorted(set(depths))]
    require_splits(corpus, "train", "test")
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    natural = {"test_tokens": 1, "validation_tokens": 0, "pool_tokens": 0}
    sizes = SampleOptions(positives=options.positives, seed=options.seed, **natural)
    rows = sample(store, selection, sizes, options.context)
    features = _judge(rows, options)
    captured = capture(store, corpus, rows, subject, sites, "float32")
    erasures = Erasures(corpus, subject, selection, rows, features, {})

    def build(site: Site, work: Work) -> None:
        from analysis.usage.erasing import erase_feature

        job = partial(erase_feature, rows, captured, site.name, options, curve)
        work.map("erasure", job, erasures.usable)
        list_features(work, "erasure", features, {"site": site.name, "depth": site.depth})

    for site in sites:
        spec = {"site": site.name, "retrain_rows": options.retrain_rows, "curve": curve}
        inputs = {"sample": rows, "capture": captured}
        job = partial(build, site)
        erasures.runs[site] = ensure(store, ERASURE, spec, inputs, job)
    return erasures


def divide(train: ProbingSet, options: EraserOptions) -> tuple[ProbingSet, ProbingSet]:
    """Training rows for the eraser and for retraining, shuffled, and from different documents."""
    rng = np.random.default_rng(options.seed)
    documents, index, sizes = np.unique(train.documents, return_inverse=True, return_counts=True)
    order = rng.permutation(len(documents))
    wanted = min(options.retrain_rows, len(train.rows) // 2)
    retraining = np.isin(index, order[sizes[order].cumsum() <= wanted])
    first, second = (rng.permutation(np.flatnonzero(side)) for side in (~retraining, retraining))
    return train[first], train[second]


def _judge(rows: Run, options: EraserOptions) -> pl.DataFrame:
    """The sample's features, with a reason for those that cannot fill all three parts."""
    slots = probed_features(rows)["slot"].to_list()
    reasons = {}
    for slot, sets in zip(slots, probing_sets(rows, slots), strict=True):
        parts = dict(zip(("eraser", "retraining"), divide(sets["train"], options), strict=True))
        for name, part in (parts | {"test": sets["test"]}).items():
            fewest = min(part.labels.sum(), (~part.labels).sum())
            if fewest < (needed := 1 if name == "test" else MIN_ROWS):
                reasons[slot] = f"{fewest} {name} rows of one class, and {needed} are needed"
    lacking = pl.col("slot").replace_strict(reasons, default=None, return_dtype=pl.String)
    features = rows.read("features").with_columns(reason=pl.coalesce("reason", lacking))
    if features["reason"].is_not_null().all():
        raise UserError(
            f"The corpus is too small for an eraser: {features['text'][0]!r} has "
            f"{features['reason'][0]}. Ingest more documents."
        )
    return features
