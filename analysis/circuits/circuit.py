"""Rank nodes or edges on the training prompts, and judge the top ones on the other prompts."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from analysis.circuits.options import CircuitOptions
from analysis.circuits.places import changeable
from analysis.circuits.ranking import ranking
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.interventions.edits import Ablation, swapping_prompts
from analysis.interventions.graph import Graph
from analysis.interventions.measuring import INTACT, Condition, measured
from analysis.interventions.metrics import Metric, find_metrics, prompts_for
from analysis.interventions.options import warn_of_few_randoms
from analysis.tasks.grouping import held_out
from analysis.tasks.task import Task, find_task
from ingest.activations.options import SequenceOptions
from ingest.activations.sequences import digest_of
from ingest.text.retokenizing import for_each_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
"""The default sizes of the circuits, as shares of all parts. They are those of the MIB
benchmark."""
JUDGED_PROMPTS, CHECKED_PROMPTS, NAMED_PARTS = 32, 64, 5

CIRCUIT = Kind(
    "circuit",
    (Correction("the empty circuit was not 0, and intervals ignored skew and near copies"),),
    options=CircuitOptions,
    unsaved=(SequenceOptions, "held_out"),
    latest_by=("level", "metric"),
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
    task.model_config.checkpoint.require_heads()
    training, test = (
        replace(task, rows=own) for own in held_out(store, task.corpus, task.rows, options)
    )
    warn_of_few_randoms(options.randoms)
    if options.sizes:
        count = len(Graph.of(task.model_config, options.level == "edges").parts(options.level))
        if (largest := max(options.sizes)) > count:
            raise UserError(
                f"The model has {count:,} {options.level}, so no circuit has {largest:,}. "
                "Lower --sizes."
            )
    table = summary(store, *(_run(store, training, test, metric, options) for metric in metrics))
    if table["faithfulness"].has_nulls():
        log.warning("Faithfulness is null: the metric is no other on the counterfactuals.")
    return table


def _run(store: Folder, training: Task, test: Task, metric: Metric, options: CircuitOptions) -> Run:
    """Rank the parts for one metric, judge a circuit of each size, and check the ranking."""
    config = test.model_config
    ranked = ranking(store, training, metric, options)
    parts = ranked.read("circuit_parts").sort("part")
    usual_sizes = sorted({max(1, round(share * len(parts))) for share in SHARES})
    sizes = sorted(set(options.sizes)) or usual_sizes

    def build(work: Work) -> None:
        from analysis.circuits.summing import to_check

        judge = _Judge(test.unbatched(), metric, options.level)
        circuits = _circuits(parts["rank"].to_numpy(), sizes, options)
        work.map("circuit", partial(judge.judge, circuits), test.shards(JUDGED_PROMPTS))
        work.once("clusters", test.write_clusters)
        work.facts["has_usual_sizes"] = sizes == usual_sizes
        strengths = len(parts) + 1 - parts["rank"].to_numpy()
        chosen, reasons = to_check(strengths, np.arange(len(parts)), options.check, options.seed)
        if len(chosen):
            sums = work.map("check", partial(judge.check, chosen), training.shards(CHECKED_PROMPTS))
            exact = np.sum(sums, axis=0) / len(training.rows)
            checks = pl.DataFrame({"part": chosen, "exact": exact, "checked": reasons})
            work.once("checks", lambda shard: shard.table("circuit_checks", checks))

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


def _circuits(
    ranks: np.ndarray, sizes: list[int], options: CircuitOptions
) -> dict[tuple, np.ndarray]:
    """Build a mask [part] for the top circuit of each size, and for each of its random controls.

    The keys are the size, the control and the draw. Every circuit of nodes includes the embedding,
    since a random one would otherwise have no chance.
    """
    rng = np.random.default_rng(options.seed)
    fixed = 1 if options.level == "nodes" else 0
    orders = {("none", 0): ranks}
    for draw in range(options.randoms):
        orders["random", draw] = np.append(ranks[:fixed], rng.permutation(ranks[fixed:]))
    return {(size, *name): order <= size for size in sizes for name, order in orders.items()}


@dataclass(frozen=True)
class _Judge:
    """Measures circuits on one shard of prompts at a time. `level` is nodes or edges."""

    task: Task
    metric: Metric
    level: str

    def judge(self, circuits: dict[tuple, np.ndarray], shard: Shard, rows: pl.DataFrame) -> None:
        """Store the metric with each circuit alone, and with it removed.

        The embedding is never removed, since the model would then simply read the counterfactual.
        """
        removable = np.ones_like(next(iter(circuits.values())))
        removable[0] = self.level == "edges"
        pairs = {key: (~inside, inside & removable) for key, inside in circuits.items()}
        # Circuits that hold the same parts, as all of full size do, run once.
        masks = {mask.tobytes(): mask for pair in pairs.values() for mask in pair}
        intact, other, *values = self._values(rows, [np.ones_like(removable), *masks.values()])
        by_mask = dict(zip(masks, values, strict=True))
        ends = rows.select("document", intact=intact, counterfactual=other)
        tables = [
            ends.with_columns(
                size=size,
                control=pl.lit(control),
                draw=draw,
                alone=by_mask[outside.tobytes()],
                removed=by_mask[inside.tobytes()],
            )
            for (size, control, draw), (outside, inside) in pairs.items()
        ]
        shard.table("circuit_margins", pl.concat(tables))

    def check(self, parts: np.ndarray, _: Shard, rows: pl.DataFrame) -> list[float]:
        """Patch each of these parts alone, and return its exact effect summed over the prompts."""
        graph = Graph.of(self.task.model_config, self.level == "edges")
        numbers = np.arange(graph.exists.sum() if self.level == "edges" else len(graph.writers))
        values = self._values(rows, [numbers == part for part in parts])
        return (values[1:] - values[0]).sum(1, dtype=float).tolist()

    def _values(self, rows: pl.DataFrame, masks: list[np.ndarray]) -> np.ndarray:
        """Measure the metric with each mask's parts taken from the counterfactual.

        The result is [1 + mask, prompt], and its first row is that of the intact model.
        """
        config = self.task.model_config
        prompts = prompts_for(self.task, rows, [self.metric], is_paired=True)
        graph = Graph.of(config, self.level == "edges")
        at = changeable(None, True)

        def patching(mask: np.ndarray) -> Ablation:
            if mask.all() or (self.level == "nodes" and mask[0]):
                return swapping_prompts(config, prompts.with_text)
            if self.level == "nodes":
                return Ablation(
                    tuple(graph.nodes[n] for n in np.flatnonzero(mask)), "counterfactual", at=at
                )
            edges = np.zeros_like(graph.exists)
            edges[graph.exists] = mask
            return Ablation((), "counterfactual", edges=edges, at=at)

        conditions = [INTACT, *(Condition("patch", (patching(mask),)) for mask in masks)]
        return measured(config, prompts, conditions, [self.metric])[0]


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop("metric") if (rows["metric"] == "margin").all() else rows


CIRCUIT_EXPERIMENT = Experiment(
    "circuit",
    """Find the few nodes or edges that do a task alone, and test them on other prompts.

    Faithfulness is 1 if the model keeps its whole margin when all else comes from the
    counterfactual, and 0 if it keeps none. `left` is the same with only the circuit taken from
    there. `correlation` says how well the ranking's estimates agree with exact patching. The view
    circuit_parts ranks every part.

    Example: `residb circuit --level edges`""",
    CircuitOptions,
    circuit,
    table=_table,
    charts=("circuit_faithfulness", "circuit_graph"),
)
