"""Rank a level's parts on the training prompts, and judge the top ones on the other prompts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from analysis.circuits.levels import Level, UnitLevel, find_level
from analysis.circuits.options import CircuitOptions
from analysis.circuits.ranking import RankingMethod, ranking
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.graphs.unit_sets import why_no_edges
from analysis.interventions.edits import Ablation, swapping_prompts
from analysis.interventions.measuring import Condition, effects_of, write_effects
from analysis.interventions.metrics import Metric, find_metrics, prompts_for
from analysis.interventions.options import warn_of_few_randoms
from analysis.methods.checks import to_check
from analysis.tasks.grouping import held_out
from analysis.tasks.task import VERSUS, Task, find_task
from ingest.activations.options import SequenceOptions
from ingest.activations.sequences import digest_of
from ingest.text.retokenizing import for_each_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

JUDGED_PROMPTS, CHECKED_PROMPTS, NAMED_PARTS = 32, 64, 5
LINKED_UNITS, LINKED_PROMPTS = 50, 64
"""Edges are found among so many of the first units, on so many of the training prompts."""

CIRCUIT = Kind(
    "circuit",
    (
        Correction("the empty circuit was not 0, and intervals ignored skew and near copies"),
        Correction(
            "its random circuits were not those of --keep, and could repeat",
            lambda spec: spec["randoms"] > 0,
        ),
    ),
    options=CircuitOptions,
    unsaved=(SequenceOptions, "held_out", "sae"),
    latest_by=("level", "metric", VERSUS),
    overlapping=False,
)


@for_each_model
def circuit(store: Folder, options: CircuitOptions) -> pl.DataFrame:
    """Run the command `residb circuit`, and return a row for each size of circuit."""
    task = find_task(store, options)
    task.require_answers()
    task = task.aligned()
    metrics = find_metrics(store, task, options.metric)
    for metric in metrics:
        metric.require_gradient(options.method, options.method != "integrated")
    level = find_level(store, task.model_config, options.level, options.sae)
    training, test = (
        replace(task, rows=side) for side in held_out(store, task.corpus, task.rows, options)
    )
    warn_of_few_randoms(options.randoms)
    if options.sizes and (largest := max(options.sizes)) > level.count:
        raise UserError(
            f"The model has {level.count:,} {level.name}, so no circuit has {largest:,}. "
            "Lower --sizes."
        )
    runs = [_run(store, training, test, level, metric, options) for metric in metrics]
    table = summary(store, *runs)
    if table["faithfulness"].has_nulls():
        log.warning("Faithfulness is null: patching all the parts does not change the metric.")
    return table


def _run(
    store: Folder, training: Task, test: Task, level: Level, metric: Metric, options: CircuitOptions
) -> Run:
    """Rank the parts for one metric, judge a circuit of each size, and check the ranking."""
    config = test.model_config
    steps = options.steps if options.method == "integrated" else None
    ranked = ranking(
        store,
        training,
        level,
        metric,
        RankingMethod(options.level, options.method, options.ranking, steps),
    )
    parts = ranked.read("circuit_parts").sort("part")
    sizes = sorted(set(options.sizes)) or level.usual_sizes

    is_of_units = isinstance(level, UnitLevel)

    def build(work: Work) -> None:
        judge = _Circuits(test.unbatched(), metric, level)
        circuits = judge.of_each_size(
            parts["rank"].to_numpy(), sizes, options.randoms, options.seed
        )
        work.map("circuit", partial(judge.judge, circuits), test.shards(JUDGED_PROMPTS))
        work.once("clusters", test.write_clusters)
        work.facts["has_usual_sizes"] = sizes == level.usual_sizes and not is_of_units
        strengths = len(parts) + 1 - parts["rank"].to_numpy()
        chosen, reasons = to_check(strengths, np.arange(len(parts)), options.check, options.seed)
        if len(chosen):
            sums = work.map("check", partial(judge.check, chosen), training.shards(CHECKED_PROMPTS))
            exact = np.sum(sums, axis=0) / len(training.rows)
            checks = pl.DataFrame({"part": chosen, "exact": exact, "checked": reasons})
            work.once("checks", lambda shard: shard.table("circuit_checks", checks))
        if is_of_units:
            kept = parts["rank"].to_numpy() <= min(max(sizes), LINKED_UNITS)
            work.once("edges", partial(judge.link, kept, training.rows))

    passes_for_each = 4 if options.level == "edges" else 2
    judged = test.tokens * len(sizes) * (1 + options.randoms) * passes_for_each
    edited = (judged + training.tokens * options.check) * test.differing_share
    cost = config.cost(2 * (test.tokens + training.tokens) + edited, config.checkpoint.n_layers)
    settled = {
        "sizes": sizes,
        "seed": options.seed,
        "metric": metric.name,
        "test": digest_of(test.rows),
    }
    if test.versus:
        settled[VERSUS] = test.spec[VERSUS]
    run = ensure(
        store, CIRCUIT, CIRCUIT.spec(options, **settled), {"ranking": ranked}, build, cost=cost
    )
    first = parts.sort("rank").head(NAMED_PARTS)
    names = first.select(pl.concat_str("source", "target", separator=" → ", ignore_nulls=True))
    log.info(
        "The %s were ranked on %d prompts, and judged on %d others. The first are %s. The view "
        "circuit_parts lists all, and `residb chart circuit_graph` draws them. `left` is how much "
        "of the task is left without the circuit, and `correlation` how well the ranking agrees "
        "with exact patching. --sizes tries other sizes.",
        *(options.level, len(training.rows), len(test.rows), ", ".join(names.to_series())),
    )
    return run


@dataclass(frozen=True)
class _Circuits:
    """Measures circuits on one shard of prompts at a time."""

    task: Task
    metric: Metric
    level: Level

    def of_each_size(
        self, ranks: np.ndarray, sizes: list[int], randoms: int, seed: int
    ) -> dict[tuple, np.ndarray]:
        """Give a mask [part] for the top circuit of each size, and for each of its controls.

        The keys are the size, the control and the draw.
        """
        masks = {}
        for size in sizes:
            masks[size, "none", 0] = ranks <= size
            for draw, control in enumerate(
                self.level.random_circuits(ranks <= size, randoms, seed)
            ):
                masks[size, "random", draw] = control
        return masks

    def judge(self, circuits: dict[tuple, np.ndarray], shard: Shard, rows: pl.DataFrame) -> None:
        """Store the metric on the counterfactual, with each circuit alone, and with it removed.

        The embedding is never removed, since the model would then simply read the counterfactual.
        """
        removable = np.ones_like(next(iter(circuits.values())))
        patched: dict[tuple, np.ndarray | None] = {
            ("counterfactual", None, "none", 0): removable.copy()
        }
        removable[0] = self.level.name != "nodes"
        if isinstance(self.level, UnitLevel):  # the prompt also acts by way of no unit
            patched["whole prompt", None, "none", 0] = None
        for (size, *control), inside in circuits.items():
            patched[f"keep {size}", size, *control] = ~inside
            patched[f"remove {size}", size, *control] = inside & removable
        effects = self._effects(rows, [*patched.values()])
        names = pl.DataFrame([*patched], ["condition", "size", "control", "draw"], orient="row")
        write_effects(shard, names.with_row_index("mask").join(effects, "mask"))

    def check(self, parts: np.ndarray, _: Shard, rows: pl.DataFrame) -> list[float]:
        """Patch each of these parts alone, and return its exact effect summed over the prompts."""
        numbers = np.arange(self.level.count)
        effects = self._effects(rows, [numbers == part for part in parts])
        return effects.group_by("mask").agg(pl.sum("change")).sort("mask")["change"].to_list()

    def link(self, kept: np.ndarray, training: pl.DataFrame, shard: Shard) -> None:
        """Store the mean edges among the units of a mask, on evenly spaced training prompts."""
        from analysis.graphs.task_edges import summed_edges

        assert isinstance(self.level, UnitLevel)
        if reason := why_no_edges(self.level.config, self.level.unit_sets):
            log.warning("%s The circuit has none.", reason)
            return
        rows = training[np.unique(np.linspace(0, len(training) - 1, LINKED_PROMPTS).astype(int))]
        prompts = prompts_for(self.task, rows, [self.metric], is_paired=True)
        edges = summed_edges(prompts, self.metric, self.level.by_set(kept))
        weight = pl.col("weight")
        shard.table("circuit_edges", edges.filter(weight != 0).with_columns(weight / len(rows)))

    def _effects(self, rows: pl.DataFrame, masks: Sequence[np.ndarray | None]) -> pl.DataFrame:
        """Take each mask's parts from the counterfactual, and for None the whole prompt.

        The column `mask` has a mask's number.
        """
        config = self.task.model_config
        prompts = prompts_for(self.task, rows, [self.metric], is_paired=True)

        def patching(mask: np.ndarray | None) -> Ablation:
            if mask is None:
                return swapping_prompts(config, prompts.with_text)
            return self.level.patching(mask, prompts)

        # Masks that hold the same parts run once, under the number of the first.
        firsts: dict[bytes, int] = {}
        keys = [b"" if mask is None else mask.tobytes() for mask in masks]
        names = [str(firsts.setdefault(key, n)) for n, key in enumerate(keys)]
        conditions = [Condition(str(n), (patching(masks[n]),)) for n in firsts.values()]
        effects = effects_of(config, prompts, conditions, [self.metric]).drop("control", "draw")
        numbered = pl.DataFrame({"condition": names}).with_row_index("mask")
        return numbered.join(effects, "condition", maintain_order="left_right").drop("condition")


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.drop("carried") if rows["carried"].is_null().all() else rows
    return rows.drop("metric") if (rows["metric"] == "margin").all() else rows


CIRCUIT_EXPERIMENT = Experiment(
    "circuit",
    """Find the few parts that do a task alone, and test them on other prompts.

    Faithfulness is 1 if the model keeps its whole margin when all else comes from the
    counterfactual, and 0 if it keeps none. `left` is the same with only the circuit taken from
    there. `correlation` says how well the ranking's estimates agree with exact patching. The view
    circuit_parts ranks every part. For neurons and latents, `carried` is the share of the task that
    passes through any of them, and circuit_edges has the edges among the first.

    Example: `residb circuit --level edges`

    Example: `residb circuit --level neurons --sizes 5,20,100`""",
    CircuitOptions,
    circuit,
    table=_table,
    charts=("circuit_faithfulness", "circuit_graph"),
)
