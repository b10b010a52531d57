"""Rank nodes or edges on the training prompts, and judge the top ones on the other prompts."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from analysis.circuits.graph import Graph
from analysis.circuits.options import CircuitOptions
from analysis.circuits.parts import Parts
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.tasks.task import Task, find_task
from ingest.model.config import ModelConfig
from ingest.text.retokenizing import for_each_model
from store.errors import UserError
from store.files import write_array
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import SCRATCH, Shard, Work, ensure

log = logging.getLogger("residb")

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
MIN_GROUPS, JUDGED_PROMPTS, NAMED_PARTS = 3, 32, 5

RANKING = Kind("ranking", options=CircuitOptions, unsaved=("sizes", "randoms", "seed"))
CIRCUIT = Kind("circuit", options=CircuitOptions, latest_by=("level",))


@for_each_model
def circuit(store: Folder, options: CircuitOptions) -> pl.DataFrame:
    task = find_task(store, options).aligned()
    config, is_training = task.model_config, pl.col("split") == "train"
    config.checkpoint.require_heads()
    training, held_out = (
        replace(task, rows=task.rows.filter(side)) for side in (is_training, ~is_training)
    )
    groups = [side.rows["cluster"].n_unique() for side in (training, held_out)]
    if min(groups) < MIN_GROUPS:
        raise UserError(
            f"There are too few prompts to hold some out, or too few groups of them: {groups[0]} "
            f"groups fall in the training split and {groups[1]} outside it, and each needs "
            f"{MIN_GROUPS}. Add prompts, loosen any --group-by, or run `residb patch`."
        )
    if options.sizes and (largest := max(options.sizes)) > (
        count := len(_graph(config, options.level).parts(options.level))
    ):
        raise UserError(
            f"The model has {count:,} {options.level}, so no circuit has {largest:,}. "
            "Lower --sizes."
        )
    ranked = ranking(store, training, options)
    count = ranked.facts["parts"]
    sizes = sorted(set(options.sizes) or {max(1, round(share * count)) for share in SHARES})

    def build(work: Work) -> None:
        job = partial(_judge, held_out.unbatched(), ranked, sizes, options)
        work.map("circuit", job, held_out.shards(JUDGED_PROMPTS))
        work.once("clusters", lambda shard: shard.table("task_clusters", held_out.rows))

    passes = 2 * len(sizes) * (1 + options.randoms) * (2 if options.level == "edges" else 1)
    cost = config.cost(
        held_out.tokens * (3 + passes * task.differing_share), config.checkpoint.n_layers
    )
    spec = CIRCUIT.spec(options, sizes=sizes)
    table = summary(store, ensure(store, CIRCUIT, spec, {"ranking": ranked}, build, cost=cost))
    parts = ranked.read("circuit_parts").sort("rank").head(NAMED_PARTS)
    names = parts.select(pl.concat_str("source", "target", separator=" → ", ignore_nulls=True))
    log.info(
        "The %s were ranked on %d prompts, and judged on %d others. The first are %s. The view "
        "circuit_parts lists all, and `residb chart circuit_graph` draws them. `left` is how much "
        "of the task is left without the circuit.",
        *(options.level, len(training.rows), len(held_out.rows), ", ".join(names.to_series())),
    )
    if table["faithfulness"].has_nulls():
        log.warning(
            "Faithfulness is null: the counterfactual's margin is no other than the prompt's."
        )
    return table


def _graph(config: ModelConfig, level: str) -> Graph:
    checkpoint = config.checkpoint
    if level == "nodes":
        return Graph(checkpoint.n_layers, checkpoint.heads, parallel_mlp=False)
    model = config.load()
    _ = model.writing  # refuses a residual that is no sum
    if not model.stepper.usable:
        raise UserError(
            f"residb cannot give each head of {checkpoint.name} its own inputs, which edges need. "
            "Use --level nodes."
        )
    return Graph(checkpoint.n_layers, checkpoint.heads, model.stepper.wiring.parallel_mlp)


def ranking(store: Folder, training: Task, options: CircuitOptions) -> Run:
    """The run that has every part's estimated effect on these prompts, and its rank."""
    config, steps = training.model_config, options.steps if options.method == "integrated" else None

    def build(work: Work) -> None:
        graph = _graph(config, options.level)
        job = partial(_estimate, training.unbatched(), graph, options.level, steps)
        files = work.map("rank", job, training.shards())
        scores = sum(np.load(work.scratch / name) for name in files) / len(training.rows)
        ranks = 1 + np.argsort(np.argsort(-np.abs(scores), kind="stable"))
        parts = (
            graph.parts(options.level).with_columns(score=scores, rank=ranks).with_row_index("part")
        )
        work.once("parts", lambda shard: shard.table("circuit_parts", parts))
        work.facts |= {"parts": len(parts), "prompts": len(training.rows)}

    passes = 2 + 3 * (steps or 1) * training.differing_share
    cost = config.cost(training.tokens * passes, config.checkpoint.n_layers)
    spec, defines = RANKING.spec(options, **config.spec, steps=steps), config.checkpoint.defines
    return ensure(store, RANKING, spec, {"corpus": training.corpus}, build, defines, cost)


def _estimate(
    task: Task, graph: Graph, level: str, steps: int | None, shard: Shard, rows: pl.DataFrame
) -> str:
    from analysis.circuits.edges import edge_effects
    from analysis.circuits.methods import Estimator, gradient_conditions
    from analysis.tasks.prompts import Prompts

    model, prompts = task.model_config.load(), Prompts(rows, patched=True)
    if level == "edges":
        readout = edge_effects(model, prompts, graph)
    else:
        spans = {site: graph.writers_at(site) for site in graph.writing_sites[1:]}
        parts = [Parts("nodes", site, span.stop - span.start) for site, span in spans.items()]
        readout = Estimator(parts, [None], steps, None).readout(model, prompts)
    (effects,) = model.collect(prompts.passages, gradient_conditions(model, steps), [readout])
    mean = effects.double().mean(0).numpy()
    scores = mean[graph.exists] if level == "edges" else mean.sum((0, 1))
    write_array(shard.folder / SCRATCH / f"{shard.name}.npy", scores)
    return f"{shard.name}.npy"


def _judge(
    task: Task,
    ranked: Run,
    sizes: list[int],
    options: CircuitOptions,
    shard: Shard,
    rows: pl.DataFrame,
) -> None:
    from analysis.circuits.edges import WEIGHT, with_edges_patched, with_nodes_patched
    from analysis.tasks.prompts import Prompts
    from ingest.model.language_model import INTACT

    model, graph = task.model_config.load(), _graph(task.model_config, options.level)
    ranks = ranked.read("circuit_parts").sort("part")["rank"].to_numpy()
    rng = np.random.default_rng(options.seed)
    orders = {("none", 0): ranks} | {
        ("random", n): rng.permutation(ranks) for n in range(options.randoms)
    }
    circuits = {(size, *name): order <= size for size in sizes for name, order in orders.items()}
    # Circuits that hold the same parts, as all of full size do, run once.
    masks = {mask.tobytes(): mask for inside in circuits.values() for mask in (~inside, inside)}
    patching = (
        partial(with_edges_patched, model, graph)
        if options.level == "edges"
        else partial(with_nodes_patched, graph)
    )
    prompts, others = Prompts(rows, patched=True), Prompts(rows, "counterfactual")
    readout = replace(prompts.margins(model), weight=WEIGHT if options.level == "edges" else 1)
    (margins,) = model.collect(prompts.passages, [[], *map(patching, masks.values())], [readout])
    ((counterfactual,),) = model.collect(others.passages, INTACT, [others.margins(model)])
    by_mask = dict(zip(masks, margins[1:].numpy(), strict=True))
    ends = rows.select("document", intact=margins[0].numpy(), counterfactual=counterfactual.numpy())
    tables = [
        ends.with_columns(
            size=size,
            control=pl.lit(control),
            draw=draw,
            alone=by_mask[(~inside).tobytes()],
            removed=by_mask[inside.tobytes()],
        )
        for (size, control, draw), inside in circuits.items()
    ]
    shard.table("circuit_margins", pl.concat(tables))


CIRCUIT_EXPERIMENT = Experiment(
    "circuit",
    """Find the few nodes or edges that do a task alone, and test them on other prompts.

    Faithfulness is 1 if the model keeps its whole margin when all else comes from the
    counterfactual, and 0 if it keeps none. `left` is the same with only the circuit taken from
    there. The view circuit_parts ranks every part.

    Example: `residb circuit --level edges`""",
    CircuitOptions,
    circuit,
    charts=("circuit_faithfulness", "circuit_graph"),
)
