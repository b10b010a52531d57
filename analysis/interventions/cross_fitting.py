"""Fit a label's probe or eraser once for each fold of the scored documents, without that fold.

Each document is then edited by a fit that never saw it. Fits that also lack a second fold give the
replicates of a jackknife, which puts the fit into the interval.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
import polars as pl

from analysis.samples.copies import Texts
from analysis.samples.holding_out import FOLDS, borrowed_by, corpus_of, shared_folds, training_of
from analysis.samples.labelled.dataset import INNER_FOLDS, MANY_ROWS, Dataset
from analysis.samples.labelled.targets import Target
from analysis.signals import mean_vectors
from analysis.signals.signal import Folds, Probe, Signal, Vector, in_all_heads
from analysis.tasks.task import Task
from ingest.activations.capture import stored_activations
from ingest.model.sites import Site
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, ensure

CROSSED_PROBES = Kind("crossed_probes")
Arrays = Mapping[str, np.ndarray]


def kept_apart(
    store: Folder, task: Task, signals: Sequence[Signal], folds: int = FOLDS
) -> list[Signal]:
    """Prepare signals to be scored on a task without being scored on their own training texts.

    A label's probe is fitted again for each of the task's first `folds` folds, if it saw any of the
    task's texts, and so is a mean that has the task's own folds. Any other signal gets its
    `trainings`, whose texts are then left out.
    """
    sources = dict.fromkeys(signal.source for signal in signals)
    trainings = {run: training_of(store, run) for run in sources}
    shares_folds = cache(partial(_shares_folds, store, task))

    def apart(signal: Signal) -> Signal:
        run = signal.source
        if isinstance(signal, Probe) and run and run.kind == "labels":
            return _cross_fitted_probe(store, task, signal, folds)
        is_mean = isinstance(signal, Vector) and run and run.kind in mean_vectors.KINDS
        if is_mean and run and shares_folds(run) and (refits := _without_folds(signal, run)):
            return replace(
                signal, refits=refits, trainings=signal.trainings + borrowed_by(store, run)
            )
        return replace(signal, trainings=signal.trainings + trainings[run])

    return [*map(apart, signals)]


def _shares_folds(store: Folder, task: Task, run: Run) -> bool:
    """Whether a mean has seen some of a task's texts, and had each in the same fold as the task."""
    rows = run.read("mean_folds")
    shared = shared_folds(task.texts, Texts(corpus_of(store, run), rows))
    return bool(shared.count() and (shared == rows["fold"]).all())


def _without_folds(mean: Any, run: Run) -> dict[Folds, Any] | None:
    """Take each pair of folds out of a mean, unless that leaves it with no direction."""
    pairs = [*product(range(FOLDS), range(FOLDS))]
    vectors = dict(zip(pairs, mean_vectors.at_depth(run, mean.site.depth, pairs), strict=True))
    if not all(np.linalg.norm(vector) > 0 for vector in vectors.values()):
        return None
    return {pair: mean.with_weights(vector, 0) for pair, vector in vectors.items()}


def with_folds(rows: pl.DataFrame, shared: pl.Series, groups: pl.Series) -> pl.DataFrame:
    """Give each labelled row the fold of `shared_folds`, or else one that its group decides."""
    rows = rows.with_columns(fold=shared.fill_null((groups % FOLDS).cast(pl.Int64)))
    return rows.filter(pl.col("fold") >= 0)


def fit_without_folds(
    store: Folder,
    kind: Kind,
    spec: dict,
    inputs: Mapping[str, Run],
    fit: Callable[[list[np.ndarray]], Iterable[Arrays]],
    rows: pl.DataFrame,
    folds: int = FOLDS,
) -> tuple[Run, dict[Folds, Arrays]]:
    """Fit without each pair of the first few folds, or read the run that has done so.

    Args:
        store: The store, which keeps the fits as a supporting run.
        kind: The kind of that run.
        spec: Its spec, but for the rows.
        inputs: Its inputs.
        fit: Takes a mask [row] for each fit, and returns each fit's arrays by name.
        rows: The labelled rows, with the columns sequence, position, value and fold.
        folds: How many folds are scored.
    """
    from safetensors.numpy import load_file, save

    file = kind.name.removeprefix("crossed_") + ".safetensors"

    def write(shard: Shard) -> None:
        pairs = [*combinations_with_replacement(range(folds), 2)]
        fits = dict(zip(pairs, fit([~np.isin(rows["fold"], pair) for pair in pairs]), strict=True))
        table = [[fits[min(a, b), max(a, b)] for b in range(folds)] for a in range(folds)]
        stacked = {
            key: np.array([[one[key] for one in row] for row in table]) for key in table[0][0]
        }
        shard.file(file, save(stacked))

    identity = json_digest(rows.select("sequence", "position", "value", "fold").write_csv())
    spec = spec | {"rows": identity}
    run = ensure(store.for_support(), kind, spec, inputs, lambda work: work.once("fit", write))
    saved = load_file(run.folder / file)
    pairs = product(range(folds), range(folds))
    return run, {pair: {key: array[pair] for key, array in saved.items()} for pair in pairs}


def _cross_fitted_probe(store: Folder, task: Task, probe: Probe, folds: int) -> Probe:
    """Give a label's probe its refits, unless none of its training texts is among the task's."""
    run = probe.source
    assert run is not None
    rows = _probed_rows(run)
    shared = shared_folds(task.texts, Texts(corpus_of(store, run), rows))
    if not shared.count():
        return probe
    rows = with_folds(rows, shared, rows["inner"])
    fit = partial(_fit_probes, store, run, rows, task.model_config.options.device)
    spec = {"folds": folds}
    _, fits = fit_without_folds(store, CROSSED_PROBES, spec, {"probe": run}, fit, rows, folds)
    column = run.facts["features"].index(probe.name.removeprefix("probe:").rpartition("@")[0])
    widened = partial(
        in_all_heads, Site.of(run.spec["site"]), heads=task.model_config.checkpoint.heads
    )
    refits = {
        pair: probe.with_weights(
            widened(arrays["vectors"][column]), float(arrays["biases"][column])
        )
        for pair, arrays in fits.items()
    }
    if not all(refit.vector.any() for refit in refits.values()):
        raise _too_few(run)
    return replace(probe, refits=refits)


def _probed_rows(run: Run) -> pl.DataFrame:
    """Read the rows that a label's probe was fitted on. `inner` is the fold that they had there."""
    is_split = run.spec.get("split_column") or run.spec.get("test_on")
    if is_split and not run.paths("fitted_rows"):
        raise UserError(
            f"Run {run.id} did not record its training rows, so they cannot be kept apart from "
            "these texts. Repeat its `residb probe-labels`."
        )
    rows = run.read("fitted_rows" if is_split else "label_predictions")
    rows = rows.filter(pl.col("seed") == pl.min("seed")).sort("sequence", "position")
    return rows.select("document", "sequence", "position", value="truth", inner="fold")


def _fit_probes(
    store: Folder, run: Run, rows: pl.DataFrame, devices: str | None, masks: list[np.ndarray]
) -> list[Arrays]:
    """Fit the run's probe, with its own settings, on each of several parts of its rows."""
    from analysis.methods.probe_methods.sparse import method_named
    from analysis.methods.probes import Fold
    from ingest.model.device import find_device

    vectors = stored_activations(store.get(run.inputs["none 0"]), run.spec["site"])
    stored = pl.DataFrame(vectors.read(vectors=False))
    offsets = rows.join(stored, ["sequence", "position"], maintain_order="left")["row"]
    x = vectors.take(offsets.to_numpy().astype(np.int64))
    labelled = rows.with_columns(group="inner", side=pl.lit(None, pl.String))
    dataset = Dataset([], labelled, Target(tuple(run.spec["classes"])), FOLDS)
    usable = dataset.usual(x) if run.spec.get("drop_outliers") else True
    inner, parts = rows["inner"].to_numpy() % INNER_FOLDS, []
    for used in (mask & usable for mask in masks):
        present = np.unique(inner[used])
        if min(len(present), len(np.unique(dataset.y[used]))) < 2:
            raise _too_few(run)
        tried = present[:1] if used.sum() >= MANY_ROWS else present
        parts.append(Fold(used, used & (inner == tried[:, None])))
    whole = dataset.training_set(0, x, np.arange(len(rows)), find_device(devices))
    return [
        {"vectors": np.atleast_2d(probe.w.T), "biases": np.array(probe.b, float, ndmin=1)}
        for probe in method_named(run.spec["method"], run.spec["k"]).fit_each(whole, parts)
    ]


def _too_few(run: Run) -> UserError:
    return UserError(
        f"The probe of {run.spec['label']!r} saw these texts, and has too few others to be fitted "
        "without them. Label more documents, or score another corpus."
    )
