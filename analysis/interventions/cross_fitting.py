"""Erase a label from documents with erasers that were fitted without them.

The documents fall into five folds. Each is edited by the eraser of the other four. Erasers that
also lack a second fold give the replicates of a jackknife, which puts the fit into the interval.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from analysis.interventions.edits import Erasure
from analysis.interventions.label_eraser import labelled_rows
from analysis.samples.groups import near_copy_links
from analysis.samples.labelled.dataset import Dataset
from analysis.tasks.grouping import folds_of
from analysis.tasks.task import Task
from ingest.activations.pooling import Pooled, pooled
from ingest.activations.positions import ALL, LAST, Positions, find_positions, tokens_at
from ingest.model.engine.batches import Batch
from ingest.model.sites import Site
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.work import Shard, ensure

FOLDS, MOST_ROWS = 5, 50_000
CROSSED_ERASERS = Kind("crossed_erasers")
_FILE, _FACTORS = "erasers.safetensors", ("left", "right", "bias")


def _in_prompt(batch: Batch) -> np.ndarray:
    """Choose the prompt's own tokens, which leaves out a BOS token and the answers."""
    return (batch.positions >= 0) & (batch.positions < batch.prompt_lengths[:, None])


def cross_fitted(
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
    from safetensors.numpy import load_file

    dataset = labelled_rows(store, task.corpus, label, probes)
    source = dataset.sources[0]
    at = at or _usual_positions(task, dataset)
    rows = _at_positions(store, task, dataset, at) if source.of_documents else dataset.rows
    scored = task.rows.select("sequence", "document", fold=folds_of(task.rows, FOLDS))
    rows = _with_folds(task, scored, dataset, rows)
    if len(rows) > MOST_ROWS:
        rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), MOST_ROWS, replace=False))]
    if rows["fold"].n_unique() < FOLDS:
        raise UserError(f"Erasing {label!r} takes {FOLDS} groups of labelled documents. Add some.")
    is_as_labelled = source.of_documents and at == LAST and source.pooled is None
    placed = (
        source if is_as_labelled else replace(source, rows=rows, of_documents=False, pooled=None)
    )
    vectors = pooled(store, placed, rows, task.model_config, [site.name], "last")
    identity = rows.select("sequence", "position", "value", "fold").write_csv()
    spec = {"site": site.name, "rows": json_digest(identity)}
    fit = partial(_fit, task, replace(dataset, rows=rows), vectors, site, name)
    run = ensure(
        store, CROSSED_ERASERS, spec, {"pooled": vectors.run}, lambda w: w.once("fit", fit)
    )

    saved = load_file(run.folder / _FILE)
    left, right, bias = (saved[factor] for factor in _FACTORS)
    own = np.arange(FOLDS)
    if at == ALL and task.has_prompts:  # neither a BOS token nor an answer was fitted on
        at = replace(at, rule=_in_prompt, needs_equal_lengths=False)
    return Erasure(
        name,
        site,
        (left[own, own], right[own, own], bias[own, own]),
        run.id,
        run,
        dict(scored["sequence", "fold"].rows()),
        tuple(zip(left, right, bias, strict=True)),
        at=at,
    )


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


def _with_folds(
    task: Task, scored: pl.DataFrame, dataset: Dataset, rows: pl.DataFrame
) -> pl.DataFrame:
    """Give each labelled row a fold.

    If the row's document or a near copy of it is scored, the row takes that document's fold. So no
    eraser is used on a text that it was fitted on. Other rows are dealt out by their groups.
    """
    corpus = dataset.sources[0].corpus
    links = near_copy_links([task.corpus, corpus], [scored["document"], rows["document"]])
    by_link = links.filter(source=0).join(scored, "document").group_by("link").agg(pl.min("fold"))
    folds = dict(links.filter(source=1).join(by_link, "link")["document", "fold"].rows())
    if corpus.id == task.corpus.id:
        folds |= dict(scored["document", "fold"].rows())
    known = pl.col("document").replace_strict(folds, default=None, return_dtype=pl.Int64)
    return rows.with_columns(fold=pl.coalesce(known, (pl.col("group") % FOLDS).cast(pl.Int64)))


def _fit(
    task: Task, dataset: Dataset, vectors: Pooled, site: Site, name: str, shard: Shard
) -> None:
    """Fit an eraser without each pair of folds, and save each factor as [fold, fold, ...].

    The erasers on the diagonal lack only one fold.
    """
    from safetensors.numpy import save

    from analysis.methods.erasers import IncompleteErasureError, fit_concept_eraser
    from ingest.model.device import find_device

    x = vectors.at(site.name)
    folds = dataset.rows["fold"].to_numpy()
    device = find_device(task.model_config.options.device)
    erasers = {}
    for pair in combinations_with_replacement(range(FOLDS), 2):
        fitted = ~np.isin(folds, pair)
        try:
            eraser, _ = fit_concept_eraser(x[fitted], dataset.concept[fitted], device)
        except IncompleteErasureError as error:
            raise UserError(
                f"The eraser of {name} failed its check: {error}. Try another depth."
            ) from error
        erasers[pair] = erasers[pair[::-1]] = [part.numpy() for part in vars(eraser).values()]
    factors = {
        factor: np.array([[erasers[a, b][n] for b in range(FOLDS)] for a in range(FOLDS)])
        for n, factor in enumerate(_FACTORS)
    }
    shard.file(_FILE, save(factors))
