"""Rank all the parts of one level by their estimated effects on the training prompts."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from analysis.circuits.levels import Components, Level, UnitLevel
from analysis.circuits.places import changeable
from analysis.interventions.edits import Ablation
from analysis.interventions.finding import defines_of, nonce_for
from analysis.interventions.metrics import Metric, prompts_for
from analysis.tasks.task import Task
from ingest.activations.sequences import digest_of
from ingest.model.corrections import OUTPUT_NORMS, ROUNDING
from store.files import write_array
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import SCRATCH, Shard, Work, ensure


@dataclass(frozen=True)
class RankingMethod:
    """What is ranked, and how. The fields are the flags of `circuit` that have these names."""

    level: str
    method: str
    ranking: str
    steps: int | None
    """It is None unless the method is integrated."""


RANKING = Kind(
    "ranking",
    (
        ROUNDING,
        Correction("the embedding was no node, and far from a fifth could be held out"),
        Correction("it did not record the prompts that it was made from"),
        OUTPUT_NORMS,
    ),
    options=RankingMethod,
)


def ranking(store: Folder, training: Task, level: Level, metric: Metric, how: RankingMethod) -> Run:
    """Estimate every part's effect on the training prompts, and store it with the part's rank."""
    config = training.model_config

    def build(work: Work) -> None:
        job = partial(_estimate, training.unbatched(), level, metric, how)
        results = work.map("rank", job, training.shards())
        scores = sum(np.load(work.scratch / name) for name, _ in results) / len(training.rows)
        towards_other = np.sign(sum(gap for _, gap in results)) or -1
        is_signed = how.ranking == "signed"
        strengths = np.array(scores * towards_other if is_signed else np.abs(scores))
        if how.level == "nodes":
            strengths[0] = np.inf  # without the embedding, no circuit does anything
        ranks = 1 + np.argsort(np.argsort(-strengths, kind="stable"))
        parts = level.parts().with_columns(score=scores, rank=ranks)
        work.once("parts", lambda shard: shard.table("circuit_parts", parts.with_row_index("part")))
        work.once("training", training.write_as_training)
        work.facts |= {"parts": len(parts), "prompts": len(training.rows), "sign": towards_other}

    passes = 2 + 3 * (how.steps or 1) * training.differing_share
    cost = config.cost(training.tokens * passes, config.checkpoint.n_layers)
    spec = RANKING.spec(
        how,
        **training.spec,
        **nonce_for([], [metric]),
        metric=metric.spec,
        training=digest_of(training.rows),
    )
    if isinstance(level, UnitLevel):
        spec["units"] = [units.label for units in level.unit_sets]
    inputs = {"corpus": training.corpus} | {f"source {run.id}": run for run in level.sources}
    defines = defines_of(training, [metric])
    return ensure(store, RANKING, spec, inputs, build, defines, cost)


def _estimate(
    task: Task,
    level: Level,
    metric: Metric,
    how: RankingMethod,
    shard: Shard,
    rows: pl.DataFrame,
) -> tuple[str, float]:
    """Estimate the parts' effects on one shard of prompts.

    Returns:
        The name of a scratch file with each part's summed estimate, and the sum of the prompts'
        gaps.
    """
    from analysis.circuits.estimates import Estimator
    from analysis.interventions.setting import Goal

    prompts = prompts_for(task, rows, [metric], is_paired=True)
    estimator = Estimator.of(prompts, metric, how.method, how.steps or 1)
    graph = level.graph if isinstance(level, Components) and level.name == "edges" else None
    if graph:
        readout = estimator.of_edges(graph)
    else:
        goal = Goal(Ablation((), "counterfactual", at=changeable(None, True)), None)
        each = estimator.of_parts(prompts, level.families(), [goal])
        precise = estimator.model.precise
        readout = replace(
            each, reduce=lambda seen: each.reduce(seen).to(precise).sum((1, 2)), per="batch"
        )
    effects, gaps = estimator.model.collect(
        prompts.passages, estimator.conditions, [readout, estimator.gaps()]
    )
    mean = effects.double().mean(0).numpy()
    scores = mean[graph.exists] if graph else mean
    write_array(shard.folder / SCRATCH / f"{shard.name}.npy", scores)
    return f"{shard.name}.npy", gaps[0].sum().item()
