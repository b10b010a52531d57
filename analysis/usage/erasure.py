"""Fit LEACE erasers, and see how much a retrained probe still finds (thesis 4.6)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from analysis.directions.erasers import eraser_row
from analysis.directions.stored_probes import LABEL_PREFIX
from analysis.experiment.declaration import Experiment
from analysis.interventions.label_eraser import label_eraser
from analysis.samples.options import SampleOptions
from analysis.samples.sample import sample
from analysis.samples.sets import ProbingSet, probed_features, probing_sets
from analysis.signals.finding import site_of
from analysis.usage.options import EraserOptions, ErasureOptions
from analysis.usage.preparation import directions_in, list_features
from ingest.activations.capture import capture
from ingest.features.selection import Selection, select_features
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

DEFAULT_TOP = 10
MIN_ROWS = 5
"""Of each class, for the eraser and for retraining."""


ERASURE = Kind(
    "erasure",
    options=EraserOptions,
    unsaved=("seed", "positives", "context"),
    latest_by=("site",),
    row_keys=("curve",),
    covers=lambda stored, _, wanted: stored == {**wanted, "curve": True},  # it has the same erasers
)


@dataclass(frozen=True)
class Erasures:
    """Features with erasers at some sites, and what those were fitted on."""

    corpus: Run
    model_config: ModelConfig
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


def erasure(store: Folder, options: ErasureOptions) -> Run | list[Run]:
    if names := directions_in(store, options):
        if others := [name.text for name in names if name.kind != "probe"]:
            raise UserError(
                f"{others[0]} has no rows with and without it to fit an eraser on. "
                f"`residb usage ablation {others[0]}` removes it."
            )
        corpus, model_config = find_corpus_and_model(store, options)
        sites = [site_of(name, model_config.checkpoint) for name in names]
        return [
            label_eraser(store, corpus, model_config, name.what, site).run
            if name.what.startswith(LABEL_PREFIX)
            else _of_features(store, replace(options, feature=[name.what], depth=site.depth))
            for name, site in zip(names, sites, strict=True)
        ]
    return _of_features(store, options)


def _of_features(store: Folder, options: ErasureOptions) -> Run:
    (run,) = fit_erasers(store, options, [options.depth], options.curve).runs.values()
    return run


def fit_erasers(
    store: Folder, options: EraserOptions, depths: Sequence[int], curve: bool = False
) -> Erasures:
    corpus, model_config = find_corpus_and_model(store, options)
    sites = [model_config.checkpoint.site(depth) for depth in sorted(set(depths))]
    require_splits(corpus, "train", "test")
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    natural = {"test_tokens": 1, "validation_tokens": 0, "pool_tokens": 0}
    sizes = SampleOptions(positives=options.positives, seed=options.seed, **natural)
    rows = sample(store, selection, sizes, options.context)
    features = _with_skip_reasons(rows, options)
    captured = capture(store, corpus, rows, model_config, sites, "float32")
    erasures = Erasures(corpus, model_config, selection, rows, features, {})

    def build(site: Site, work: Work) -> None:
        job = partial(erase_feature, rows, captured, site.name, options, curve)
        work.map("erasure", job, erasures.usable)
        list_features(work, "erasure", features, {"site": site.name, "depth": site.depth})

    for site in sites:
        spec = ERASURE.spec(options, site=site.name, curve=curve)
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


def _with_skip_reasons(rows: Run, options: EraserOptions) -> pl.DataFrame:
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


def erase_feature(
    sample: Run,
    capture: Run,
    site: str,
    options: EraserOptions,
    curve: bool,
    shard: Shard,
    feature: dict,
) -> None:
    import torch
    from sklearn.metrics import f1_score

    from analysis.methods.erasers import IncompleteErasureError, fit_eraser, in_float32
    from analysis.methods.probes import fit_probe
    from analysis.samples.sources import Captured
    from ingest.model.device import find_device

    sets, device = probing_sets(sample, [feature["slot"]])[0], find_device(options.device)
    fitting, retraining = divide(sets["train"], options)
    test, source = sets["test"], Captured(capture, site)
    x, x_retraining, x_test = (source.take(part.rows) for part in (fitting, retraining, test))

    def retrain(seen: np.ndarray, unseen: np.ndarray) -> dict[str, float]:
        probe = fit_probe(seen, retraining.labels, None if device.type == "cpu" else device)
        return {
            "training_f1": f1_score(retraining.labels, probe(seen) > 0),
            "validation_f1": f1_score(test.labels, probe(unseen) > 0),
        }

    sizes = [size for size in 125 * 2 ** np.arange(20) if curve and size < len(x)]
    results: list[dict] = [{"eraser_rows": 0} | retrain(x_retraining, x_test)]
    for size in [*sizes, len(x)]:
        if len(set(fitting.labels[:size])) < 2:
            continue
        try:
            eraser, gap = fit_eraser(x[:size], fitting.labels[:size], device)
        except IncompleteErasureError as error:
            raise UserError(
                f"The eraser of {feature['feature']} at {site} failed its check: {error}. "
                "Choose another depth, or leave the feature out."
            ) from error
        erased = (in_float32(eraser)(torch.tensor(rows)).numpy() for rows in (x_retraining, x_test))
        results.append({"eraser_rows": size} | retrain(*erased))

    name = pl.lit(feature["feature"])
    counts = {"retrain_rows": len(x_retraining), "validation_rows": len(x_test)}
    shard.table("erasure_scores", pl.DataFrame(results).with_columns(feature=name, **counts))
    shard.table("erasers", eraser_row(eraser, feature["feature"], len(x), gap))


ERASURE_EXPERIMENT = Experiment(
    "usage erasure",
    """Remove what a linear probe could see of a feature. What does a new probe still find?

    A LEACE eraser is fitted and stored. A probe is then retrained on erased rows of other
    documents, and scored on erased rows of yet others. A perfect eraser leaves it nothing.

    Example: `residb usage erasure --top 3 --depth 2 --curve --positives 5000`""",
    ErasureOptions,
    erasure,
    charts=("erasure",),
    small={"top": 4, "positives": 300, "curve": True},
)
