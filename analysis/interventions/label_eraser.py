"""A LEACE eraser of a label, fitted on the rows that its probe is trained on."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl

from analysis.directions.erasers import eraser_row
from analysis.directions.stored_probes import LABEL_PREFIX, label_of
from analysis.samples.labelled.dataset import Dataset, read_dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.pooling import pooled
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

LABEL_ERASURE = Kind("label_erasure", latest_by=("site",), overlapping=False)


@dataclass(frozen=True)
class LabelEraser:
    run: Run
    feature: str
    site: Site


def label_eraser(
    store: Folder, corpus: Run, model_config: ModelConfig, feature: str, site: Site
) -> LabelEraser:
    """`feature` is label:LABEL. With a class after it, all classes are still erased.

    The label is read as its latest probe at this site read it. One that has not been probed is a
    column of `corpus`.
    """
    label = label_of(feature)
    corpus, options = _as_probed(store, corpus, model_config, label, site)
    test = [find_corpus(store, options.test_on)] if options.test_on else []
    dataset = read_dataset(store, [corpus, *test], options)
    rows = dataset.rows.filter(dataset.trainable)
    how = (model_config, [site.name], options.pool, options.drop_outliers)
    vectors, name = pooled(store, dataset.sources[0], rows, *how), f"{LABEL_PREFIX}{label}"

    def write(shard: Shard) -> None:
        training = replace(dataset, rows=rows, _folds_by_seed={})
        _fit(shard, training, vectors.at(site.name), name, model_config.options.device)
        listed = {"experiment": "erasure", "feature": name, "text": name, "site": site.name}
        unused = dict.fromkeys(("a", "b", "negatives", "targets", "target", "reason"))
        shard.table("usage_features", pl.DataFrame([listed | unused | {"depth": site.depth}]))

    def build(work: Work) -> None:
        work.once("eraser", write)

    identity = rows.select("sequence", "position", "value", "group").write_csv()
    spec = {"label": label, "site": site.name, "depth": site.depth, "rows": json_digest(identity)}
    return LabelEraser(
        ensure(store, LABEL_ERASURE, spec, {"pooled": vectors.run}, build), name, site
    )


def _as_probed(
    store: Folder, corpus: Run, model_config: ModelConfig, label: str, site: Site
) -> tuple[Run, LabelOptions]:
    probes = [
        run
        for run in store.current("labels")
        if (run.spec["label"], run.model) == (label, model_config.checkpoint.name)
    ]
    if not probes:
        return corpus, LabelOptions(label)
    probes.sort(key=lambda run: (run.spec["site"] == site.name, run.corpus == corpus.corpus))
    known = {field.name for field in fields(LabelOptions)} - {"seeds", "controls"}
    saved: dict[str, Any] = {key: value for key, value in probes[-1].spec.items() if key in known}
    # The probe ran, so either these two were given, or they change nothing.
    options = LabelOptions(**saved, drop_rare=True, merge_spellings=True)
    return find_corpus(store, probes[-1].corpus), options


def _fit(shard: Shard, dataset: Dataset, x: np.ndarray, name: str, devices: str | None) -> None:
    """Store the eraser of all rows, and what a probe finds after one of only half of them."""
    import torch
    from sklearn.metrics import f1_score

    from analysis.methods.erasers import IncompleteErasureError, fit_concept_eraser, in_float32
    from analysis.methods.probes import probe_methods
    from ingest.model.device import find_device

    y, classes, device = dataset.y, len(dataset.target.classes), find_device(devices)
    concept = np.eye(classes)[y][:, 1:] if classes else y[:, None]
    part = replace(dataset, folds=4, _folds_by_seed={}).fold_of(0)
    fitting, retraining, scored = (np.flatnonzero(np.isin(part, p)) for p in ([0, 1], [2], [3]))
    try:
        eraser, gap = fit_concept_eraser(x, concept, device)
        half, _ = fit_concept_eraser(x[fitting], concept[fitting], device)
    except IncompleteErasureError as error:
        raise UserError(
            f"The eraser of {name} failed its check: {error}. Try another depth."
        ) from error
    shard.table("erasers", eraser_row(eraser, name, len(x), gap))

    def retrained(vectors: np.ndarray) -> list[float | None]:
        if not classes or len(scored) == 0 or len(set(y[retraining])) < 2:
            return [None, None]
        probe = probe_methods()["linear"].fit(dataset.training_set(0, vectors, retraining, device))
        said = probe(vectors).argmax(1) if classes > 2 else probe(vectors) > 0
        average = "macro" if classes > 2 else "binary"
        return [f1_score(y[rows], said[rows], average=average) for rows in (retraining, scored)]

    erased = in_float32(half)(torch.tensor(x)).numpy()
    scores = [(0, *retrained(x)), (len(fitting), *retrained(erased))]
    schema = {"eraser_rows": int, "training_f1": float, "validation_f1": float}
    sizes = {"retrain_rows": len(retraining), "validation_rows": len(scored)}
    table = pl.DataFrame(scores, schema, orient="row").with_columns(feature=pl.lit(name), **sizes)
    shard.table("erasure_scores", table)
