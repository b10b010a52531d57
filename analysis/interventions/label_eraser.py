"""LEACE erasers of a label: one of all its rows to keep, or one for each fold of a task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from analysis.directions.erasers import eraser_row, load_eraser
from analysis.directions.stored_probes import LABEL_PREFIX, label_of
from analysis.interventions.cross_fitting import Arrays, fit_without_folds, with_folds
from analysis.interventions.edits import Erasure, factors_of
from analysis.samples.copies import Texts
from analysis.samples.holding_out import FOLDS, shared_folds
from analysis.samples.labelled.dataset import Dataset
from analysis.samples.labelled.lookup import labelled_rows
from analysis.tasks.task import Task
from ingest.activations.pooling import pooled
from ingest.activations.positions import ALL, LAST, Positions, find_positions, tokens_at
from ingest.model.config import ModelConfig
from ingest.model.engine.batches import Batch
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

LABEL_ERASURE = Kind("label_erasure", latest_by=("site",), overlapping=False)
CROSSED_ERASERS = Kind("crossed_erasers")
MOST_ROWS = 50_000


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


def whole_erasure(
    store: Folder,
    task: Task,
    name: str,
    feature: str,
    site: Site,
    at: Positions | None,
    probes: str | None,
) -> Erasure:
    """Build the edit of a typed prompt from the eraser of all the labelled rows.

    The arguments are those of `cross_fitted_erasure`. The store keeps nothing that it lacked.
    """
    labelled = {
        run.corpus for run in store.current("labels") if run.spec["label"] == label_of(feature)
    }
    corpus = task.stored_corpus or find_corpus(
        store, labelled.pop() if len(labelled) == 1 else None
    )
    (source,) = labelled_rows(store, corpus, label_of(feature), probes).sources
    with store.unaltered() as overlay:
        stored = label_eraser(
            overlay.for_support(), corpus, task.model_config, feature, site, probes
        )
        eraser = load_eraser(stored.run, stored.feature)
    return Erasure.of(name, site, eraser, at=at or (LAST if source.of_documents else ALL))


def cross_fitted_erasure(
    store: Folder,
    task: Task,
    name: str,
    label: str,
    site: Site,
    at: Positions | None,
    probes: str | None,
) -> Erasure:
    """Fit a label's erasers at the positions where they will be used, and return the edit.

    Args:
        store: The store, which keeps the erasers as a run.
        task: The documents that will be edited.
        name: The edit's name in the views, such as label:number@3.
        label: The label to erase.
        site: Where to erase it.
        at: The positions. By default they are a prompt's last token, all the tokens of a plain
            text, or the labelled words.
        probes: The id of the run of probes that defines the label, if the user named one.
    """
    dataset = labelled_rows(store, task.corpus, label, probes)
    source = dataset.sources[0]
    at = at or _usual_positions(task, dataset)
    rows = _at_positions(store, task, dataset, at) if source.of_documents else dataset.rows
    shared = shared_folds(task.texts, Texts(source.corpus, rows, source.documents))
    rows = with_folds(rows, shared, rows["group"])
    if len(rows) > MOST_ROWS:
        rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), MOST_ROWS, replace=False))]
    if rows["fold"].n_unique() < FOLDS:
        raise UserError(f"Erasing {label!r} takes {FOLDS} groups of labelled documents. Add some.")
    if not (source.of_documents and at == LAST and source.pooled is None):
        source = replace(source, rows=rows, of_documents=False, pooled=None)
    vectors = pooled(store, source, rows, task.model_config, [site.name], "last")

    def fit(masks: list[np.ndarray]) -> list[Arrays]:
        x, concept = vectors.at(site.name), replace(dataset, rows=rows).concept
        devices = task.model_config.options.device
        return [factors_of(_eraser(x[used], concept[used], name, devices)[0]) for used in masks]

    spec, inputs = {"site": site.name}, {"pooled": vectors.run}
    run, fits = fit_without_folds(store, CROSSED_ERASERS, spec, inputs, fit, rows)
    if at == ALL and task.has_prompts:  # neither a BOS token nor an answer was fitted on
        at = replace(at, rule=_in_prompt, needs_equal_lengths=False)
    return Erasure(name, site, fits[0, 0], run.id, run, fits, at=at)


def _in_prompt(batch: Batch) -> np.ndarray:
    """Choose the prompt's own tokens, which leaves out a BOS token and the answers."""
    return (batch.positions >= 0) & (batch.positions < batch.prompt_lengths[:, None])


def _usual_positions(task: Task, dataset: Dataset) -> Positions:
    """Choose where to erase a label if the user does not say."""
    (source,) = dataset.sources
    if source.of_documents:
        return LAST if task.has_answers and task.has_prompts else ALL
    if source.corpus.id != task.corpus.id:
        return ALL
    stretches = dataset.rows.select("sequence", start="position", stop=pl.col("position") + 1)
    return Positions("the labelled positions", None, stretches.cast(pl.Int64))


def _at_positions(store: Folder, task: Task, dataset: Dataset, at: Positions) -> pl.DataFrame:
    """Repeat each labelled document's row for each of its tokens among the positions `at`."""
    corpus = dataset.sources[0].corpus
    if corpus.id != task.corpus.id and at.stretches is not None:
        if not at.items:  # a query names positions of the scored corpus alone
            return dataset.rows
        at = find_positions(store, corpus, at.words)
    positions = tokens_at(corpus, at)
    rows = dataset.rows.drop("position").join(positions.cast({"position": pl.Int32}), "sequence")
    return rows.sort("sequence", "position")


def _eraser(
    x: np.ndarray, concept: np.ndarray, name: str, devices: str | None
) -> tuple[Any, float]:
    """Fit one eraser, as `fit_concept_eraser` does, and explain a failure to the user."""
    from analysis.methods.erasers import IncompleteErasureError, fit_concept_eraser
    from ingest.model.device import find_device

    try:
        return fit_concept_eraser(x, concept, find_device(devices))
    except IncompleteErasureError as error:
        raise UserError(
            f"The eraser of {name} failed its check: {error}. Try another depth."
        ) from error


def _fit(shard: Shard, dataset: Dataset, x: np.ndarray, name: str, devices: str | None) -> None:
    """Store the eraser of all rows, with a measure of how well such an eraser works.

    For that measure, a second eraser is fitted on half of the rows. A probe is trained on another
    quarter and scored on the last, both with and without that eraser.
    """
    import torch
    from sklearn.metrics import f1_score

    from analysis.methods.erasers import in_float32
    from analysis.methods.probes import probe_methods
    from ingest.model.device import find_device

    y = dataset.y
    classes = len(dataset.target.classes)
    device = find_device(devices)
    concept = dataset.concept
    part = replace(dataset, folds=4, _folds_by_seed={}).fold_of(0)
    fitting, retraining, scored = (np.flatnonzero(np.isin(part, p)) for p in ([0, 1], [2], [3]))
    eraser, gap = _eraser(x, concept, name, devices)
    half, _ = _eraser(x[fitting], concept[fitting], name, devices)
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
