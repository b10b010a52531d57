"""What can be read at each place: its vectors, a label's linear probe, and its class means."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.interchange.places import SwapPlace
from analysis.methods.probes import Probe, TrainingSet, class_means, probe_methods
from analysis.samples.holding_out import folds_of
from analysis.tasks.documents import Prompts, Role
from analysis.tasks.task import Task
from ingest.model.engine.readouts import activation
from ingest.model.language_model import UNEDITED
from store.errors import UserError

INNER_FOLDS = 3
MOST_FITTED = 5000
"""The most training prompts that a probe or a mean is fitted on."""


def fitted_rows(task: Task) -> pl.DataFrame:
    """Take all of a task's rows, or evenly spaced ones if there are more than `MOST_FITTED`."""
    count = min(len(task.rows), MOST_FITTED)
    return task.rows[np.linspace(0, len(task.rows) - 1, count).round().astype(int)]


def vectors_at(
    task: Task, rows: pl.DataFrame, places: Sequence[SwapPlace], role: Role = "prompt"
) -> list[np.ndarray]:
    """Read an array [prompt, width] for each place, as the mean over the place's tokens."""
    model, prompts, vectors = task.model_config.load(), Prompts(task, rows, role), {}
    batch = prompts.whole_batch
    for at in dict.fromkeys(place.at for place in places):
        here = [place for place in places if place.at == at]
        lines, positions = np.nonzero(batch.mask(prompts.where(at)))
        passages = replace(prompts.passages, row_passages=lines, row_positions=positions)
        results = model.collect(passages, UNEDITED, [activation(p.component.site) for p in here])
        firsts, counts = np.unique(lines, return_index=True, return_counts=True)[1:]
        for place, (x,) in zip(here, results, strict=True):
            vectors[place] = np.add.reduceat(x.numpy(), firsts) / counts[:, None].astype(np.float32)
    return [vectors[place] for place in places]


def class_numbers(rows: pl.DataFrame, classes: list[str]) -> np.ndarray:
    """Give each prompt the index of its class among `classes`, or −1 if it has another."""
    return rows["class"].replace_strict(classes, range(len(classes)), default=-1).to_numpy()


def fit_probe(x: np.ndarray, rows: pl.DataFrame, classes: list[str]) -> Probe:
    """Fit the linear probe of `probe-labels`, and choose its penalty on folds of these prompts."""
    if len(classes) < 2:
        raise UserError("All the training prompts have one class. Add prompts of another.")
    folds = folds_of(rows["turn"].to_numpy(), INNER_FOLDS)
    held_out = folds == np.unique(folds)[:, None]
    fitted = TrainingSet(x, class_numbers(rows, classes), None, len(classes), held_out)
    return probe_methods()["linear"].fit(fitted)


def probe_basis(probe: Probe, rank: int) -> np.ndarray:
    """Find the orthonormal rows along which a probe's weights for the classes differ most."""
    weights = probe.w.T if probe.w.ndim == 2 else np.stack([-probe.w, probe.w])
    return _main_axes(weights, rank)


def mean_basis(x: np.ndarray, y: np.ndarray, rank: int) -> np.ndarray:
    """Find the orthonormal rows along which the classes' mean activations differ most."""
    return _main_axes(class_means(x, y, y.max() + 1)[0], rank)


def _main_axes(by_class: np.ndarray, rank: int) -> np.ndarray:
    """Find up to `rank` orthonormal rows along which the vectors [class, width] differ most.

    If the classes do not differ at all, as before the first changed token, there are no rows.
    """
    centred = by_class - by_class.mean(0)
    _, sizes, axes = np.linalg.svd(centred.astype(np.float64), full_matrices=False)
    is_real = sizes > 1e-6 * np.linalg.norm(by_class)
    return axes[is_real][: min(rank, len(by_class) - 1)].astype(np.float32)


def turned_to_differences(basis: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """Turn a basis within its span, so that the differences vary most along its first rows."""
    turning = np.linalg.eigh(basis @ differences.T @ differences @ basis.T)[1][:, ::-1]
    return (turning.T @ basis).astype(np.float32)
