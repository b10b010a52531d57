"""Swap subspaces between held-out prompts and their counterfactuals, and measure the effects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.interchange.options import InterchangeOptions
from analysis.interchange.places import Place, find_places
from analysis.interchange.subspaces import Arm, arms_of, find_subspaces
from analysis.interchange.variable import with_label
from analysis.interventions.edits import Ablation
from analysis.interventions.finding import defines_of, nonce_for
from analysis.interventions.measuring import INTACT, Condition, measured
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
    task = find_task(store, options)
    task.require_answers()
    task.require_counterfactuals()
    if not task.has_foils:
        raise UserError("A swap aims at the counterfactual's answer. Ingest that with --foil.")
    metrics, places = find_metrics(store, task, options.metric), find_places(store, task, options)
    task = task.having([place.at for place in places], is_paired=True)
    if options.label:
        task = with_label(store, task, options.label, options.probes)
    sides = held_out(store, task.corpus, task.rows, options)
    training, test = (replace(task, rows=rows) for rows in sides)
    test = test.unseen_by([own for place in places for own in place.component.trainings])
    warn_of_few_randoms(options.randoms)
    arms = arms_of(training, test, options)
    found, config = find_subspaces(store, arms, places, options), task.model_config
    classes = training.rows["class"].unique().sort().to_list() if options.label else []
    scorer = _Scorer(found, places, options.chosen_methods, metrics, classes)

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
    spec = task.spec | nonce_for([], metrics)
    spec |= {"test": digest_of(test.rows), "metrics": [metric.spec for metric in metrics]}
    spec[RESOLVED] = {"label": options.label, "in_sample": test.is_in_sample}
    defines = defines_of(task, metrics)
    run = ensure(store, INTERCHANGE, spec, {"subspaces": found}, build, defines, cost)
    table = summary(store, run)
    strongest = table.filter(method="das", control="none")["span", "component"].rows()[:1]
    for place in places:
        if (place.at.words, place.component.name) in strongest:
            log.info("The strongest trained subspace has the name %s.", place.name)
    return table


@dataclass(frozen=True)
class _Scorer:
    found: Run
    places: Sequence[Place]
    methods: Sequence[str]
    metrics: Sequence[Metric]
    classes: list[str]

    def score(self, shard: Shard, arm: Arm) -> None:
        """Store what each swap changes for each of the arm's test prompts."""
        from safetensors.numpy import load_file

        task, arrays = arm.test, load_file(self.found.folder / arm.file)
        if arm.control == "arbitrary":
            arrays = (
                load_file(self.found.folder / replace(arm, control="none", draw=0).file) | arrays
            )
        swaps, conditions = [], [INTACT]
        for number, place in enumerate(self.places):
            for method in self.methods:
                basis = None if method == "whole" else arrays[f"{method} {place.name}"]
                conditions.append(Condition(method, _swapping(place, basis)))
                rank = place.width if basis is None else len(basis)
                site = place.component.site
                swaps.append(
                    (place.at.words, place.component.name, site.depth, number, method, rank)
                )
        columns = ["span", "component", "depth", "place", "method", "rank"]
        listed = pl.DataFrame(swaps, columns, orient="row")
        rows = listed.join(task.rows.select("document"), how="cross", maintain_order="left_right")
        rows = rows.with_columns(control=pl.lit(arm.control), draw=arm.draw)

        metrics = [*self.metrics, NAMED["flipped"]]
        prompts = prompts_for(task, task.rows, metrics, is_paired=True)
        *values, flipped = measured(task.model_config, prompts, conditions, metrics)
        is_read = np.repeat(self._is_read(arm, arrays), len(self.methods), axis=0).ravel()
        rows = rows.with_columns(
            flipped=flipped[1:].ravel() > 0, is_read=pl.Series(is_read.tolist(), dtype=pl.Boolean)
        )
        tables = [
            rows.with_columns(
                metric=pl.lit(metric.name), value=own[1:].ravel(), change=(own[1:] - own[0]).ravel()
            )
            for metric, own in zip(self.metrics, values, strict=True)
        ]
        shard.table("interchange_scores", pl.concat(tables))

    def _is_read(self, arm: Arm, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """[place, prompt]: whether the probe names the prompt's class, or None without a probe."""
        from analysis.interchange.reading import class_numbers, vectors_at

        task = arm.test
        if not self.classes or arm.control == "arbitrary":
            return np.full((len(self.places), len(task.rows)), None)
        said = []
        for place, x in zip(self.places, vectors_at(task, task.rows, self.places), strict=True):
            scores = x @ arrays[f"weights {place.name}"] + arrays[f"bias {place.name}"]
            said.append(scores.argmax(1) if scores.ndim == 2 else scores > 0)
        return np.array(said) == class_numbers(task.rows, self.classes)


def _swapping(place: Place, basis: np.ndarray | None) -> tuple[Ablation, ...]:
    """The edit that swaps a subspace, or with no basis the whole vector."""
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
    charts=("interchange", "represented_and_used"),
)
