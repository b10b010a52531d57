"""The run that scores a label's probe at one site, beside its controls, and stores it."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.directions.stored_probes import LABEL_PREFIX
from analysis.labels.study import Study
from analysis.methods.geometry import median_norm
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.capture import stored_activations
from ingest.model.sites import Site
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Correction, Kind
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
    saved_if_set=("drop_outliers", "train_values", "test_values", "decimal", "at"),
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
    if study.latents:
        name = study.latents[0].run.spec["sae"]
        spec |= {"site": f"latents:{name}", "dictionary": name}
        inputs = {f"none {n}": part.run for n, part in enumerate(study.latents)}
    inputs |= {f"documents {n}": source.documents for n, source in enumerate(dataset.sources)}

    def build(work: Work) -> None:
        width = stored_activations(study.vectors["none"][0].run, site.name).width
        if k and k > width and not study.latents:
            raise UserError(f"{site.name} has {width} units. Lower --sparse.")
        work.map("scores", partial(_score, study, site, k), options.seeds)
        work.facts |= {"features": []} | study.model_facts
        if not study.latents:  # a probe of latents has no direction in the model
            work.facts |= work.map("direction", partial(_direction, study, site), [k])[0]

    return ensure(store, LABELS, spec, inputs, build)


def _method(options: LabelOptions, k: int | None) -> "ProbeMethod":
    from analysis.methods.probe_methods.sparse import method_named

    return method_named(options.method, k)


def _score(study: Study, site: Site, k: int | None, shard: Shard, seed: int) -> None:
    from analysis.labels import cross_validation as cv

    dataset, controls, method = study.dataset, study.options.controls, _method(study.options, k)

    def predict(control: str, labels: list[np.ndarray]) -> list["Predictions"]:
        x = study.x(control, site)
        scorer = cv.probe_scorer(dataset, seed, x, method, study.usable(x), study.device)
        return cv.cross_validate(dataset, seed, labels, scorer)

    labels = {"none": dataset.y}
    if "shuffled" in controls:
        labels["shuffled"] = cv.shuffled_labels(dataset, seed)
    predictions = dict(zip(labels, predict("none", list(labels.values())), strict=True))
    scores = {control: made.metrics(dataset.target) for control, made in predictions.items()}
    rows = _prediction_rows(study, predictions["none"])
    shard.table("label_predictions", rows.with_columns(seed=seed))
    sampling = predictions["none"].sampling
    del predictions  # with many classes, their scores are large
    if "random-weights" in controls:
        scores["random-weights"] = predict("random-weights", [dataset.y])[0].metrics(dataset.target)
    for control, measure in (("baseline", cv.baseline_metrics), ("tokens", cv.token_metrics)):
        if control in controls:
            if (control, seed) not in study.model_free:
                study.model_free[control, seed] = measure(dataset, seed)
            scores[control] = study.model_free[control, seed]
    shard.table("label_scores", cv.score_rows(scores, sampling).with_columns(seed=seed))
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
    scores = predictions.scores
    return rows.select(
        "document",
        "sequence",
        "position",
        fold=pl.Series(predictions.folds, dtype=pl.Int32),
        truth="value",
        predicted=target.decode(predictions.predicted(target)),
        score=scores.max(axis=1) if scores.ndim == 2 else scores,
        passage=study.passages.gather(predictions.rows),
    ).sort("sequence", "position")


def _fit_to_all(study: Study, x: np.ndarray, k: int | None, seed: int) -> "Probe":
    fitted, usable = study.dataset.trainable, study.usable(x)
    chosen = np.flatnonzero(fitted if usable is None else fitted & usable)
    rows = study.dataset.training_set(seed, x, chosen, study.device)
    return _method(study.options, k).fit(rows)


def _direction(study: Study, site: Site, shard: Shard, k: int | None) -> dict[str, Any]:
    """Store the probe of all rows but separate test ones. Returns facts for its users."""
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
    if not (dataset := study.dataset).trainable.all():  # otherwise label_predictions lists them
        rows = dataset.rows.with_columns(seed=0, fold=dataset.fold_of(0), truth="value")
        shard.table("fitted_rows", rows.filter(dataset.trainable))
    return {"features": features, "median_norm": median_norm(x[study.dataset.trainable])}
