"""Find each method's subspace at each place, on the training prompts alone, and store them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.interchange.places import SwapPlace
from analysis.interchange.variable import with_arbitrary_answers
from analysis.signals.trained_subspaces import axis_name
from analysis.tasks.task import Task
from ingest.activations.sequences import digest_of
from store.files import json_digest
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.shard import SCRATCH
from store.vectors import vector_column
from store.work import Shard, Work, ensure

NAMED_METHODS = {"das", "probe", "mean"}
"""The methods whose subspaces are stored under names."""
Bases = dict[str, np.ndarray]
"""Arrays by a method and the name of a place, with a space between the two."""


@dataclass(frozen=True)
class Search:
    """How the subspaces are found. The fields are the options of `interchange` with these names."""

    methods: Sequence[str]
    label: str | None
    rank: int
    steps: int
    batch: int
    rate: float
    seed: int


SUBSPACES = Kind(
    "subspaces",
    (Correction("the probe's and the means' subspaces had no names", lambda s: bool(s["label"])),),
    options=Search,
    latest_by=(),
    subjects=lambda spec: dict.fromkeys(product(spec["places"], spec["methods"])),
    overlapping=False,
    row_keys=("places", "methods", "label", "classes"),
)


@dataclass(frozen=True)
class Arm:
    """The experiment itself or one of its controls, with the prompts that it trains and scores."""

    control: str
    draw: int
    training: Task
    test: Task

    @property
    def file(self) -> str:
        """The name of the file that holds its subspaces."""
        return f"{self.control}-{self.draw}.safetensors"


def arms_of(training: Task, test: Task, randoms: int, seed: int, untrained: bool) -> list[Arm]:
    """List the experiment, `randoms` with unrelated answers, and if asked one on random weights."""
    arms = [Arm("none", 0, training, test)]
    for draw in range(randoms):
        arms.append(Arm("arbitrary", draw, *with_arbitrary_answers(training, test, seed, draw)))
    if untrained:
        config = training.model_config.untrained()
        sides = (replace(task, model_config=config) for task in (training, test))
        arms.append(Arm("random-weights", 0, *sides))
    return arms


def find_subspaces(
    store: Folder, arms: Sequence[Arm], places: Sequence[SwapPlace], search: Search
) -> Run:
    """Find the subspaces of every arm, and return a run with a file of `Bases` for each arm."""
    task = arms[0].training
    config, layers = task.model_config, task.model_config.checkpoint.n_layers

    def build(work: Work) -> None:
        work.map("subspaces", partial(_find, places, search), arms)
        work.once("documents", task.write_as_training)
        work.facts |= config.checkpoint.facts

    prompts = search.steps * search.batch * len(arms) if "das" in search.methods else 0
    # An edit starts halfway through a prompt and the blocks, and its pass runs back again.
    passes = 2 + len(places) / 2
    tokens = prompts * passes * task.tokens / len(task.rows) + 2 * task.tokens
    cost = config.cost(tokens, layers, 2 * prompts * len(places))
    spec = SUBSPACES.spec(
        search,
        **config.spec,
        places=[place.name for place in places],
        training=digest_of(task.rows),
        groups=json_digest(task.rows["turn"].to_list()),
        arms=[arm.file for arm in arms],
    )
    if search.label:  # a label that comes from a query can change under its name
        spec["classes"] = json_digest(
            [side.rows["class"].to_list() for side in (task, arms[0].test)]
        )
    inputs = {"corpus": task.corpus}
    return ensure(store, SUBSPACES, spec, inputs, build, config.checkpoint.defines, cost)


def _find(places: Sequence[SwapPlace], search: Search, shard: Shard, arm: Arm) -> None:
    """Find one arm's subspaces, and save them in its file."""
    from safetensors.numpy import save

    from analysis.interchange.das import trained_bases
    from ingest.model.engine.training import Schedule

    bases: Bases = {}
    if "das" in search.methods:
        schedule = Schedule(search.steps, search.batch, search.rate, search.seed)
        state = shard.folder / SCRATCH / f"{shard.name}.state"
        trained = trained_bases(arm.training, places, search.rank, schedule, state)
        bases = {f"das {place.name}": basis for place, basis in zip(places, trained, strict=True)}
    if arm.control != "arbitrary":  # no other subspace depends on the answers
        bases |= _from_activations(arm.training, places, search, bases)
    shard.file(arm.file, save({key: np.ascontiguousarray(x) for key, x in bases.items()}))
    if arm.control == "none":
        _publish(shard, places, search, bases)


def _from_activations(
    task: Task, places: Sequence[SwapPlace], search: Search, trained: Bases
) -> Bases:
    """Find the subspaces that need no training, and put the rows of the trained ones in order.

    With a label, the result also has each probe's `weights` and `bias`, and every row points
    towards the last class.
    """
    from analysis.interchange import reading

    rows, bases = reading.fitted_rows(task), Bases()
    vectors = reading.vectors_at(task, rows, places)
    others = reading.vectors_at(task, rows, places, "counterfactual")
    classes = rows["class"].unique().sort().to_list() if search.label else []
    for place, x, other in zip(places, vectors, others, strict=True):
        here = {"random": place.random_basis(search.rank, search.seed, "random")}
        if (basis := trained.get(f"das {place.name}")) is not None:
            here["das"] = reading.turned_to_differences(basis, other - x)
        if classes:
            probe, y = reading.fit_probe(x, rows, classes), reading.class_numbers(rows, classes)
            here["weights"], here["bias"] = probe.w, np.array(probe.b, np.float32).reshape(-1)
            here["probe"] = reading.probe_basis(probe, search.rank)
            here["mean"] = reading.mean_basis(x, y, search.rank)
            for method in here.keys() & NAMED_METHODS:
                towards_last = here[method] @ (x[y == y.max()].mean(0) - x.mean(0))
                here[method] *= np.where(towards_last < 0, -1, 1)[:, None]
        bases |= {f"{method} {place.name}": array for method, array in here.items()}
    return bases


def _publish(shard: Shard, places: Sequence[SwapPlace], search: Search, bases: Bases) -> None:
    """Store the subspaces of the named methods as directions, with one row for each axis."""
    axes, vectors = [], []
    for method in (method for method in search.methods if method in NAMED_METHODS):
        for place in places:
            name, site = place.name_for(method, search.label), place.component.site
            basis = bases[f"{method} {place.name}"]
            for axis, vector in enumerate(place.widened(basis)):
                axes.append((axis_name(name, axis, len(basis)), name, site.name, site.depth))
                vectors.append(vector)
    if not axes:
        return
    rows = pl.DataFrame(axes, ["feature", "subspace", "site", "depth"], orient="row")
    shard.table("subspace_axes", rows)
    kinds = [name.partition(":")[0] for name in rows["subspace"]]
    columns = {"feature": rows["feature"].to_list(), "kind": kinds}
    shard.vectors("directions", pa.table(columns | {"vector": vector_column(np.array(vectors))}))
