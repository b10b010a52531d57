"""A LEACE eraser of a label, fitted on all the rows that have it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from analysis.directions.erasers import eraser_row
from analysis.directions.stored_probes import LABEL_PREFIX, label_of
from analysis.samples.labelled.dataset import Dataset, read_dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.pooling import pooled
from ingest.features.labels import has_label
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
    """Says where a stored eraser is: its run, the label's name as a feature, and its site."""

    run: Run
    feature: str
    site: Site


def label_eraser(
    store: Folder,
    corpus: Run,
    model_config: ModelConfig,
    feature: str,
    site: Site,
    probes: str | None = None,
) -> LabelEraser:
    """Fit and store the eraser of a label at a site, or find the run that already has it.

    `feature` is written label:LABEL. If a class follows the label, all classes are still erased.
    """
    label = label_of(feature)
    dataset = labelled_rows(store, corpus, label, probes)
    rows = dataset.rows
    name = f"{LABEL_PREFIX}{label}"
    vectors = pooled(store, dataset.sources[0], rows, model_config, [site.name], "last")

    def write(shard: Shard) -> None:
        _fit(shard, dataset, vectors.at(site.name), name, model_config.options.device)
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


def labelled_rows(store: Folder, corpus: Run, label: str, probes: str | None) -> Dataset:
    """Read the rows that have a label.

    The label is a column of the corpus, or else the query or column that a probe of that name was
    fitted on. Only its definition comes from the probe, and none of the probe's settings. If there
    are several definitions, `probes` must name the run of one.
    """
    runs = [store.get(probes)] if probes else store.current("labels")
    runs = [run for run in runs if run.kind == "labels" and run.spec["label"] == label]
    is_column = not (probes and runs) and has_label(store, corpus, label)
    own = [run for run in runs if run.corpus == corpus.corpus]
    if is_column:
        runs = [run for run in own if run.spec["sql"]]
    definitions = {
        (run.corpus, run.spec["sql"]): run for run in (runs if is_column else own or runs)
    }
    if len(definitions) + is_column > 1:
        named = " or ".join(run.id for run in definitions.values())
        raise UserError(
            f"The label {label!r} has several definitions. Choose one by the run that probed it, "
            f"as with --probes {named}."
        )
    saved: dict[str, Any] = {}
    for run in definitions.values():
        corpus = find_corpus(store, run.corpus)
        saved = {key: run.spec.get(key) for key in ("sql", "task", "decimal")}
    options = LabelOptions(label, **saved, drop_rare=True, merge_spellings=True)
    try:
        return read_dataset(store, [corpus], options)
    except UserError as error:
        if "--task" not in str(error):
            raise
        advice = "Give that flag to `probe-labels`, and name its run here with --probes."
        raise UserError(f"{error} {advice}") from error


def _fit(shard: Shard, dataset: Dataset, x: np.ndarray, name: str, devices: str | None) -> None:
    """Store the eraser of all rows, with a measure of how well such an eraser works.

    For that measure, a second eraser is fitted on half of the rows. A probe is trained on another
    quarter and scored on the last, both with and without that eraser.
    """
    import torch
    from sklearn.metrics import f1_score

    from analysis.methods.erasers import IncompleteErasureError, fit_concept_eraser, in_float32
    from analysis.methods.probes import probe_methods
    from ingest.model.device import find_device

    y = dataset.y
    classes = len(dataset.target.classes)
    device = find_device(devices)
    concept = dataset.concept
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
