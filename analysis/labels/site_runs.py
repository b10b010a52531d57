"""The run that scores a label's probe at one site, beside its controls, and stores it."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.directions.stored_probes import LABEL_PREFIX, LEARNED_FILE
from analysis.labels.study import Study
from analysis.methods.geometry import median_norm
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.capture import stored_activations
from ingest.activations.pooling import LEARNED
from ingest.model.sites import Site
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from analysis.labels.cross_validation import Predictions
    from analysis.methods.probes import Probe, ProbeMethod

LABELS = Kind(
    "labels",
    (
        Correction(
            "the penalty was too strong where all of a class's documents fell in one inner fold",
            lambda spec: spec["task"] == "classes" and spec["method"] == "linear",
        ),
        Correction(
            "rank scores were too low and intervals too narrow, and copies could cross folds"
        ),
        Correction("near copies and templates could cross folds, and outliers swamped means"),
        Correction("with few groups, the intervals of the gain were too narrow"),
        Correction(
            "it did not record its training rows, which an edit must not be scored on",
            lambda spec: bool(spec.get("split_column") or spec.get("test_on")),
        ),
    ),
    options=LabelOptions,
    saved_if_set=(
        "drop_outliers",
        "train_values",
        "test_values",
        "decimal",
        "at",
        "positive",
        "fpr",
        "calibrate_on",
    ),
    unsaved=("depths", "sites", "sae", "sparse", "drop_rare", "merge_spellings"),
    latest_by=("label", "site", "pool", "method", "k", "test_on"),
    row_keys=("seeds", "controls"),
)


def site_run(store: Folder, study: Study, site: Site, k: int | None) -> Run:
    """Cross-validate the label's probe at a site, on `k` of its units or else on all."""
    options, dataset = study.options, study.dataset
    rows = dataset.rows.select("source", "sequence", "position", "value", "group", "side")
    spec = LABELS.spec(
        options,
        site=site.name,
        depth=site.depth,
        k=k,
        task="classes" if dataset.target.classes else "number",
        classes=dataset.target.classes,
        rows=json_digest(rows.write_csv()),
    )
    # The corpus that is trained on comes first, which makes it the run's own.
    inputs = {
        f"{control} {n}": part.run
        for control, vectors in study.vectors.items()
        for n, part in enumerate(vectors)
    }
    if len(dataset.target.classes) == 2:
        spec[RESOLVED] = {"fpr": options.rate}
    if study.latents:
        name = study.latents[0].run.spec["sae"]
        spec |= {"site": f"latents:{name}", "dictionary": name}
        inputs = {f"none {n}": part.run for n, part in enumerate(study.latents)}
    inputs |= {f"documents {n}": source.documents for n, (source, _) in enumerate(dataset.read)}

    def build(work: Work) -> None:
        width = stored_activations(study.vectors["none"][0].run, site.name).width
        if k and k > width and not study.latents:
            raise UserError(f"{site.name} has {width} units. Lower --sparse.")
        work.map("scores", partial(_score, study, site, k), options.seeds)
        work.facts |= {"features": []} | study.model_facts
        if not study.latents:  # a probe of latents has no direction in the model
            work.facts |= work.map("direction", partial(_final_probe, study, site), [k])[0]

    return ensure(store, LABELS, spec, inputs, build)


def _method(options: LabelOptions, k: int | None) -> "ProbeMethod":
    from analysis.methods.probe_methods.sparse import method_named

    return method_named(options.method, k)


def _score(study: Study, site: Site, k: int | None, shard: Shard, seed: int) -> None:
    from analysis.labels import cross_validation as cv

    dataset, controls, rate = study.dataset, study.options.controls, study.options.rate
    scores, curves = {}, list[tuple]()

    def note(control: str, predictions: "Predictions") -> None:
        scores[control] = predictions.metrics(dataset.target)
        curves.extend((control, *point) for point in predictions.curve())

    labels = {"none": dataset.y}
    if "shuffled" in controls:
        labels["shuffled"] = cv.shuffled_labels(dataset, seed)
    scorer = study.scorer("none", site, k, seed)
    real, *shuffled = cv.cross_validate(dataset, seed, [*labels.values()], scorer, rate)
    for control, predictions in zip(labels, (real, *shuffled), strict=True):
        note(control, predictions)
    shard.table("label_predictions", _prediction_rows(study, real).with_columns(seed=seed))
    sampling, negatives = real.sampling, int(real.standing.groups.min()) if real.standing else None
    del scorer, real, shuffled, predictions  # with many classes, their scores are large
    if "random-weights" in controls:
        untrained = study.scorer("random-weights", site, k, seed)
        note("random-weights", *cv.cross_validate(dataset, seed, [dataset.y], untrained, rate))
    for control in (name for name in cv.MODEL_FREE if name in controls):
        if (control, seed) not in study.model_free:
            scorer = cv.MODEL_FREE[control](dataset, seed)
            (study.model_free[control, seed],) = cv.cross_validate(
                dataset, seed, [dataset.y], scorer, rate
            )
        note(control, study.model_free[control, seed])
    rows = cv.score_rows(scores, sampling).with_columns(seed=seed, negatives=negatives)
    shard.table("label_scores", rows)
    if curves:
        rows = pl.DataFrame(curves, ["control", "fpr", "false_alarms", "recall"], orient="row")
        shard.table("label_curves", rows.with_columns(seed=seed))
    if k:
        probe = _fit_to_all(study, study.x("none", site), k, seed)
        weights = probe.w[probe.units].reshape(k, -1)
        classes = dataset.target.classes if probe.w.ndim == 2 else [None]
        units = {"unit": np.repeat(probe.units, len(classes)), "class": list(classes) * k}  # type: ignore[arg-type]
        shard.table(
            "label_units", pl.DataFrame(units).with_columns(weight=weights.ravel(), seed=seed)
        )


def _prediction_rows(study: Study, predictions: "Predictions") -> pl.DataFrame:
    rows = study.dataset.rows[predictions.rows]
    target = study.dataset.target
    scores, standing = predictions.scores, predictions.standing
    flagged = (
        standing.flagged(predictions.rate)
        if standing and standing.can_flag(predictions.rate)
        else None
    )
    return rows.select(
        "document",
        "sequence",
        "position",
        fold=pl.Series(predictions.folds, dtype=pl.Int32),
        truth="value",
        predicted=target.decode(predictions.predicted(target)),
        score=scores.max(axis=1) if scores.ndim == 2 else scores,
        flagged=flagged,
        passage=study.passages.gather(predictions.rows),
    ).sort("sequence", "position")


def _fit_to_all(study: Study, x: np.ndarray, k: int | None, seed: int) -> "Probe":
    fitted, usable = study.dataset.trainable, study.usable(x)
    chosen = np.flatnonzero(fitted if usable is None else fitted & usable)
    rows = study.dataset.training_set(seed, x, chosen, study.device)
    return _method(study.options, k).fit(rows)


def _final_probe(study: Study, site: Site, shard: Shard, k: int | None) -> dict[str, Any]:
    """Store the probe of all rows but separate test ones. Returns facts for its users."""
    from safetensors.torch import save

    from analysis.labels.calibration import calibrated
    from analysis.methods.alarms import threshold_of

    dataset, options, facts = study.dataset, study.options, {}
    if not dataset.trainable.all():  # otherwise label_predictions lists them
        rows = dataset.rows.with_columns(seed=0, fold=dataset.fold_of(0), truth="value")
        shard.table("fitted_rows", rows.filter(dataset.trainable))
    if len(dataset.target.classes) == 2:
        scorer: Any = study.scorer("none", site, k, 0)
        train = np.flatnonzero(dataset.trainable)
        (found,) = calibrated(dataset, 0, [(train, train[:1])], dataset.y, scorer, options.rate)
        facts["threshold"] = threshold_of(found.negatives, options.rate)
    if options.pool != LEARNED:
        return facts | _direction(study, site, shard, k)
    shard.file(LEARNED_FILE, save(scorer.latest.cpu().state_dict()))
    return facts | {"learned": f"{LABEL_PREFIX}{options.label}"}


def _direction(study: Study, site: Site, shard: Shard, k: int | None) -> dict[str, Any]:
    x, name = study.x("none", site), f"{LABEL_PREFIX}{study.options.label}"
    probe = _fit_to_all(study, x, k, 0)
    features = (
        [f"{name}={value}" for value in study.dataset.target.classes]
        if probe.w.ndim == 2
        else [name]
    )
    columns = {
        "feature": features,
        "kind": [_method(study.options, k).name] * len(features),
        "bias": np.array(probe.b, dtype=float, ndmin=1),
        "vector": vector_column(np.ascontiguousarray(np.atleast_2d(probe.w.T))),
    }
    shard.vectors("directions", pa.table(columns))
    return {
        "features": features,
        "median_norm": median_norm(x[np.flatnonzero(study.dataset.trainable)]),
    }
