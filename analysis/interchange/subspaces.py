"""Find each method's subspace at each place, on the training prompts alone, and store them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.experiment.controls import chosen_controls
from analysis.interchange.options import CONTROLS, InterchangeOptions
from analysis.interchange.places import Place
from analysis.interchange.variable import with_arbitrary_answers
from analysis.signals.trained_subspaces import SUBSPACES, axis_name
from analysis.tasks.task import Task
from ingest.activations.sequences import digest_of
from store.files import json_digest
from store.folder import Folder
from store.run import Run
from store.shard import SCRATCH
from store.vectors import vector_column
from store.work import Shard, Work, ensure

NAMED_METHODS = {"das", "probe", "mean"}
"""The methods whose subspaces are stored under names."""


@dataclass(frozen=True)
class Arm:
    """The experiment itself, or one of its controls."""

    control: str
    draw: int
    training: Task
    test: Task

    @property
    def file(self) -> str:
        return f"{self.control}-{self.draw}.safetensors"


def arms_of(training: Task, test: Task, options: InterchangeOptions) -> list[Arm]:
    arms = [Arm("none", 0, training, test)]
    for draw in range(options.randoms):
        arms.append(
            Arm("arbitrary", draw, *with_arbitrary_answers(training, test, options.seed, draw))
        )
    if chosen_controls(options.controls, CONTROLS):
        config = training.model_config.untrained()
        untrained = (replace(task, model_config=config) for task in (training, test))
        arms.append(Arm("random-weights", 0, *untrained))
    return arms


def find_subspaces(
    store: Folder, arms: Sequence[Arm], places: Sequence[Place], options: InterchangeOptions
) -> Run:
    """A run with a file for each arm, whose keys are a method and the name of a place."""
    task, methods = arms[0].training, options.chosen_methods
    config, layers = task.model_config, task.model_config.checkpoint.n_layers

    def build(work: Work) -> None:
        work.map("subspaces", partial(_find, places, options), arms)
        work.once("documents", task.write_as_training)
        work.facts |= config.checkpoint.facts

    prompts = options.steps * options.batch * len(arms) if "das" in methods else 0
    # An edit starts halfway through a prompt and the blocks, and its pass runs back again.
    passes = 2 + len(places) / 2
    tokens = prompts * passes * task.tokens / len(task.rows) + 2 * task.tokens
    cost = config.cost(tokens, layers, 2 * prompts * len(places))
    spec = config.spec | {
        "places": [place.name for place in places],
        "training": digest_of(task.rows),
        "groups": json_digest(task.rows["turn"].to_list()),
        "methods": methods,
        "arms": [arm.file for arm in arms],
    }
    spec |= {
        key: getattr(options, key) for key in ("label", "rank", "steps", "batch", "rate", "seed")
    }
    if options.label:  # a label that comes from a query can change under its name
        spec["classes"] = json_digest(
            [side.rows["class"].to_list() for side in (task, arms[0].test)]
        )
    inputs = {"corpus": task.corpus}
    return ensure(store, SUBSPACES, spec, inputs, build, config.checkpoint.defines, cost)


def _find(places: Sequence[Place], options: InterchangeOptions, shard: Shard, arm: Arm) -> None:
    from safetensors.numpy import save

    from analysis.interchange.das import trained_bases
    from ingest.model.engine.training import Schedule

    found: dict[str, np.ndarray] = {}
    if "das" in options.chosen_methods:
        schedule = Schedule(options.steps, options.batch, options.rate, options.seed)
        state = shard.folder / SCRATCH / f"{shard.name}.state"
        bases = trained_bases(arm.training, places, options.rank, schedule, state)
        found = {f"das {place.name}": basis for place, basis in zip(places, bases, strict=True)}
    if arm.control != "arbitrary":  # no other subspace depends on the answers
        found |= _read(arm.training, places, options, found)
    shard.file(arm.file, save({key: np.ascontiguousarray(x) for key, x in found.items()}))
    if arm.control == "none":
        _publish(shard, places, options, found)


def _read(
    task: Task, places: Sequence[Place], options: InterchangeOptions, trained: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The probes and the untrained subspaces, and the trained ones with their rows in order."""
    from analysis.interchange import reading

    rows, found = reading.fitted_rows(task), dict[str, np.ndarray]()
    vectors = reading.vectors_at(task, rows, places)
    others = reading.vectors_at(task, rows, places, "counterfactual")
    classes = rows["class"].unique().sort().to_list() if options.label else []
    for place, x, other in zip(places, vectors, others, strict=True):
        own = {"random": place.random_basis(options.rank, options.seed, "random")}
        if (basis := trained.get(f"das {place.name}")) is not None:
            own["das"] = reading.turned_to_differences(basis, other - x)
        if classes:
            probe, y = reading.fit_probe(x, rows, classes), reading.class_numbers(rows, classes)
            own["weights"], own["bias"] = probe.w, np.array(probe.b, np.float32).reshape(-1)
            own["probe"] = reading.probe_basis(probe, options.rank)
            own["mean"] = reading.mean_basis(x, y, options.rank)
            for method in own.keys() & NAMED_METHODS:
                towards_last = own[method] @ (x[y == y.max()].mean(0) - x.mean(0))
                own[method] *= np.where(towards_last < 0, -1, 1)[:, None]
        found |= {f"{method} {place.name}": array for method, array in own.items()}
    return found


def _publish(
    shard: Shard, places: Sequence[Place], options: InterchangeOptions, bases: dict[str, np.ndarray]
) -> None:
    """Store the subspaces of the named methods as directions, with one row for each axis."""
    listed, vectors = [], []
    for method in (method for method in options.chosen_methods if method in NAMED_METHODS):
        for place in places:
            name, site = place.name_for(method, options.label), place.component.site
            basis = bases[f"{method} {place.name}"]
            for axis, vector in enumerate(place.widened(basis)):
                listed.append((axis_name(name, axis, len(basis)), name, site.name, site.depth))
                vectors.append(vector)
    if not listed:
        return
    rows = pl.DataFrame(listed, ["feature", "subspace", "site", "depth"], orient="row")
    shard.table("subspace_axes", rows)
    kinds = [name.partition(":")[0] for name in rows["subspace"]]
    columns = {"feature": rows["feature"].to_list(), "kind": kinds}
    shard.vectors("directions", pa.table(columns | {"vector": vector_column(np.array(vectors))}))
