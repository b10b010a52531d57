"""Swap subspaces between held-out prompts and their counterfactuals, and measure the effects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from analysis.experiment.controls import chosen_controls
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.interchange.options import CONTROLS, InterchangeOptions
from analysis.interchange.places import SwapPlace, find_places
from analysis.interchange.subspaces import Arm, Bases, Search, arms_of, find_subspaces
from analysis.interchange.variable import with_label
from analysis.interventions.edits import Ablation
from analysis.interventions.finding import defines_of, nonce_for
from analysis.interventions.measuring import Condition, effects_of, write_effects
from analysis.interventions.metrics import NAMED, Metric, find_metrics, prompts_for
from analysis.interventions.options import warn_of_few_randoms
from analysis.signals.signal import Subspace
from analysis.tasks.grouping import held_out
from analysis.tasks.task import find_task
from ingest.activations.sequences import digest_of
from ingest.text.retokenizing import for_each_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind
from store.run import Run
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

INTERCHANGE = Kind(
    "interchange",
    (
        Correction(
            "accuracy and flipped set the sum of the answers against one foil, and queried places "
            "were scored on the prompts that chose them"
        ),
    ),
    latest_by=(),
    subjects=lambda spec: {spec.get(RESOLVED, {}).get("label"): None},
    row_keys=("metrics",),
    overlapping=False,
    shown_if_alike_in=("bos", "dtype", "group_by", "test"),
)


@for_each_model
def interchange(store: Folder, options: InterchangeOptions) -> pl.DataFrame:
    """Run the command `residb interchange`, and return each method's strongest place."""
    task = find_task(store, options)
    task.require_answers()
    task.require_counterfactuals()
    if not task.has_foils:
        raise UserError("A swap aims at the counterfactual's answer. Ingest that with --foil.")
    metrics = find_metrics(store, task, options.metric)
    places = find_places(store, task, options.depths, options.over, options.at)
    for place in places:
        if options.rank > place.width:
            name, width = place.component.name, place.width
            raise UserError(f"{name} has {width} dimensions. Lower --rank to that.")
    task = task.having([place.at for place in places], is_paired=True)
    if options.label:
        task = with_label(store, task, options.label, options.probes)
    sides = held_out(store, task.corpus, task.rows, options)
    training, test = (replace(task, rows=rows) for rows in sides)
    test = test.unseen_by([seen for place in places for seen in place.component.trainings])
    warn_of_few_randoms(options.randoms)
    untrained = bool(chosen_controls(options.controls, CONTROLS))
    arms = arms_of(training, test, options.randoms, options.seed, untrained)
    schedule = options.steps, options.batch, options.rate, options.seed
    search = Search(options.chosen_methods, options.label, options.rank, *schedule)
    subspaces, config = find_subspaces(store, arms, places, search), task.model_config
    classes = training.rows["class"].unique().sort().to_list() if options.label else []
    scorer = _Scorer(subspaces, places, options.chosen_methods, metrics, classes)

    def build(work: Work) -> None:
        shards = [
            replace(arm, training=training.unbatched(), test=replace(arm.test, rows=rows))
            for arm in arms
            for rows in arm.test.shards()
        ]
        work.map("interchange", scorer.score, shards)
        work.once("clusters", test.write_clusters)
        work.facts |= config.checkpoint.facts

    conditions = len(arms) * len(places) * len(options.chosen_methods)
    cost = config.cost(test.tokens * conditions / 4, config.checkpoint.n_layers)
    spec = INTERCHANGE.spec(
        options,
        **task.spec,
        **nonce_for([], metrics),
        test=digest_of(test.rows),
        metrics=[metric.spec for metric in metrics],
        **{RESOLVED: {"label": options.label, "in_sample": test.is_in_sample}},
    )
    defines = defines_of(task, metrics)
    run = ensure(store, INTERCHANGE, spec, {"subspaces": subspaces}, build, defines, cost)
    table = summary(store, run)
    strongest = table.filter(method="das", control="none")["span", "component"].rows()[:1]
    for place in places:
        if (place.at.words, place.component.name) in strongest:
            log.info("The strongest trained subspace has the name %s.", place.name)
    return table


@dataclass(frozen=True)
class _Scorer:
    """Swaps each method's subspace at each place, on one shard of an arm at a time."""

    subspaces: Run
    places: Sequence[SwapPlace]
    methods: Sequence[str]
    metrics: Sequence[Metric]
    classes: list[str]
    """The label's classes in the order of its probes' outputs. It is empty without a label."""

    def score(self, shard: Shard, arm: Arm) -> None:
        """Store what each swap changes for each of the arm's test prompts."""
        from safetensors.numpy import load_file

        task, folder = arm.test, self.subspaces.folder
        bases = load_file(folder / arm.file)
        if arm.control == "arbitrary":  # only its trained subspaces differ from the experiment's
            bases = load_file(folder / replace(arm, control="none", draw=0).file) | bases
        swaps, conditions = [], []
        for (number, place), method in product(enumerate(self.places), self.methods):
            basis = None if method == "whole" else bases[f"{method} {place.name}"]
            name, part = f"{method} {number}", place.component
            conditions.append(Condition(name, _swapping(place, basis), arm.control, arm.draw))
            rank = place.width if basis is None else len(basis)
            swaps.append((name, place.at.words, part.name, part.site.depth, number, method, rank))
        columns = ["condition", "span", "component", "depth", "place", "method", "size"]

        metrics = [*self.metrics, NAMED["flipped"]]
        prompts = prompts_for(task, task.rows, metrics, is_paired=True)
        effects = effects_of(task.model_config, prompts, conditions, metrics)
        last = len(conditions) * len(task.rows)
        is_read = np.repeat(self._is_read(arm, bases), len(self.methods), axis=0).ravel()
        beside = effects[-last:].select(
            "condition",
            "document",
            flipped=pl.col("value") > 0,
            is_read=pl.Series(is_read.tolist(), dtype=pl.Boolean),
        )
        beside = beside.join(pl.DataFrame(swaps, columns, orient="row"), "condition")
        keys = ["condition", "document"]
        write_effects(shard, effects[:-last].join(beside, keys, maintain_order="left"))

    def _is_read(self, arm: Arm, bases: Bases) -> np.ndarray:
        """Say for each [place, prompt] whether the probe names the class, or None with no probe."""
        from analysis.interchange.reading import class_numbers, vectors_at

        task = arm.test
        if not self.classes or arm.control == "arbitrary":
            return np.full((len(self.places), len(task.rows)), None)
        predicted = []
        for place, x in zip(self.places, vectors_at(task, task.rows, self.places), strict=True):
            scores = x @ bases[f"weights {place.name}"] + bases[f"bias {place.name}"]
            predicted.append(scores.argmax(1) if scores.ndim == 2 else scores > 0)
        return np.array(predicted) == class_numbers(task.rows, self.classes)


def _swapping(place: SwapPlace, basis: np.ndarray | None) -> tuple[Ablation, ...]:
    """Build the edit that swaps a subspace, or with no basis the whole vector."""
    signal = place.component
    if basis is not None:
        if not len(basis):
            return ()
        signal = Subspace(place.name, signal.site.all_heads, place.widened(basis))
    return (Ablation((signal,), "counterfactual", at=place.at),)


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.drop("label")
    return rows.drop("metric") if (rows["metric"] == "margin").all() else rows


INTERCHANGE_EXPERIMENT = Experiment(
    "interchange",
    """Swap a few directions between a prompt and its counterfactual: which does the model use?

    Each method's subspace is found on the training prompts, and scored on the others. A trained
    subspace can move even answers that mean nothing, so `selectivity` is the size of an effect less
    that on such answers. It prints each method's strongest place. The view interchange_effects has
    all, and a name such as das:gap.last@3 stands for a trained subspace wherever a direction can.

    Example: `residb interchange number --depths 1-6`""",
    InterchangeOptions,
    interchange,
    table=_table,
    all_rows="interchange_effects",
    charts=("interchange", "represented_and_used"),
)
